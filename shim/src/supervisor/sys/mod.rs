//! All `unsafe` code: the entry point, and the system calls that rustix lacks.
#![allow(unsafe_code)]

mod arch;
mod descriptors;
mod memory;
pub mod packets;
mod poll;
mod process;
mod runtime;
pub mod seccomp;
mod signals;
mod spawn;
pub mod terminal;

use rustix::fd::{FromRawFd, OwnedFd, RawFd};
use rustix::io::{Errno, Result};

pub use arch::CPU;
pub use descriptors::{set_streams, start_over, stderr, stdin, stdout};
pub use memory::{Board, Mapping, SharedBoard};
pub use poll::{Instant, PollSet, cpu_time};
pub use process::{execute, exit, reap};
pub use runtime::Strings;
pub use signals::{SignalQueue, unblock_signals};
pub use spawn::{Kin, fork, fork_with_board, with_child};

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
