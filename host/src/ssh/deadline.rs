//! The time that is left to connect.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::{ErrorKind, Failure};

pub(super) struct Deadline {
    timeout: Duration,
    end: Cell<Instant>,
}

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        // `Duration::MAX` would overflow the clock.
        let timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        let end = Cell::new(Instant::now() + timeout);
        Self { timeout, end }
    }

    /// A deadline that passes with this one, or after `limit` if that is sooner.
    #[cfg(feature = "ssh2")]
    pub(super) fn within(&self, limit: Option<Duration>) -> Self {
        match limit {
            Some(limit) if limit < self.left() => Self::after(limit),
            _ => Self {
                timeout: self.timeout,
                end: self.end.clone(),
            },
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn end(&self) -> Instant {
        self.end.get()
    }

    pub(super) fn left(&self) -> Duration {
        self.end().saturating_duration_since(Instant::now())
    }

    /// Stops the clock while `wait` runs, for waits that are no fault of the host.
    pub(super) fn paused<T>(&self, wait: impl FnOnce() -> T) -> T {
        let left = self.left();
        let result = wait();
        self.set_left(left);
        result
    }

    pub(super) fn set_left(&self, left: Duration) {
        self.end.set(Instant::now() + left);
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
