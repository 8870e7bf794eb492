//! An executor for tests of deploy code.

use std::collections::VecDeque;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Mutex;

use super::{CommandOutput, Executor, PartialOutput, RunLimits, RunWithInputError, check_command};
use crate::lock::lock;
use crate::report::Excerpt;
use crate::request::{Identity, OutputStream};

/// One call of [`Executor::run_with_input`].
#[derive(Clone, PartialEq, Eq)]
pub struct RecordedCall {
    /// Who it was to run as.
    pub identity: Identity,
    /// The program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its input.
    pub input: Vec<u8>,
    /// Its limits.
    pub limits: RunLimits,
}

impl fmt::Debug for RecordedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedCall")
            .field("identity", &self.identity)
            .field("command", &self.command)
            .field("args", &self.args)
            .field("input", &Excerpt(&self.input))
            .field("limits", &self.limits)
            .finish()
    }
}

/// What a [`RecordingExecutor`] answers to one call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScriptedRun {
    /// The command ends by itself. Output past the call's limits is an error, as it really would be.
    Output(CommandOutput),
    /// The command passes the call's deadline.
    TimedOut,
    /// The call fails.
    Error(RunWithInputError),
}

impl ScriptedRun {
    /// A command that exits with `code`.
    pub fn exit(code: u8, stdout: impl Into<Vec<u8>>, stderr: impl Into<Vec<u8>>) -> Self {
        Self::Output(CommandOutput::exited(code, stdout, stderr))
    }

    /// A command that this signal ends.
    pub fn signal(number: u8) -> Self {
        let mut output = CommandOutput::exited(0, [], []);
        output.status = ExitStatus::from_raw(number.into());
        Self::Output(output)
    }
}

/// Runs nothing. It records each call, and answers from a script.
///
/// ```
/// # use std::time::Duration;
/// # use bsup_host::{Executor, Identity, RecordingExecutor, RunLimits, RunWithInputError, ScriptedRun};
/// # let limits = RunLimits { max_stdout: 4, max_stderr: 4, timeout: Duration::MAX };
/// let executor = RecordingExecutor::new([ScriptedRun::exit(3, "busy", "")]);
/// let relative = executor.run_with_input(Identity::Root, "recover", &[], b"", limits);
/// assert!(matches!(relative, Err(RunWithInputError::InvalidCommand(_))));
///
/// let output = executor.run_with_input(Identity::Root, "/opt/app/bin/recover", &[], b"{}", limits)?;
/// assert_eq!(output.status.code(), Some(3));
/// assert_eq!(executor.calls()[0].input, b"{}");
/// # Ok::<(), RunWithInputError>(())
/// ```
#[derive(Debug, Default)]
pub struct RecordingExecutor(Mutex<(VecDeque<ScriptedRun>, Vec<RecordedCall>)>);

impl RecordingExecutor {
    /// One that gives these answers in order. A call past the last one panics.
    pub fn new(script: impl IntoIterator<Item = ScriptedRun>) -> Self {
        Self(Mutex::new((script.into_iter().collect(), Vec::new())))
    }

    /// The calls so far, less those refused as invalid.
    pub fn calls(&self) -> Vec<RecordedCall> {
        lock(&self.0).1.clone()
    }
}

impl Executor for RecordingExecutor {
    fn run_with_input(
        &self,
        identity: Identity,
        command: &str,
        args: &[&str],
        input: &[u8],
        limits: RunLimits,
    ) -> Result<CommandOutput, RunWithInputError> {
        check_command(command, args)?;
        let (script, calls) = &mut *lock(&self.0);
        calls.push(RecordedCall {
            identity,
            command: command.into(),
            args: args.iter().map(|&argument| argument.into()).collect(),
            input: input.into(),
            limits,
        });
        let mut partial = PartialOutput {
            title: format!("{command:?}").into(),
            survivors: Some(0),
            ..PartialOutput::default()
        };
        let mut output = match script.pop_front() {
            Some(ScriptedRun::Output(output)) => output,
            Some(ScriptedRun::TimedOut) => {
                return Err(RunWithInputError::TimedOut {
                    timeout: limits.timeout,
                    partial,
                });
            }
            Some(ScriptedRun::Error(error)) => return Err(error),
            None => panic!(
                "the script has no answer for call {}, of {command}",
                calls.len()
            ),
        };
        let (stream, limit) = if output.stdout.len() > limits.max_stdout {
            (OutputStream::Stdout, limits.max_stdout)
        } else if output.stderr.len() > limits.max_stderr {
            (OutputStream::Stderr, limits.max_stderr)
        } else {
            return Ok(output);
        };
        output.stdout.truncate(limits.max_stdout);
        output.stderr.truncate(limits.max_stderr);
        (partial.stdout, partial.stderr) = (output.stdout, output.stderr);
        Err(RunWithInputError::OutputLimit {
            stream,
            limit,
            partial,
        })
    }
}
