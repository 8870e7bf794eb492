//! Which of one host's lines counts.

use std::collections::{BTreeMap, HashSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::result::Saved;
use crate::Outcome;

/// The keys of a line that are not part of its report.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct LineContext {
    /// The line answers one of several requests to its host, none of which makes up for another.
    #[serde(rename = "id", deserialize_with = "is_present")]
    has_id: bool,
    pub route: BTreeMap<String, String>,
    /// The lines of one run over several hosts have the same value here.
    pub invocation: Option<String>,
    /// The first of them names all of those hosts.
    pub selection: Vec<String>,
}

fn is_present<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(value).map(|_| true)
}

/// What is known of one host.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The line that counts among those that have been read.
    counted: Option<Saved>,
    /// The invocations that have a line for it.
    answered: HashSet<String>,
    /// A later invocation that chose it and has no line for it yet, and what stands in for that.
    awaited: Option<(String, Box<Saved>)>,
}

impl History {
    pub fn result(&self) -> &Saved {
        let stand_in = self.awaited.as_ref().map(|(_, saved)| &**saved);
        (stand_in.or(self.counted.as_ref())).expect("a history starts with one or the other")
    }

    pub fn add(&mut self, saved: Saved, context: &LineContext) {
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

    /// Notes that `invocation` chose the host. `stand_in` counts unless it has a line for it.
    pub fn expect_line(&mut self, invocation: &str, stand_in: Saved) {
        if !self.answered.contains(invocation)
            && let Some((_, earlier)) = self.awaited.replace((invocation.into(), stand_in.into()))
        {
            self.counted = Some(*earlier);
        }
    }

    /// Makes `saved` count, with the route of the result that it replaces.
    pub fn replace(&mut self, mut saved: Saved) {
        let replaced = self.awaited.take().map(|(_, stand_in)| *stand_in);
        let replaced = replaced.or(self.counted.take());
        saved.route = replaced.map(|it| it.route).unwrap_or_default();
        self.counted = Some(saved);
    }

    /// Notes a line of the host's that was cut short.
    pub fn add_cut_line(&mut self, mut stand_in: Saved) {
        if self.awaited.is_none() {
            stand_in.route = self.counted.take().map(|it| it.route).unwrap_or_default();
            self.counted = Some(stand_in);
        }
    }
}
