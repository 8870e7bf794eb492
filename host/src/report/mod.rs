//! The result of a run.

mod debug;
mod error;
mod failure;
mod json;
mod signal;
mod steps;

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub(crate) use debug::Excerpt;
pub use error::{Error, Success};
pub use failure::{ErrorKind, Failure, Remedy};
pub(crate) use failure::{quoted, without_host};
pub(crate) use json::whole_characters;
pub use signal::Signal;

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It ended by itself; see [`Report::code`].
    Exited,
    /// A signal that bsup did not send ended it; see [`Report::signal`].
    Signaled,
    /// It was stopped at its deadline.
    TimedOut,
    /// It was stopped at another limit; see [`Report::limit`].
    OverLimit,
    /// The caller, a signal to the shim, the lease or the loss of a supervisor stopped it.
    Cancelled,
    /// It could not be started.
    NotStarted,
    /// The host key, the login or sudo was refused, or no shim could be placed. Nothing ran.
    Refused,
    /// There was no connection. Nothing ran.
    Unreachable,
    /// The connection was lost after the request left. It may have run.
    Unknown,
    /// It was not attempted, because a chain or rollout had stopped.
    Skipped,
    /// Some steps ran, and then one could not be started.
    Partial,
    /// A file could not be copied; see [`Report::file`].
    Failed,
    /// It was still running when the controller let go of it.
    Running,
}

/// The condition of a cleanup step. Any other step runs only while nothing has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// It runs only if an earlier step or the check has failed.
    Failed,
    /// It runs in any case.
    Always,
}

/// How the cleanup steps after a failure went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rollback {
    /// Every one of them succeeded.
    Ok,
    /// Some were tried, and not all succeeded.
    Failed,
    /// None was tried.
    Skipped,
}

/// What a run did to the file that it was to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileChange {
    /// Nothing.
    Untouched,
    /// There was no such file, and now there is the whole new one.
    Created,
    /// The whole new file has taken the place of an old one.
    Replaced,
    /// It was being overwritten in place, and may hold parts of both.
    Torn,
}

/// What a put, a sync or a fetch changed, or would change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Changes {
    /// Entries that are new.
    pub created: u64,
    /// Entries whose content or attributes differed.
    pub updated: u64,
    /// Entries that were removed.
    pub deleted: u64,
    /// The files whose content was sent.
    pub files: u64,
    /// The bytes of content that were sent.
    pub bytes: u64,
}

impl fmt::Display for Outcome {
    /// The outcome's name in JSON.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The limit at which a run was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Bytes of stdout.
    Stdout,
    /// Bytes of stderr.
    Stderr,
    /// CPU time of one process.
    Cpu,
    /// Processes at once.
    Procs,
}

/// The verdict of a rollout's health check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The host was healthy.
    Passed,
    /// It was not healthy in time.
    Failed,
}

/// The result of a run. With serde it is the object that `bsupctl --json` prints.
///
/// A count or measure is `None` where it is not known.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the command may have failed: call `success()`, or look at `ok()`"]
pub struct Report {
    /// The host's name.
    pub host: String,
    /// The start of the program's name, or of the file's path. It is not in JSON.
    pub subject: Option<String>,
    /// How the run ended.
    pub outcome: Outcome,
    /// The exit code, for [`Outcome::Exited`].
    pub code: Option<i32>,
    /// The signal's number, for [`Outcome::Signaled`].
    pub signal: Option<i32>,
    /// The limit, for [`Outcome::OverLimit`].
    pub limit: Option<Limit>,
    /// The collected stdout. It is empty where the stream was read live or sent elsewhere.
    pub stdout: Vec<u8>,
    /// The collected stderr, likewise.
    pub stderr: Vec<u8>,
    /// Bytes of stdout that were dropped, by a [`Capture`](crate::Capture) or otherwise.
    pub stdout_dropped: u64,
    /// The same for stderr.
    pub stderr_dropped: u64,
    /// Bytes of input that the command was offered and never read.
    pub stdin_unread: Option<u64>,
    /// The time from the command's start to the run's end, on the target.
    pub wall: Option<Duration>,
    /// The CPU time of the command and of the descendants that ended.
    pub cpu: Option<Duration>,
    /// The largest resident size among them.
    pub max_rss_kib: Option<u64>,
    /// Descendants that bsup stopped, not counting the command. Past 64 it may fall a little short.
    pub killed: Option<u32>,
    /// Descendants that were left running on purpose.
    pub left_running: Option<u32>,
    /// Processes that could not be killed.
    pub survivors: Option<u32>,
    /// For a put, or a run that saves its output: what became of that file, however the run ended.
    pub file: Option<FileChange>,
    /// Whether a copy or a sync changed anything, or would.
    pub changed: Option<bool>,
    /// For a put, a sync or a fetch: how much.
    pub changes: Option<Changes>,
    /// The job that the run belongs to.
    pub job: Option<String>,
    /// When it started, by the target's clock.
    pub started_at: Option<SystemTime>,
    /// The account that was asked for through sudo. It is `None` for whoever logged in.
    pub identity: Option<String>,
    /// Where it ran: `local`, an SSH destination, or the wrapper's command line.
    pub destination: Option<String>,
    /// For an `unknown` outcome: how to [ask the target](crate::request::Follow::unknown) later.
    pub receipt: Option<String>,
    /// Something that the caller should know, and that does not make the run any less `ok`.
    pub warning: Option<String>,
    /// Descendants that ended after the command did, or that it never waited for. It is not in JSON.
    pub outlived: Option<u32>,
    /// The health check's verdict, in a rollout that has one.
    pub check: Option<Check>,
    /// For a step that has one: the name that summaries give it.
    pub name: Option<String>,
    /// For a cleanup step: its condition.
    pub when: Option<When>,
    /// For a host that failed and has cleanup steps after the failure: how those went.
    pub rollback: Option<Rollback>,
    /// A result for each step, in a rollout of steps, or for each command of a pipeline.
    pub steps: Vec<Report>,
    /// What went wrong, unless that is only the command's own code or signal.
    pub error: Option<Failure>,
}

impl Report {
    /// The result of a run that the shim never reported on.
    pub fn new(host: impl Into<String>, outcome: Outcome, error: Option<Failure>) -> Self {
        let count = (outcome != Outcome::Unknown).then_some(0);
        Self {
            host: host.into(),
            subject: None,
            outcome,
            code: None,
            signal: None,
            limit: None,
            stdout: Vec::new(),
            stderr: Vec::new(),
            stdout_dropped: 0,
            stderr_dropped: 0,
            stdin_unread: None,
            wall: None,
            cpu: None,
            max_rss_kib: None,
            killed: count,
            left_running: count,
            survivors: count,
            file: None,
            changed: None,
            changes: None,
            name: None,
            when: None,
            rollback: None,
            job: None,
            started_at: None,
            identity: None,
            destination: None,
            receipt: None,
            warning: None,
            outlived: None,
            check: None,
            steps: Vec::new(),
            error,
        }
    }

    /// Exit code 0, with no failed health check and nothing killed unasked.
    #[must_use]
    pub fn ok(&self) -> bool {
        self.code == Some(0) && self.error.is_none() && self.check != Some(Check::Failed)
    }

    /// The signal that ended the command, for [`Outcome::Signaled`].
    pub fn ending_signal(&self) -> Option<Signal> {
        Some(u8::try_from(self.signal?).ok()?.into())
    }

    /// What ran and where, for messages.
    pub(crate) fn title(&self) -> String {
        match &self.subject {
            Some(subject) => format!("{subject:?} on {}", self.host),
            None => self.host.clone(),
        }
    }

    /// Whether the work itself succeeded, even if some of its output was lost. Only then do the
    /// steps that depend on it run.
    pub fn work_succeeded(&self) -> bool {
        self.ok() || self.code == Some(0) && self.error_kind() == Some(ErrorKind::Output)
    }

    /// The cause in [`error`](Self::error), if there is one.
    pub fn error_kind(&self) -> Option<ErrorKind> {
        self.error.as_ref().map(|error| error.kind)
    }

    /// Whether the command may have had any effect, so that running it again could repeat it.
    pub fn may_have_run(&self) -> bool {
        match self.outcome {
            Outcome::NotStarted | Outcome::Refused | Outcome::Unreachable | Outcome::Skipped => {
                self.steps.iter().any(Self::may_have_run)
            }
            // One that is cancelled while it waits its turn has no duration.
            Outcome::Cancelled => {
                self.wall.is_some()
                    || self.started_at.is_some()
                    || self.steps.iter().any(Self::may_have_run)
            }
            _ => true,
        }
    }

    /// The code that `bsupctl` exits with for this result alone.
    pub fn exit_code(&self) -> u8 {
        match self.outcome {
            Outcome::Exited if self.ok() => 0,
            Outcome::Exited => (self.code.unwrap_or(1) as u8).max(1),
            Outcome::Signaled => 128 | self.signal.unwrap_or(0) as u8,
            Outcome::TimedOut | Outcome::OverLimit => 124,
            Outcome::Cancelled => 130,
            Outcome::NotStarted if self.error_kind() == Some(ErrorKind::NotFound) => 127,
            Outcome::NotStarted => 126,
            Outcome::Refused => 125,
            Outcome::Unreachable => 255,
            Outcome::Unknown => 254,
            Outcome::Partial => 253,
            Outcome::Skipped | Outcome::Failed => 1,
            Outcome::Running => 0,
        }
    }
}
