//! Repeating a health check until it passes.

use std::time::{Duration, Instant};

use super::connect::pause_after;
use crate::report::quoted;
use crate::{
    Canceller, Capture, Check, Command, Error, ErrorKind, Failure, Outcome, Report, Timeout,
};

/// How much of a failed check's output goes into the message.
const LAST_WORDS: u64 = 300;

/// Records the verdict in `report`.
pub(super) fn check(
    mut command: Command,
    patience: Duration,
    canceller: &Canceller,
    report: &mut Report,
) {
    command
        .merge_stderr(true)
        .stdout(Capture::tail(LAST_WORDS))
        .cancel_on(canceller);
    let own_timeout = command.request.timeout.unwrap_or(Duration::MAX);
    let started = Instant::now();
    let left = || patience.saturating_sub(started.elapsed());
    let mut last_try = None;
    for attempts in 1.. {
        command.request.timeout = Timeout::after(own_timeout.min(left())).0;
        let tried = command.run().unwrap_or_else(Error::into_report);
        if tried.ok() {
            report.check = Some(Check::Passed);
            return;
        }
        if canceller.is_cancelled() {
            let message = format!(
                "{}: interrupted before its health check passed",
                report.host
            );
            report.error = Some(Failure::new(ErrorKind::Cancelled, message));
            return;
        }
        // Repeating a refused login could lock the account.
        let hopeless = tried.outcome == Outcome::Refused;
        // A try that the end of our patience cut short says less than the one before it.
        if last_try.is_none() || tried.outcome != Outcome::TimedOut {
            last_try = Some(describe(&tried));
        }
        if hopeless || left() < pause_after(1) {
            break;
        }
        std::thread::sleep(pause_after(attempts).min(left() / 2));
    }
    let message = format!(
        "{}: its health check did not pass within {patience:?}: the last try {}; \
         mend the host, then retry it",
        report.host,
        last_try.unwrap_or_default()
    );
    report.check = Some(Check::Failed);
    report.error = Some(Failure::new(ErrorKind::Check, message));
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
