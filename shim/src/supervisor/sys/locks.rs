//! Locks on ranges of a file that belong to its open file description, which rustix lacks.
//!
//! Such a lock passes through `fork` and over a socket with its descriptor. It ends when the last
//! copy of that descriptor is closed, so the kernel releases it if all of its holders die.

use core::ops::Range;

use linux_raw_sys::general as linux;
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::{Errno, Result};

use super::syscall;

/// A 32-bit CPU has a separate call for 64-bit offsets.
#[cfg(target_pointer_width = "32")]
const FCNTL: u32 = linux::__NR_fcntl64;
#[cfg(target_pointer_width = "64")]
const FCNTL: u32 = linux::__NR_fcntl;

/// Locks `bytes` exclusively, without waiting. Returns false if another description has a lock
/// there. The file must be open for writing, and the range may lie past its end.
pub fn try_lock(file: BorrowedFd, bytes: Range<u64>) -> Result<bool> {
    match lock_call(file, linux::F_OFD_SETLK, linux::F_WRLCK, bytes) {
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        locked => locked.map(|_| true),
    }
}

/// Whether another description has a lock on any of `bytes`. Our own locks don't count.
pub fn is_locked_by_another(file: BorrowedFd, bytes: Range<u64>) -> Result<bool> {
    let found = lock_call(file, linux::F_OFD_GETLK, linux::F_WRLCK, bytes)?;
    Ok(found.l_type as u32 != linux::F_UNLCK)
}

fn lock_call(
    file: BorrowedFd,
    command: u32,
    lock_type: u32,
    bytes: Range<u64>,
) -> Result<linux::flock64> {
    // To the kernel, a length of zero means the whole rest of the file.
    if bytes.is_empty() || i64::try_from(bytes.end).is_err() {
        return Err(Errno::INVAL);
    }
    let mut lock = linux::flock64 {
        l_type: lock_type as _,
        l_whence: linux::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    let call = [
        file.as_raw_fd() as usize,
        command as usize,
        &raw mut lock as usize,
    ];
    // SAFETY: each of the commands above reads one flock64, and may write it back.
    unsafe { syscall(FCNTL, call) }?;
    Ok(lock)
}
