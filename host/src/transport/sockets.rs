//! A program's streams as Unix sockets, which one process can pass to another.
//!
//! They are not pipes, since a command of the same uid could write into a pipe through
//! `/proc/PID/fd`, and so forge frames.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};

use super::pipe::Pipe;
use crate::platform::send;
use crate::report::quoted;
use crate::wait::{BoxFuture, Readiness};
use crate::{ErrorKind, Failure};

/// How long the far end gets to close, once it has been asked to.
const PATIENCE: Duration = Duration::from_millis(500);

/// Our ends, none of which blocks. Dropping them only closes them, so a copy elsewhere lives on.
pub(crate) struct Sockets {
    /// This is usually the same socket as `stdout`.
    stdin: Arc<OwnedFd>,
    stdout: Arc<OwnedFd>,
    stderr: Arc<OwnedFd>,
    stdout_ended: bool,
    stderr_ended: bool,
}

/// Our end, and the program's.
pub(crate) fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    for end in [&ours, &theirs] {
        // Fewer wake-ups under bulk flow. The kernel may grant less.
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(end, 1 << 20);
    }
    ours.set_nonblocking(true)?;
    Ok((ours.into(), theirs.into()))
}

impl Sockets {
    /// With no `stdin`, `stdout` carries both.
    pub(crate) fn new(stdin: Option<OwnedFd>, stdout: OwnedFd, stderr: OwnedFd) -> Self {
        let stdout = Arc::new(stdout);
        Self {
            stdin: stdin.map_or_else(|| Arc::clone(&stdout), Arc::new),
            stdout,
            stderr: stderr.into(),
            stdout_ended: false,
            stderr_ended: false,
        }
    }

    /// What to pass to a process that will call [`Self::from_descriptors`].
    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let stdin = Some(&self.stdin).filter(|stdin| !Arc::ptr_eq(stdin, &self.stdout));
        let all = [&self.stdout, &self.stderr].into_iter().chain(stdin);
        all.map(AsFd::as_fd).collect()
    }

    pub(crate) fn from_descriptors(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let outputs = descriptors.next().zip(descriptors.next());
        let (stdout, stderr) = outputs.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self::new(descriptors.next(), stdout, stderr))
    }

    /// As [`Pipe::read`], leaving the bytes to be read again.
    pub(crate) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(recv(&self.stdout, buffer, RecvFlags::PEEK)?.0)
    }

    /// Whether the program has closed its output, however much of that is unread.
    pub(crate) fn has_closed(&self) -> bool {
        has_hung_up(self.stdout.as_fd())
    }

    pub(crate) fn end_input(&self) {
        let _ = shutdown(&self.stdin, Shutdown::Write);
    }

    /// Waits a moment for stdout to end, and stderr `too`. Returns whether they did.
    pub(super) async fn await_close(&mut self, stderr_too: bool) -> bool {
        let deadline = Instant::now() + PATIENCE;
        let mut discarded = [0; 4096];
        while Instant::now() < deadline {
            let _ = self.read_stderr(&mut discarded);
            match self.read(&mut discarded) {
                Ok(1..) => {}
                _ if self.stdout_ended && (self.stderr_ended || !stderr_too) => return true,
                _ => _ = self.open_streams(false).wait(deadline).await,
            }
        }
        false
    }

    fn open_streams(&self, unwritten: bool) -> Readiness {
        let mut readiness = Readiness::default();
        if !self.stdout_ended {
            readiness = readiness.or(&self.stdout, false);
            if unwritten {
                readiness = readiness.or_writable(&self.stdin);
            }
        }
        if !self.stderr_ended {
            readiness = readiness.or(&self.stderr, false);
        }
        readiness
    }
}

/// Whether a Unix socket's peer has closed it.
pub(super) fn has_hung_up(socket: BorrowedFd) -> bool {
    let mut watched = [PollFd::new(&socket, PollFlags::IN)];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    watched[0].revents().contains(PollFlags::HUP)
}

fn read(socket: &OwnedFd, buffer: &mut [u8], ended: &mut bool) -> io::Result<usize> {
    let read = rustix::io::read(socket, buffer);
    *ended |= !matches!(read, Ok(1..) | Err(Errno::AGAIN));
    Ok(read?)
}

impl Pipe for Sockets {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read(&self.stdout, buffer, &mut self.stdout_ended)
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.stderr_ended {
            true => Ok(0),
            false => read(&self.stderr, buffer, &mut self.stderr_ended),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(&self.stdin, bytes)?)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        Some(self.open_streams(unwritten))
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        let said = quoted(stderr.as_bytes());
        let message = format!("the connection ended after the message {said}; try again");
        Failure::new(ErrorKind::Connect, message)
    }

    fn release(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        self.end_input();
        Box::pin(async move { _ = self.await_close(false).await })
    }

    fn descriptors(&self) -> Option<Vec<BorrowedFd<'_>>> {
        Some(Self::descriptors(self))
    }
}
