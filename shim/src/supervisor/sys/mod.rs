//! All `unsafe` code: the entry point, and the system calls that rustix lacks.
#![allow(unsafe_code)]

mod arch;
mod clock;
mod descriptors;
pub mod locks;
mod memory;
mod process;
mod runtime;
mod scheduling;
mod shared_state;
mod signals;
mod spawn;
mod terminal;

use rustix::fd::{FromRawFd, OwnedFd, RawFd};
use rustix::io::{Errno, Result};

pub use arch::CPU;
pub use clock::wall_clock_ms;
pub use clock::{Instant, clocks_work, cpu_time_us};
pub use descriptors::{Streams, stderr, stdin, stdout};
pub use memory::{MappedVec, Mapping};
pub use process::{StringPointer, execute, exit, has_ended, is_process, limit_of, reap};
pub use runtime::Strings;
pub use scheduling::Scheduling;
pub use shared_state::{RunStateMapping, SharedRunState};
pub use signals::{SignalQueue, block_only, block_signals, send_signal};
pub use spawn::{CloneMode, SETUP_FAILED, fork, fork_with_shared_state, with_child, with_own_code};
pub use terminal::{give_up_terminal, set_terminal_modes};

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
