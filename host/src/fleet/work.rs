//! What one host of a fleet has to do, and the one report that sums it up.

use std::time::Duration;

use super::{Chain, health};
use crate::{Command, Outcome, OutputStream, Report};

/// One command or a chain of steps, and then perhaps a health check.
#[derive(Clone, Debug)]
pub struct Work {
    steps: Vec<Command>,
    /// The report lists each step, even if there is only one.
    itemised: bool,
    check: Option<(Command, Duration)>,
}

impl Work {
    /// One command, whose report is the host's.
    pub fn command(command: Command) -> Self {
        Self {
            steps: vec![command],
            itemised: false,
            check: None,
        }
    }

    /// Commands that each run only if the one before was `ok`.
    ///
    /// The host's report has theirs in [`steps`](Report::steps), and sums of their times and
    /// counts. Its outcome and output are those of the first that was not `ok`, or of the last.
    pub fn steps(steps: impl IntoIterator<Item = Command>) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            itemised: true,
            check: None,
        }
    }

    /// Once the work is `ok`, repeats `command` until that is `ok` too or `patience` has passed.
    pub fn check(mut self, command: Command, patience: Duration) -> Self {
        self.check = Some((command, patience));
        self
    }

    pub(super) fn perform(
        self,
        host: &str,
        mut chain: Chain,
        mut output: impl FnMut(OutputStream, &[u8]),
    ) -> Report {
        self.steps
            .into_iter()
            .for_each(|step| chain.push(step, true));
        let mut reports: Vec<_> = std::iter::from_fn(|| chain.next_report(&mut output)).collect();
        let mut report = match reports.pop_if(|_| !self.itemised) {
            Some(only) => only,
            None => sum_up(host, reports),
        };
        if let Some((command, patience)) = self.check.filter(|_| report.ok()) {
            health::check(command, patience, &chain.canceller, &mut report);
        }
        report
    }
}

fn sum_up(host: &str, steps: Vec<Report>) -> Report {
    let Some(deciding) = steps.iter().find(|step| !step.ok()).or(steps.last()) else {
        return Report {
            code: Some(0),
            ..Report::new(host, Outcome::Exited, None)
        };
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
    let summed = Report {
        wall: time(|step| step.wall),
        cpu: time(|step| step.cpu),
        max_rss_kib: steps.iter().filter_map(|step| step.max_rss_kib).max(),
        killed: count(|step| step.killed),
        left_running: count(|step| step.left_running),
        survivors: count(|step| step.survivors),
        ..deciding.clone()
    };
    Report { steps, ..summed }
}
