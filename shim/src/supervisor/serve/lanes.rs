//! The pipes that bring the controller's bytes: stdin, and any [lanes](bsup::Rotation) beside it.

use bsup::{LANE_TAKEN, MAX_LANES, Rotation};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::sys::{Streams, stdin};

struct Lane {
    input: OwnedFd,
    /// The shim that brought it keeps its channel open until this is closed.
    _messenger: OwnedFd,
}

#[derive(Default)]
pub struct Lanes {
    lanes: [Option<Lane>; MAX_LANES],
    pub rotation: Rotation,
}

impl Lanes {
    pub fn add(&mut self, number: u8, streams: Streams<OwnedFd>, messenger: OwnedFd) {
        let _ = rustix::io::write(&streams.stdout, &[LANE_TAKEN]);
        self.lanes[usize::from(number) % MAX_LANES] = Some(Lane {
            input: streams.stdin,
            _messenger: messenger,
        });
    }

    /// The pipe that has the controller's next byte.
    pub fn current(&self) -> BorrowedFd<'_> {
        let lane = self.lanes[self.rotation.lane()].as_ref();
        lane.map_or(stdin(), |lane| lane.input.as_fd())
    }
}
