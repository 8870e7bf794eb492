//! Results that were saved as JSON lines, and which hosts they leave to retry.

mod history;
mod result;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufRead, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Report;
use crate::targets::Target;
use history::{History, LineContext};
pub use result::Saved;

/// Longer than the line of a host with several steps that each filled both streams.
const MAX_LINE_BYTES: u64 = 1 << 30;

/// Why saved results could not be read. The message names the line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SavedError(String);

/// The result that counts for each host.
///
/// That is its last line, except that one which says that nothing ran never hides one which says
/// that something may have. Of lines that have an `id`, the first failure counts. A host is
/// `unknown` if its line is cut short, or if a line's `selection` names it and its own is missing.
///
/// ```
/// # use bsup_host::fleet::SavedResults;
/// # use bsup_host::{Outcome, Report, targets::Selection};
/// let line = |host, outcome| serde_json::to_string(&Report::new(host, outcome, None)).unwrap();
/// let text = [line("a", Outcome::Skipped), line("b", Outcome::Unknown)].join("\n");
/// let mut results = SavedResults::new();
/// results.read(text.as_bytes())?;
///
/// let mut selection = Selection::new();
/// selection.add_list("a,b")?;
/// let mut targets = selection.targets()?;
/// let left_out = results.keep_for_retry(&mut targets, false);
/// assert_eq!((&*targets[0].name, &*left_out.unknown[0]), ("a", "b"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct SavedResults {
    places: HashMap<String, usize>,
    /// By name in lower case. It is `None` where several hosts have that name.
    places_in_any_case: HashMap<String, Option<usize>>,
    hosts: Vec<History>,
    bytes_read: u64,
    keep_lines: bool,
    pass_over_cut_lines: bool,
}

/// Hosts that a retry leaves alone, though nothing says that they are `ok`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Those whose outcome is `unknown` or `running`.
    pub unknown: Vec<String>,
    /// Those that have no result.
    pub absent: Vec<String>,
}

impl SavedResults {
    /// No results.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps each line and its output in memory.
    pub fn keep_lines(mut self, keep: bool) -> Self {
        self.keep_lines = keep;
        self
    }

    /// Passes over a line that was cut short before its host's name, for a caller that will notice a missing host.
    pub fn pass_over_cut_lines(mut self, pass: bool) -> Self {
        self.pass_over_cut_lines = pass;
        self
    }

    /// Adds results that are later than those read so far.
    pub fn read(&mut self, mut source: impl BufRead) -> Result<(), SavedError> {
        let mut bytes = Vec::new();
        for number in 1_u64.. {
            let here = |why: &dyn std::fmt::Display| SavedError(format!("line {number}: {why}"));
            bytes.clear();
            let read = source
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut bytes);
            match read.map_err(|error| here(&error))? as u64 {
                0 => break,
                MAX_LINE_BYTES => return Err(here(&"it is longer than 1 GiB, so not a result")),
                _ => {}
            }
            let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            self.bytes_read += bytes.len() as u64;
            let start = self.bytes_read - line.len() as u64;
            self.add_line(line, start).map_err(|why| here(&why))?;
        }
        Ok(())
    }

    /// Adds a result that has no line, and is later than those so far.
    pub fn push(&mut self, report: Report, route: BTreeMap<String, String>) {
        let mut saved = Saved::missing(&report.host);
        (saved.report, saved.route) = (report, route);
        let history = self.history(&saved.report.host);
        history.add(saved, &LineContext::default());
    }

    /// Replaces the result that counts for a host with what its target has [since said](super::Work::ask).
    pub fn correct(&mut self, report: Report) {
        let mut saved = Saved::missing(&report.host);
        saved.report = report;
        self.history(&saved.report.host).replace(saved);
    }

    /// Appending to a file with no final newline puts two results on one line, and the first of
    /// them may be cut short.
    fn add_line(&mut self, line: &[u8], start: u64) -> Result<(), String> {
        let mut rest = line.trim_ascii_end();
        let end = start + rest.len() as u64;
        while !rest.is_empty() {
            rest = rest.trim_ascii_start();
            let mut reports = serde_json::Deserializer::from_slice(rest).into_iter();
            let length = match reports.next() {
                None => break,
                Some(Ok(report)) => {
                    let text = &rest[..reports.byte_offset()];
                    let start = end - rest.len() as u64;
                    (self.add(report, text, start)).map_err(|it| format!("not a result: {it}"))?;
                    text.len()
                }
                Some(Err(error)) => {
                    let appended = start_of_appended_result(rest);
                    let fragment = &rest[..appended.unwrap_or(rest.len())];
                    let ends_early = serde_json::from_slice::<IgnoredAny>(fragment);
                    if fragment.starts_with(b"{") && ends_early.is_err_and(|it| it.is_eof()) {
                        self.add_fragment(fragment)?;
                    } else if error.is_data() {
                        return Err(format!("not a result: {error}"));
                    } else {
                        return Err("not a result; each line is a JSON object, in UTF-8".into());
                    }
                    fragment.len()
                }
            };
            rest = &rest[length..];
        }
        Ok(())
    }

    fn add(&mut self, mut report: Report, text: &[u8], start: u64) -> serde_json::Result<()> {
        let mut context: LineContext = serde_json::from_slice(text)?;
        let mut line = String::new();
        match self.keep_lines {
            true => line = String::from_utf8_lossy(text).into(),
            false => forget_output(&mut report),
        }
        let saved = Saved {
            report,
            line,
            span: Some(start..start + text.len() as u64),
            route: std::mem::take(&mut context.route),
        };
        // A host whose line is missing was chosen with the same flags as this one.
        let mut shared_route = saved.route.clone();
        shared_route.retain(|key, _| key != "destination" && key != "identity_file");
        let (job, identity) = (saved.report.job.clone(), saved.report.identity.clone());
        self.history(&saved.report.host).add(saved, &context);
        let Some(invocation) = context.invocation else {
            return Ok(());
        };
        for host in context.selection {
            let route = shared_route.clone();
            let mut stand_in = Saved {
                route,
                ..Saved::missing(&host)
            };
            (stand_in.report.job, stand_in.report.identity) = (job.clone(), identity.clone());
            self.history(&host).expect_line(&invocation, stand_in);
        }
        Ok(())
    }

    fn add_fragment(&mut self, fragment: &[u8]) -> Result<(), String> {
        const BEFORE_NAME: &[u8] = br#""v":1,"host":"#;
        let mut places = fragment.windows(BEFORE_NAME.len());
        let host = places.position(|it| it == BEFORE_NAME).and_then(|at| {
            let name = &fragment[at + BEFORE_NAME.len()..];
            String::deserialize(&mut serde_json::Deserializer::from_slice(name)).ok()
        });
        match host {
            Some(host) => self.history(&host).add_cut_line(Saved::missing(&host)),
            None if self.pass_over_cut_lines => {}
            None => {
                return Err(
                    "it is cut short before its host's name; find out which host has no \
                            result, and delete the line"
                        .into(),
                );
            }
        }
        Ok(())
    }

    fn history(&mut self, host: &str) -> &mut History {
        let place = *self.places.entry(host.into()).or_insert_with(|| {
            let folded = self.places_in_any_case.entry(host.to_lowercase());
            (folded.and_modify(|place| *place = None)).or_insert(Some(self.hosts.len()));
            self.hosts.push(History::default());
            self.hosts.len() - 1
        });
        &mut self.hosts[place]
    }

    /// The results, in the order in which their hosts first appeared.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Saved> {
        self.hosts.iter().map(History::result)
    }

    /// A host's result. If none has exactly this name, it is the only one that has it in another
    /// letter case.
    pub fn get(&self, host: &str) -> Option<&Saved> {
        let in_any_case = || *self.places_in_any_case.get(&host.to_lowercase())?;
        let place = self.places.get(host).copied().or_else(in_any_case)?;
        Some(self.hosts[place].result())
    }

    /// Each target's result. In an inventory `db` and `DB` are two hosts, so neither is given the
    /// other's.
    pub fn of_targets(&self, targets: &[Target]) -> Vec<Option<&Saved>> {
        let names: HashSet<_> = targets.iter().map(|target| &target.name).collect();
        let result = |Target { name, .. }: &Target| {
            let saved = self.get(name)?;
            (saved.report.host == *name || !names.contains(&saved.report.host)).then_some(saved)
        };
        targets.iter().map(result).collect()
    }

    /// Keeps the targets whose result is not `ok`. Nobody has seen how one that is `unknown` or
    /// `running` ended, so it is kept only if `unknown_too`.
    pub fn keep_for_retry(&self, targets: &mut Vec<Target>, unknown_too: bool) -> LeftOut {
        let mut left_out = LeftOut::default();
        let mut results = self.of_targets(targets).into_iter();
        targets.retain(|Target { name, .. }| {
            match results.next().flatten().map(|saved| &saved.report) {
                None => left_out.absent.push(name.clone()),
                Some(report) if !report.has_ended() && !unknown_too => {
                    left_out.unknown.push(name.clone());
                }
                Some(report) => return !report.ok(),
            }
            false
        });
        left_out
    }
}

/// Where a host's result starts in the middle of `text`. Within a string its quotes would be
/// escaped, and a step's result comes after `[` or `},`.
fn start_of_appended_result(text: &[u8]) -> Option<usize> {
    let is_step = |before: &[u8]| before.ends_with(br#""steps":["#) || before.ends_with(b"},");
    (1..text.len()).find(|&at| text[at..].starts_with(br#"{"v":"#) && !is_step(&text[..at]))
}

fn forget_output(report: &mut Report) {
    (report.stdout, report.stderr) = Default::default();
    report.steps.iter_mut().for_each(forget_output);
}

#[cfg(test)]
mod tests;
