//! Where a command's input comes from.

mod same_file;
mod shared;
pub mod stdin;
mod whole;

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bsup_host::{Command, Host, Request, UnchangedFile};
use bytes::Bytes;

use crate::error::{Error, Result};
use crate::pipes;
pub use same_file::is_same_file;
use shared::SharedStream;
use stdin::{RedirectedFile, Stdin};

/// Who will read an input.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// One run on each of this many hosts.
    Hosts(usize),
    /// Several steps on each host.
    Steps,
    /// Any number of runs, at any time. A stream is read whole before the first.
    Unknown,
}

#[derive(Clone)]
pub enum Input {
    Empty,
    Bytes(Bytes),
    /// A regular file, which each run opens for itself and must find as the first did.
    File(PathBuf, UnchangedFile),
    /// A template's output, with the permissions of its file.
    Filled(Bytes, u32),
    /// A path that is opened only when its run starts: a file that an earlier step makes, or a FIFO or
    /// device for one run.
    InTurn(PathBuf),
    /// Our own stdin as it arrives, for one run.
    Stdin,
    /// Our own stdin where it is a regular file, which must not change while it is read.
    Redirected(RedirectedFile),
    Shared(Arc<SharedStream>),
}

impl Input {
    /// Our stdin for the one command that is run as ssh would run it, if stdin is free to be read.
    pub fn as_ssh_would() -> Self {
        // Reading stdin takes a thread, so /dev/null is treated as empty input without being read.
        match stdin::is_taken() || stdin::is_null() || stdin::is_in_background() {
            true => Self::Empty,
            false => Self::Stdin,
        }
    }

    /// Our stdin for a fleet or a list of steps, if it was piped or redirected and is free.
    ///
    /// Where possible it is left unread, for a shell loop that takes its lines from the same place.
    pub fn for_many(readers: Readers) -> Self {
        if !stdin::is_offered() {
            Self::Empty
        } else if let Some(bytes) = pipes::peek_if_finished(rustix::stdio::stdin()) {
            Self::Bytes(bytes.into())
        } else {
            Self::shared_stdin(readers)
        }
    }

    /// A file that the user named, or stdin for `-`.
    pub fn open(path: &Path, readers: Readers) -> Result<Self> {
        let unreadable = |error| Error::unreadable(path, &error);
        let input = match (path == "-", readers) {
            (true, Readers::Hosts(1)) => {
                RedirectedFile::of_stdin().map_or(Self::Stdin, Self::Redirected)
            }
            (true, _) => Self::shared_stdin(readers),
            (false, _) => Self::named_file(path, readers).map_err(unreadable)?,
        };
        if let (Self::Shared(stream), Readers::Unknown) = (&input, readers) {
            io::copy(&mut stream.reader(""), &mut io::sink()).map_err(unreadable)?;
        }
        Ok(input)
    }

    fn named_file(path: &Path, readers: Readers) -> io::Result<Self> {
        let path = path.to_owned();
        match path.metadata()? {
            status if status.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            status if status.is_file() => {
                File::open(&path).map(|_| Self::File(path.clone(), UnchangedFile::new(path)))
            }
            _ if readers == Readers::Hosts(1) => Ok(Self::InTurn(path)),
            _ => Ok(Self::shared(|| Ok(Box::new(File::open(path)?)), readers)),
        }
    }

    fn shared_stdin(readers: Readers) -> Self {
        match RedirectedFile::of_stdin() {
            Some(file) => Self::Redirected(file),
            None => Self::shared(|| Ok(Box::new(Stdin)), readers),
        }
    }

    fn shared(
        open: impl FnOnce() -> io::Result<Box<dyn Read>> + Send + 'static,
        readers: Readers,
    ) -> Self {
        let count = match readers {
            Readers::Hosts(count) => Some(count),
            Readers::Steps | Readers::Unknown => None,
        };
        Self::Shared(SharedStream::new(open, count))
    }

    /// The command that does `request` on `host` with this input.
    pub fn command(&self, host: &Host, request: Request) -> Command {
        let mut command = host.request(request);
        match self {
            Self::Empty => command.input([]),
            Self::Bytes(bytes) => command.input_shared(bytes.clone()),
            Self::File(_, file) => command.input_unchanged(file),
            Self::InTurn(path) => command.input_file(path),
            Self::Filled(bytes, mode) => command.input_like_file(bytes.clone(), *mode),
            Self::Stdin => command.input_reader(Stdin),
            Self::Redirected(file) => command.input_reader(file.clone()),
            Self::Shared(stream) => command.input_reader(stream.reader(host.name())),
        };
        command
    }

    /// Notes that a host will read no more.
    pub fn release(&self, host: &str) {
        if let Self::Shared(stream) = self {
            stream.release(host);
        }
    }

    /// Whether reading a shared stream has failed, so that no later run could get all of it.
    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Shared(stream) if stream.has_failed())
    }

    /// The file that has yet to be read, if there is one.
    pub fn file(&self) -> Option<Metadata> {
        match self {
            Self::File(path, _) | Self::InTurn(path) => {
                path.metadata().ok().filter(Metadata::is_file)
            }
            Self::Stdin | Self::Redirected(_) => stdin::metadata().ok(),
            _ => None,
        }
    }
}

/// A file that we read ourselves, or stdin for `-`.
pub fn lines_of(path: &Path) -> Result<impl BufRead + Send + use<>> {
    let source: Box<dyn Read + Send> = if path == "-" {
        Box::new(Stdin)
    } else {
        Box::new(File::open(path).map_err(|error| Error::unreadable(path, &error))?)
    };
    Ok(BufReader::with_capacity(64 * 1024, source))
}
