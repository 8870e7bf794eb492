//! The standard streams, and closing every other descriptor.

use linux_raw_sys::general as linux;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use rustix::io::Result;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::syscall;

pub const fn stdin() -> BorrowedFd<'static> {
    // SAFETY: the shim replaces descriptors 0 to 2, and never closes them.
    unsafe { rustix::stdio::stdin() }
}

pub const fn stdout() -> BorrowedFd<'static> {
    // SAFETY: the shim replaces descriptors 0 to 2, and never closes them.
    unsafe { rustix::stdio::stdout() }
}

pub const fn stderr() -> BorrowedFd<'static> {
    // SAFETY: the shim replaces descriptors 0 to 2, and never closes them.
    unsafe { rustix::stdio::stderr() }
}

/// The descriptors that are to become a process's standard streams. All are above 2.
#[derive(Clone, Copy)]
pub struct Streams<Fd> {
    pub stdin: Fd,
    pub stdout: Fd,
    pub stderr: Fd,
}

impl<Fd> Streams<Fd> {
    pub fn map<New>(self, convert: impl Fn(Fd) -> New) -> Streams<New> {
        Streams {
            stdin: convert(self.stdin),
            stdout: convert(self.stdout),
            stderr: convert(self.stderr),
        }
    }
}

impl<'fd> Streams<BorrowedFd<'fd>> {
    /// The same file for all three.
    pub fn all(fd: BorrowedFd<'fd>) -> Self {
        Self {
            stdin: fd,
            stdout: fd,
            stderr: fd,
        }
    }
}

impl<Fd: AsFd> Streams<Fd> {
    pub fn borrow(&self) -> Streams<BorrowedFd<'_>> {
        Streams {
            stdin: self.stdin.as_fd(),
            stdout: self.stdout.as_fd(),
            stderr: self.stderr.as_fd(),
        }
    }

    /// Makes copies of them this process's standard streams.
    pub fn install(&self) -> Result<()> {
        dup2_stdin(&self.stdin)?;
        dup2_stdout(&self.stdout)?;
        dup2_stderr(&self.stderr)
    }
}

/// Closes every descriptor but the standard streams.
///
/// # Safety
/// Nothing that owns or borrows one of the closed descriptors may be used or dropped afterwards.
pub(super) unsafe fn close_others() -> Result<()> {
    // SAFETY: no memory is involved, and the caller vouches for the descriptors.
    if unsafe { syscall(linux::__NR_close_range, [3, u32::MAX as usize]) }.is_ok() {
        return Ok(());
    }
    // Linux has close_range only from 5.9.
    let listing = crate::files::open_directory(rustix::fs::CWD, c"/proc/self/fd")?;
    let is_unwanted = |&fd: &u32| fd > 2 && fd != listing.as_raw_fd() as u32;
    crate::files::each_entry(&listing, &mut |name| {
        if let Some(fd) = crate::text::number(name.to_bytes()).filter(is_unwanted) {
            // SAFETY: the caller vouches for the descriptor.
            unsafe { rustix::io::close(fd as RawFd) };
        }
    });
    Ok(())
}
