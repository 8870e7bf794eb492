//! Replacing, ending and reaping processes.

use core::ffi::CStr;

use linux_raw_sys::general as linux;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::memory::Zeroed;
use super::syscall;

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: it does not return.
        let _ = unsafe { syscall(linux::__NR_exit_group, [code.into()]) };
    }
}

/// An entry in one of the tables that [`execute`] takes. Only the kernel follows it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StringPointer(usize);

// SAFETY: zero is the null pointer.
unsafe impl Zeroed for StringPointer {}

impl StringPointer {
    pub const NULL: Self = Self(0);

    pub fn to(string: &CStr) -> Self {
        Self(string.as_ptr() as usize)
    }
}

/// Replaces this process, or says why it could not. Each table ends at its first null.
pub fn execute(
    program: &CStr,
    arguments: &[StringPointer],
    environment: &[StringPointer],
) -> Errno {
    let tables = [arguments, environment].map(|table| table.as_ptr() as usize);
    let call = [program.as_ptr() as usize, tables[0], tables[1]];
    // SAFETY: the kernel only reads, and checks each address.
    unsafe { syscall(linux::__NR_execve, call) }
        .err()
        .unwrap_or(Errno::INVAL)
}

/// A child that has ended or, if asked for, stopped.
pub struct Reaped {
    pub pid: Pid,
    status: u32,
    pub cpu_us: u64,
    pub max_rss_kib: u64,
}

impl Reaped {
    /// How it ended, or `None` if it has only stopped.
    pub fn ending(&self) -> Option<bsup::Ending> {
        match self.status as u8 & 0x7f {
            0 => Some(bsup::Ending::Exited((self.status >> 8) as u8)),
            0x7f => None,
            signal => Some(bsup::Ending::Signaled(signal)),
        }
    }
}

/// Waits for any child. `ECHILD` means that there is none.
pub fn reap(options: rustix::process::WaitOptions) -> Result<Option<Reaped>> {
    let mut status = 0;
    // SAFETY: an rusage holds only integers.
    let mut usage: linux::rusage = unsafe { core::mem::zeroed() };
    // A child made by a bare `clone` is invisible without this flag.
    let options = (options.bits() | linux::__WALL) as usize;
    let call = [
        usize::MAX,
        &raw mut status as usize,
        options,
        &raw mut usage as usize,
    ];
    // SAFETY: the kernel writes one status and one rusage.
    let pid = unsafe { syscall(linux::__NR_wait4, call) }?;
    let microseconds =
        |time: linux::__kernel_old_timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    Ok(Pid::from_raw(pid as i32).map(|pid| Reaped {
        pid,
        status,
        cpu_us: microseconds(usage.ru_utime) + microseconds(usage.ru_stime),
        max_rss_kib: usage.ru_maxrss as u64,
    }))
}
