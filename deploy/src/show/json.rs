//! A result as one line of JSON.

use std::borrow::Cow;

use bsup_host::Report;
use serde::Serialize;

use super::advice;
use crate::flags::route::RecordedRoute;
use crate::request::Id;

/// The answer to one request: its report, and what only the command line knows of it.
#[derive(Serialize)]
pub struct JsonResult<'a> {
    id: &'a Id,
    /// The number of a line that was no valid request.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(flatten)]
    report: Cow<'a, Report>,
    #[serde(skip_serializing_if = "RecordedRoute::is_empty")]
    pub route: RecordedRoute,
}

impl<'a> JsonResult<'a> {
    pub fn of_request(mut report: Cow<'a, Report>, id: &'a Id, line: Option<u64>) -> Self {
        if report.error.is_some() || !report.steps.is_empty() {
            advice::advise(report.to_mut());
        }
        let route = RecordedRoute::new();
        Self {
            id,
            line,
            report,
            route,
        }
    }
}
