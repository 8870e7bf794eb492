//! A result as one line of JSON.

use bsup_host::Report;
use serde::Serialize;

use crate::request::Id;

/// A report, and what only the command line knows of it.
#[derive(Serialize)]
pub struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Id>,
    /// The number of a line that was no valid request.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Record<'a>>,
}

impl<'a> Record<'a> {
    /// A host's result, with each step under its request's id.
    pub fn of_host(mut report: Report, step_ids: &'a [Id]) -> Self {
        let steps = std::mem::take(&mut report.steps).into_iter().zip(step_ids);
        let steps = steps
            .map(|(step, id)| Self::of_request(step, id, None))
            .collect();
        Self {
            id: None,
            line: None,
            report,
            steps,
        }
    }

    pub fn of_request(report: Report, id: &'a Id, line: Option<u64>) -> Self {
        Self {
            id: Some(id),
            line,
            report,
            steps: Vec::new(),
        }
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("every key is a string");
        line.push(b'\n');
        line
    }
}
