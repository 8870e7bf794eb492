//! Sending a run's output somewhere on this machine as it arrives.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bsup::{Keep, Stream};

use super::writers::{LineCallback, Lines, LogFile, SharedWriter, Writer};
use crate::driver::{Ending, OpenSink, Sink};
use crate::report::{ErrorKind, Failure, Report};

/// Where a stream goes as it arrives, for [`stdout_to`](super::Command::stdout_to) and
/// [`stderr_to`](super::Command::stderr_to). What has been written stays, however the run ends.
///
/// The writing is done on a thread of its own, and has finished when the run's result is returned.
/// A slow destination holds the command up, as a full pipe would. If it fails or panics, the command
/// runs on, the rest of the stream is dropped, and the result is not `ok`.
///
/// ```
/// # use bsup_host::{Host, Redirect, Timeout};
/// let report = Host::local()
///     .command("seq", Timeout::NONE)
///     .arg("100")
///     .stdout_to(Redirect::lines(|line| println!("seq: {line}")).keep_tail(7))
///     .run()?;
/// assert_eq!(report.stdout, b"99\n100\n");
/// # Ok::<(), bsup_host::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Redirect {
    to: Destination,
    tail: Option<u64>,
}

#[derive(Clone)]
enum Destination {
    Null,
    Inherit,
    File { path: PathBuf, append: bool },
    Writer(Arc<Mutex<dyn Write + Send>>),
    Lines(LineCallback),
}

impl Redirect {
    fn new(to: Destination) -> Self {
        Self { to, tail: None }
    }

    /// Nowhere. The output is dropped on the target, and counted.
    pub fn null() -> Self {
        Self::new(Destination::Null)
    }

    /// This process's own stdout or stderr. The command still sees a pipe, unless it is given a
    /// [terminal](super::Command::pty).
    pub fn inherit() -> Self {
        Self::new(Destination::Inherit)
    }

    /// A file, which is emptied only once the command has started. Only its owner can read a new one.
    ///
    /// For a file that appears only when it is whole, see [`save_as`](super::Command::save_as).
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let (path, append) = (path.into(), false);
        Self::new(Destination::File { path, append })
    }

    /// The end of a file.
    pub fn append(path: impl Into<PathBuf>) -> Self {
        let (path, append) = (path.into(), true);
        Self::new(Destination::File { path, append })
    }

    /// Any writer. The runs and streams that are given clones of this share it.
    pub fn writer(writer: impl Write + Send + 'static) -> Self {
        Self::new(Destination::Writer(Arc::new(Mutex::new(writer))))
    }

    /// A call of `each` for every line, without its `\n` or `\r\n`. Bytes that are not UTF-8 become
    /// U+FFFD, and a line of more than 1 MiB comes in pieces.
    pub fn lines(each: impl FnMut(&str) + Send + 'static) -> Self {
        Self::new(Destination::Lines(Arc::new(Mutex::new(each))))
    }

    /// Also puts the stream's last bytes in the report, which counts the others as dropped.
    pub fn keep_tail(mut self, bytes: u64) -> Self {
        self.tail = Some(bytes);
        self
    }

    /// The file that it writes, and whether it appends to it.
    pub(super) fn path(&self) -> Option<(&Path, bool)> {
        match &self.to {
            Destination::File { path, append } => Some((path, *append)),
            _ => None,
        }
    }

    /// How much the target need send of a stream that has no policy of its own.
    pub(super) fn needs(&self) -> Keep {
        match (&self.to, self.tail) {
            (Destination::Null, None) => Keep::Head(0),
            (Destination::Null, Some(tail @ ..=bsup::MAX_TAIL)) => Keep::Tail(tail),
            _ => Keep::All,
        }
    }

    pub(super) fn sink(&self, stream: Stream) -> OpenSink {
        let mut redirect = self.clone();
        if let Destination::File { path, .. } = &mut redirect.to {
            *path = anchored(path);
        }
        Arc::new(move || {
            let opened = redirect.open(stream);
            Ok(Box::new(RedirectSink {
                writer: opened.map_err(|error| redirect.failure(ErrorKind::File, &error))?,
                redirect: redirect.clone(),
                stream,
                tail: VecDeque::new(),
                total: 0,
                error: None,
            }))
        })
    }

    fn open(&self, stream: Stream) -> io::Result<Box<dyn Writer>> {
        Ok(match (&self.to, stream) {
            (Destination::Null, _) => Box::new(SharedWriter::new(io::sink())),
            (Destination::Inherit, Stream::Stdout) => Box::new(SharedWriter::new(io::stdout())),
            (Destination::Inherit, Stream::Stderr) => Box::new(SharedWriter::new(io::stderr())),
            (Destination::File { path, append }, _) => Box::new(LogFile::open(path, *append)?),
            (Destination::Writer(writer), _) => Box::new(SharedWriter(Arc::clone(writer))),
            (Destination::Lines(each), _) => Box::new(Lines::new(Arc::clone(each))),
        })
    }

    fn failure(&self, kind: ErrorKind, error: &io::Error) -> Failure {
        let reason = format!("can't write the output to {self:?} on this machine: {error}");
        Failure::new(kind, reason)
    }
}

impl fmt::Debug for Redirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.to {
            Destination::Null => f.write_str("nowhere"),
            Destination::Inherit => f.write_str("the caller's own stream"),
            Destination::File { path, .. } => path.fmt(f),
            Destination::Writer(_) => f.write_str("a writer"),
            Destination::Lines(_) => f.write_str("a function of lines"),
        }
    }
}

/// One stream of one run, on its way to a [`Redirect`].
struct RedirectSink {
    redirect: Redirect,
    stream: Stream,
    writer: Box<dyn Writer>,
    tail: VecDeque<u8>,
    total: u64,
    error: Option<io::Error>,
}

impl RedirectSink {
    fn remember(&mut self, bytes: &[u8]) {
        let most = usize::try_from(self.redirect.tail.unwrap_or(0)).unwrap_or(usize::MAX);
        self.total += bytes.len() as u64;
        self.tail.extend(&bytes[bytes.len().saturating_sub(most)..]);
        self.tail.drain(..self.tail.len().saturating_sub(most));
    }

    fn give_tail(&mut self, report: &mut Report) {
        let (kept, dropped) = match self.stream {
            Stream::Stdout => (&mut report.stdout, &mut report.stdout_dropped),
            Stream::Stderr => (&mut report.stderr, &mut report.stderr_dropped),
        };
        *kept = std::mem::take(&mut self.tail).into();
        *dropped = dropped.saturating_add(self.total - kept.len() as u64);
    }
}

impl Sink for RedirectSink {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.remember(bytes);
        if self.error.is_none() {
            self.error = self.writer.write(bytes).err();
        }
        // With a tail to keep, the stream is read on after a failure, which is reported at the end.
        match self.error.as_ref().filter(|_| self.redirect.tail.is_none()) {
            Some(error) => Err(self.redirect.failure(ErrorKind::Output, error)),
            None => Ok(()),
        }
    }

    fn finish(mut self: Box<Self>, ending: &mut Ending) -> Result<(), Failure> {
        if self.redirect.tail.is_some() {
            self.give_tail(&mut ending.report);
        }
        let finished = match self.error.take() {
            Some(error) => Err(error),
            None => self.writer.finish(&ending.report),
        };
        finished.map_err(|error| self.redirect.failure(ErrorKind::Output, &error))
    }
}

/// The caller may change directory before a file's turn comes.
pub(super) fn anchored(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}
