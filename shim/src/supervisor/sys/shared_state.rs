//! Memory that the server, a guard, its keeper and a run's first process all share.

use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32, Ordering::Relaxed};

use bsup::Step;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::memory::{Mapping, Zeroed};
use crate::failure::Failure;

/// What the processes behind one run record for each other. Unlike a message, it can still be
/// read after its writer has been killed. Every field must be an atomic.
pub struct SharedRunState {
    /// The id of the run's first process, or zero.
    leader: AtomicI32,
    /// The step that failed in that process, above a 16-bit error number, or zero.
    failure: AtomicU32,
    /// The permission bits of the file that a get read.
    pub file_mode: AtomicU32,
    /// How far a put has come. See `transfer::progress`.
    pub put_progress: AtomicU8,
    /// Whether `temporary_path` is whole, and may name a file.
    pub has_temporary_path: AtomicBool,
    /// The path of a put's temporary file, ending in a NUL.
    pub temporary_path: [AtomicU8; 4096],
}

// SAFETY: it holds only atomics, for which zero is a value.
unsafe impl Zeroed for SharedRunState {}

impl SharedRunState {
    /// The run's first process, until it is reaped and its id may be reused.
    pub fn leader(&self) -> Option<Pid> {
        Pid::from_raw(self.leader.load(Relaxed))
    }

    pub fn set_leader(&self, leader: Option<Pid>) {
        self.leader.store(Pid::as_raw(leader), Relaxed);
    }

    pub fn record_failure(&self, (step, errno): Failure) {
        let packed = (step as u32) << 16 | errno.raw_os_error() as u32;
        self.failure.store(packed, Relaxed);
    }

    pub fn has_failure(&self) -> bool {
        self.failure.load(Relaxed) != 0
    }

    /// Returns the recorded failure, and clears it for the next run.
    pub fn take_failure(&self) -> Option<Failure> {
        let packed = self.failure.swap(0, Relaxed);
        let step = Step::try_from(u64::from(packed >> 16)).ok()?;
        (packed != 0).then(|| (step, Errno::from_raw_os_error((packed & 0xffff) as i32)))
    }
}

/// The server's mapping of a [`SharedRunState`].
pub struct RunStateMapping(Mapping<SharedRunState>);

impl RunStateMapping {
    pub(super) fn new() -> Result<Self> {
        Mapping::shared(1).map(Self)
    }

    /// Leaves the mapping out of processes that are forked from now on.
    pub(super) fn exclude_from_forks(&self) {
        self.0.exclude_from_forks();
    }
}

impl Deref for RunStateMapping {
    type Target = SharedRunState;

    fn deref(&self) -> &SharedRunState {
        &self.0[0]
    }
}
