//! Counting results, and the exit code that they add up to.

use crate::{Outcome, Report};

/// How many results there were of each sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that were `ok`.
    pub ok: usize,
    /// Those that were not, but for the sorts below.
    pub failed: usize,
    /// Those that may or may not have run.
    pub unknown: usize,
    /// Those that were not attempted.
    pub skipped: usize,
    /// Those that were left running.
    pub running: usize,
    /// The result that decides the exit code: its outcome's rank, then its code.
    worst: (u8, u8),
}

impl Tally {
    /// Counts one more.
    pub fn add(&mut self, report: &Report) {
        *match report.outcome {
            _ if report.ok() => &mut self.ok,
            Outcome::Unknown => &mut self.unknown,
            Outcome::Skipped => &mut self.skipped,
            Outcome::Running => &mut self.running,
            _ => &mut self.failed,
        } += 1;
        let rank = match report.outcome {
            Outcome::Unknown => 2,
            Outcome::Partial => 1,
            _ => 0,
        };
        self.worst = self.worst.max((rank, report.exit_code()));
    }

    /// How many have been counted.
    pub fn total(&self) -> usize {
        self.ok + self.failed + self.unknown + self.skipped + self.running
    }

    /// 254 if any result is `unknown`, else 253 if any is `partial`, else the highest of their
    /// [codes](Report::exit_code).
    pub fn exit_code(&self) -> u8 {
        self.worst.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_outranks_partial_which_outranks_every_other_code() {
        let mut tally = Tally::default();
        for (outcome, code) in [
            (Outcome::Running, 0),
            (Outcome::Failed, 1),
            (Outcome::Unreachable, 255),
            (Outcome::Skipped, 255),
            (Outcome::Partial, 253),
            (Outcome::Unreachable, 253),
            (Outcome::Unknown, 254),
            (Outcome::Partial, 254),
        ] {
            tally.add(&Report::new("a", outcome, None));
            assert_eq!(tally.exit_code(), code, "after {outcome}");
        }
        assert_eq!((tally.running, tally.failed, tally.total()), (1, 5, 8));
    }
}
