//! The bytes that wait between a run's caller and its connection.

mod bottleneck;
mod window;

use std::collections::VecDeque;
use std::task::Waker;

use bytes::{Bytes, BytesMut};

use super::tasks::Wakeups;
pub(super) use bottleneck::Bottleneck;
pub(super) use window::Window;

/// How much input may wait here before its writer has to.
const INPUT_BUFFER: usize = 512 * 1024;

/// One lane carries this much in the time that it takes to start others, so a shorter input gains
/// nothing from them.
const FAR: u64 = 4 * bsup::WINDOW;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum InputEnd {
    #[default]
    Open,
    /// `ChildStdin` was dropped unused. The input ends only once the caller waits or reads, since
    /// the drop may be part of an early return that is about to drop the child as well.
    Dropped,
    Complete,
    /// The run has ended.
    Closed,
}

#[derive(Default)]
pub(super) struct InputBuffer {
    chunks: VecDeque<Bytes>,
    /// Small writes are gathered here, after the chunks.
    gathered: BytesMut,
    waiting: usize,
    /// How many bytes the command has been offered.
    pub(super) offered: u64,
    /// The length of the whole input, where that is known beforehand.
    pub(super) known_len: u64,
    pub(super) end: InputEnd,
    pub(super) writer: Option<Waker>,
}

impl InputBuffer {
    pub(super) fn room(&self) -> usize {
        INPUT_BUFFER.saturating_sub(self.waiting)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    /// Whether enough is still to be sent to repay a few round trips. A stream of unknown length is
    /// taken to have that while its writer is ahead of the link.
    pub(super) fn has_far_to_go(&self) -> bool {
        let sent = self.offered - self.waiting as u64;
        match self.known_len {
            0 if self.end != InputEnd::Complete => !self.is_empty(),
            known => known.max(self.offered) - sent >= FAR,
        }
    }

    pub(super) fn push(&mut self, chunk: Bytes) {
        self.count(chunk.len());
        self.chunks.push_back(chunk);
    }

    pub(super) fn push_copy(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.gathered.extend_from_slice(bytes);
    }

    fn count(&mut self, len: usize) {
        self.waiting += len;
        self.offered += len as u64;
    }

    pub(super) fn pop(&mut self, wakeups: &mut Wakeups) -> Option<Bytes> {
        let gathered = || (!self.gathered.is_empty()).then(|| self.gathered.split().freeze());
        let chunk = self.chunks.pop_front().or_else(gathered)?;
        self.waiting -= chunk.len();
        wakeups.extend(self.writer.take());
        Some(chunk)
    }

    pub(super) fn close(&mut self, wakeups: &mut Wakeups) {
        (self.chunks, self.gathered, self.waiting) = Default::default();
        self.end = InputEnd::Closed;
        wakeups.extend(self.writer.take());
    }
}

/// Who sets the pace of an output stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reading {
    /// The command waits for the reader.
    #[default]
    Paced,
    /// It never waits. This many bytes are kept, and the rest are dropped and counted.
    Kept(u64),
    /// Nobody wants it.
    Discarded,
}

#[derive(Default)]
pub(super) struct OutputBuffer {
    pub(super) reading: Reading,
    pub(super) bytes: Vec<u8>,
    /// How many of those have yet to count as consumed.
    unpaid: u64,
    /// Bytes that have been dealt with since the connection last looked.
    pub(super) consumed: u64,
    /// Bytes that had been dealt with before the connection last looked.
    collected: u64,
    /// Bytes that the target sent or made, and that the reader will never see.
    pub(super) lost: u64,
    pub(super) reader: Option<Waker>,
    pub(super) window: Window,
    /// No more will arrive.
    ended: bool,
}

impl OutputBuffer {
    pub(super) fn new(reading: Reading) -> Self {
        Self {
            reading,
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8], wakeups: &mut Wakeups) {
        let len = bytes.len() as u64;
        let kept = match self.reading {
            Reading::Paced => len,
            Reading::Kept(most) => most.saturating_sub(self.bytes.len() as u64).min(len),
            Reading::Discarded => return self.consumed += len,
        };
        self.bytes.extend_from_slice(&bytes[..kept as usize]);
        self.lost += len - kept;
        match self.reading {
            Reading::Paced => self.unpaid += len,
            _ => self.consumed += len,
        }
        self.wake_reader(wakeups);
    }

    pub(super) fn wake_reader(&mut self, wakeups: &mut Wakeups) {
        wakeups.extend(self.reader.take());
    }

    /// Whether the connection should come and look.
    pub(super) fn is_credit_due(&self) -> bool {
        bsup::is_credit_due(self.collected, self.collected + self.consumed)
    }

    /// How much has been dealt with since the last call.
    pub(super) fn collect_consumed(&mut self) -> u64 {
        self.collected += self.consumed;
        std::mem::take(&mut self.consumed)
    }

    pub(super) fn end(&mut self, wakeups: &mut Wakeups) {
        self.ended = true;
        self.wake_reader(wakeups);
        self.close_window_if_done();
    }

    fn pay(&mut self) {
        self.consumed += std::mem::take(&mut self.unpaid);
        self.close_window_if_done();
    }

    /// Other streams get this one's extra credit only once the bytes that it let in have been read.
    fn close_window_if_done(&mut self) {
        if self.ended && self.unpaid == 0 {
            self.window = Window::default();
        }
    }

    /// Swaps what has arrived into the empty `taken`.
    pub(super) fn take(&mut self, taken: &mut Vec<u8>) {
        std::mem::swap(&mut self.bytes, taken);
        self.pay();
    }

    pub(super) fn set_reading(&mut self, reading: Reading) {
        self.reading = reading;
        self.pay();
        if reading == Reading::Discarded {
            self.bytes = Vec::new();
        }
    }
}
