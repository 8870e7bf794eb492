//! One host's result, as it was read back.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{ErrorKind, Failure, Outcome, Report};

/// One host's result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// What its line says, with no output unless that is [kept](super::SavedResults::keep_lines).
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
