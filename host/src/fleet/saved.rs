//! Results that were saved as JSON lines, and which hosts they leave to retry.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufRead, Read};
use std::ops::Range;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::targets::Target;
use crate::{ErrorKind, Failure, Outcome, Report};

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
    /// Where the line is among all the bytes that have been read. It is `None` for the `unknown`
    /// result that stands in for a line which is missing or cut short.
    pub span: Option<Range<u64>>,
    /// How the host was reached, where that did not follow from its name: the line's `route`.
    pub route: BTreeMap<String, String>,
}

impl Saved {
    /// The result of a host whose line is missing.
    pub fn missing(host: &str) -> Self {
        let message = format!(
            "{host}: its line is missing or cut short, so its controller or gateway may have \
             been lost; check the host before you retry it"
        );
        let failure = Failure::new(ErrorKind::ConnectionLost, message);
        Self {
            report: Report::new(host, Outcome::Unknown, Some(failure)),
            line: String::new(),
            span: None,
            route: BTreeMap::new(),
        }
    }
}

/// The keys of a line that are not part of its report.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    /// The line answers one of several requests to its host, none of which makes up for another.
    #[serde(rename = "id", deserialize_with = "is_present")]
    has_id: bool,
    route: BTreeMap<String, String>,
    /// The lines of one run over several hosts have the same value here.
    invocation: Option<String>,
    /// The first of them names all of those hosts.
    selection: Vec<String>,
}

fn is_present<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(value).map(|_| true)
}

/// What is known of one host.
#[derive(Debug, Default)]
struct History {
    /// The line that counts among those that have been read.
    counted: Option<Saved>,
    /// The invocations that have a line for it.
    answered: HashSet<String>,
    /// A later invocation that chose it and has no line for it yet, and what stands in for that.
    awaited: Option<(String, Box<Saved>)>,
}

impl History {
    fn result(&self) -> &Saved {
        let stand_in = self.awaited.as_ref().map(|(_, saved)| &**saved);
        (stand_in.or(self.counted.as_ref())).expect("a history starts with one or the other")
    }

    fn add(&mut self, saved: Saved, context: &Context) {
        if let Some((invocation, stand_in)) = self.awaited.take()
            && Some(&invocation) != context.invocation.as_ref()
        {
            self.counted = Some(*stand_in);
        }
        self.answered.extend(context.invocation.clone());
        let later = &saved.report;
        let counts = self.counted.as_ref().is_none_or(|Saved { report, .. }| {
            let hides_work = report.may_have_run() && !later.may_have_run();
            let reveals_work = !report.may_have_run() && later.may_have_run() && !later.ok();
            match context.has_id {
                true => report.ok() || reveals_work || later.outcome == Outcome::Unknown,
                false => !hides_work,
            }
        });
        if counts {
            self.counted = Some(saved);
        }
    }
}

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
        let mut context: Context = serde_json::from_slice(text)?;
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
        self.history(&saved.report.host).add(saved, &context);
        let Some(invocation) = context.invocation else {
            return Ok(());
        };
        for host in context.selection {
            let history = self.history(&host);
            if !history.answered.contains(&invocation) {
                let mut stand_in = Box::new(Saved::missing(&host));
                stand_in.route.clone_from(&shared_route);
                if let Some((_, earlier)) = history.awaited.replace((invocation.clone(), stand_in))
                {
                    history.counted = Some(*earlier);
                }
            }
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
            Some(host) => {
                let (history, mut saved) = (self.history(&host), Saved::missing(&host));
                if history.awaited.is_none() {
                    let earlier = history.counted.take().map(|earlier| earlier.route);
                    saved.route = earlier.unwrap_or_default();
                    history.counted = Some(saved);
                }
            }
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
        let unseen =
            |report: &Report| matches!(report.outcome, Outcome::Unknown | Outcome::Running);
        targets.retain(|Target { name, .. }| {
            match results.next().flatten().map(|saved| &saved.report) {
                None => left_out.absent.push(name.clone()),
                Some(report) if unseen(report) && !unknown_too => {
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
mod tests {
    use super::*;

    fn line(host: &str, outcome: Outcome, more_keys: &str) -> String {
        let mut report = Report::new(host, outcome, None);
        report.code = (outcome == Outcome::Exited).then_some(0);
        report.stdout = "é \"}\n".into();
        let json = serde_json::to_string(&report).unwrap();
        format!("{}{more_keys}}}\n", json.strip_suffix('}').unwrap())
    }

    fn outcomes(text: impl AsRef<[u8]>) -> String {
        let mut results = SavedResults::new().pass_over_cut_lines(true);
        results.read(text.as_ref()).unwrap();
        let pair = |Saved { report, .. }: &Saved| format!("{}={} ", report.host, report.outcome);
        results.iter().map(pair).collect()
    }

    #[test]
    fn a_line_that_says_nothing_ran_hides_no_work() {
        use Outcome::*;
        for earlier in [Unknown, Running, Partial, TimedOut, Exited] {
            for later in [Skipped, Unreachable, Refused, NotStarted, Cancelled] {
                let lines = [line("a", earlier, ""), line("a", later, "")];
                assert_eq!(outcomes(lines.concat()), format!("a={earlier} "));
                assert_eq!(
                    outcomes(lines[1].clone() + &lines[0]),
                    format!("a={earlier} ")
                );
            }
        }
    }

    #[test]
    fn a_chosen_host_is_unknown_until_its_line_is_read_in_whatever_order() {
        let first = line(
            "a",
            Outcome::Exited,
            r#","invocation":"2","selection":["a","b"]"#,
        );
        let second = line("b", Outcome::Skipped, r#","invocation":"2""#);
        let other = line("b", Outcome::Unreachable, "");
        assert_eq!(outcomes(first.clone() + &second), "a=exited b=skipped ");
        assert_eq!(outcomes(second + &first), "b=skipped a=exited ");
        assert_eq!(outcomes(other.clone() + &first), "b=unknown a=exited ");
        assert_eq!(outcomes(first + &other), "a=exited b=unknown ");
    }

    #[test]
    fn a_result_is_read_after_a_line_that_was_cut_anywhere() {
        let (cut, whole) = (
            line("a", Outcome::Exited, ""),
            line("b", Outcome::Exited, ""),
        );
        for length in 1..cut.len() {
            let first = match length {
                ..17 => "",
                _ if length < cut.len() - 1 => "a=unknown ",
                _ => "a=exited ",
            };
            let text = [&cut.as_bytes()[..length], whole.as_bytes()].concat();
            assert_eq!(outcomes(text), format!("{first}b=exited "), "{length}");
        }
    }

    #[test]
    fn names_that_differ_in_case_are_two_hosts() {
        let mut results = SavedResults::new();
        results
            .read(line("db", Outcome::Exited, "").as_bytes())
            .unwrap();
        let targets = ["DB", "db"].map(|name| Target::new(name, Default::default()));
        assert!(results.of_targets(&targets[..1])[0].is_some());
        assert!(matches!(results.of_targets(&targets)[..], [None, Some(_)]));
    }
}
