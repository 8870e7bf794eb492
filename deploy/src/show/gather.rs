//! `-b`: each distinct result once, under the names of its hosts.

use std::cmp::Reverse;
use std::collections::HashMap;

use anstyle::AnsiColor;
use bsup_host::Report;

use super::lines::Lines;
use super::summary::folded;
use super::{Console, wording};
use crate::error::Result;

#[derive(Default)]
pub struct Gather(HashMap<Distinct, Vec<String>>);

#[derive(PartialEq, Eq, Hash)]
struct Distinct {
    ending: String,
    ok: bool,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Gather {
    pub fn add(&mut self, report: &Report) {
        let joined = |of: fn(&Report) -> &[u8]| {
            wording::parts(report)
                .iter()
                .map(of)
                .collect::<Vec<_>>()
                .concat()
        };
        let mut ending = wording::headline(report);
        ending.extend(wording::dropped(report).map(|dropped| format!("; {dropped}")));
        let (stdout, stderr) = (joined(|part| &part.stdout), joined(|part| &part.stderr));
        let distinct = Distinct {
            ending,
            ok: report.ok(),
            stdout,
            stderr,
        };
        self.0
            .entry(distinct)
            .or_default()
            .push(report.host.clone());
    }

    /// The largest group comes first, so that the odd ones out stay on the screen.
    pub fn print(&self) -> Result<()> {
        let console = Console::stdout();
        let named = self
            .0
            .iter()
            .map(|(result, hosts)| (hosts.len(), folded(hosts), result));
        let mut groups: Vec<_> = named.collect();
        groups.sort_by(|a, b| (Reverse(a.0), &a.1).cmp(&(Reverse(b.0), &b.1)));
        for (count, names, result) in groups {
            let heading = format!("== {names} ({}): {}", wording::hosts(count), result.ending);
            let colour = if result.ok {
                AnsiColor::Green
            } else {
                AnsiColor::Red
            };
            let mut out = (console.paint(colour, &heading) + "\n").into_bytes();
            for (margin, bytes) in [("  ", &result.stdout), ("! ", &result.stderr)] {
                let mut lines = Lines::default();
                lines.feed(margin, bytes, &mut out);
                lines.finish(margin, &mut out);
            }
            console.write(out)?;
        }
        Ok(())
    }
}
