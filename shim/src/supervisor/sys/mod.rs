//! All `unsafe` code: the entry point, and the system calls that rustix lacks.
#![allow(unsafe_code)]

mod arch;
mod memory;
mod poll;
mod process;
mod runtime;
pub mod seccomp;
pub mod terminal;

use linux_raw_sys::general as linux;
use rustix::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use rustix::io::{Errno, Result};

pub use arch::CPU;
pub use memory::{Board, Mapping, SharedBoard};
pub use poll::{Instant, PollSet, cpu_time};
pub use process::{SignalQueue, execute, exit, fork, reap, unblock_signals, with_child};
pub use runtime::Strings;

const fn standard(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the shim replaces descriptors 0 to 2, and never closes them.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

pub const fn stdin() -> BorrowedFd<'static> {
    standard(0)
}

pub const fn stdout() -> BorrowedFd<'static> {
    standard(1)
}

pub const fn stderr() -> BorrowedFd<'static> {
    standard(2)
}

/// Makes a system call. Missing arguments are zero.
///
/// # Safety
/// The call must be sound with these arguments.
unsafe fn syscall<const N: usize>(number: u32, given: [usize; N]) -> Result<usize> {
    let mut arguments = [0; 5];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: the caller vouches for the call.
    checked(unsafe { arch::syscall(number, arguments) })
}

fn checked(returned: isize) -> Result<usize> {
    match returned {
        -4095..0 => Err(Errno::from_raw_os_error(-returned as i32)),
        _ => Ok(returned as usize),
    }
}

/// Takes ownership of what a system call returned.
///
/// # Safety
/// The number must be a descriptor that the call has just opened.
unsafe fn opened(number: usize) -> OwnedFd {
    // SAFETY: it is new, so nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(number as RawFd) }
}

/// Makes `sources`, which are all above 2, this process's standard streams, and closes the rest.
///
/// For a new process only: the values that own the closed descriptors must never be used again.
pub fn keep_only(sources: [RawFd; 3], close_rest: bool) -> Result<()> {
    for (target, source) in sources.into_iter().enumerate() {
        // SAFETY: nothing owns descriptors 0 to 2, and they stay open.
        unsafe { syscall(linux::__NR_dup3, [source as usize, target]) }?;
    }
    if close_rest {
        close_above_stderr()
    } else {
        Ok(())
    }
}

/// Closes every descriptor from 3 up, under the same terms as [`keep_only`].
pub fn close_above_stderr() -> Result<()> {
    // SAFETY: no memory is involved, and callers use none of these descriptors again.
    if unsafe { syscall(linux::__NR_close_range, [3, u32::MAX as usize]) }.is_ok() {
        return Ok(());
    }
    // Linux has close_range from 5.9.
    let open = crate::files::open_directory(rustix::fs::CWD, c"/proc/self/fd")?;
    let listing = rustix::fd::AsRawFd::as_raw_fd(&open) as u32;
    crate::files::each_entry(&open, &mut |name| {
        if let Some(fd) = crate::text::number(name.to_bytes()).filter(|&n| n > 2 && n != listing) {
            // SAFETY: as above.
            unsafe { rustix::io::close(fd as RawFd) };
        }
    });
    Ok(())
}
