//! The bytes that wait for the transport.

use std::collections::VecDeque;

use bsup::{Rotation, Slot, ToShim};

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
    /// All that the transport has been offered. It may have sent some bytes that it has not yet
    /// said it took.
    offered: u64,
    rotation: Rotation,
    /// A bit for each lane that has been added.
    lanes: u8,
    /// Where each unwritten `Lanes` frame ends, and what it says.
    lane_changes: VecDeque<(u64, u8)>,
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

    /// From the end of what is queued, this lane takes its turn with the others.
    pub(super) fn add_lane(&mut self, lane: u8) {
        self.lanes |= 1 << lane;
        self.push(Slot::default(), &ToShim::Lanes(self.lanes));
        self.lane_changes.push_back((self.queued(), self.lanes));
    }

    pub(super) fn lane(&self) -> usize {
        self.rotation.lane()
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

    /// What to write next, on the present [lane](Self::lane).
    pub(super) fn offer(&mut self) -> &[u8] {
        self.offered = self.queued();
        let end = self.lane_changes.front().map_or(self.queued(), |it| it.0);
        let len = self.rotation.limit((end - self.written) as usize);
        &self.bytes[self.start..][..len]
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.start += count;
        self.written += count as u64;
        if let Some((_, lanes)) = self.lane_changes.pop_front_if(|it| it.0 == self.written) {
            self.rotation.use_lanes(lanes, count);
        }
        self.rotation.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use bsup::{Decoder, MAX_LANES};

    use super::*;

    /// The shim's side: it reads the lanes in turn, `most` bytes at a time, and returns the input.
    fn merge(mut lanes: [&[u8]; MAX_LANES], most: usize) -> Vec<u8> {
        let (mut rotation, mut decoder) = (Rotation::default(), Decoder::default());
        let mut input = Vec::new();
        while let lane @ [_, ..] = &mut lanes[rotation.lane()] {
            let count = rotation.limit(lane.len().min(most));
            let mut bytes = lane.split_off(..count).unwrap();
            while let Some(piece) = decoder.next(&mut bytes).unwrap() {
                match ToShim::decode(piece).unwrap() {
                    ToShim::Lanes(in_use) => rotation.use_lanes(in_use, count - bytes.len()),
                    ToShim::Stdin(data) => input.extend(data),
                    other => panic!("{other:?}"),
                }
            }
            rotation.advance(count);
        }
        input
    }

    #[test]
    fn both_ends_change_lane_at_the_same_bytes_however_they_are_split() {
        let pattern = Vec::from_iter((0..1 << 20).map(|at| (at % 251) as u8));
        // With these lengths, a `Lanes` frame comes before, across and after the end of a block.
        for len in (256 << 10) - 32..256 << 10 {
            let (mut out, mut input) = (Outgoing::default(), Vec::new());
            let mut send = |out: &mut Outgoing, part| {
                out.push(Slot::default(), &ToShim::Stdin(part));
                input.extend_from_slice(part);
            };
            for lane in [4, 1, 5, 2, 3] {
                out.add_lane(lane);
                send(&mut out, &pattern[lane.into()..][..len]);
            }
            (0..2).for_each(|_| send(&mut out, &pattern));
            let mut lanes = [const { Vec::new() }; MAX_LANES];
            while out.len() > 0 {
                let (lane, offered) = (out.lane(), out.offer());
                let count = offered.len().min(32_700);
                lanes[lane].extend(&offered[..count]);
                out.advance(count);
            }
            assert!(lanes.iter().all(|lane| !lane.is_empty()));
            for most in [777, 64 << 10] {
                assert!(merge(lanes.each_ref().map(Vec::as_slice), most) == input);
            }
        }
    }
}
