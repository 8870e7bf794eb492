//! Our own stdin, which only one flag may use.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use clap::builder::{PathBufValueParser, TypedValueParser};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::stdin;

use crate::pipes;

const NAMES: [&str; 4] = ["-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"];

/// A pipe that gives nothing for this long is taken for one that was merely inherited.
const IDLE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

static TAKEN: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime opens /dev/null in place of a closed stdin before `main`, and that would pass for
/// empty input. The C runtime calls this earlier.
#[used]
#[allow(unsafe_code, reason = "the section holds only such functions")]
#[unsafe(link_section = ".init_array")]
static NOTICE_IF_CLOSED: extern "C" fn() = {
    extern "C" fn notice() {
        WAS_CLOSED.store(rustix::io::fcntl_getfd(stdin()).is_err(), Relaxed);
    }
    notice
};

/// The parser of a flag that names a file for us to read. It claims stdin if that is the file.
pub fn or_file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match is_named(&path) || is_source(&path) {
        true => claim().map(|()| path),
        false => Ok(path),
    })
}

/// Claims stdin if reading `path` would use it up. A regular file can be opened again by its name.
pub fn claim_if_stream(path: &Path) -> Result<(), &'static str> {
    match is_named(path) || is_source(path) && !path.is_file() {
        true => claim(),
        false => Ok(()),
    }
}

/// Reserves stdin for one reader. A second would find a pipe empty, or be given the password that the
/// first had read.
pub fn claim() -> Result<(), &'static str> {
    if WAS_CLOSED.load(Relaxed) {
        Err("stdin is closed; pipe something in, or name a file")
    } else if TAKEN.swap(true, Relaxed) {
        Err("stdin is already read for something else; name a file")
    } else {
        Ok(())
    }
}

pub fn is_taken() -> bool {
    TAKEN.load(Relaxed)
}

pub fn is_null() -> bool {
    is_file(Path::new("/dev/null"))
}

/// Whether stdin was piped or redirected, and no flag has taken it.
pub fn is_offered() -> bool {
    !(is_taken() || is_null() || stdin().is_terminal())
}

/// Waits a moment for stdin to give something, or to end.
pub fn is_idle() -> bool {
    poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&IDLE)) == Ok(0)
}

fn is_named(path: &Path) -> bool {
    NAMES.iter().any(|name| path == *name)
}

/// Whether `path` is the file or FIFO that stdin comes from.
fn is_source(path: &Path) -> bool {
    is_file(path) && !is_null() && !stdin().is_terminal()
}

fn is_file(path: &Path) -> bool {
    matches!((metadata(), path.metadata()), (Ok(own), Ok(other)) if super::is_same_file(&own, &other))
}

pub fn metadata() -> io::Result<Metadata> {
    File::from(stdin().try_clone_to_owned()?).metadata()
}

/// Whether stdin is our controlling terminal, and not one that a program made to talk to us.
pub fn is_own_terminal() -> bool {
    rustix::termios::tcgetpgrp(stdin()).is_ok()
}

/// Whether we are a terminal's background job, which SIGTTIN would stop if it read stdin.
pub fn is_in_background() -> bool {
    rustix::termios::tcgetpgrp(stdin())
        .is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// Reads stdin unbuffered. It waits for input even if another program has made the descriptor
/// non-blocking.
pub struct Stdin;

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match rustix::io::read(stdin(), &mut *buffer) {
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], None),
                read => return Ok(read.inspect(|&count| pipes::enlarge_for(stdin(), count))?),
            }
        }
    }
}

/// One run's place in the regular file that is our stdin. The file's own offset never moves.
#[derive(Clone)]
pub struct RedirectedFile {
    offset: u64,
    /// The file's length and time of change when we started.
    version: (u64, SystemTime),
}

impl RedirectedFile {
    pub fn of_stdin() -> Option<Self> {
        // Files of length 0 are read as streams, since one in /proc has other content each time that it
        // is read.
        let status = metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
        Some(Self {
            offset: rustix::fs::tell(stdin()).ok()?,
            version: (status.len(), status.modified().ok()?),
        })
    }
}

impl Read for RedirectedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = rustix::io::pread(stdin(), buffer, self.offset)?;
        let now = metadata()?;
        if (now.len(), now.modified()?) != self.version {
            return Err(io::Error::other(
                "the file changed while it was being sent; pipe it in, or send a copy that nothing writes to",
            ));
        }
        self.offset += count as u64;
        Ok(count)
    }
}
