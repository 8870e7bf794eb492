//! What ends a subcommand before it has results to show.

use std::fmt::Display;
use std::io;
use std::path::Path;

use bsup_host::targets::{Advice, TargetError};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// The command line, or a file that it names, is wrong. Nothing ran.
    Usage(String),
    /// Something failed on this machine.
    Local(String),
    /// Whoever read our output has gone, as `head` does.
    OutputClosed,
    /// Every host that `--retry` could choose is `ok`, which is a success.
    NothingToRetry,
}

impl Error {
    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::Usage(format!("{}: can't read it: {error}", path.display()))
    }

    /// A failure to write to our own stdout or stderr.
    pub fn output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Local(format!("can't write the output: {error}")),
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NothingToRetry => 0,
            Self::Local(_) => 1,
            Self::Usage(_) => 2,
            // What a shell reports for a program that SIGPIPE ended.
            Self::OutputClosed => 141,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Usage(message) | Self::Local(message) => f.write_str(message),
            Self::NothingToRetry => f.write_str("there is nothing to retry: every host is ok"),
            Self::OutputClosed => f.write_str("the output is closed"),
        }
    }
}

/// Lets `?` turn an error into the reason why a line of requests is refused.
impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

impl From<TargetError> for Error {
    fn from(error: TargetError) -> Self {
        let flag = match error.advice() {
            Some(Advice::ReadAsInventory) => "--inventory".into(),
            Some(Advice::ReadAsHostFile) => "--hostfile".into(),
            Some(Advice::ChooseGroup(name)) => format!("--group {name}"),
            Some(Advice::Exclude(name)) => format!("-x {name}"),
            Some(Advice::Limit) => "--limit".into(),
            _ => return Self::usage(error),
        };
        Self::Usage(format!("{error} ({flag})"))
    }
}
