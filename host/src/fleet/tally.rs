//! Counting results, and the exit code that they add up to.

use crate::{Outcome, Report};

/// How many results there were of each sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that were `ok`.
    pub ok: usize,
    /// Those that were not, but for the two sorts below.
    pub failed: usize,
    /// Those that may or may not have run.
    pub unknown: usize,
    /// Those that were not attempted.
    pub skipped: usize,
    highest_code: u8,
}

impl Tally {
    /// Counts one more.
    pub fn add(&mut self, report: &Report) {
        *match report.outcome {
            _ if report.ok() => &mut self.ok,
            Outcome::Unknown => &mut self.unknown,
            Outcome::Skipped => &mut self.skipped,
            _ => &mut self.failed,
        } += 1;
        self.highest_code = self.highest_code.max(report.exit_code());
    }

    /// How many have been counted.
    pub fn total(&self) -> usize {
        self.ok + self.failed + self.unknown + self.skipped
    }

    /// 254 if any result is `unknown`, else the highest of their [codes](Report::exit_code).
    pub fn exit_code(&self) -> u8 {
        if self.unknown > 0 {
            254
        } else {
            self.highest_code
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_outcome_outranks_a_higher_code() {
        let mut tally = Tally::default();
        tally.add(&Report::new("a", Outcome::Unreachable, None));
        tally.add(&Report::new("b", Outcome::Skipped, None));
        assert_eq!(tally.exit_code(), 255);
        tally.add(&Report::new("c", Outcome::Unknown, None));
        assert_eq!((tally.exit_code(), tally.total()), (254, 3));
    }
}
