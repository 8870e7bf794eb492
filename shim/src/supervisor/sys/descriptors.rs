//! The standard streams, and closing every other descriptor.

use core::ffi::CStr;

use linux_raw_sys::general as linux;
use rustix::fd::{AsRawFd, BorrowedFd, RawFd};
use rustix::io::Result;

use super::{exit, syscall};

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

/// Makes copies of `sources`, which are all above 2, this process's standard streams.
pub fn set_streams(sources: [RawFd; 3]) -> Result<()> {
    for (target, source) in sources.into_iter().enumerate() {
        // SAFETY: nothing owns descriptors 0 to 2, and they stay open.
        unsafe { syscall(linux::__NR_dup3, [source as usize, target]) }?;
    }
    Ok(())
}

/// Does in place of `exec`: closes all but the standard streams, runs `rest` and exits.
///
/// `rest` is also told whether the closing worked.
pub fn start_over<T: Copy + 'static>(name: &CStr, data: T, rest: fn(&CStr, T, Result<()>)) -> ! {
    // SAFETY: this never returns to a descriptor's owner, and `rest` can't reach one: it captures
    // nothing, and the shim has no owner that is `Copy` or `'static`.
    rest(name, data, unsafe { close_above_stderr() });
    exit(0)
}

/// # Safety
/// Nothing that owns or borrows one of these descriptors may be used or dropped afterwards.
pub(super) unsafe fn close_above_stderr() -> Result<()> {
    // SAFETY: no memory is involved, and the caller vouches for the descriptors.
    if unsafe { syscall(linux::__NR_close_range, [3, u32::MAX as usize]) }.is_ok() {
        return Ok(());
    }
    // Linux has close_range from 5.9.
    let open = crate::files::open_directory(rustix::fs::CWD, c"/proc/self/fd")?;
    let listing = open.as_raw_fd() as u32;
    crate::files::each_entry(&open, &mut |name| {
        if let Some(fd) = crate::text::number(name.to_bytes()).filter(|&n| n > 2 && n != listing) {
            // SAFETY: as above.
            unsafe { rustix::io::close(fd as RawFd) };
        }
    });
    Ok(())
}
