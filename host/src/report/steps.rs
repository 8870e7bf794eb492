//! Which of a release's steps speaks for its host.

use super::{ErrorKind, Outcome, Report, When};

impl Report {
    /// The position among [`steps`](Self::steps) of the one whose outcome and output are the host's:
    /// the one that failed, else the first that lost output, else the last that is not cleanup.
    pub fn deciding_step(&self) -> Option<usize> {
        let is_of_check = matches!(
            self.error_kind(),
            Some(ErrorKind::Check | ErrorKind::Cancelled)
        );
        Self::deciding_among(&self.steps, self.code == Some(0) && is_of_check)
    }

    /// `has_failed_check` is about a check that is no step. No cleanup step decides after that.
    pub(crate) fn deciding_among(steps: &[Self], has_failed_check: bool) -> Option<usize> {
        let counts = |step: &Self| match step.when {
            None => true,
            Some(When::Always) => !has_failed_check,
            Some(When::Failed) => false,
        };
        let first = |test: fn(&Self) -> bool| steps.iter().position(|it| counts(it) && test(it));
        let failed = first(|it| !it.work_succeeded() && it.outcome != Outcome::Running);
        (failed.or(first(|it| !it.ok())))
            .or(steps.iter().rposition(|it| it.when.is_none()))
            .or(steps.iter().rposition(counts))
            .or(steps.len().checked_sub(1))
    }
}
