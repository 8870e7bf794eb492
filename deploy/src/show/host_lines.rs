//! `--json`: one line for each host of an invocation.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bsup_host::Report;
use bsup_host::fleet::Fleet;
use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};

use super::collected::Collected;
use super::json::JsonResult;
use super::printer::{LineBuffer, Printer};
use super::{Invocation, wording};
use crate::console::Console;
use crate::error::{Error, Result};
use crate::flags::route::RecordedRoute;
use crate::request::Id;

pub struct HostLines {
    printer: Printer,
    fleet: Fleet,
    step_ids: Arc<[Id]>,
    invocation: Option<String>,
    /// The first line names every host, so that a reader can tell which lines are missing.
    selection: Option<Vec<String>>,
}

impl HostLines {
    pub fn new(console: Console, invocation: &Invocation) -> Self {
        let Invocation { targets, fleet, .. } = *invocation;
        let (halter, canceller) = (fleet.clone(), invocation.canceller.clone());
        let step_ids = Arc::clone(&invocation.step_ids);
        let invocation = (targets.len() > 1).then(|| RandomState::new().hash_one(()));
        Self {
            printer: Printer::new(console, move |error| match error {
                Error::OutputClosed => canceller.cancel(),
                _ => halter.halt("results could not be written"),
            }),
            fleet: fleet.clone(),
            step_ids,
            invocation: invocation.map(|random| format!("{random:016x}")),
            selection: invocation.map(|_| targets.iter().map(|it| it.name.clone()).collect()),
        }
    }

    pub fn print(&mut self, mut report: Report, output: Collected, route: RecordedRoute) {
        let deciding = wording::deciding_step(&report);
        let (reports, ids) = (
            std::mem::take(&mut report.steps),
            Arc::clone(&self.step_ids),
        );
        let (invocation, selection) = (self.invocation.clone(), self.selection.take());
        let write = move |output: &Collected, out: &mut LineBuffer| {
            let steps = (!reports.is_empty()).then_some(StepResults {
                reports: &reports,
                ids: &ids,
                output,
            });
            let line = HostLine {
                report: output.fill(&report, deciding)?,
                steps,
                route: &route,
                invocation: invocation.as_deref(),
                selection: selection.as_deref(),
            };
            Ok(serde_json::to_writer(out, &line)?)
        };
        self.printer.print(output, write, self.fleet.hold());
    }

    /// Waits until every line has been printed.
    pub fn finish(mut self) -> Result<()> {
        self.printer.finish()
    }
}

#[derive(Serialize)]
struct HostLine<'a> {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<StepResults<'a>>,
    #[serde(skip_serializing_if = "RecordedRoute::is_empty")]
    route: &'a RecordedRoute,
    #[serde(skip_serializing_if = "Option::is_none")]
    invocation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selection: Option<&'a [String]>,
}

/// A host's steps. The output of only one is in memory at a time.
struct StepResults<'a> {
    reports: &'a [Report],
    ids: &'a [Id],
    output: &'a Collected,
}

impl Serialize for StepResults<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let no_id = Id::default();
        for (step, report) in self.reports.iter().enumerate() {
            let id = self.ids.get(step).unwrap_or(&no_id);
            let report = self.output.fill(report, step).map_err(S::Error::custom)?;
            list.serialize_element(&JsonResult::of_request(Cow::Owned(report), id, None))?;
        }
        list.end()
    }
}
