//! The result of a run, and its JSON form.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{ErrorKind, Failure};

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
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The host's name.
    pub host: String,
    /// How the run ended.
    pub outcome: Outcome,
    /// The exit code, for [`Outcome::Exited`].
    pub code: Option<i32>,
    /// The signal's number, for [`Outcome::Signaled`].
    pub signal: Option<i32>,
    /// The limit, for [`Outcome::OverLimit`].
    pub limit: Option<Limit>,
    /// The collected stdout. It is empty where the stream was read live.
    pub stdout: Vec<u8>,
    /// The collected stderr, likewise.
    pub stderr: Vec<u8>,
    /// Bytes of stdout that were dropped on the target.
    pub stdout_dropped: u64,
    /// Bytes of stderr that were dropped on the target.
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
    /// The health check's verdict, in a rollout that has one.
    pub check: Option<Check>,
    /// A result for each step, in a rollout of steps.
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
            check: None,
            steps: Vec::new(),
            error,
        }
    }

    /// Exit code 0, with no failed health check and nothing killed unasked.
    pub fn ok(&self) -> bool {
        self.code == Some(0) && self.error.is_none() && self.check != Some(Check::Failed)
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
            Outcome::Cancelled => self.wall.is_some() || self.steps.iter().any(Self::may_have_run),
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
            Outcome::Skipped => 1,
        }
    }
}

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Json<'a> {
    v: u32,
    host: Cow<'a, str>,
    outcome: Outcome,
    ok: bool,
    code: Option<i32>,
    signal: Option<i32>,
    limit: Option<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    stdout_dropped: u64,
    stderr_dropped: u64,
    stdin_unread: Option<u64>,
    wall_ms: Option<u64>,
    cpu_ms: Option<u64>,
    max_rss_kib: Option<u64>,
    killed: Option<u32>,
    left_running: Option<u32>,
    survivors: Option<u32>,
    check: Option<Check>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    steps: Cow<'a, [Report]>,
    error: Option<Cow<'a, Failure>>,
}

/// The text of a stream that was cut, without the parts of characters at its edges.
pub(crate) fn whole_characters(bytes: &[u8]) -> &[u8] {
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let bytes = &bytes[bytes.iter().take(3).take_while(is_continuation).count()..];
    match std::str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    }
}

/// A stream as text or else as base64, and its dropped count with any cut character added.
fn encode(bytes: &[u8], dropped: u64) -> (Option<Cow<'_, str>>, Option<String>, u64) {
    let kept = if dropped > 0 {
        whole_characters(bytes)
    } else {
        bytes
    };
    match std::str::from_utf8(kept) {
        Ok(text) => (
            Some(text.into()),
            None,
            dropped.saturating_add((bytes.len() - kept.len()) as u64),
        ),
        Err(_) => (None, Some(BASE64.encode(bytes)), dropped),
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (stdout, stdout_base64, stdout_dropped) = encode(&self.stdout, self.stdout_dropped);
        let (stderr, stderr_base64, stderr_dropped) = encode(&self.stderr, self.stderr_dropped);
        let milliseconds = |duration: Duration| duration.as_millis() as u64;
        let json = Json {
            v: FORMAT_VERSION,
            host: Cow::Borrowed(&self.host),
            outcome: self.outcome,
            ok: self.ok(),
            code: self.code,
            signal: self.signal,
            limit: self.limit,
            stdout,
            stdout_base64,
            stderr,
            stderr_base64,
            stdout_dropped,
            stderr_dropped,
            stdin_unread: self.stdin_unread,
            wall_ms: self.wall.map(milliseconds),
            cpu_ms: self.cpu.map(milliseconds),
            max_rss_kib: self.max_rss_kib,
            killed: self.killed,
            left_running: self.left_running,
            survivors: self.survivors,
            check: self.check,
            steps: Cow::Borrowed(&self.steps),
            error: self.error.as_ref().map(Cow::Borrowed),
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;

        let json = Json::deserialize(deserializer)?;
        if json.v != FORMAT_VERSION {
            return Err(D::Error::custom(format!(
                "the result has format version {}, and this release reads {FORMAT_VERSION}; \
                 use the release that wrote it, or a later one",
                json.v
            )));
        }
        let decode = |text: Option<Cow<str>>, base64: Option<String>| match base64 {
            Some(base64) => BASE64.decode(base64).map_err(D::Error::custom),
            None => Ok(text.unwrap_or_default().into_owned().into_bytes()),
        };
        Ok(Self {
            host: json.host.into_owned(),
            outcome: json.outcome,
            code: json.code,
            signal: json.signal,
            limit: json.limit,
            stdout: decode(json.stdout, json.stdout_base64)?,
            stderr: decode(json.stderr, json.stderr_base64)?,
            stdout_dropped: json.stdout_dropped,
            stderr_dropped: json.stderr_dropped,
            stdin_unread: json.stdin_unread,
            wall: json.wall_ms.map(Duration::from_millis),
            cpu: json.cpu_ms.map(Duration::from_millis),
            max_rss_kib: json.max_rss_kib,
            killed: json.killed,
            left_running: json.left_running,
            survivors: json.survivors,
            check: json.check,
            steps: json.steps.into_owned(),
            error: json.error.map(Cow::into_owned),
        })
    }
}
