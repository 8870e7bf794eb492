//! Repeating a health check until it passes.

use std::time::{Duration, Instant};

use super::connect::{pause_after, unless_cancelled};
use super::timer::sleep;
use crate::report::quoted;
use crate::request::Action;
use crate::{Capture, Check, Command, Error, ErrorKind, Failure, Outcome, Report, Timeout};

/// How much of a failed check's output goes into the message.
const LAST_WORDS: u64 = 300;

/// Records the verdict in `report`.
pub(super) async fn check(mut command: Command, patience: Duration, report: &mut Report) {
    if let Action::Execute(program) = &mut command.request.action {
        (program.merge, program.stderr) = (true, None);
        program.stdout = Some(Capture::tail(LAST_WORDS));
    }
    // Under a job's name, every later try would be given the first one's result.
    (command.job, command.detached) = (None, false);
    let own_timeout = command.request.timeout.unwrap_or(Duration::MAX);
    // Only tries and pauses use this up. A host is not to blame for the time that an observer takes.
    let mut left = patience;
    let (mut attempts, mut last_try) = (0, None);
    let (kind, problem) = loop {
        command.request.timeout = Timeout::after(own_timeout.min(left)).0;
        let started = Instant::now();
        let tried = command.run_async().await.unwrap_or_else(Error::into_report);
        left = left.saturating_sub(tried.wall.unwrap_or(started.elapsed()));
        if tried.ok() {
            report.check = Some(Check::Passed);
            return;
        }
        if command.cancellers.iter().any(|it| it.is_cancelled()) {
            let problem = "interrupted before its health check passed";
            break (ErrorKind::Cancelled, problem.into());
        }
        // Repeating a refused login could lock the account.
        if tried.outcome == Outcome::Refused
            || tried.error_kind() == Some(ErrorKind::InvalidRequest)
        {
            let problem = format!(
                "its work is done, and its health check {}",
                describe(&tried)
            );
            break (ErrorKind::Check, problem);
        }
        // A try that the end of our patience cut short says less than the one before it.
        let telling = match last_try.take() {
            Some(earlier) if tried.outcome == Outcome::TimedOut => earlier,
            _ => describe(&tried),
        };
        if left < pause_after(1) {
            let problem = format!(
                "its health check did not pass within {patience:?}: the last try {telling}; \
                 mend the host, then retry it"
            );
            break (ErrorKind::Check, problem);
        }
        (attempts, last_try) = (attempts + 1, Some(telling));
        let pause = pause_after(attempts).min(left / 2);
        unless_cancelled(&command.cancellers, sleep(pause)).await;
        left -= pause;
    };
    report.check = (kind == ErrorKind::Check).then_some(Check::Failed);
    report.error = Some(Failure::new(kind, format!("{}: {problem}", report.host)));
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
