//! What ends a subcommand before it has results to show.

use std::fmt::Display;
use std::io;
use std::path::Path;

use bsup_host::targets::TargetError;

use crate::show::{Console, escape};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// The command line, or a file that it names, is wrong. Nothing ran.
    Usage(String),
    /// Something failed on this machine.
    Local(String),
    /// Whoever read our output has gone, as `head` does.
    OutputClosed,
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

    /// Says what happened, and gives the exit code.
    pub fn announce(&self) -> u8 {
        let (message, code) = match self {
            Self::Usage(message) => (message, 2),
            Self::Local(message) => (message, 1),
            // What a shell reports for a program that SIGPIPE ended.
            Self::OutputClosed => return 141,
        };
        note(message);
        code
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Usage(message) | Self::Local(message) => f.write_str(message),
            Self::OutputClosed => f.write_str("the output is closed"),
        }
    }
}

/// The reason why a line of requests is refused.
impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

impl From<TargetError> for Error {
    fn from(error: TargetError) -> Self {
        Self::usage(error)
    }
}

/// Tells the user something on stderr. If that is closed, there is nobody to tell.
pub fn note(message: &str) {
    let line = format!("bsupctl: {}\n", escape::message(message));
    _ = Console::stderr().write(line);
}
