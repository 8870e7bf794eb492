//! What one host of a fleet has to do, and the one report that sums it up.

use std::time::Duration;

use super::connect::{Login, unless_cancelled};
use super::{Chain, Event, health, may_go_on};
use crate::{Canceller, Command, ErrorKind, Failure, Host, Identity, Outcome, Report};

/// One command or a chain of steps, and then perhaps a health check.
#[derive(Clone, Debug)]
pub struct Work {
    /// A first step that only connects.
    login: Option<Login>,
    steps: Vec<Command>,
    /// The report lists each step, even if there is only one.
    itemised: bool,
    check: Option<(Command, Duration)>,
}

impl Work {
    /// One command, whose report is the host's.
    pub fn command(command: Command) -> Self {
        Self {
            itemised: false,
            ..Self::steps([command])
        }
    }

    /// Commands that each run only if the one before [succeeded](Report::work_succeeded).
    ///
    /// The host's report has theirs in [`steps`](Report::steps), and sums of their times and
    /// counts. Its outcome and output are those of the step that failed, else of the first that
    /// lost output, else of the last. If a step could not start after another had run, the outcome
    /// is [`Partial`](Outcome::Partial).
    pub fn steps(steps: impl IntoIterator<Item = Command>) -> Self {
        Self {
            login: None,
            steps: steps.into_iter().collect(),
            itemised: true,
            check: None,
        }
    }

    /// Only connects, which also places the shim. The report's stdout is a line about that shim.
    pub fn connect(host: &Host, identity: Identity) -> Self {
        let host = host.clone();
        Self {
            login: Some(Login { host, identity }),
            itemised: false,
            ..Self::steps([])
        }
    }

    /// Adds a step, and so makes this a list of [`steps`](Self::steps).
    pub fn then(mut self, step: Command) -> Self {
        self.steps.push(step);
        self.itemised = true;
        self
    }

    /// Once the work has succeeded, repeats `command` until that is `ok` or `patience` has passed.
    pub fn check(mut self, command: Command, patience: Duration) -> Self {
        self.check = Some((command, patience));
        self
    }

    pub(super) async fn perform(
        self,
        host: &str,
        index: usize,
        mut chain: Chain,
        tell: impl Fn(Event<'_>),
    ) -> Report {
        let mut reports = Vec::new();
        let mut record = |report: Report| {
            tell(Event::StepEnded {
                index,
                step: reports.len(),
                report: &report,
            });
            reports.push(report);
        };
        if let Some(login) = &self.login {
            let report = connect(login, &chain.cancellers).await;
            chain.last_failed = !report.ok();
            record(report);
        }
        for step in self.steps {
            chain.push(step, true);
        }
        let output = |stream, bytes: &[u8]| {
            tell(Event::Output {
                index,
                stream,
                bytes,
            });
        };
        while let Some(report) = chain.next_report_async(output).await {
            record(report);
        }
        let mut report = match reports.pop_if(|_| !self.itemised) {
            Some(only) => only,
            None => sum_up(host, reports, usize::from(self.login.is_some())),
        };
        if let Some((mut command, patience)) = self.check.filter(|_| report.work_succeeded()) {
            command.cancellers.append(&mut chain.cancellers);
            health::check(command, patience, &mut report).await;
        }
        report
    }
}

async fn connect(login: &Login, cancellers: &[Canceller]) -> Report {
    let host = login.host.name();
    match unless_cancelled(cancellers, login.open()).await {
        Some(Ok(shim)) => Report {
            stdout: format!("{shim}\n").into(),
            ..succeeded(host)
        },
        Some(Err(error)) => error.into_report(),
        None => {
            let message = format!("{host}: cancelled while it was connecting");
            let failure = Failure::new(ErrorKind::Cancelled, message);
            Report::new(host, Outcome::Cancelled, Some(failure))
        }
    }
}

fn succeeded(host: &str) -> Report {
    Report {
        code: Some(0),
        ..Report::new(host, Outcome::Exited, None)
    }
}

/// The host's report. Steps before `first_command` only connected.
fn sum_up(host: &str, steps: Vec<Report>, first_command: usize) -> Report {
    let first_not = |good: fn(&Report) -> bool| steps.iter().position(|step| !good(step));
    let last = steps.len().checked_sub(1);
    let Some(deciding) = first_not(may_go_on).or(first_not(Report::ok)).or(last) else {
        return succeeded(host);
    };
    let time = |of: fn(&Report) -> Option<Duration>| {
        steps.iter().filter_map(of).reduce(Duration::saturating_add)
    };
    // One count that is not known leaves the sum unknown.
    let count = |of: fn(&Report) -> Option<u32>| {
        steps
            .iter()
            .try_fold(0_u32, |sum, step| Some(sum.saturating_add(of(step)?)))
    };
    let mut summed = Report {
        host: host.into(),
        started_at: steps.iter().find_map(|step| step.started_at),
        wall: time(|step| step.wall),
        cpu: time(|step| step.cpu),
        max_rss_kib: steps.iter().filter_map(|step| step.max_rss_kib).max(),
        killed: count(|step| step.killed),
        left_running: count(|step| step.left_running),
        survivors: count(|step| step.survivors),
        // One step's file would say nothing of the files that the others wrote.
        file: None,
        ..steps[deciding].clone()
    };
    // `cancelled` is the one outcome of a step that never ran which does not deny the earlier ones.
    let denies_work = !steps[deciding].may_have_run() && summed.outcome != Outcome::Cancelled;
    if denies_work && deciding > first_command {
        summed.outcome = Outcome::Partial;
        if let Some(Failure { message, .. }) = &mut summed.error {
            let cause = message
                .strip_prefix(&format!("{host}: "))
                .unwrap_or(message);
            let number = deciding + 1;
            *message = format!("{host}: earlier steps ran, and step {number} did not: {cause}");
        }
    }
    Report { steps, ..summed }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(outcome: Outcome) -> Report {
        Report::new("h", outcome, Some(Failure::new(ErrorKind::Start, "h: why")))
    }

    #[test]
    fn a_host_says_that_nothing_ran_only_if_no_step_did() {
        use Outcome::*;
        for outcome in [NotStarted, Refused, Unreachable, Skipped] {
            let steps = vec![succeeded("h"), ended(outcome), ended(Skipped)];
            let partial = sum_up("h", steps.clone(), 0);
            assert_eq!((partial.outcome, partial.exit_code()), (Partial, 253));
            let message = "h: earlier steps ran, and step 2 did not: why";
            assert_eq!(partial.error.unwrap().message, message);
            assert_eq!(sum_up("h", steps[1..].to_vec(), 0).outcome, outcome);
            assert_eq!(sum_up("h", steps, 1).outcome, outcome);
        }
        for outcome in [Cancelled, Failed, Unknown, TimedOut, Running] {
            let report = sum_up("h", vec![succeeded("h"), ended(outcome)], 0);
            assert_eq!((report.outcome, report.may_have_run()), (outcome, true));
        }
    }

    #[test]
    fn lost_output_spoils_a_success_and_hides_no_failure() {
        let mut lossy = succeeded("h");
        lossy.error = Some(Failure::new(ErrorKind::Output, "h: dropped"));
        let report = sum_up("h", vec![lossy.clone(), succeeded("h")], 0);
        assert!(report.work_succeeded() && !report.ok());
        let report = sum_up("h", vec![lossy, ended(Outcome::TimedOut)], 0);
        assert_eq!(report.outcome, Outcome::TimedOut);
    }
}
