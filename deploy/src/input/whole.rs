//! Input that must be known whole before anything starts: a detached run's, and a named job's.

use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use super::{Input, Readers, lines_of};
use crate::error::{Error, Result};

/// A stream must end within this time and this size.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 64 << 20;

impl Input {
    /// All of a file, or of stdin for `-`. `flag` is the one that needs it whole.
    pub fn whole(path: &Path, flag: &str) -> Result<Self> {
        let is_at_start = || rustix::fs::tell(io::stdin()) == Ok(0);
        let own = Path::new("/dev/stdin");
        let is_stream = || {
            path.metadata()
                .is_ok_and(|it| !it.is_file() && !it.is_dir())
        };
        if path != "-" && !is_stream() {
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
            Ok(Err(error)) => return Err(error),
            Ok(Ok(_)) => "is a stream of more than 64 MiB",
            Err(_) => "has not ended within 5 s",
        };
        Err(Error::Usage(format!(
            "{flag} needs all of its input first, and that {problem}; save it in a file for --stdin, or pass -n \
             for none"
        )))
    }
}

fn read_up_to_the_limit(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = lines_of(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| Error::unreadable(path, &error))?;
    Ok(bytes)
}
