//! Printing results, and adding them up to an exit code.

use std::borrow::Cow;
use std::sync::Arc;

use bsup_host::fleet::{Queued, Tally};
use bsup_host::{ErrorKind, Failure, Outcome, OutputStream, Report};

use super::backlog::Share;
use super::history::BatchHistory;
use super::request::{BatchRequest, Queues};
use crate::console::note;
use crate::error::{Error, Result};
use crate::request::Id;
use crate::show::collected::Collected;
use crate::show::json::JsonResult;
use crate::show::printer::{LineBuffer, Printer};

pub struct Answers {
    printer: Printer,
    queues: Arc<Queues>,
    pub history: BatchHistory,
    tally: Tally,
    had_bad_line: bool,
    pub read_error: Option<Error>,
}

impl Answers {
    pub fn new(printer: Printer, queues: &Arc<Queues>, history: BatchHistory) -> Self {
        Self {
            history,
            printer,
            queues: Arc::clone(queues),
            tally: Tally::default(),
            had_bad_line: false,
            read_error: None,
        }
    }

    pub fn result(&mut self, mut request: BatchRequest, mut report: Report) {
        // A chain that was not live has left the output in the report. One request's may stay there.
        let is_spooled =
            !request.share.is_alone() || request.output.streams.iter().any(|it| it.len() > 0);
        if is_spooled {
            request.output(OutputStream::Stdout, &std::mem::take(&mut report.stdout));
            request.output(OutputStream::Stderr, &std::mem::take(&mut report.stderr));
        }
        request.output.end_step();
        request.output.amend(&mut report);
        self.tally.add(&report);
        self.history.ended(&report);
        let (line, route) = (request.line, request.route.recorded);
        let write = move |output: &Collected, out: &mut LineBuffer| {
            let filled = match is_spooled {
                true => Cow::Owned(output.fill(&report, 0)?),
                false => Cow::Borrowed(&report),
            };
            let mut record = JsonResult::of_request(filled, &line.0, None);
            record.route.clone_from(&route);
            Ok(serde_json::to_writer(out, &record)?)
        };
        // A slow reader puts off new requests, and holds up none that is running.
        let holds = (self.queues.hold(), request.share);
        self.printer.print(request.output, write, holds);
    }

    pub fn bad_line(&mut self, id: Id, host: &str, number: u64, why: &str, share: Share) {
        self.had_bad_line = true;
        let failure = Failure::new(ErrorKind::InvalidRequest, format!("line {number}: {why}"));
        let report = Report::new(host, Outcome::NotStarted, Some(failure));
        self.print_own(report, id, Some(number), share);
    }

    /// Answers a line that cancels others. Those have answers of their own.
    pub fn cancelled(&mut self, id: Id, was_found: bool, share: Share) {
        let mut report = Report::new("", Outcome::Exited, None);
        report.code = Some(0);
        report.warning =
            (!was_found).then(|| "no request with that id is waiting or running".into());
        self.print_own(report, id, None, share);
    }

    /// Prints an answer that comes from no host.
    fn print_own(&mut self, mut report: Report, id: Id, line: Option<u64>, share: Share) {
        report.job = Some(self.history.job.name().into());
        let write = move |_: &Collected, out: &mut LineBuffer| {
            let record = JsonResult::of_request(Cow::Borrowed(&report), &id, line);
            Ok(serde_json::to_writer(out, &record)?)
        };
        self.printer.print(Collected::default(), write, share);
    }

    /// Waits until every result has been printed, and gives the exit code.
    pub fn finish(&mut self) -> Result<u8> {
        self.history.finish();
        self.printer.finish()?;
        if self.tally.unknown > 0 {
            note(&format!(
                "to come back: bsupctl attach {}",
                self.history.job
            ));
        }
        let code = self.tally.exit_code().max(2 * u8::from(self.had_bad_line));
        self.read_error.take().map_or(Ok(code), Err)
    }
}
