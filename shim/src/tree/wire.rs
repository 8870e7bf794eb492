//! Numbers and strings over a byte stream, with a bound on all that is read.

use alloc::vec;
use alloc::vec::Vec;

use super::content::CHUNK;
use crate::Digest;

/// Why a conversation can't go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// The other end has gone.
    Closed,
    /// It said something that the protocol does not allow.
    Malformed,
}

/// A blocking byte stream to the other end.
pub trait Link {
    /// Reads at least one byte.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Broken>;

    /// Writes all of `bytes`.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Broken>;
}

/// A buffered [`Link`]. What has been written leaves before any wait for input, and a failure to
/// write is reported by the next [`flush`](Self::flush).
pub struct Wire<'a> {
    link: &'a mut dyn Link,
    input: Vec<u8>,
    unread: core::ops::Range<usize>,
    output: Vec<u8>,
    written: Result<(), Broken>,
}

impl<'a> Wire<'a> {
    /// Takes over `link`.
    pub fn new(link: &'a mut dyn Link) -> Self {
        Self {
            link,
            input: vec![0; 2 * CHUNK],
            unread: 0..0,
            output: Vec::new(),
            written: Ok(()),
        }
    }

    /// Sends what is buffered.
    pub fn flush(&mut self) -> Result<(), Broken> {
        if self.written.is_ok() && !self.output.is_empty() {
            self.written = self.link.write(&self.output);
        }
        self.output.clear();
        self.written
    }

    /// Whether every write so far has succeeded.
    pub(super) fn status(&self) -> Result<(), Broken> {
        self.written
    }

    pub(super) fn put_raw(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
        if self.output.len() >= CHUNK {
            let _ = self.flush();
        }
    }

    /// Writes seven bits a byte, the lowest first.
    pub(super) fn put_number(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.output.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.output.push(number as u8);
    }

    pub(super) fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_number(bytes.len() as u64);
        self.put_raw(bytes);
    }

    /// Reads exactly `len` bytes, which is at most [`CHUNK`].
    pub(super) fn raw(&mut self, len: usize) -> Result<&[u8], Broken> {
        if self.unread.start + len > self.input.len() {
            // The two ranges don't overlap, since the buffer holds two of the longest reads.
            let (front, back) = self.input.split_at_mut(self.unread.start);
            front[..self.unread.len()].copy_from_slice(&back[..self.unread.len()]);
            self.unread = 0..self.unread.len();
        }
        while self.unread.len() < len {
            // A peer that has stopped listening may still have said why.
            let _ = self.flush();
            self.unread.end += self.link.read(&mut self.input[self.unread.end..])?;
        }
        self.unread.start += len;
        Ok(&self.input[self.unread.start - len..self.unread.start])
    }

    pub(super) fn number(&mut self, most: u64) -> Result<u64, Broken> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.raw(1)?[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (number <= most).then_some(number).ok_or(Broken::Malformed);
            }
        }
        Err(Broken::Malformed)
    }

    pub(super) fn digest(&mut self) -> Result<Digest, Broken> {
        let bytes = self.raw(size_of::<Digest>())?;
        bytes.try_into().or(Err(Broken::Malformed))
    }

    pub(super) fn flag(&mut self) -> Result<bool, Broken> {
        Ok(self.number(1)? == 1)
    }

    pub(super) fn bytes(&mut self, most: usize) -> Result<&[u8], Broken> {
        let len = self.number(most.min(CHUNK) as u64)?;
        self.raw(len as usize)
    }
}
