//! The closing summary: counts, then the hosts that were not ok, grouped by cause.

use std::collections::BTreeMap;

use anstyle::AnsiColor;
use bsup_host::fleet::Tally;
use bsup_host::targets::fold;
use bsup_host::{Outcome, Report};

use super::wording;
use crate::console::{Console, escape};
use crate::error::Result;

/// How many different messages are shown for one cause.
const MAX_EXAMPLES: usize = 3;

#[derive(Default)]
pub struct Summary {
    pub tally: Tally,
    causes: BTreeMap<(Rank, String), Cause>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Failed,
    Unknown,
    Running,
    Skipped,
}

#[derive(Default)]
struct Cause {
    hosts: Vec<String>,
    /// The first messages in order of text, so that the order of results does not matter.
    examples: BTreeMap<String, Vec<String>>,
}

impl Summary {
    pub fn add(&mut self, report: &Report) {
        self.tally.add(report);
        let rank = match report.outcome {
            _ if report.ok() => return,
            Outcome::Unknown => Rank::Unknown,
            Outcome::Running => Rank::Running,
            Outcome::Skipped => Rank::Skipped,
            _ => Rank::Failed,
        };
        let cause = self
            .causes
            .entry((rank, wording::headline(report)))
            .or_default();
        cause.hosts.push(report.host.clone());
        if let Some(reason) = wording::reason(report) {
            cause
                .examples
                .entry(reason.into())
                .or_default()
                .push(report.host.clone());
            if cause.examples.len() > MAX_EXAMPLES {
                cause.examples.pop_last();
            }
        }
    }

    pub fn print(&self) -> Result<()> {
        let console = Console::stderr();
        let colours = [
            AnsiColor::Green,
            AnsiColor::Red,
            AnsiColor::Magenta,
            AnsiColor::Cyan,
            AnsiColor::Yellow,
        ];
        let shown = (wording::counts(&self.tally).into_iter().zip(colours))
            .filter(|((count, sort), _)| *count > 0 || *sort == "ok")
            .map(|((count, sort), colour)| console.paint(colour, &format!("{count} {sort}")));
        let total = wording::hosts(self.tally.total());
        let mut text = format!("{total}: {}\n", shown.collect::<Vec<_>>().join(", "));
        for ((_, headline), cause) in &self.causes {
            let headline = console.paint(AnsiColor::Red, headline);
            text += &format!("  {headline}: {}\n", folded(&cause.hosts));
            let mut unexplained = cause.hosts.len();
            for (reason, hosts) in &cause.examples {
                let whose = if hosts.len() < cause.hosts.len() {
                    folded(hosts) + ": "
                } else {
                    String::new()
                };
                text += &format!("    {whose}{}\n", escape::message(reason));
                unexplained -= hosts.len();
            }
            if unexplained > 0 && cause.examples.len() == MAX_EXAMPLES {
                text += &format!("    and {unexplained} more, whose messages --json has\n");
            }
        }
        console.write(text)
    }
}

/// The names as one list with ranges. It is escaped, since a saved file can hold any name.
pub(super) fn folded(hosts: &[String]) -> String {
    escape::message(&fold(hosts.iter().map(String::as_str)))
}
