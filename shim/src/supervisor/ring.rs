//! A queue of bytes with a fixed capacity, whose memory is mapped on first use.

use rustix::io::Result;

use crate::sys::Mapping;

pub struct Ring {
    bytes: Mapping<u8>,
    capacity: usize,
    start: usize,
    len: usize,
}

impl Ring {
    pub const fn new(capacity: usize) -> Self {
        Self {
            bytes: Mapping::EMPTY,
            capacity,
            start: 0,
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Maps the memory, after which a push can't fail.
    pub fn reserve(&mut self) -> Result<()> {
        if self.bytes.is_empty() {
            self.bytes = Mapping::unforked(self.capacity)?;
        }
        Ok(())
    }

    /// Appends bytes, dropping the oldest to make room.
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let mut bytes = &bytes[bytes.len().saturating_sub(self.capacity)..];
        self.consume((self.len + bytes.len()).saturating_sub(self.capacity));
        while !bytes.is_empty() {
            let free = self.free_space()?;
            let (now, later) = bytes.split_at(free.len().min(bytes.len()));
            free[..now.len()].copy_from_slice(now);
            self.extend(now.len());
            bytes = later;
        }
        Ok(())
    }

    /// The oldest bytes, at most `most` of them.
    pub fn front(&self, most: usize) -> &[u8] {
        self.slice(0, most)
    }

    /// At most `most` bytes that follow the oldest `skipped`, up to where the memory wraps.
    pub fn slice(&self, skipped: usize, most: usize) -> &[u8] {
        let rest = self
            .bytes
            .get((self.start + skipped) % self.capacity.max(1)..)
            .unwrap_or_default();
        &rest[..rest.len().min(self.len - skipped).min(most)]
    }

    /// Copies as many of the oldest bytes as fit in `buffer`.
    pub fn copy_front<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        let mut filled = 0;
        while let part @ [_, ..] = self.slice(filled, buffer.len() - filled) {
            buffer[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        }
        &buffer[..filled]
    }

    /// Room for the next bytes, up to where the memory wraps. [`extend`](Self::extend) adds them.
    pub fn free_space(&mut self) -> Result<&mut [u8]> {
        self.reserve()?;
        let rest = &mut self.bytes[(self.start + self.len) % self.capacity..];
        let len = rest.len().min(self.capacity - self.len);
        Ok(&mut rest[..len])
    }

    pub fn extend(&mut self, count: usize) {
        self.len += count;
    }

    /// Moves the bytes to more memory, unless it has that much already.
    pub fn grow(&mut self, capacity: usize) -> Result<()> {
        if capacity > self.capacity {
            let mut bytes = Mapping::unforked(capacity)?;
            self.copy_front(&mut bytes);
            (self.bytes, self.capacity, self.start) = (bytes, capacity, 0);
        }
        Ok(())
    }

    pub fn consume(&mut self, count: usize) {
        self.len -= count;
        // Starting over keeps the pages in use few.
        self.start = match self.len {
            0 => 0,
            _ => (self.start + count) % self.capacity,
        };
    }
}
