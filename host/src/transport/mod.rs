//! A transport starts a program on the target and yields its standard streams. Nothing more.

mod process;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Failure;

pub(crate) use process::ProcessPipe;

/// The standard streams of a program on the target.
///
/// No method blocks: each returns `WouldBlock` instead. Dropping a pipe ends the program's input.
/// The drop may wait briefly for a clean close, and never for long.
pub(crate) trait Pipe: Send {
    /// Reads the program's stdout. `Ok(0)` is its end.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Reads the stderr of the program and of the transport. `Ok(0)` is its end.
    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Writes to the program's stdin.
    ///
    /// After `WouldBlock`, the next write starts with the same bytes, and may have more.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize>;

    /// What to wait for, once both reads have returned `WouldBlock` since the last write.
    ///
    /// `unwritten` says that the last write returned `WouldBlock`. `None` means that more has
    /// arrived already, so the caller should read and write again without waiting.
    fn readiness(&mut self, unwritten: bool) -> Option<Readiness>;

    /// Why the pipe ended before the transport reached the target, given what it wrote.
    fn explain(&mut self, stderr: &str) -> Failure;

    /// Whether the pipe, which has ended, was cut and not closed by the program's exit.
    fn was_cut(&mut self) -> bool {
        false
    }

    /// Closes the pipe once what was written has gone through, and lets the program live on.
    fn release(self: Box<Self>) {}
}

impl io::Read for dyn Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Pipe::read(self, buffer)
    }
}

/// Descriptors to wait on. They are shared, so that the wait need not borrow the pipe.
#[derive(Default)]
pub(crate) struct Readiness(Vec<(Arc<OwnedFd>, PollFlags)>);

impl Readiness {
    /// Also waits for `fd` to be readable, and to be writable if `writable` is set.
    pub(crate) fn or(mut self, fd: &Arc<OwnedFd>, writable: bool) -> Self {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, writable);
        self.0.push((Arc::clone(fd), events));
        self
    }

    /// Returns when a descriptor is ready, a signal arrives or `deadline` passes.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.poll(deadline).map(drop)
    }

    /// Waits, and says whether the last descriptor is ready.
    fn poll(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let watched = self.0.iter().map(|(fd, events)| PollFd::new(fd, *events));
        let mut fds: Vec<_> = watched.collect();
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {
                Ok(fds.last().is_some_and(|fd| !fd.revents().is_empty()))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Ends another thread's wait. Clones are the same bell.
#[derive(Clone)]
pub(crate) struct Bell {
    heard: Arc<OwnedFd>,
    rung: Arc<UnixStream>,
}

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        let (heard, rung) = UnixStream::pair()?;
        heard.set_nonblocking(true)?;
        rung.set_nonblocking(true)?;
        let (heard, rung) = (Arc::new(heard.into()), Arc::new(rung));
        Ok(Self { heard, rung })
    }

    pub(crate) fn ring(&self) {
        // If the socket is full, the bell is ringing already.
        let _ = rustix::io::write(&self.rung, &[0]);
    }

    /// Waits for `ready`, the bell or the deadline.
    pub(crate) fn wait_or(&self, ready: Readiness, deadline: Instant) {
        if let Ok(true) = ready.or(&self.heard, false).poll(Some(deadline)) {
            let _ = rustix::io::read(&self.heard, &mut [0; 256]);
        }
    }
}
