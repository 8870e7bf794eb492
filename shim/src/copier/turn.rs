//! Letting one sync at a time write a folder, or any folder inside it.
//!
//! A sync holds the lock of its own folder alone, and shares those of the folders above.
//!
//! A sync whose controller has gone waits some minutes for it to come back. That must not hold up
//! the same sync when it is run again, so one that hears nothing gives way to one that is waiting.

use alloc::vec::Vec;

use bsup::Step;
use bsup::replace::{During, Failure, open, regular};
use bsup::tree::file_name_for;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{
    FlockOperation, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, flock, ftruncate, futimens,
};
use rustix::io::{Errno, Result};

const NOW: Timestamps = Timestamps {
    last_access: Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_OMIT,
    },
    last_modification: Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    },
};

/// This sync's turn, until it is dropped.
pub struct Turn {
    own: Lock,
    above: Vec<Lock>,
}

/// The lock of one folder.
struct Lock {
    /// It is empty unless a sync of the folder has begun and has not ended well.
    held: OwnedFd,
    /// Each sync that waits holds a shared lock on this.
    queue: OwnedFd,
}

impl Lock {
    fn take(cache: BorrowedFd, path: &[u8], is_shared: bool) -> Result<Self> {
        use FlockOperation::*;
        let file = |purpose| {
            let file = open(
                cache,
                &file_name_for(purpose, path),
                OFlags::CREATE | OFlags::RDWR,
            )?;
            // This renews its time, so that the cache's tidying never removes a lock that is held.
            futimens(&file, &NOW).map(|()| file)
        };
        let (held, queue) = (file("turn")?, file("queue")?);
        let (at_once, in_turn) = match is_shared {
            true => (NonBlockingLockShared, LockShared),
            false => (NonBlockingLockExclusive, LockExclusive),
        };
        match flock(&held, at_once) {
            Err(Errno::WOULDBLOCK) => {
                flock(&queue, LockShared)?;
                flock(&held, in_turn)?;
                flock(&queue, Unlock)?;
            }
            taken => taken?,
        }
        Ok(Self { held, queue })
    }

    fn is_wanted(&self) -> bool {
        let is_locked = flock(&self.queue, FlockOperation::NonBlockingLockExclusive).is_err();
        let _ = flock(&self.queue, FlockOperation::Unlock);
        is_locked
    }
}

impl Turn {
    /// Waits for the turn of the folder at the resolved `path`. Every sync takes its locks from the
    /// root down, so no two can wait for each other.
    pub fn take(cache: BorrowedFd, path: &[u8]) -> core::result::Result<Self, Failure> {
        let slashes = (0..path.len() - 1).filter(|&at| path[at] == b'/');
        let above = slashes.map(|at| Lock::take(cache, &path[..at.max(1)], true));
        let above = above.collect::<Result<_>>().during(Step::Claim)?;
        let own = Lock::take(cache, path, false).during(Step::Claim)?;
        Ok(Self { own, above })
    }

    pub fn is_wanted(&self) -> bool {
        self.own.is_wanted() || self.above.iter().any(Lock::is_wanted)
    }

    /// Notes that work begins, and says whether the last sync of this folder left its own unfinished.
    pub fn begin(&self) -> bool {
        let was_unfinished = regular(self.own.held.as_fd()).map_or(true, |it| it.stx_size > 0);
        // A hole takes no room, even on a full disk.
        let _ = ftruncate(&self.own.held, 1);
        was_unfinished
    }

    /// Notes that all of the work is durable.
    pub fn finish(&self) {
        let _ = ftruncate(&self.own.held, 0);
    }
}
