//! The narrow interface that deploy code is written against.

#[cfg(feature = "test-support")]
mod recording;

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::block_on;

use crate::handles::Host;
use crate::report::{Error, ErrorKind, Excerpt, Failure, Limit, Report};
use crate::request::{Capture, Identity, OutputStream, Timeout};

#[cfg(feature = "test-support")]
pub use recording::{RecordedCall, RecordingExecutor, ScriptedRun};

/// Runs one bounded command. Every [`Host`] is one, and with the `test-support` feature so is a
/// `RecordingExecutor`. So is a reference, `Box` or `Arc` of one.
///
/// ```
/// # use std::time::Duration;
/// # use bsup_host::{CommandOutput, Executor, Host, Identity, RunLimits, RunWithInputError};
/// const LIMITS: RunLimits = RunLimits { max_stdout: 4096, max_stderr: 4096, timeout: Duration::from_secs(30) };
///
/// fn echo(executor: &dyn Executor) -> Result<CommandOutput, RunWithInputError> {
///     executor.run_with_input(Identity::Operator, "/bin/cat", &[], b"{}", LIMITS)
/// }
/// assert_eq!(echo(&Host::local())?.stdout, b"{}");
/// # Ok::<(), RunWithInputError>(())
/// ```
pub trait Executor: Send + Sync {
    /// Runs `command`, an absolute path, with an empty environment and no grace.
    ///
    /// It gets exactly `input`, and then the end of it. Any exit code or signal is a
    /// [`CommandOutput`]. What sudo or ssh wrote is neither counted nor returned.
    ///
    /// The timeout counts from the command's start on the target. It does not cover connecting and
    /// logging in, sudo, placing the shim or waiting for a slot, so a call can take longer:
    /// [`Host::connect_timeout`], [`Host::elevate_timeout`] and [`Host::slot_timeout`] bound those.
    fn run_with_input(
        &self,
        identity: Identity,
        command: &str,
        args: &[&str],
        input: &[u8],
        limits: RunLimits,
    ) -> Result<CommandOutput, RunWithInputError>;
}

macro_rules! forward_executor {
    ($($pointer:ty),*) => {$(
        impl<E: Executor + ?Sized> Executor for $pointer {
            fn run_with_input(
                &self,
                identity: Identity,
                command: &str,
                args: &[&str],
                input: &[u8],
                limits: RunLimits,
            ) -> Result<CommandOutput, RunWithInputError> {
                (**self).run_with_input(identity, command, args, input, limits)
            }
        }
    )*};
}

forward_executor!(&E, &mut E, Box<E>, Arc<E>);

/// The bounds of one run. There is no default: each caller knows its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunLimits {
    /// The most stdout that passes. One byte more stops the run.
    pub max_stdout: usize,
    /// The same for stderr.
    pub max_stderr: usize,
    /// The deadline, from the command's start. [`Duration::MAX`] is none.
    pub timeout: Duration,
}

/// A command that ended by itself.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the command may have failed: look at `ok()`"]
pub struct CommandOutput {
    /// Its exit code, or the signal that ended it.
    pub status: ExitStatus,
    /// All of its stdout.
    pub stdout: Vec<u8>,
    /// All of its stderr.
    pub stderr: Vec<u8>,
    /// Descendants that were stopped because they still held its output a second later.
    pub killed: u32,
}

impl CommandOutput {
    /// The output of a command that exited with `code`.
    pub fn exited(code: u8, stdout: impl Into<Vec<u8>>, stderr: impl Into<Vec<u8>>) -> Self {
        Self {
            status: ExitStatus::from_raw(i32::from(code) << 8),
            stdout: stdout.into(),
            stderr: stderr.into(),
            killed: 0,
        }
    }

    /// Exit code 0, with nothing killed.
    pub fn ok(&self) -> bool {
        self.status.success() && self.killed == 0
    }
}

impl fmt::Debug for CommandOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandOutput")
            .field("status", &format_args!("{}", self.status))
            .field("stdout", &Excerpt(&self.stdout))
            .field("stderr", &Excerpt(&self.stderr))
            .field("killed", &self.killed)
            .finish()
    }
}

/// What a run had done when it was stopped or lost.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PartialOutput {
    /// The program and its host, as in `"/bin/cat" on web01`.
    pub title: Box<str>,
    /// Its stdout so far.
    pub stdout: Vec<u8>,
    /// Its stderr so far.
    pub stderr: Vec<u8>,
    /// Processes that could not be killed, where that is known.
    pub survivors: Option<u32>,
}

impl fmt::Debug for PartialOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartialOutput")
            .field("title", &self.title)
            .field("stdout", &Excerpt(&self.stdout))
            .field("stderr", &Excerpt(&self.stderr))
            .field("survivors", &self.survivors)
            .finish()
    }
}

/// Why [`Executor::run_with_input`] has no [`CommandOutput`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunWithInputError {
    /// The command is not an absolute path, or it or an argument holds a NUL.
    #[error("{0:?} can't be run: give an absolute path, and no NUL in it or its arguments")]
    InvalidCommand(String),
    /// A stream passed its limit.
    #[error(
"{}: stopped, because its {stream} passed the limit of {limit} bytes",
 partial.title)]
    OutputLimit {
        /// The stream.
        stream: OutputStream,
        /// Its limit.
        limit: usize,
        /// What came before.
        partial: PartialOutput,
    },
    /// The deadline passed.
    #[error("{}: stopped at its deadline of {timeout:?}", partial.title)]
    TimedOut {
        /// The deadline.
        timeout: Duration,
        /// What came before.
        partial: PartialOutput,
    },
    /// There was no connection.
    #[error(transparent)]
    Connection(Failure),
    /// The host's key is unknown, changed or revoked.
    #[error(transparent)]
    HostKey(Failure),
    /// The login was refused.
    #[error(transparent)]
    Login(Failure),
    /// sudo rejected the password.
    #[error(transparent)]
    WrongPassword(Failure),
    /// sudo said no.
    #[error(transparent)]
    SudoRefused(Failure),
    /// There is no such program.
    #[error(transparent)]
    NotFound(Failure),
    /// Nothing ran, for the other reason in the failure's kind.
    #[error(transparent)]
    NotStarted(Failure),
    /// Something on the target stopped the run: a signal to the shim, or the lease.
    #[error("{failure}")]
    Cancelled {
        /// What it was.
        failure: Failure,
        /// What came before.
        partial: PartialOutput,
    },
    /// The connection was lost after the request left.
    #[error("{failure}")]
    Unknown {
        /// How it was lost.
        failure: Failure,
        /// What had arrived.
        partial: PartialOutput,
    },
}

impl RunWithInputError {
    /// What the run had done, if it may have started.
    pub fn partial(&self) -> Option<&PartialOutput> {
        match self {
            Self::OutputLimit { partial, .. }
            | Self::TimedOut { partial, .. }
            | Self::Cancelled { partial, .. }
            | Self::Unknown { partial, .. } => Some(partial),
            _ => None,
        }
    }

    /// Whether the command may have had any effect.
    pub fn may_have_run(&self) -> bool {
        self.partial().is_some()
    }

    fn new(error: Error, limits: RunLimits) -> Self {
        let (kind, message, ran) = (error.kind(), error.to_string(), error.may_have_run());
        let failure = Failure { kind, message };
        let title = error.report().title().into();
        let Report {
            stdout,
            stderr,
            survivors,
            limit,
            ..
        } = error.into_report();
        let partial = PartialOutput {
            title,
            stdout,
            stderr,
            survivors,
        };
        match kind {
            ErrorKind::Timeout => Self::TimedOut {
                timeout: limits.timeout,
                partial,
            },
            ErrorKind::Limit => {
                let (stream, limit) = match limit {
                    Some(Limit::Stderr) => (OutputStream::Stderr, limits.max_stderr),
                    _ => (OutputStream::Stdout, limits.max_stdout),
                };
                Self::OutputLimit {
                    stream,
                    limit,
                    partial,
                }
            }
            ErrorKind::ConnectionLost | ErrorKind::Protocol => Self::Unknown { failure, partial },
            ErrorKind::Connect | ErrorKind::Dropped => Self::Connection(failure),
            ErrorKind::HostKey => Self::HostKey(failure),
            ErrorKind::Login => Self::Login(failure),
            ErrorKind::WrongPassword => Self::WrongPassword(failure),
            ErrorKind::SudoRefused => Self::SudoRefused(failure),
            ErrorKind::NotFound => Self::NotFound(failure),
            _ if ran => Self::Cancelled { failure, partial },
            _ => Self::NotStarted(failure),
        }
    }
}

pub(crate) fn check_command(command: &str, args: &[&str]) -> Result<(), RunWithInputError> {
    let valid = command.starts_with('/')
        && !args
            .iter()
            .chain([&command])
            .any(|word| word.contains('\0'));
    valid
        .then_some(())
        .ok_or_else(|| RunWithInputError::InvalidCommand(command.into()))
}

impl Executor for Host {
    fn run_with_input(
        &self,
        identity: Identity,
        command: &str,
        args: &[&str],
        input: &[u8],
        limits: RunLimits,
    ) -> Result<CommandOutput, RunWithInputError> {
        block_on(self.run_with_input_async(identity, command, args, input, limits))
    }
}

impl Host {
    /// [`Executor::run_with_input`] as a future. Dropping it stops the whole tree.
    pub async fn run_with_input_async(
        &self,
        identity: Identity,
        command: &str,
        args: &[&str],
        input: &[u8],
        limits: RunLimits,
    ) -> Result<CommandOutput, RunWithInputError> {
        check_command(command, args)?;
        let report = self
            .command(command, Timeout::after(limits.timeout))
            .args(args)
            .identity(identity)
            .env_clear()
            .grace(Duration::ZERO)
            .input(input)
            .stdout(Capture::limit(limits.max_stdout as u64))
            .stderr(Capture::limit(limits.max_stderr as u64))
            .run_async()
            .await
            .map_err(|error| RunWithInputError::new(error, limits))?;
        Ok(CommandOutput {
            status: ExitStatus::from_raw(report.signal.unwrap_or(report.code.unwrap_or(0) << 8)),
            killed: report.killed.unwrap_or(0),
            stdout: report.stdout,
            stderr: report.stderr,
        })
    }
}
