//! Connecting ahead of a command, so that trying again can't repeat anything.

use std::time::{Duration, Instant};

use futures_lite::future::or;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::wait::sleep;
use crate::{Canceller, Command, Connected, Error, ErrorKind, Host, Identity, Report};

/// A failure to connect gets this many attempts, while they come quickly: none after a timeout.
const QUICK_ATTEMPTS: u32 = 3;
const QUICK: Duration = Duration::from_millis(500);

/// One identity on one host. Commands that have the same share a shim.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Login {
    pub(super) host: Host,
    pub(super) identity: Identity,
}

impl Login {
    pub(super) fn of(command: &Command) -> Self {
        Self {
            host: command.host.clone(),
            identity: command.request.identities().0.clone(),
        }
    }

    pub(super) fn is_account(&self) -> bool {
        matches!(self.identity, Identity::Account(_))
    }

    pub(super) fn serves(&self, command: &Command) -> bool {
        self.host == command.host && self.identity == *command.request.identities().0
    }

    /// Connects, trying again with growing pauses after a failure that may pass.
    pub(super) async fn open(&self) -> Result<Connected, Error> {
        let timeout = self.host.settings().launcher.connect_timeout;
        let (started, mut attempts) = (Instant::now(), 0);
        loop {
            attempts += 1;
            match self.host.connect_async(self.identity.clone()).await {
                Err(error)
                    if deserves_another(error.kind(), attempts, started.elapsed(), timeout) =>
                {
                    let pause = crate::time::jittered(pause_after(attempts));
                    tracing::info!(%error, ?pause, "connecting again");
                    sleep(pause).await;
                }
                settled => return settled,
            }
        }
    }

    /// Connects, trying again for up to `timeout` while the host may only be starting. A report
    /// says why it failed. If the wait is cancelled, the command that comes next will say so.
    pub(super) async fn wait(&self, timeout: Duration, cancellers: &[Canceller]) -> Option<Report> {
        let (started, mut attempts) = (Instant::now(), 0);
        loop {
            let connecting = async { self.host.connect_async(self.identity.clone()).await };
            let error = unless_cancelled(cancellers, connecting).await?.err()?;
            let is_starting = match error.kind() {
                ErrorKind::Connect | ErrorKind::Dropped => true,
                // systemd refuses logins with these words during a boot. Any other refusal may be
                // of a credential, and repeating it could lock the account.
                _ => error.to_string().contains("System is booting up"),
            };
            let left = timeout.saturating_sub(started.elapsed());
            if !is_starting || left.is_zero() {
                let mut report = error.into_report();
                if let Some(error) = report.error.as_mut().filter(|_| is_starting) {
                    error.message += &format!("; it did not come up within {timeout:?}");
                }
                return Some(report);
            }
            tracing::info!(%error, "waiting for the host");
            attempts += 1;
            pause(cancellers, pause_after(attempts).min(left)).await;
        }
    }

    /// Closes the connection, and waits until its shim has gone.
    pub(super) async fn close(self) {
        self.host.release_as(&self.identity).await;
    }
}

/// `host` with no connection yet. Its logins go through no SSH master.
pub(super) fn logged_out(host: &Host) -> Host {
    host.change(|settings| settings.launcher.avoid_master())
}

/// Sleeps for `time`, or until one of `cancellers` has fired.
pub(super) async fn pause(cancellers: &[Canceller], time: Duration) {
    unless_cancelled(cancellers, sleep(time)).await;
}

/// Gives `work` up, or never begins it, once one of `cancellers` has fired.
// An `async fn` would hold `work` three times over, for every host that is connecting.
pub(super) fn unless_cancelled<T>(
    cancellers: &[Canceller],
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    let cancelled = async {
        let mut each: FuturesUnordered<_> = cancellers.iter().map(Canceller::cancelled).collect();
        if each.next().await.is_none() {
            std::future::pending::<()>().await;
        }
        None
    };
    or(cancelled, work.map(Some))
}

/// Pauses that double from a tenth of a second to a second.
pub(super) fn pause_after(attempts: u32) -> Duration {
    Duration::from_millis(50 << attempts.min(5)).min(Duration::from_secs(1))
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
