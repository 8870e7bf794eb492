//! Calls on processes: replacing, ending and reaping them, and a few that rustix lacks.

use core::ffi::CStr;

use linux_raw_sys::general as linux;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions, waitid};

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

/// Whether such a child has ended and waits to be reaped.
pub fn has_ended(child: WaitId) -> bool {
    peek_at(child) == Ok(true)
}

/// The same, and an error if there is no such child.
pub(super) fn peek_at(child: WaitId) -> Result<bool> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let every_kind = WaitIdOptions::from_bits_retain(linux::__WALL);
    waitid(child, peek | every_kind).map(|status| status.is_some())
}

/// Whether `pid` is the id of a process that we may signal, and not only of a thread.
pub fn is_process(pid: Pid) -> bool {
    let id = pid.as_raw_pid() as usize;
    // SAFETY: no memory is involved, and signal 0 is not delivered.
    unsafe { syscall(linux::__NR_tgkill, [id, id, 0]) }.is_ok()
}

/// One of another process's limits. rustix reads that only while it sets a new one.
pub fn limit_of(process: Pid, resource: Resource) -> Result<Rlimit> {
    let mut limit = linux::rlimit64 {
        rlim_cur: 0,
        rlim_max: 0,
    };
    let (pid, resource) = (process.as_raw_pid() as usize, resource as usize);
    let call = [pid, resource, 0, &raw mut limit as usize];
    // SAFETY: the kernel writes one rlimit64.
    unsafe { syscall(linux::__NR_prlimit64, call) }?;
    let finite = |value| (value != u64::MAX).then_some(value);
    Ok(Rlimit {
        current: finite(limit.rlim_cur),
        maximum: finite(limit.rlim_max),
    })
}
