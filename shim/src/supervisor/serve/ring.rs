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
            self.reserve()?;
            let free = &mut self.bytes[(self.start + self.len) % self.capacity..];
            let (now, later) = bytes.split_at(free.len().min(bytes.len()));
            free[..now.len()].copy_from_slice(now);
            self.len += now.len();
            bytes = later;
        }
        Ok(())
    }

    /// The oldest bytes, at most `most` of them.
    pub fn front(&self, most: usize) -> &[u8] {
        let rest = self.bytes.get(self.start..).unwrap_or_default();
        &rest[..rest.len().min(self.len).min(most)]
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
