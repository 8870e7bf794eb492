//! The monotonic clock, the wall clock and each process's CPU clock.
//!
//! rustix can't name another process's clock, so the system call is made here, and serves all three.

use linux_raw_sys::general as linux;
use rustix::process::{Pid, getpid};

use super::syscall;

fn read_us(clock: i32) -> Option<u64> {
    let mut time = linux::__kernel_old_timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    let call = [clock as usize, &raw mut time as usize];
    // SAFETY: the kernel writes one timespec.
    unsafe { syscall(linux::__NR_clock_gettime, call) }.ok()?;
    // Read as unsigned, the seconds of a 32-bit CPU last until 2106.
    Some(time.tv_sec as usize as u64 * 1_000_000 + time.tv_nsec as u64 / 1000)
}

/// The milliseconds since 1970 by this machine's clock, which can be set back.
pub fn wall_clock_ms() -> u64 {
    read_us(linux::CLOCK_REALTIME as i32).unwrap_or(0) / 1000
}

/// The microseconds of CPU time that all threads of a process have used.
pub fn cpu_time_us(process: Pid) -> Option<u64> {
    // This is the id that clock_getcpuclockid(3) gives.
    const SCHEDULER_CLOCK: i32 = 2;
    read_us(!process.as_raw_pid() << 3 | SCHEDULER_CLOCK)
}

/// Whether the clocks can be read. A seccomp profile can forbid the call behind them.
pub fn clocks_work() -> bool {
    cpu_time_us(getpid()).is_some()
}

/// A time on the monotonic clock, in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(read_us(linux::CLOCK_MONOTONIC as i32).unwrap_or(0))
    }

    pub fn plus_us(self, microseconds: u64) -> Self {
        Self(self.0.saturating_add(microseconds))
    }

    pub fn plus_ms(self, milliseconds: u64) -> Self {
        self.plus_us(milliseconds.saturating_mul(1000))
    }

    pub fn us_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
