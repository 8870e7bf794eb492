//! The error of a run that did not end by itself.

use std::fmt;

use super::{ErrorKind, Outcome, Report};

/// A run that did not end by itself. Each variant is an [`Outcome`], and holds the whole report:
/// the output so far, `survivors`, and the cause.
///
/// ```
/// # use std::time::Duration;
/// # use bsup_host::{Error, Host, Timeout};
/// let result = Host::local().command("sleep", Timeout::after(Duration::from_millis(10))).arg("9").run();
/// let Err(Error::TimedOut(report)) = result else { panic!("{result:?}") };
/// assert_eq!(report.survivors, Some(0));
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// It was stopped at its deadline.
    TimedOut(Box<Report>),
    /// It was stopped at another limit.
    OverLimit(Box<Report>),
    /// The caller, a signal to the shim, the lease or the loss of a supervisor stopped it.
    Cancelled(Box<Report>),
    /// It could not be started.
    NotStarted(Box<Report>),
    /// The host key, the login or sudo was refused, or no shim could be placed.
    Refused(Box<Report>),
    /// There was no connection.
    Unreachable(Box<Report>),
    /// The connection was lost after the request left.
    Unknown(Box<Report>),
    /// The run before it in a chain was not `ok`.
    Skipped(Box<Report>),
    /// Some steps ran, and then one could not be started.
    Partial(Box<Report>),
    /// A file could not be copied.
    Failed(Box<Report>),
}

macro_rules! report_of {
    ($error:expr) => {{
        let (Error::TimedOut(report)
        | Error::OverLimit(report)
        | Error::Cancelled(report)
        | Error::NotStarted(report)
        | Error::Refused(report)
        | Error::Unreachable(report)
        | Error::Unknown(report)
        | Error::Skipped(report)
        | Error::Partial(report)
        | Error::Failed(report)) = $error;
        report
    }};
}

impl Error {
    /// The run's report.
    pub fn report(&self) -> &Report {
        report_of!(self)
    }

    /// The run's report. `result.unwrap_or_else(Error::into_report)` treats all outcomes alike.
    pub fn into_report(self) -> Report {
        *report_of!(self)
    }

    /// The precise cause.
    pub fn kind(&self) -> ErrorKind {
        self.report().error_kind().unwrap_or(ErrorKind::Protocol)
    }

    /// Whether the command may have had any effect.
    pub fn may_have_run(&self) -> bool {
        self.report().may_have_run()
    }
}

impl Report {
    /// `Ok` if the command ended by itself, with whatever code or signal.
    pub(crate) fn into_result(self) -> Result<Self, Error> {
        let variant = match self.outcome {
            Outcome::Exited | Outcome::Signaled | Outcome::Running => return Ok(self),
            Outcome::TimedOut => Error::TimedOut,
            Outcome::OverLimit => Error::OverLimit,
            Outcome::Cancelled => Error::Cancelled,
            Outcome::NotStarted => Error::NotStarted,
            Outcome::Refused => Error::Refused,
            Outcome::Unreachable => Error::Unreachable,
            Outcome::Unknown => Error::Unknown,
            Outcome::Skipped => Error::Skipped,
            Outcome::Partial => Error::Partial,
            Outcome::Failed => Error::Failed,
        };
        Err(variant(Box::new(self)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.report().error {
            Some(failure) => failure.fmt(f),
            None => self.report().outcome.fmt(f),
        }
    }
}

/// Leaves out the output, which `unwrap` would otherwise print as millions of numbers.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({:?}): {self}", self.report().outcome, self.kind())
    }
}

impl std::error::Error for Error {}
