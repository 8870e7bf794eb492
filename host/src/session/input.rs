//! A run's input, kept until the shim has passed it on, so that it can be sent again.

use std::collections::VecDeque;

use bsup::{Malformed, Slot, ToShim, WINDOW};
use bytes::{Buf, Bytes};

use super::outgoing::Outgoing;

/// The most input that one run queues in its turn, and that waits here unsent.
pub(super) const TURN: usize = 512 * 1024;

#[derive(Default)]
pub(crate) struct SentInput {
    /// Sent, and not yet credited. It ends at the offset `sent`.
    uncredited: VecDeque<Bytes>,
    unsent: VecDeque<Bytes>,
    /// Whether `uncredited` is kept at all. With no reconnecting, nothing is sent twice.
    resends: bool,
    /// Offsets in the stream.
    pub(super) credited: u64,
    sent: u64,
    given: u64,
    /// How far it may be ahead of its credit, beyond the usual window.
    pub(crate) extra: u64,
    /// The caller has given all of it.
    pub(crate) complete: bool,
    end_sent: bool,
    /// The shim has yet to say how much it received before the connection broke.
    awaits_offset: bool,
}

impl SentInput {
    pub(super) fn new(resends: bool) -> Self {
        Self {
            resends,
            ..Self::default()
        }
    }

    pub(crate) fn wants_more(&self) -> bool {
        !self.complete && self.given - self.sent < TURN as u64
    }

    pub(crate) fn push(&mut self, bytes: Bytes) {
        self.given += bytes.len() as u64;
        self.unsent
            .extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    }

    /// How much has been sent, and how much the shim has passed on.
    pub(crate) fn offsets(&self) -> (u64, u64) {
        (self.sent, self.credited)
    }

    pub(super) fn send(&mut self, slot: Slot, out: &mut Outgoing) {
        if self.awaits_offset {
            return;
        }
        let allowed = (self.credited + WINDOW + self.extra).saturating_sub(self.sent);
        let mut room = TURN.min(allowed as usize);
        while let Some(front) = self.unsent.front_mut().filter(|_| room > 0) {
            let part = front.split_to(room.min(front.len()));
            self.unsent.pop_front_if(|front| front.is_empty());
            out.push(slot, &ToShim::Stdin(&part));
            room -= part.len();
            self.sent += part.len() as u64;
            self.uncredited.extend(self.resends.then_some(part));
        }
        if self.complete && self.unsent.is_empty() && !std::mem::replace(&mut self.end_sent, true) {
            out.push(slot, &ToShim::StdinEnd);
        }
    }

    /// The shim has passed on all before `offset`.
    pub(super) fn credit(&mut self, offset: u64) -> Result<(), Malformed> {
        if !(self.credited..=self.sent).contains(&offset) {
            return Err(Malformed);
        }
        let mut left = (offset - self.credited) as usize;
        self.credited = offset;
        while let Some(front) = self.uncredited.front_mut().filter(|_| left > 0) {
            let count = left.min(front.len());
            front.advance(count);
            left -= count;
            self.uncredited.pop_front_if(|front| front.is_empty());
        }
        Ok(())
    }

    /// The request is being sent again, so nothing more goes until [`rewind`](Self::rewind).
    pub(super) fn pause(&mut self) {
        self.awaits_offset = true;
    }

    /// The shim has all before `offset`, and nothing after it.
    pub(super) fn rewind(&mut self, offset: u64) -> Result<(), Malformed> {
        let expected = std::mem::take(&mut self.awaits_offset);
        if !expected || !(self.credited..=self.sent).contains(&offset) {
            return Err(Malformed);
        }
        while self.sent > offset {
            let back = self.uncredited.back_mut().ok_or(Malformed)?;
            let lost = back.split_off(back.len().saturating_sub((self.sent - offset) as usize));
            self.uncredited.pop_back_if(|back| back.is_empty());
            self.sent -= lost.len() as u64;
            self.unsent.push_front(lost);
        }
        self.end_sent = false;
        Ok(())
    }
}
