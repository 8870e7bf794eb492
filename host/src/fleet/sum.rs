//! The one report that sums up a host's steps.

use std::time::Duration;

use crate::report::without_host;
use crate::{Check, ErrorKind, Failure, Outcome, Report, Rollback, When};

pub(super) fn succeeded(host: &str) -> Report {
    Report {
        code: Some(0),
        ..Report::new(host, Outcome::Exited, None)
    }
}

/// The host's report. Steps before `first_command` only connected. `check` is the verdict of a
/// check that is no step.
pub(super) fn sum_up(
    host: &str,
    steps: Vec<Report>,
    first_command: usize,
    check: Option<Report>,
) -> Report {
    let has_failed_check = check.as_ref().is_some_and(|it| !it.ok());
    let Some(deciding) = Report::deciding_among(&steps, has_failed_check) else {
        return with_verdict(succeeded(host), check);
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
        // This is left out, since one step's value would mislead about the files that the others
        // wrote.
        file: None,
        changed: steps.iter().filter_map(|step| step.changed).max(),
        changes: None,
        warning: steps.iter().find_map(|step| step.warning.clone()),
        name: None,
        when: None,
        check: (steps[deciding].check).or(steps[..deciding].iter().rev().find_map(|it| it.check)),
        ..steps[deciding].clone()
    };
    // An outcome such as `refused` says that nothing ran on the host, so it becomes `partial` if
    // other steps did run. `cancelled` makes no such claim, and stays.
    let denies_work = !steps[deciding].may_have_run() && summed.outcome != Outcome::Cancelled;
    let others_ran = deciding > first_command || steps[deciding..].iter().any(Report::may_have_run);
    if denies_work && others_ran {
        summed.outcome = Outcome::Partial;
        if let Some(Failure { message, .. }) = &mut summed.error {
            let others = if deciding > first_command {
                "earlier"
            } else {
                "cleanup"
            };
            let (number, cause) = (deciding + 1, without_host(message, host));
            *message = format!("{host}: {others} steps ran, and step {number} did not: {cause}");
        }
    }
    let mut summed = with_verdict(summed, check);
    if !summed.work_succeeded() {
        let last_ordinary = steps.iter().rposition(|it| it.when.is_none());
        let failed_after = last_ordinary
            .filter(|_| has_failed_check)
            .unwrap_or(deciding);
        summed.rollback = rollback(&steps[failed_after + 1..]);
    }
    Report { steps, ..summed }
}

pub(super) fn with_verdict(mut report: Report, check: Option<Report>) -> Report {
    match check {
        Some(check) if check.ok() => report.check = Some(Check::Passed),
        Some(check) => {
            report.check =
                (check.error_kind() != Some(ErrorKind::Cancelled)).then_some(Check::Failed);
            let message = format!("{}: its health check did not pass", report.host);
            report.error = check
                .error
                .or(Some(Failure::new(ErrorKind::Check, message)));
        }
        None => {}
    }
    report
}

/// The verdict on the steps after a failure. Steps that run in any case are no rollback, and so are
/// mentioned only if they went wrong.
fn rollback(steps: &[Report]) -> Option<Rollback> {
    let cleanup = || steps.iter().filter(|step| step.when.is_some());
    if cleanup().all(Report::work_succeeded) {
        cleanup()
            .any(|step| step.when == Some(When::Failed))
            .then_some(Rollback::Ok)
    } else if cleanup().all(|step| step.outcome == Outcome::Skipped) {
        Some(Rollback::Skipped)
    } else {
        Some(Rollback::Failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum_up(host: &str, steps: Vec<Report>, first_command: usize) -> Report {
        super::sum_up(host, steps, first_command, None)
    }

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
