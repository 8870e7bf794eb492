//! The one report that sums up a host's steps.

use std::time::Duration;

use super::may_go_on;
use crate::{Failure, Outcome, Report};

pub(super) fn succeeded(host: &str) -> Report {
    Report {
        code: Some(0),
        ..Report::new(host, Outcome::Exited, None)
    }
}

/// The host's report. Steps before `first_command` only connected.
pub(super) fn sum_up(host: &str, steps: Vec<Report>, first_command: usize) -> Report {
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
        warning: steps.iter().find_map(|step| step.warning.clone()),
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
    use crate::ErrorKind;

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
