//! What every transport yields.

use std::io;
use std::os::fd::BorrowedFd;

use crate::report::Failure;
use crate::wait::{BoxFuture, Readiness};

/// The standard streams of a program on the target.
///
/// No method blocks: each returns `WouldBlock` instead. Dropping a pipe ends the program's input.
/// The drop may wait about a second for a clean close, so it belongs on a connection's task.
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
    fn release(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Lets this many more bytes than usual be on their way to us. The caller must keep reading.
    fn widen(&mut self, _extra: u64) {}

    /// The sockets with which another process could take the pipe over, if it is made of sockets.
    fn descriptors(&self) -> Option<Vec<BorrowedFd<'_>>> {
        None
    }

    /// Drops a pipe whose [sockets](Self::descriptors) another process has taken, and ends nothing.
    fn let_go(self: Box<Self>) {}
}

impl io::Read for dyn Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Pipe::read(self, buffer)
    }
}
