//! What a fleet is doing, in one line.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bsup_host::fleet::{Event, Tally};

use crate::console::escape;

/// How many of the slowest hosts are named.
const NAMED: usize = 3;

pub struct Activity {
    fanout: usize,
    /// What to call each step. Work that is one command has none.
    step_names: Vec<String>,
    /// The hosts at work, by index, which is also the order in which they started.
    running: BTreeMap<usize, Running>,
    /// How many hosts of this stage have yet to start.
    waiting: usize,
    pub tally: Tally,
}

struct Running {
    host: String,
    since: Instant,
    /// The step that is running, or `None` during the host's health check.
    step: Option<usize>,
}

impl Activity {
    pub fn new(fanout: usize, step_names: Vec<String>) -> Self {
        Self {
            fanout,
            step_names,
            running: BTreeMap::new(),
            waiting: 0,
            tally: Tally::default(),
        }
    }

    pub fn note(&mut self, event: &Event, now: Instant) {
        let mut set_step = |index, step| {
            self.running.entry(index).and_modify(|it| it.step = step);
        };
        match *event {
            Event::Stage { ref hosts, .. } => self.waiting = hosts.len(),
            Event::Started { index, host } => {
                self.waiting = self.waiting.saturating_sub(1);
                let (host, since, step) = (host.into(), now, Some(0));
                self.running.insert(index, Running { host, since, step });
            }
            Event::StepEnded { index, step, .. } => set_step(index, Some(step + 1)),
            Event::Checking { index } => set_step(index, None),
            Event::Finished { index, ref report } => {
                if self.running.remove(&index).is_none() {
                    self.waiting = self.waiting.saturating_sub(1);
                }
                self.tally.add(report);
            }
            _ => {}
        }
    }

    /// Whether hosts wait only because of the fan-out, and no host has ended to make room.
    pub fn is_blocked(&self) -> bool {
        self.is_full() && self.tally.total() == 0
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    fn is_full(&self) -> bool {
        self.waiting > 0 && self.running.len() >= self.fanout
    }

    pub fn line(&self, now: Instant) -> String {
        let Tally {
            ok,
            failed,
            unknown,
            ..
        } = self.tally;
        let mut line = format!(
            "{} running, {ok} ok, {} failed",
            self.running.len(),
            failed + unknown
        );
        if self.is_full() {
            line += &format!(", {} waiting behind -f {}", self.waiting, self.fanout);
        }
        let slowest = self.running.values().take(NAMED).filter_map(|it| {
            let time = Duration::from_secs((now - it.since).as_secs());
            let step = it
                .step
                .map_or(Some("check"), |step| Some(self.step_names.get(step)?));
            let step = step.map(|name| format!("{name}, ")).unwrap_or_default();
            (!time.is_zero())
                .then(|| format!("{} ({step}{})", it.host, humantime::format_duration(time)))
        });
        match Vec::from_iter(slowest).join(", ") {
            slowest if slowest.is_empty() => line,
            slowest => escape::message(&format!("{line}; slowest: {slowest}")),
        }
    }
}

#[test]
fn the_line_names_the_slowest_hosts_and_those_behind_the_fanout() {
    use bsup_host::{Outcome, Report};

    let (start, report) = (Instant::now(), Report::new("a", Outcome::Failed, None));
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut activity = Activity::new(2, vec!["drain".into(), "deploy".into()]);
    let started = |index, host| Event::Started { index, host };
    let step_ended = Event::StepEnded {
        index: 0,
        step: 0,
        report: &report,
    };
    activity.note(&Event::Stage { hosts: 0..3 }, start);
    activity.note(&started(0, "a"), start);
    activity.note(&started(1, "b"), at(60));
    activity.note(&step_ended, at(60));
    activity.note(&Event::Checking { index: 1 }, at(60));
    assert_eq!(
        activity.line(at(65)),
        "2 running, 0 ok, 0 failed, 1 waiting behind -f 2; slowest: a (deploy, 1m 5s), b (check, 5s)"
    );
    let report = report.into();
    activity.note(&Event::Finished { index: 0, report }, at(66));
    assert_eq!(activity.line(at(60)), "1 running, 0 ok, 1 failed");
}
