//! Connecting ahead of a command, so that trying again can't repeat anything.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, or};

use crate::{Canceller, Command, Error, ErrorKind};

/// A failure to connect gets this many attempts, while they come quickly: none after a timeout.
const QUICK_ATTEMPTS: u32 = 3;
const QUICK: Duration = Duration::from_millis(500);

/// Pauses that double from a tenth of a second to a second.
pub(super) fn pause_after(attempts: u32) -> Duration {
    Duration::from_millis(50 << attempts.min(5)).min(Duration::from_secs(1))
}

/// Opens the connection that `command` will use.
pub(super) fn connect(command: &Command, canceller: &Canceller) -> Result<(), Error> {
    let launcher = &command.host.settings().launcher;
    if launcher.is_local() {
        return Ok(());
    }
    let identity = command.request.identities().0;
    let interrupted = || async {
        canceller.cancelled().await;
        Ok(())
    };
    let connected = || async { command.host.connect_async(identity.clone()).await.map(drop) };
    let started = Instant::now();
    let mut attempts = 0;
    loop {
        let Err(error) = block_on(or(interrupted(), connected())) else {
            return Ok(());
        };
        attempts += 1;
        let elapsed = started.elapsed();
        if !deserves_another(error.kind(), attempts, elapsed, launcher.connect_timeout) {
            return Err(error);
        }
        // At random, so that hosts which were dropped together don't come back together.
        let share = 50 + (RandomState::new().hash_one(()) % 51) as u32;
        let pause = pause_after(attempts) * share / 100;
        tracing::info!(%error, ?pause, "connecting again");
        std::thread::sleep(pause);
    }
}

fn deserves_another(kind: ErrorKind, attempts: u32, elapsed: Duration, timeout: Duration) -> bool {
    match kind {
        // A server that sheds connections is there, and needs time to catch up.
        ErrorKind::Dropped => elapsed < timeout.saturating_mul(2),
        ErrorKind::Connect => attempts < QUICK_ATTEMPTS && elapsed < QUICK.min(timeout),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_may_pass_is_tried_again() {
        let again = |kind, attempts, millis| {
            let (elapsed, timeout) = (Duration::from_millis(millis), Duration::from_millis(300));
            deserves_another(kind, attempts, elapsed, timeout)
        };
        assert!(again(ErrorKind::Connect, 2, 100));
        assert!(!again(ErrorKind::Connect, 3, 100));
        assert!(!again(ErrorKind::Connect, 1, 300));
        assert!(again(ErrorKind::Dropped, 20, 599));
        assert!(!again(ErrorKind::Dropped, 20, 600));
        for refusal in [
            ErrorKind::HostKey,
            ErrorKind::Login,
            ErrorKind::WrongPassword,
        ] {
            assert!(!again(refusal, 1, 0));
        }
    }
}
