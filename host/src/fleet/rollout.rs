//! Which host starts next. This reads no clock and does no I/O.

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::str::FromStr;

/// A number of hosts, or a share of all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// This many hosts.
    Hosts(usize),
    /// This many in every hundred, rounded down.
    Percent(u8),
}

impl Amount {
    fn of(self, total: usize) -> usize {
        match self {
            Self::Hosts(count) => count,
            Self::Percent(percent) => total * usize::from(percent) / 100,
        }
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|&n| n <= 100)
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Hosts),
        };
        amount.ok_or("write a whole number of hosts, or a share from 0% to 100%")
    }
}

/// How work spreads over a fleet. Hosts start in the order given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The most hosts at work at once. The default is 64.
    pub fanout: NonZeroUsize,
    /// This many hosts go first, and all must be `ok` before any other starts.
    pub canary: usize,
    /// The rest go in waves of this size, at least one host, each after the last has ended.
    pub wave: Option<Amount>,
    /// No host starts once more than this many have failed.
    ///
    /// `None` means 0 with a canary or waves, and no limit otherwise.
    pub max_failures: Option<Amount>,
}

impl Default for Plan {
    fn default() -> Self {
        let fanout = const { NonZeroUsize::new(64).unwrap() };
        Self {
            fanout,
            canary: 0,
            wave: None,
            max_failures: None,
        }
    }
}

impl Plan {
    /// The sizes of the stages for `total` hosts: the canaries, if any, and then each wave.
    pub fn stages(&self, total: usize) -> impl Iterator<Item = usize> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let size = self.stage_end(start, total) - start;
            start += size;
            (size > 0).then_some(size)
        })
    }

    fn stage_end(&self, start: usize, total: usize) -> usize {
        let size = match self.wave {
            _ if start < self.canary => self.canary,
            Some(wave) => wave.of(total).max(1),
            None => total,
        };
        start.saturating_add(size).min(total)
    }

    fn tolerated_failures(&self, total: usize) -> usize {
        match self.max_failures {
            Some(amount) => amount.of(total),
            None if self.canary > 0 || self.wave.is_some() => 0,
            None => usize::MAX,
        }
    }
}

/// Why a rollout starts no more hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    CanaryFailed,
    TooManyFailures { tolerated: usize },
    Interrupted,
    Requested(String),
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CanaryFailed => f.write_str("a canary failed"),
            Self::TooManyFailures { tolerated: 0 } => f.write_str("another host failed"),
            Self::TooManyFailures { tolerated } => write!(f, "failures passed {tolerated}"),
            Self::Interrupted => f.write_str("the run was interrupted"),
            Self::Requested(reason) => f.write_str(reason),
        }
    }
}

/// What to do with the host at an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Start(usize),
    Skip(usize, Halt),
}

/// A [`Plan`] under way. Every host gets exactly one [`Turn`].
#[derive(Debug)]
pub(super) struct Rollout {
    plan: Plan,
    total: usize,
    next: usize,
    stage_end: usize,
    running: usize,
    failures: usize,
    halt: Option<Halt>,
}

impl Rollout {
    pub(super) fn new(plan: Plan, total: usize) -> Self {
        Self {
            plan,
            total,
            next: 0,
            stage_end: 0,
            running: 0,
            failures: 0,
            halt: None,
        }
    }

    /// Begins the next stage if the last has ended, and gives its hosts unless they will be skipped.
    pub(super) fn begin_stage(&mut self) -> Option<Range<usize>> {
        if self.next < self.stage_end || self.running > 0 || self.halt.is_some() {
            return None;
        }
        self.stage_end = self.plan.stage_end(self.next, self.total);
        Some(self.next..self.stage_end)
    }

    /// The next host's turn. `None` means wait for a running host, or the end if there is none.
    pub(super) fn turn(&mut self) -> Option<Turn> {
        self.begin_stage();
        let turn = match &self.halt {
            _ if self.next == self.total => return None,
            Some(halt) => Turn::Skip(self.next, halt.clone()),
            None if self.next == self.stage_end => return None,
            None if self.running == self.plan.fanout.get() => return None,
            None => {
                self.running += 1;
                Turn::Start(self.next)
            }
        };
        self.next += 1;
        Some(turn)
    }

    pub(super) fn finished(&mut self, index: usize, ok: bool) {
        self.running -= 1;
        self.failures += usize::from(!ok);
        let tolerated = self.plan.tolerated_failures(self.total);
        if !ok && index < self.plan.canary {
            self.halt(Halt::CanaryFailed);
        } else if self.failures > tolerated {
            self.halt(Halt::TooManyFailures { tolerated });
        }
    }

    /// Starts no more hosts. The first reason given stands.
    pub(super) fn halt(&mut self, reason: Halt) {
        self.halt.get_or_insert(reason);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Plays a rollout in which the oldest host always ends next: `+0` starts, `-0` ends, `s0` skips.
    fn play(plan: Plan, total: usize, failing: &[usize]) -> String {
        let mut rollout = Rollout::new(plan, total);
        let (mut running, mut story) = (VecDeque::new(), Vec::new());
        loop {
            match rollout.turn() {
                Some(Turn::Start(index)) => {
                    running.push_back(index);
                    story.push(format!("+{index}"));
                }
                Some(Turn::Skip(index, _)) => story.push(format!("s{index}")),
                None => {
                    let Some(index) = running.pop_front() else {
                        return story.join(" ");
                    };
                    rollout.finished(index, !failing.contains(&index));
                    story.push(format!("-{index}"));
                }
            }
        }
    }

    fn plan(fanout: usize, canary: usize, wave: &str, max_failures: &str) -> Plan {
        Plan {
            fanout: NonZeroUsize::new(fanout).unwrap(),
            canary,
            wave: wave.parse().ok(),
            max_failures: max_failures.parse().ok(),
        }
    }

    #[test]
    fn the_window_slides_and_failures_do_not_stop_a_plain_run() {
        assert_eq!(
            play(plan(2, 0, "", ""), 4, &[0, 1]),
            "+0 +1 -0 +2 -1 +3 -2 -3"
        );
    }

    #[test]
    fn each_stage_waits_for_the_last() {
        assert_eq!(play(plan(9, 1, "2", ""), 4, &[]), "+0 -0 +1 +2 -1 -2 +3 -3");
        assert_eq!(play(plan(1, 2, "", ""), 3, &[]), "+0 -0 +1 -1 +2 -2");
    }

    #[test]
    fn a_failed_canary_stops_the_rollout_whatever_is_tolerated() {
        assert_eq!(play(plan(9, 1, "", "100%"), 3, &[0]), "+0 -0 s1 s2");
    }

    #[test]
    fn passing_the_limit_stops_new_starts_and_lets_running_hosts_end() {
        assert_eq!(
            play(plan(2, 0, "", "1"), 5, &[0, 1]),
            "+0 +1 -0 +2 -1 s3 s4 -2"
        );
        assert_eq!(play(plan(9, 0, "2", ""), 4, &[0]), "+0 +1 -0 s2 s3 -1");
    }

    #[test]
    fn shares_round_down_but_a_wave_has_a_host() {
        let stages = |plan: Plan, total| plan.stages(total).collect::<Vec<_>>();
        assert_eq!(stages(plan(1, 1, "25%", ""), 10), [1, 2, 2, 2, 2, 1]);
        assert_eq!(stages(plan(1, 0, "1%", ""), 2), [1, 1]);
        assert_eq!(stages(plan(1, 5, "", ""), 2), [2]);
        assert_eq!(stages(plan(1, 0, "", ""), 0), [0; 0]);
        assert!("101%".parse::<Amount>().is_err());
    }
}
