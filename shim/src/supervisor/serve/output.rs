//! One of a command's output streams, from its pipe or terminal to frames.

use bsup::{FINAL_CREDIT, Keep, Slot, Stream, ToController, WINDOW};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result, ioctl_fionread};

use super::ends::{self, BULK_AFTER, Direction};
use super::outbox::Outbox;
use super::ring::Ring;

/// More than a terminal holds, and so than FIONREAD can overlook.
const TERMINAL_BUFFER: u64 = 128 * 1024;

pub struct Output {
    stream: Stream,
    keep: Keep,
    source: Option<OwnedFd>,
    terminal: bool,
    may_grow: bool,
    /// The source may have something, which we have not been able to read to its end.
    readable: bool,
    /// Nobody holds the other end.
    hung_up: bool,
    /// The controller is lost, so nothing waits for it.
    abandoned: bool,
    credit: u64,
    seen: u64,
    sent: u64,
    /// Once the run has ended, reading stops here, though an outsider may write on.
    last: Option<u64>,
    tail: Ring,
}

impl Output {
    pub fn new(stream: Stream, keep: Keep, terminal: bool, may_grow: bool) -> Self {
        Self {
            stream,
            keep,
            source: None,
            terminal,
            may_grow: may_grow && !terminal,
            readable: false,
            hung_up: false,
            abandoned: false,
            credit: WINDOW,
            seen: 0,
            sent: 0,
            last: None,
            tail: Ring::new(if let Keep::Tail(bytes) = keep {
                bytes as usize
            } else {
                0
            }),
        }
    }

    /// Makes the stream, and returns the command's end.
    pub fn open(&mut self) -> Result<OwnedFd> {
        self.tail.reserve()?;
        let ends = ends::open(Direction::Output, self.terminal)?;
        self.source = Some(ends.ours);
        Ok(ends.theirs)
    }

    /// What to poll for. A stream that is known to be readable only waits for its hang-up.
    pub fn interest(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        let events = match (self.readable, self.hung_up) {
            (true, true) => return None,
            (true, false) => PollFlags::empty(),
            (false, _) => PollFlags::IN,
        };
        Some((self.source.as_ref()?.as_fd(), events))
    }

    pub fn notice(&mut self, events: PollFlags) {
        // A poll says that a pipe is empty only if it was asked about input.
        let empty = !self.readable && !events.contains(PollFlags::IN);
        self.readable = true;
        self.hung_up = events.contains(PollFlags::HUP);
        if self.hung_up && empty && !self.terminal {
            self.source = None;
        }
    }

    pub fn add_credit(&mut self, bytes: u64) {
        self.credit = self.credit.saturating_add(bytes);
    }

    pub fn abandon(&mut self) {
        self.abandoned = true;
    }

    /// The run has ended. What is in the pipe now is the rest of the stream.
    pub fn finish(&mut self) {
        let waiting = self
            .source
            .as_ref()
            .and_then(|source| ioctl_fionread(source).ok());
        self.last = Some(self.seen + waiting.unwrap_or(0) + TERMINAL_BUFFER);
        self.readable = true;
        self.add_credit(FINAL_CREDIT);
    }

    /// How many more bytes are to be sent as they come.
    fn to_send(&self) -> u64 {
        match self.keep {
            Keep::Tail(_) => 0,
            _ if self.abandoned => 0,
            keep => keep.most().saturating_sub(self.seen),
        }
    }

    /// The command is being held up by the controller or the network.
    pub fn is_stalled(&self) -> bool {
        self.source.is_some() && self.readable
    }

    /// [`pump`](Self::pump) has work that no event will announce.
    pub fn can_progress(&self, outbox: &Outbox) -> bool {
        let can_send = self.credit > 0 && outbox.room() > 0;
        match self.source {
            Some(_) => self.readable && (can_send || self.to_send() == 0),
            None => self.last.is_some() && !self.tail.is_empty() && (can_send || self.abandoned),
        }
    }

    /// Moves one batch of bytes along, so that each stream gets its turn.
    pub fn pump(&mut self, slot: Slot, outbox: &mut Outbox, scratch: &mut [u8]) {
        if !self.can_progress(outbox) {
            return;
        }
        let Some(source) = &self.source else {
            return self.send_tail(slot, outbox);
        };
        let bulk = self.seen >= BULK_AFTER && !self.terminal;
        if bulk && core::mem::take(&mut self.may_grow) {
            ends::grow(source.as_fd());
        }
        let moved = match self.to_send().min(self.credit).min(u32::MAX.into()) as usize {
            0 => rustix::io::read(source, &mut *scratch).inspect(|&count| {
                // The tail's memory was reserved at the start.
                let _ = self.tail.push(scratch.get(..count).unwrap_or_default());
            }),
            most => outbox
                .forward(slot, self.stream, source.as_fd(), most, bulk)
                .inspect(|&count| {
                    self.credit -= count as u64;
                    self.sent += count as u64;
                }),
        };
        self.seen += moved.unwrap_or(0) as u64;
        self.readable = self.last.is_some();
        match moved {
            Ok(1..) if self.last.is_none_or(|last| self.seen < last) => {}
            Err(Errno::AGAIN) if self.last.is_none() => {}
            // A terminal's end is EIO.
            _ => self.source = None,
        }
    }

    fn send_tail(&mut self, slot: Slot, outbox: &mut Outbox) {
        let part = self
            .tail
            .front(self.credit.min(outbox.room() as u64) as usize);
        let count = part.len();
        if count == 0 {
            self.tail = Ring::new(0);
            return;
        }
        outbox.push(slot, &ToController::Output(self.stream, part));
        self.credit -= count as u64;
        self.sent += count as u64;
        self.tail.consume(count);
    }

    /// It has passed its limit, counting what a slow reader has kept us from reading.
    pub fn is_over_limit(&self) -> bool {
        let Keep::Limit(limit) = self.keep else {
            return false;
        };
        let waiting = self
            .source
            .as_ref()
            .filter(|_| self.readable && self.credit == 0);
        self.seen
            + waiting
                .and_then(|source| ioctl_fionread(source).ok())
                .unwrap_or(0)
            > limit
    }

    /// Nobody can write to it any more, and whether it passed its limit is known.
    pub fn is_released(&self) -> bool {
        self.source.is_none() || self.hung_up && self.credit == 0
    }

    pub fn is_flushed(&self) -> bool {
        self.source.is_none() && self.tail.is_empty()
    }

    pub fn dropped(&self) -> u64 {
        self.seen - self.sent
    }
}
