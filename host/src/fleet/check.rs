//! Repeating a health check until it passes, and then while it soaks.

use std::time::{Duration, Instant};

use super::connect::{Login, logged_out, pause, pause_after, unless_cancelled};
use super::step::Patience;
use crate::report::quoted;
use crate::request::Action;
use crate::{
    Canceller, Capture, Check, Command, Error, ErrorKind, Failure, Outcome, Report, Timeout,
};

/// How much of a failed check's output goes into the message.
const LAST_WORDS: u64 = 300;

const SOAK_INTERVAL: Duration = Duration::from_secs(1);

/// The report of the try that decided, with the verdict and no output.
pub(super) async fn check(mut command: Command, patience: Patience, fresh: bool) -> Report {
    if let Action::Execute(program) = &mut command.request.action {
        (program.merge, program.stderr) = (true, None);
        program.stdout = Some(Capture::tail(LAST_WORDS));
    }
    let mut tries = Tries {
        own_timeout: command.request.timeout.unwrap_or(Duration::MAX),
        fresh: fresh && !command.host.is_local(),
        command,
        patience,
        has_own_login: false,
    };
    let started = Instant::now();
    let verdict = match tries.until_one_passes().await {
        Ok(passed) => tries.soak(passed).await,
        failed => failed,
    };
    tries.log_out().await;
    let mut report = match verdict {
        Ok(passed) => Report {
            check: Some(Check::Passed),
            ..passed
        },
        Err(failed) => tries.explain(*failed),
    };
    (report.stdout, report.stdout_dropped) = Default::default();
    report.wall = report.wall.map(|_| started.elapsed());
    report
}

struct Tries {
    command: Command,
    own_timeout: Duration,
    patience: Patience,
    fresh: bool,
    /// The command's host is no longer the one that other steps use.
    has_own_login: bool,
}

/// The try that passed, or the one that tells most about the failure and the words for that.
type Verdict = Result<Report, Box<(Report, String)>>;

impl Tries {
    async fn until_one_passes(&mut self) -> Verdict {
        let timeout = self.patience.timeout;
        // Only tries and pauses count against the timeout, so that a slow observer can't fail a
        // host's check.
        let (mut left, mut attempts, mut last_try) = (timeout, 0, None);
        self.log_in_anew().await;
        loop {
            let started = Instant::now();
            let mut tried = self.once(left).await;
            left = left.saturating_sub(tried.wall.unwrap_or(started.elapsed()));
            // The change that made the check pass may also have locked us out, so it is tried again
            // on a new login.
            if tried.ok() && attempts > 0 && self.fresh {
                tried = self.failure_of_new_login().await.unwrap_or(tried);
            }
            if tried.ok() {
                return Ok(tried);
            }
            // Repeating a refused login could lock the account.
            if tried.outcome == Outcome::Refused
                || tried.error_kind() == Some(ErrorKind::InvalidRequest)
                || self.is_cancelled()
            {
                let problem = format!("its health check {}", describe(&tried));
                return Err((tried, problem).into());
            }
            // A try that the end of our patience cut short says less than the one before it.
            let telling = match last_try.take() {
                Some(earlier) if tried.outcome == Outcome::TimedOut => earlier,
                _ => tried,
            };
            if left < pause_after(1) {
                let problem = format!(
                    "its health check did not pass within {timeout:?}: the last try {}; \
                     mend the host, then retry it",
                    describe(&telling)
                );
                return Err((telling, problem).into());
            }
            (attempts, last_try) = (attempts + 1, Some(telling));
            let time = pause_after(attempts).min(left / 2);
            pause(&self.command.cancellers, time).await;
            left -= time;
        }
    }

    async fn soak(&mut self, mut last_try: Report) -> Verdict {
        let (Patience { timeout, soak }, started) = (self.patience, Instant::now());
        let mut is_over = soak.is_zero();
        while !is_over {
            let left = soak.saturating_sub(started.elapsed());
            pause(&self.command.cancellers, left.min(SOAK_INTERVAL)).await;
            is_over = left <= SOAK_INTERVAL;
            if is_over {
                self.log_in_anew().await;
            }
            last_try = self.once(timeout).await;
            if !last_try.ok() {
                let problem = format!(
                    "its health check passed, and {:.1?} into a soak of {soak:?} it {}; \
                     mend the host, then retry it",
                    started.elapsed(),
                    describe(&last_try)
                );
                return Err((last_try, problem).into());
            }
        }
        Ok(last_try)
    }

    async fn once(&mut self, left: Duration) -> Report {
        self.command.request.timeout = Timeout::after(self.own_timeout.min(left)).0;
        self.command
            .run_async()
            .await
            .unwrap_or_else(Error::into_report)
    }

    async fn failure_of_new_login(&mut self) -> Option<Report> {
        self.log_in_anew().await;
        let login = Login::of(&self.command);
        let opened = unless_cancelled(&self.command.cancellers, login.open()).await;
        match opened {
            Some(opened) => opened.err().map(Error::into_report),
            None => Some(Report::new(login.host.name(), Outcome::Cancelled, None)),
        }
    }

    async fn log_in_anew(&mut self) {
        if self.fresh {
            self.log_out().await;
            (self.command.host, self.has_own_login) = (logged_out(&self.command.host), true);
        }
    }

    /// Only an account's shim is waited for, since the next step may remove that account.
    async fn log_out(&self) {
        let login = Login::of(&self.command);
        if self.has_own_login && login.is_account() {
            login.close().await;
        }
    }

    fn is_cancelled(&self) -> bool {
        self.command.cancellers.iter().any(Canceller::is_cancelled)
    }

    fn explain(&self, (mut report, problem): (Report, String)) -> Report {
        let (kind, problem) = match self.is_cancelled() {
            true => (
                ErrorKind::Cancelled,
                "interrupted before its health check passed".into(),
            ),
            false => (ErrorKind::Check, problem),
        };
        match kind {
            ErrorKind::Cancelled => (report.outcome, report.code) = (Outcome::Cancelled, None),
            // One try's result is unknown, but the check as a whole is known not to have passed in
            // time.
            _ if report.outcome == Outcome::Unknown => report.outcome = Outcome::TimedOut,
            _ => {}
        }
        Report {
            check: (kind == ErrorKind::Check).then_some(Check::Failed),
            error: Some(Failure::new(kind, format!("{}: {problem}", report.host))),
            receipt: None,
            ..report
        }
    }
}

fn describe(tried: &Report) -> String {
    let ending = match (tried.outcome, tried.code, &tried.error) {
        (Outcome::TimedOut, ..) => "was still running".into(),
        (_, _, Some(error)) => format!("failed ({error})"),
        (_, Some(code), None) => format!("exited with {code}"),
        (_, None, None) => "was ended by a signal".into(),
    };
    match tried.stdout.trim_ascii() {
        [] => ending,
        said => format!("{ending}, saying {}", quoted(said)),
    }
}
