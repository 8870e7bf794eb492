//! Where a command's input comes from.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bsup_host::Command;

use crate::error::{Error, Result};
use crate::stdin::{self, Stdin};

/// A stream that several runs need waits in memory up to this size, and past it in a nameless file.
const MAX_IN_MEMORY: u64 = 16 << 20;

#[derive(Clone, Default)]
pub enum Input {
    #[default]
    Empty,
    Bytes(Arc<[u8]>),
    /// A file that each run opens for itself.
    File(PathBuf),
    /// Our own stdin, as it arrives, for one run.
    Stdin,
    Spooled(Arc<File>),
}

impl Input {
    /// Our stdin, if it is free to be read.
    pub fn inherited() -> Self {
        // Reading takes a thread, which /dev/null is not worth.
        match stdin::is_taken() || stdin::is_null() || stdin::is_in_background() {
            true => Self::Empty,
            false => Self::Stdin,
        }
    }

    /// A file, or stdin for `-`. If it is `shared` by several runs, a stream is read whole first.
    pub fn open(path: &Path, shared: bool) -> Result<Self> {
        let opened = || match (path == "-", shared) {
            (true, false) => Ok(Self::Stdin),
            (true, true) => Self::spool(Stdin),
            _ => match path.metadata()? {
                status if status.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
                status if status.is_file() => File::open(path).map(|_| Self::File(path.into())),
                _ if shared => Self::spool(File::open(path)?),
                _ => Ok(Self::File(path.into())),
            },
        };
        opened().map_err(|error| Error::unreadable(path, &error))
    }

    fn spool(mut stream: impl Read) -> io::Result<Self> {
        let mut start = Vec::new();
        if (stream
            .by_ref()
            .take(MAX_IN_MEMORY)
            .read_to_end(&mut start)? as u64)
            < MAX_IN_MEMORY
        {
            return Ok(Self::Bytes(start.into()));
        }
        let copied = tempfile::tempfile().and_then(|mut file| {
            io::copy(&mut start.chain(stream), &mut file).map(|_| Self::Spooled(file.into()))
        });
        copied.map_err(|error| io::Error::other(format!("{error}, while copying it to TMPDIR")))
    }

    pub fn give_to(&self, command: &mut Command) {
        match self {
            Self::Empty => command.input([]),
            Self::Bytes(bytes) => command.input_shared(Arc::clone(bytes)),
            Self::File(path) => command.input_unchanged_file(path),
            Self::Stdin => command.input_reader(Stdin),
            Self::Spooled(file) => command.input_reader(Replay(Arc::clone(file), 0)),
        };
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

/// A shared file, and one run's place in it.
struct Replay(Arc<File>, u64);

impl Read for Replay {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}
