//! The library's error, and turning a report into one.

use std::{fmt, io};

use super::debug::{Excerpt, shortened};
use super::{ErrorKind, Failure, Outcome, Report, quoted, whole_characters};

/// A run that did not end by itself, or that had to succeed and did not. Each variant holds the whole
/// report: the output so far, `survivors`, and the cause.
///
/// It is displayed with the program, the host and the end of stderr. `?` makes one of a [`Failure`],
/// and makes an [`io::Error`] of either.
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
    /// It ended by itself or was detached, and is not `ok`. Only [`Report::success`] and
    /// [`read`](crate::Command::read) return this.
    Unsuccessful(Box<Report>),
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
        | Error::Failed(report)
        | Error::Unsuccessful(report)) = $error;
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
        let report = self.report();
        report.error_kind().unwrap_or(match report.outcome {
            _ if report.check == Some(super::Check::Failed) => ErrorKind::Check,
            Outcome::Exited | Outcome::Signaled => ErrorKind::Exit,
            _ => ErrorKind::Other,
        })
    }

    /// Whether the command may have had any effect.
    pub fn may_have_run(&self) -> bool {
        self.report().may_have_run()
    }
}

impl Report {
    /// The output if the run is [`ok`](Self::ok), and otherwise an error that holds the report.
    ///
    /// ```
    /// # use bsup_host::{Host, Timeout};
    /// let mut sh = Host::local().command("sh", Timeout::NONE);
    /// sh.args(["-c", "true"]).run()?.success()?;
    ///
    /// let mut sh = Host::local().command("sh", Timeout::NONE);
    /// let error = sh.args(["-c", "echo no >&2; exit 3"]).run()?.success().unwrap_err();
    /// assert_eq!(error.to_string(), r#""sh" on local: exited with code 3; its stderr ends "no""#);
    /// # Ok::<(), bsup_host::Error>(())
    /// ```
    pub fn success(self) -> Result<Success, Error> {
        match self.into_result()? {
            mut report if report.ok() => Ok(Success {
                stdout: std::mem::take(&mut report.stdout),
                stderr: std::mem::take(&mut report.stderr),
                report,
            }),
            report => Err(Error::Unsuccessful(Box::new(report))),
        }
    }

    /// The stdout of a run that must be `ok`.
    pub(crate) fn into_text(self) -> Result<String, Error> {
        let mut report = self.success()?.into_report();
        let text = match report.stdout_dropped {
            0 => &report.stdout,
            _ => whole_characters(&report.stdout),
        };
        let reason = match str::from_utf8(text) {
            Ok(text) => return Ok(text.into()),
            Err(error) => format!("its stdout is not text: {error}; take it as bytes"),
        };
        let message = format!("{}: {reason}", report.host);
        report.error = Some(Failure::new(ErrorKind::Output, message));
        Err(Error::Unsuccessful(Box::new(report)))
    }

    /// Why it is not `ok`, without the host's name.
    fn cause(&self) -> String {
        let status = match (self.code, self.ending_signal()) {
            (Some(code @ 1..), _) => Some(format!("exited with code {code}")),
            (_, Some(signal)) => Some(format!("was ended by {signal}")),
            _ => None,
        };
        let message = self.error.as_ref().map(|failure| &*failure.message);
        let message = message.map(|it| super::without_host(it, &self.host));
        match (status, message) {
            (Some(status), Some(message)) => format!("{status}; {message}"),
            (Some(status), None) => status,
            (None, Some(message)) => message.into(),
            _ if self.check == Some(super::Check::Failed) => "failed its health check".into(),
            _ => format!("the run is {}", self.outcome),
        }
    }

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
        let report = self.report();
        if !report.host.is_empty() {
            write!(f, "{}: ", report.title())?;
        }
        f.write_str(&report.cause())?;
        match report.stderr.trim_ascii() {
            [] => Ok(()),
            stderr => write!(f, "; its stderr ends {}", quoted(stderr)),
        }
    }
}

/// Leaves out the output, which `unwrap` would otherwise print as millions of numbers.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outcome, kind) = (self.report().outcome, self.kind());
        write!(
            f,
            "{outcome:?} ({kind:?}): {}",
            shortened(&self.to_string())
        )
    }
}

impl std::error::Error for Error {}

/// For a failure that comes before there is a run, such as a bad destination or name.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::NotStarted(Report::new("", Outcome::NotStarted, Some(failure)).into())
    }
}

/// [`io::Error::downcast`] gives it back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind().into(), error)
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Error::from(failure).into()
    }
}

/// A cancel is not `Interrupted`, which tells a caller to try again.
impl From<ErrorKind> for io::ErrorKind {
    fn from(kind: ErrorKind) -> Self {
        use ErrorKind::*;
        match kind {
            NotFound => Self::NotFound,
            Timeout => Self::TimedOut,
            HostKey | Login | SudoRefused | WrongPassword => Self::PermissionDenied,
            InvalidRequest | Config => Self::InvalidInput,
            Connect | Dropped => Self::NotConnected,
            ConnectionLost => Self::ConnectionAborted,
            Unsupported | VersionMismatch => Self::Unsupported,
            Protocol => Self::InvalidData,
            Busy => Self::ResourceBusy,
            _ => Self::Other,
        }
    }
}

/// What a run that is `ok` produced. Unlike a [`Report`], it may be dropped unread.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Success {
    /// The collected stdout.
    pub stdout: Vec<u8>,
    /// The collected stderr.
    pub stderr: Vec<u8>,
    /// The rest of the report, from which those have been moved.
    pub report: Report,
}

impl Success {
    /// The whole report, with its output.
    pub fn into_report(mut self) -> Report {
        (self.report.stdout, self.report.stderr) = (self.stdout, self.stderr);
        self.report
    }
}

impl fmt::Debug for Success {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Success")
            .field("stdout", &Excerpt(&self.stdout))
            .field("stderr", &Excerpt(&self.stderr))
            .field("report", &self.report)
            .finish()
    }
}
