//! The bytes that wait for the transport.

use bsup::{Slot, ToShim};

/// With this much waiting, the shim is not reading.
const STUCK: usize = 1 << 20;

/// Bytes left unused at the start of the outgoing buffer. Large allocations all begin at one offset
/// in a page, and AMD's CPUs copy several times slower to an address a header past the source's.
const SKEW: usize = 1024 - bsup::HEADER_LEN;

/// Bytes on their way to the shim.
#[derive(Default)]
pub(super) struct Outgoing {
    bytes: Vec<u8>,
    start: usize,
    /// All that the transport has taken.
    written: u64,
    /// It has been shown more, and may have sent some of that.
    offered: u64,
}

impl Outgoing {
    pub(super) fn push(&mut self, slot: Slot, message: &ToShim) {
        self.push_with(|bytes| {
            message.encode(slot, &mut |header, payload| {
                bytes.extend_from_slice(&header);
                bytes.extend_from_slice(payload);
            });
        });
    }

    pub(super) fn push_raw(&mut self, raw: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(raw));
    }

    fn push_with<T>(&mut self, append: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        if self.start >= SKEW + self.len() {
            self.bytes.drain(SKEW..self.start);
            self.start = SKEW;
        }
        append(&mut self.bytes)
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.len() > STUCK
    }

    /// The count of all bytes ever queued.
    pub(super) fn queued(&self) -> u64 {
        self.written + self.len() as u64
    }

    /// Whether the byte at this count of [`queued`](Self::queued) may have left.
    pub(super) fn may_have_sent(&self, offset: u64) -> bool {
        offset < self.offered
    }

    /// What to write next.
    pub(super) fn offer(&mut self) -> &[u8] {
        self.offered = self.queued();
        &self.bytes[self.start..]
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.start += count;
        self.written += count as u64;
    }
}
