//! Why a run was not `ok`: a kind to match on, and a message to read.

use serde::{Deserialize, Serialize};

/// The cause of a [`Failure`]. In JSON it is `error.kind`, in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection could be made. Trying again may help.
    Connect,
    /// The server hung up before the login, as one that sheds load does. Trying again should help.
    Dropped,
    /// The SSH configuration can't be read, or can't be honoured by the chosen transport.
    Config,
    /// The host's key is unknown, changed or revoked.
    HostKey,
    /// The server accepted none of our credentials, or would not run a command.
    Login,
    /// sudo said no, or never answered.
    SudoRefused,
    /// sudo rejected the password.
    WrongPassword,
    /// This host does not offer the identity.
    Identity,
    /// The shim could not be placed or started.
    Placement,
    /// The target is not Linux, has no shim for its CPU, or lacks a kernel feature.
    Unsupported,
    /// The shim speaks another version of the protocol.
    VersionMismatch,
    /// The request can't be run as written.
    InvalidRequest,
    /// There is no such program.
    NotFound,
    /// The program exists, and can't be executed.
    Execute,
    /// The root directory could not be changed.
    Chroot,
    /// The account does not exist, or could not be changed to.
    Account,
    /// Some other step of starting the command failed.
    Start,
    /// No slot on the connection came free in time.
    Busy,
    /// The deadline passed.
    Timeout,
    /// Output, CPU time or the number of processes passed its limit.
    Limit,
    /// The caller cancelled the run.
    Cancelled,
    /// The shim was told to stop by a signal.
    ShimSignaled,
    /// The run had been without a controller for as long as it was allowed.
    Lease,
    /// The host restarted under the run.
    Reboot,
    /// The job's name has been used on this host for different work.
    JobConflict,
    /// A process that supervised the run was killed or stopped.
    SupervisorLost,
    /// The command's input could not be read to its end.
    Input,
    /// The command ended, and descendants were stopped for holding its output, or would not die.
    Leftovers,
    /// The work was done, and some of its output was lost: past the default bound, or to a full disk.
    Output,
    /// A file could not be read or written.
    File,
    /// The connection was lost or fell silent after the request left.
    ConnectionLost,
    /// The target broke the protocol.
    Protocol,
    /// The health check did not pass.
    Check,
    /// A chain or rollout had stopped before this run's turn.
    Skipped,
    /// The command ended by itself, with a signal or a code other than 0. Only an
    /// [`Error`](super::Error) has this kind: a report has the code or the signal.
    Exit,
    /// A saved result names a cause that only a later release knows.
    #[serde(other)]
    Other,
}

/// What went wrong with a run.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The cause, for programs.
    pub kind: ErrorKind,
    /// The host, the cause and the next step, for people.
    pub message: String,
}

impl Failure {
    /// A failure of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// The remedies that the message suggests, so that a front end can name its own way to each.
    pub fn remedies(&self) -> impl Iterator<Item = Remedy> {
        let suggested = |remedy: &Remedy| self.message.contains(remedy.words());
        Remedy::ALL.iter().copied().filter(suggested)
    }
}

/// Declares each remedy with the words that suggest it in a message.
macro_rules! remedies {
    ($($name:ident = $words:literal,)*) => {
        /// A setting that may cure a [`Failure`]. It is displayed as the words that suggest it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Remedy {
            $(#[doc = concat!("\"", $words, "\"")] $name,)*
        }

        impl Remedy {
            const ALL: &[Self] = &[$(Self::$name,)*];

            fn words(self) -> &'static str {
                match self {
                    $(Self::$name => $words,)*
                }
            }
        }
    };
}

remedies! {
    SudoPassword = "give sudo's password",
    LoginPassword = "give the login's password",
    InstallShim = "install this release's shim",
    InstalledShim = "name the installed shim's path",
    ShimFolder = "name a folder of shims",
    AutoTransport = "let the transport be chosen automatically",
    InPlace = "overwrite it in place",
    SendVariable = "send this machine's value",
    OutputPolicy = "choose how much output to keep",
    Recursive = "fetch it recursively",
    RunAsRoot = "do it as root",
    SandboxUser = "choose the container's user",
    Attach = "attach to the job",
    ShellText = "run it as shell text",
}

impl std::fmt::Display for Remedy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.words())
    }
}

/// The end of some remote text, quoted so that it can't drive a terminal or pose as our words.
pub(crate) fn quoted(bytes: &[u8]) -> String {
    const MOST: usize = 800;
    let bytes = bytes.trim_ascii();
    let end = &bytes[bytes.len().saturating_sub(MOST)..];
    format!("{:?}", String::from_utf8_lossy(end))
}

/// A failure's message without the name of the `host` that it begins with.
pub(crate) fn without_host<'a>(message: &'a str, host: &str) -> &'a str {
    let rest = message
        .strip_prefix(host)
        .and_then(|it| it.strip_prefix(": "));
    rest.unwrap_or(message)
}
