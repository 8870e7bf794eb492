//! Input that must be known whole before anything starts: a detached run's, and a named job's.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::stdin::{self, Stdin};
use super::{Input, Readers};
use crate::error::{Error, Result};

/// A stream must end within this time and this size.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 64 << 20;

/// A pipe that gives nothing for this long is taken for one that was merely inherited.
const IDLE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

impl Input {
    /// All of a file, or of stdin for `-`. `flag` is the one that needs it whole.
    pub fn whole(path: &Path, flag: &str) -> Result<Self> {
        let is_at_start = || rustix::fs::tell(io::stdin()) == Ok(0);
        let own = Path::new("/dev/stdin");
        if path != "-"
            && path
                .metadata()
                .map_or(true, |it| it.is_file() || it.is_dir())
        {
            return Self::open(path, Readers::Unknown);
        } else if path == "-"
            && own.is_file()
            && is_at_start()
            && let Ok(file) = Self::open(own, Readers::Unknown)
        {
            return Ok(file);
        }
        let (sender, receiver) = mpsc::channel();
        let source = path.to_owned();
        std::thread::Builder::new()
            .spawn(move || sender.send(read_up_to_the_limit(&source)))
            .map_err(|error| Error::Local(format!("can't start a thread: {error}")))?;
        let problem = match receiver.recv_timeout(PATIENCE) {
            Ok(Ok(bytes)) if bytes.len() as u64 <= MAX_BYTES => {
                return Ok(Self::Bytes(bytes.into()));
            }
            Ok(Err(error)) => return Err(Error::unreadable(path, &error)),
            Ok(Ok(_)) => "is a stream of more than 64 MiB",
            Err(_) => "has not ended within 5 s",
        };
        Err(Error::Usage(format!(
            "{flag} needs all of its input first, and that {problem}; save it in a file for --stdin, or pass -n \
             for none"
        )))
    }
}

fn read_up_to_the_limit(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match path == "-" {
        true => Box::new(Stdin),
        false => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether stdin was piped or redirected, and no flag has taken it.
pub fn stdin_is_offered() -> bool {
    !(stdin::is_taken() || stdin::is_null() || io::stdin().is_terminal())
}

/// Waits a moment for stdin to give something, or to end.
pub fn stdin_is_idle() -> bool {
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&IDLE)) == Ok(0)
}
