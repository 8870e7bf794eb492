//! Letting one sync at a time write a folder.
//!
//! A sync whose controller has gone waits some minutes for it to come back. That must not hold up
//! the same sync when it is run again, so one that hears nothing gives way to one that is waiting.

use bsup::Step;
use bsup::replace::{During, Failure, open};
use bsup::tree::file_name_for;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::{FlockOperation, OFlags, flock};

/// This sync's turn, until it is dropped.
pub struct Turn {
    _held: OwnedFd,
    /// Each sync that waits holds a shared lock on this.
    queue: OwnedFd,
}

impl Turn {
    /// Waits for the turn of the folder at `path`.
    pub fn take(cache: BorrowedFd, path: &[u8]) -> Result<Self, Failure> {
        let take = || {
            let file = |purpose| {
                open(
                    cache,
                    &file_name_for(purpose, path),
                    OFlags::CREATE | OFlags::RDWR | OFlags::TRUNC,
                )
            };
            let (held, queue) = (file("turn")?, file("queue")?);
            flock(&queue, FlockOperation::LockShared)?;
            flock(&held, FlockOperation::LockExclusive)?;
            flock(&queue, FlockOperation::Unlock)?;
            Ok(Self { _held: held, queue })
        };
        take().during(Step::Claim)
    }

    pub fn is_wanted(&self) -> bool {
        let is_locked = flock(&self.queue, FlockOperation::NonBlockingLockExclusive).is_err();
        let _ = flock(&self.queue, FlockOperation::Unlock);
        is_locked
    }
}
