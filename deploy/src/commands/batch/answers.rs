//! Printing results, and adding them up to an exit code.

use bsup_host::fleet::Tally;
use bsup_host::{Canceller, ErrorKind, Failure, Outcome, Report};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::request::Id;
use crate::show::Console;
use crate::show::json::Record;

pub struct Answers {
    stdout: Console,
    canceller: Canceller,
    tally: Tally,
    had_bad_line: bool,
    /// The first failure to read a request or to write a result.
    pub error: Option<Error>,
}

impl Answers {
    pub fn new(canceller: &Canceller) -> Self {
        Self {
            stdout: Console::stdout(),
            canceller: canceller.clone(),
            tally: Tally::default(),
            had_bad_line: false,
            error: None,
        }
    }

    /// Returns whether it could be written.
    pub fn result(&mut self, id: &Id, report: Report) -> bool {
        self.tally.add(&report);
        self.print(&Record::of_request(report, id, None))
    }

    /// Returns whether it could be written.
    pub fn bad_line(&mut self, id: &Id, host: &str, number: u64, why: &str) -> bool {
        self.had_bad_line = true;
        let failure = Failure::new(ErrorKind::InvalidRequest, format!("line {number}: {why}"));
        let report = Report::new(host, Outcome::NotStarted, Some(failure));
        self.print(&Record::of_request(report, id, Some(number)))
    }

    fn print(&mut self, record: &Record) -> bool {
        let Err(error) = self.stdout.write(record.to_line()) else {
            return true;
        };
        interrupt::for_lost_output(&self.canceller, &error);
        self.error.get_or_insert(error);
        false
    }

    pub fn exit_code(&mut self) -> Result<u8> {
        let usage = if self.had_bad_line { 2 } else { 0 };
        let code = interrupt::exit_code(self.tally.exit_code().max(usage), &self.canceller);
        self.error.take().map_or(Ok(code), Err)
    }
}
