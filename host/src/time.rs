//! Arithmetic on times that may be "never".

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// `instant + duration`, or a time that never comes.
pub(crate) fn later(instant: Instant, duration: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    instant + duration.min(CENTURY)
}

/// From half of `pause` to all of it, so that hosts which were cut off together don't all come back
/// at the same moment.
pub(crate) fn jittered(pause: Duration) -> Duration {
    pause * (50 + (RandomState::new().hash_one(()) % 51) as u32) / 100
}
