//! Logging in again under runs whose connection has broken or gone silent.
//!
//! Each attempt is a task of its own. The link's task meanwhile keeps the runs' deadlines, and
//! keeps listening to a silent pipe, which may yet come back to life first.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use super::connection::Connection;
use super::settings::HostSettings;
use super::tasks::spawn_thread;
use crate::launch::{Attempt, Launched};
use crate::report::{ErrorKind, Failure};
use crate::request::Identity;
use crate::session::ProgressMark;
use crate::ssh::had_no_verdict;
use crate::time::{jittered, later};
use crate::transport::Pipe;
use crate::wait::{self, Bell};

/// An attempt that hangs in a cut network is given up after this long, unless logins are slow here.
/// With the longest pause, that brings a run back within 15 s of the network's return.
const ATTEMPT: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// How many logins may end with no verdict on our credentials before we stop. That is usually
/// another cut in the network, since they have just worked. But some servers hang up in place of
/// saying no, and more tries could lock the account.
const MOST_UNANSWERED: u32 = 3;

/// A connection that has lasted this long was sound, even if its runs had nothing to say.
const SETTLED: Duration = Duration::from_secs(3);

pub(super) struct Reconnector<'a> {
    settings: &'a Arc<HostSettings>,
    identity: &'a Identity,
    /// Wakes the link's task.
    bell: &'a Bell,
    /// How long each stage of an attempt may take.
    pub(super) patience: Duration,
    outage: Option<Outage>,
    /// A login was turned down. Another would only repeat a rejected credential.
    pub(super) refusal: Option<Failure>,
    recovery: Option<Recovery>,
    /// When the present pipe was opened. Only a login that another identity made since is joined.
    connected_at: SystemTime,
}

/// The end of the last outage. If the new connection breaks before it has been of any use, that
/// outage goes on, with its longer pauses and its timeout.
struct Recovery {
    outage: Outage,
    at: Instant,
    progress: ProgressMark,
}

struct Outage {
    /// When to give up. It is not set while the first pipe is only silent, since its lease runs.
    give_up_at: Option<Instant>,
    attempts: u32,
    /// How many of those got no verdict from the server, once it had heard our credentials.
    unanswered: u32,
    next_attempt_at: Instant,
    attempt: Option<RunningAttempt>,
    last_failure: Option<Failure>,
}

struct RunningAttempt {
    result: mpsc::Receiver<Result<Launched, Failure>>,
    abandoned: Arc<AtomicBool>,
    /// Wakes the attempt's task.
    bell: Bell,
}

impl<'a> Reconnector<'a> {
    /// `first_login` is how long the login took that is known to have worked.
    pub(super) fn new(
        settings: &'a Arc<HostSettings>,
        identity: &'a Identity,
        bell: &'a Bell,
        first_login: Duration,
    ) -> Self {
        let patience = ATTEMPT.max(3 * first_login);
        Self {
            settings,
            identity,
            bell,
            patience,
            outage: None,
            refusal: None,
            recovery: None,
            connected_at: SystemTime::now(),
        }
    }

    /// Does what the connection's state calls for, and returns when to be called again at the
    /// latest. An error means that the connection is lost for good.
    pub(super) fn mend(
        &mut self,
        connection: &mut Connection,
        now: Instant,
    ) -> Result<Option<Instant>, Failure> {
        let broken = connection.broken.clone();
        let return_within = self.settings.return_within();
        let hopeless = broken
            .as_ref()
            .is_some_and(|cause| cause.kind == ErrorKind::Protocol);
        if return_within.is_zero() || hopeless || !connection.session.is_busy() {
            self.outage = None;
            return broken.map_or(Ok(None), Err);
        }
        let progress = connection.session.progress();
        let is_sound = broken.is_none() && !connection.session.is_suspect(now);
        if is_sound && connection.session.is_ready() {
            if let Some(mut outage) = self.outage.take() {
                outage.attempt = None;
                self.recovery = Some(Recovery {
                    outage,
                    at: now,
                    progress,
                });
            }
            return Ok(None);
        }
        let silent = || Failure::new(ErrorKind::ConnectionLost, "the connection has gone silent");
        let cause = broken.clone().unwrap_or_else(silent);
        let mut outage = self
            .outage
            .take()
            .unwrap_or_else(|| self.begin_outage(&cause, progress, now));
        if broken.is_some() {
            connection
                .take_pipe()
                .into_iter()
                .for_each(release_in_background);
            outage.give_up_at.get_or_insert(later(now, return_within));
        }
        let result = outage.take_result(now);
        if let Some(Err(failure)) = &result {
            outage.unanswered += u32::from(had_no_verdict(failure));
            let may_pass = matches!(failure.kind, ErrorKind::Connect | ErrorKind::Dropped)
                || had_no_verdict(failure) && outage.unanswered < MOST_UNANSWERED;
            self.refusal = (!may_pass).then(|| failure.clone());
            outage.last_failure = Some(failure.clone());
        }
        let refused = self.refusal.is_some();
        if outage.give_up_at.is_some_and(|at| now >= at || refused) {
            return Err(self.explain(cause, outage));
        }
        if let Some(Ok(launched)) = result {
            connection
                .take_pipe()
                .into_iter()
                .for_each(release_in_background);
            connection.attach(launched);
            self.connected_at = SystemTime::now();
            outage.give_up_at.get_or_insert(later(now, return_within));
            self.outage = Some(outage);
            return Ok(Some(now));
        }
        // A sound connection gets this far only while it waits for the shim's welcome, and needs no
        // new attempt.
        let may_try = |outage: &Outage| outage.attempt.is_none() && !refused && !is_sound;
        if may_try(&outage) && now >= outage.next_attempt_at {
            outage.attempts += 1;
            outage.next_attempt_at = now + pause_after(outage.attempts);
            // With no thread or descriptor to spare, the next attempt may have better luck.
            outage.attempt = self.start_attempt().ok();
        }
        let timers = [
            may_try(&outage).then_some(outage.next_attempt_at),
            outage.give_up_at,
        ];
        self.outage = Some(outage);
        Ok(timers.into_iter().flatten().min())
    }

    /// The time that this process spent suspended does not count against the reconnect timeout.
    pub(super) fn extend_after_suspend(&mut self, suspended: Duration) {
        if let Some(at) = self
            .outage
            .as_mut()
            .and_then(|outage| outage.give_up_at.as_mut())
        {
            *at = later(*at, suspended);
        }
    }

    fn begin_outage(&mut self, cause: &Failure, progress: ProgressMark, now: Instant) -> Outage {
        let (name, observer) = (
            self.settings.name.clone(),
            self.settings.on_reconnect.clone(),
        );
        let cause = Failure::new(cause.kind, format!("{name}: {cause}"));
        // A subscriber or an observer may block, and would hold up the link's task, so they get a
        // thread.
        let _ = spawn_thread("bsup-note", move || {
            tracing::info!(%cause, "reconnecting");
            observer.iter().for_each(|observer| observer(&cause));
        });
        let was_no_use = |last: &Recovery| now < last.at + SETTLED && last.progress == progress;
        let earlier = self.recovery.take().filter(was_no_use);
        earlier.map(|last| last.outage).unwrap_or(Outage {
            give_up_at: None,
            attempts: 0,
            unanswered: 0,
            next_attempt_at: now,
            attempt: None,
            last_failure: None,
        })
    }

    fn explain(&self, cause: Failure, outage: Outage) -> Failure {
        let timeout = self.settings.return_within();
        let sequel = match (&self.refusal, outage.last_failure) {
            (Some(refusal), _) => format!("logging in again was refused ({refusal})"),
            (None, Some(last)) => format!("it did not come back within {timeout:?} ({last})"),
            (None, None) => format!("it did not come back within {timeout:?}"),
        };
        Failure::new(cause.kind, format!("{cause}, and {sequel}"))
    }

    fn start_attempt(&self) -> std::io::Result<RunningAttempt> {
        let (sender, result) = mpsc::channel();
        let attempt = RunningAttempt {
            result,
            abandoned: Arc::default(),
            bell: Bell::new()?,
        };
        let (abandoned, bell) = (Arc::clone(&attempt.abandoned), attempt.bell.clone());
        let (settings, identity) = (Arc::clone(self.settings), self.identity.clone());
        let link_bell = self.bell.clone();
        // The broker may be what failed, and a shim that takes up old runs must be a new one.
        let kind = Attempt {
            oldest_login: self.connected_at,
            may_log_in: true,
            may_use_broker: false,
            hurry: Some(self.patience),
        };
        wait::spawn(async move {
            let (launcher, wanted) = (&settings.launcher, || !abandoned.load(Ordering::Relaxed));
            let launched = async {
                let begun = launcher.begin(&settings.name, &identity, kind).await?;
                launcher.complete(begun, &bell, &wanted).await
            };
            let _ = sender.send(launched.await);
            link_bell.ring();
        })?;
        Ok(attempt)
    }
}

impl Outage {
    fn take_result(&mut self, now: Instant) -> Option<Result<Launched, Failure>> {
        let result = self.attempt.as_ref()?.result.try_recv().ok()?;
        self.attempt = None;
        self.next_attempt_at = now + pause_after(self.attempts);
        Some(result)
    }
}

impl Drop for RunningAttempt {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.bell.ring();
    }
}

/// Pauses that double from a tenth of a second.
fn pause_after(attempts: u32) -> Duration {
    jittered(Duration::from_millis(50 << attempts.min(8)).min(LONGEST_PAUSE))
}

/// Closing a pipe may wait a moment for its far end, which in a cut network never answers.
fn release_in_background(pipe: Box<dyn Pipe>) {
    let _ = wait::spawn(async { pipe.release().await });
}
