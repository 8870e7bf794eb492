//! The time that is left to connect.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::{ErrorKind, Failure, lock};

pub(super) struct Deadline {
    timeout: Duration,
    end: Mutex<Instant>,
}

/// Stops a deadline's clock until it is dropped.
pub(super) struct Pause<'a> {
    deadline: &'a Deadline,
    left: Duration,
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.deadline.set_left(self.left);
    }
}

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        // `Duration::MAX` would overflow the clock.
        let timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        let end = Mutex::new(Instant::now() + timeout);
        Self { timeout, end }
    }

    /// A deadline that passes with this one, or after `limit` if that is sooner.
    #[cfg(feature = "ssh2")]
    pub(super) fn within(&self, limit: Option<Duration>) -> Self {
        match limit {
            Some(limit) if limit < self.left() => Self::after(limit),
            _ => Self {
                timeout: self.timeout,
                end: self.end().into(),
            },
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn end(&self) -> Instant {
        *lock(&self.end)
    }

    pub(super) fn left(&self) -> Duration {
        self.end().saturating_duration_since(Instant::now())
    }

    /// Stops the clock while `wait` runs, for waits that are no fault of the host.
    pub(super) fn paused<T>(&self, wait: impl FnOnce() -> T) -> T {
        let _pause = self.pause();
        wait()
    }

    pub(super) fn pause(&self) -> Pause<'_> {
        let (deadline, left) = (self, self.left());
        Pause { deadline, left }
    }

    pub(super) fn set_left(&self, left: Duration) {
        *lock(&self.end) = Instant::now() + left;
    }

    /// Fails once the deadline has passed, naming what was `awaited`.
    pub(super) fn check(&self, awaited: &str) -> Result<(), Failure> {
        if self.left().is_zero() {
            return Err(self.missed(awaited));
        }
        Ok(())
    }

    pub(super) fn missed(&self, awaited: &str) -> Failure {
        let message = format!(
            "timed out after {:.1?} waiting for {awaited}; try `ssh -v` to the host, or raise the \
             connect timeout",
            self.timeout
        );
        Failure::new(ErrorKind::Connect, message)
    }
}
