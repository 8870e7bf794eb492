//! `-b`: each distinct result once, under the names of its hosts.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};
use std::io;

use anstyle::AnsiColor;
use bsup_host::Report;

use super::lines::Lines;
use super::summary::folded;
use super::{difference, wording};
use crate::console::Console;
use crate::error::{Error, Result};
use crate::spool::Spool;

pub struct Gather {
    /// The groups of hosts with equal results, by their heading and a hash of their output.
    groups: HashMap<(String, u64), Vec<Group>>,
    shows_differences: bool,
}

struct Group {
    ok: bool,
    streams: [Spool; 2],
    hosts: Vec<String>,
}

impl Gather {
    pub fn new(shows_differences: bool) -> Self {
        Self {
            groups: HashMap::new(),
            shows_differences,
        }
    }

    /// Adds a host whose report holds its output.
    pub fn add_collected(&mut self, report: &Report) -> io::Result<()> {
        let mut streams = <[Spool; 2]>::default();
        for part in wording::parts(report) {
            streams[0].append(&part.stdout)?;
            streams[1].append(&part.stderr)?;
        }
        streams.iter_mut().try_for_each(Spool::close)?;
        self.add(report, streams)
    }

    pub fn add(&mut self, report: &Report, streams: [Spool; 2]) -> io::Result<()> {
        let mut ending = wording::headline(report);
        ending.extend(wording::dropped(report).map(|dropped| format!("; {dropped}")));
        let mut hasher = self.groups.hasher().build_hasher();
        for piece in streams.iter().flat_map(Spool::pieces) {
            hasher.write(&piece?);
        }
        let candidates = self.groups.entry((ending, hasher.finish())).or_default();
        for group in candidates.iter_mut() {
            if are_equal(&group.streams[0], &streams[0])?
                && are_equal(&group.streams[1], &streams[1])?
            {
                group.hosts.push(report.host.clone());
                return Ok(());
            }
        }
        candidates.push(Group {
            ok: report.ok(),
            streams,
            hosts: vec![report.host.clone()],
        });
        Ok(())
    }

    /// The largest group comes first, so that the odd ones out stay on the screen.
    pub fn print(&self) -> Result<()> {
        let console = Console::stdout();
        let mut groups = Vec::new();
        for ((ending, _), similar) in &self.groups {
            groups.extend(similar.iter().map(|it| (folded(&it.hosts), ending, it)));
        }
        groups.sort_by_cached_key(|(names, _, it)| (Reverse(it.hosts.len()), names.clone()));
        let mut usual: Option<&Group> = None;
        for (names, ending, group) in groups {
            let heading = format!(
                "== {names} ({}): {ending}",
                wording::hosts(group.hosts.len())
            );
            let colour = match group.ok {
                true => AnsiColor::Green,
                false => AnsiColor::Red,
            };
            let mut out = (console.paint(colour, &heading) + "\n").into_bytes();
            for (index, (margin, stream)) in
                ["  ", "! "].into_iter().zip(&group.streams).enumerate()
            {
                let hunks = usual.map(|it| difference::hunks(&it.streams[index], stream, margin));
                if let Some(hunks) = hunks.transpose().map_err(Error::output)?.flatten() {
                    out.extend(hunks);
                    continue;
                }
                let mut lines = Lines::default();
                for piece in stream.pieces() {
                    lines.feed(margin, &piece.map_err(Error::output)?, &mut out);
                    console.write(&out)?;
                    out.clear();
                }
                lines.finish(margin, &mut out);
            }
            console.write(out)?;
            usual = usual.or(self.shows_differences.then_some(group));
        }
        Ok(())
    }
}

fn are_equal(one: &Spool, other: &Spool) -> io::Result<bool> {
    for (ours, theirs) in one.pieces().zip(other.pieces()) {
        if ours? != theirs? {
            return Ok(false);
        }
    }
    Ok(one.len() == other.len())
}
