//! A transport starts a program on the target and yields its standard streams. Nothing more.

mod inherited;
// Only a broker, or a login that one makes, needs all of these two.
#[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
mod messenger;
mod process;
mod reaper;
#[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
mod sockets;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Failure;
use crate::platform::Wakeup;

pub(crate) use inherited::withhold_inherited;
pub(crate) use messenger::Messenger;
pub(crate) use process::{Carrier, ProcessPipe, Sharing};
pub(crate) use reaper::reap_later;
pub(crate) use sockets::Sockets;
#[cfg(feature = "ssh2")]
pub(crate) use sockets::socket_pair;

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

    /// Lets this many more bytes than usual be on their way to us. The caller must keep reading.
    fn widen(&mut self, _extra: u64) {}

    /// The pipe as sockets that another process could take over, if it is that.
    fn sockets(&self) -> Option<&Sockets> {
        None
    }

    /// Drops a pipe whose [sockets](Self::sockets) another process has taken, and ends nothing.
    fn let_go(self: Box<Self>) {}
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

    /// Also waits for `fd` to be writable, and not for it to be readable.
    pub(crate) fn or_writable(mut self, fd: &Arc<OwnedFd>) -> Self {
        self.0.push((Arc::clone(fd), PollFlags::OUT));
        self
    }

    pub(crate) fn or_bell(self, bell: &Bell) -> Self {
        self.or(&bell.0.heard, false)
    }

    /// Returns when a descriptor is ready, a signal arrives or `deadline` passes.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.poll(deadline).map(drop)
    }

    /// Waits, and says whether the last descriptor is ready.
    pub(crate) fn poll(&self, deadline: Option<Instant>) -> io::Result<bool> {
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

/// Whether a Unix socket's peer has closed it.
fn has_hung_up(socket: BorrowedFd) -> bool {
    let mut watched = [PollFd::new(&socket, PollFlags::IN)];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    watched[0].revents().contains(PollFlags::HUP)
}

/// Ends another thread's wait. Clones are the same bell.
#[derive(Clone)]
pub(crate) struct Bell(Wakeup);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        Wakeup::new().map(Self)
    }

    pub(crate) fn ring(&self) {
        // If there is no room, the bell is ringing already.
        let _ = rustix::io::write(&self.0.rung, &1u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        let _ = rustix::io::read(&self.0.heard, &mut [0; 256]);
    }

    /// Waits for `ready`, the bell or the deadline.
    pub(crate) fn wait_or(&self, ready: Readiness, deadline: Instant) {
        if let Ok(true) = ready.or_bell(self).poll(Some(deadline)) {
            self.silence();
        }
    }
}
