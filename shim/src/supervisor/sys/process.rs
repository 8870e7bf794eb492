//! Replacing, ending and reaping processes.

use core::ffi::CStr;

use linux_raw_sys::general as linux;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::syscall;

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: it does not return.
        let _ = unsafe { syscall(linux::__NR_exit_group, [code.into()]) };
    }
}

/// Replaces this process. Each table holds the addresses of strings, up to a zero.
pub fn execute(program: &CStr, arguments: &[usize], environment: &[usize]) -> Errno {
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
    // Two timevals, the largest resident size, and 13 more counters.
    let mut usage = [0usize; 18];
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
    Ok(Pid::from_raw(pid as i32).map(|pid| Reaped {
        pid,
        status,
        cpu_us: (usage[0] + usage[2]) as u64 * 1_000_000 + (usage[1] + usage[3]) as u64,
        max_rss_kib: usage[4] as u64,
    }))
}
