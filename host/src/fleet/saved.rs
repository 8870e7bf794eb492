//! Results that were saved as JSON lines, and which hosts they leave to retry.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use serde::de::IgnoredAny;

use crate::targets::Target;
use crate::{Outcome, Report};

/// Longer than the line of a host with several steps that each filled both streams.
const MAX_LINE_BYTES: u64 = 1 << 30;

/// Why saved results could not be read. The message names the line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SavedError(String);

/// One host's result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// What its line says, with no output unless that is [kept](SavedResults::keep_lines).
    pub report: Report,
    /// The line itself, if that is kept.
    pub line: String,
}

/// The result that counts for each host: its last, or for `bsupctl batch` its first failure.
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
pub struct SavedResults {
    places: HashMap<String, usize>,
    results: Vec<Saved>,
    keep_lines: bool,
    pass_over_cut_lines: bool,
}

/// Hosts that a retry leaves alone, though nothing says that they are `ok`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Those whose outcome is `unknown`.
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

    /// Passes over a line that was cut short, for a caller that will notice a missing host.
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
            let line = bytes
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&bytes)
                .trim_ascii();
            let cut = |error: &serde_json::Error| error.is_eof() && line.starts_with(b"{");
            match self.add(line) {
                Err(_) if line.is_empty() => {}
                Err(error) if cut(&error) && self.pass_over_cut_lines => {}
                Err(error) if cut(&error) => {
                    return Err(here(
                        &"it is cut short; `bsupctl report` with the targets and \
                                      --json writes the file again, with that host as unknown",
                    ));
                }
                Err(error) if error.is_data() => {
                    return Err(here(&format!("not a result: {error}")));
                }
                Err(_) => return Err(here(&"not a result; pass what --json printed, in UTF-8")),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, line: &[u8]) -> serde_json::Result<()> {
        let mut saved = Saved {
            report: serde_json::from_slice(line)?,
            line: String::new(),
        };
        if self.keep_lines {
            saved.line = String::from_utf8_lossy(line).into();
        } else {
            forget_output(&mut saved.report);
        }
        let count = self.results.len();
        let place = *self
            .places
            .entry(saved.report.host.to_lowercase())
            .or_insert(count);
        let Some(earlier) = self.results.get_mut(place) else {
            self.results.push(saved);
            return Ok(());
        };
        // A batch's lines have ids, and are separate requests: none makes up for another.
        let keys: HashMap<String, IgnoredAny> = serde_json::from_slice(line)?;
        if !keys.contains_key("id")
            || earlier.report.ok()
            || saved.report.outcome == Outcome::Unknown
        {
            *earlier = saved;
        }
        Ok(())
    }

    /// The results, in the order in which their hosts first appeared.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Saved> {
        self.results.iter()
    }

    /// A host's result. The letter case of its name does not matter.
    pub fn get(&self, host: &str) -> Option<&Saved> {
        self.places
            .get(&host.to_lowercase())
            .map(|&place| &self.results[place])
    }

    /// Keeps the targets whose result is not `ok`. One that is `unknown` may have run, so it is
    /// kept only if `unknown_too`.
    pub fn keep_for_retry(&self, targets: &mut Vec<Target>, unknown_too: bool) -> LeftOut {
        let mut left_out = LeftOut::default();
        targets.retain(|Target { name, .. }| {
            match self.get(name).map(|saved| &saved.report) {
                None => left_out.absent.push(name.clone()),
                Some(report) if report.outcome == Outcome::Unknown && !unknown_too => {
                    left_out.unknown.push(name.clone());
                }
                Some(report) => return !report.ok(),
            }
            false
        });
        left_out
    }
}

fn forget_output(report: &mut Report) {
    (report.stdout, report.stderr) = Default::default();
    report.steps.iter_mut().for_each(forget_output);
}
