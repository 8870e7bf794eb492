//! The small values that describe a run.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A run's deadline, counted on the target from the command's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(pub(crate) Option<Duration>);

impl Timeout {
    /// No deadline.
    pub const NONE: Self = Self(None);

    /// Stops the run after this long. [`Duration::MAX`] is no deadline.
    pub fn after(duration: Duration) -> Self {
        Self((duration != Duration::MAX).then_some(duration))
    }
}

impl From<Duration> for Timeout {
    fn from(duration: Duration) -> Self {
        Self::after(duration)
    }
}

impl From<Option<Duration>> for Timeout {
    fn from(duration: Option<Duration>) -> Self {
        duration.map_or(Self::NONE, Self::after)
    }
}

/// Who a command runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// Whoever logged in.
    #[default]
    Operator,
    /// Root, through `sudo`.
    Root,
    /// Another account, through `sudo -u`.
    Account(String),
}

impl Identity {
    /// The named account.
    pub fn account(name: impl Into<String>) -> Self {
        Self::Account(name.into())
    }

    /// The account's name, as reports give it. The operator has none.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::Root => Some("root"),
            Self::Account(name) => Some(name),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("the operator"),
            Self::Root => f.write_str("root"),
            Self::Account(name) => write!(f, "{name:?}"),
        }
    }
}

/// How much of an output stream leaves the target. The rest is dropped there, and counted.
///
/// ```
/// # use bsup_host::{Capture, Host, Timeout};
/// let report = Host::local().command("seq", Timeout::NONE).arg("100").stdout(Capture::tail(4)).run()?;
/// assert_eq!((&report.stdout[..], report.stdout_dropped), (&b"100\n"[..], 288));
/// # Ok::<(), bsup_host::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capture {
    /// See [`Capture::limit`].
    Limit(u64),
    /// See [`Capture::head`].
    Head(u64),
    /// See [`Capture::tail`].
    Tail(u64),
    /// See [`Capture::stream`].
    Stream,
}

impl Capture {
    /// How much of each stream is collected into a report, unless a policy is chosen.
    pub const DEFAULT_LIMIT: u64 = 16 << 20;

    /// Exactly this many bytes pass. One more stops the run as `over_limit`.
    pub const fn limit(bytes: u64) -> Self {
        Self::Limit(bytes)
    }

    /// The first bytes. The command goes on.
    pub const fn head(bytes: u64) -> Self {
        Self::Head(bytes)
    }

    /// The last bytes, up to 1 GiB, sent when the run ends.
    pub const fn tail(bytes: u64) -> Self {
        Self::Tail(bytes)
    }

    /// Everything. It is the default for [`spawn`](crate::Command::spawn), whose reader sets the
    /// pace. Collected into a report, it takes as much memory as the command likes.
    pub const fn stream() -> Self {
        Self::Stream
    }
}

/// The variables that a command starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Environment {
    /// None.
    Empty,
    /// An [allow-list](crate::Command::env_basic). It is the default on this machine, and for a
    /// command that drops to another account.
    Basic,
    /// All that the identity has on the target. It is the default elsewhere.
    Inherited,
}

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl fmt::Display for OutputStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        })
    }
}

/// What becomes of descendants when a command ends by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leftovers {
    /// Those that let go of its output stay. Those that hold it past the drain are stopped, and
    /// the run is then not `ok`.
    #[default]
    Keep,
    /// All are stopped after the drain, and that is `ok`.
    Kill,
}

/// What becomes of a run when the controller is lost.
///
/// With none of these chosen, a remote run goes on to its end or its deadline, or for an hour if it
/// has no deadline. One on this machine is stopped. No run ever sees a false end of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDisconnect {
    /// It is stopped.
    Stop,
    /// It goes on to its end or its deadline, however long that takes.
    Finish,
    /// It is stopped once it has been without a controller for this long.
    StopAfter(Duration),
}

/// Which of a command's streams are pseudo-terminals. Bytes pass through them unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pty {
    /// None: all three are pipes.
    #[default]
    None,
    /// Stdout and stderr, each its own. There is no controlling terminal.
    Output,
    /// Stdin and stderr are the command's controlling terminal, and stdout is a second terminal.
    InputAndOutput,
}
