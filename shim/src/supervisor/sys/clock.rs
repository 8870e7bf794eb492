//! The monotonic clock, the wall clock and each process's CPU clock.

use linux_raw_sys::general as linux;
use rustix::process::{Pid, getpid};
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::syscall;

fn microseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// The milliseconds since 1970 by this machine's clock, which can be set back.
pub fn wall_clock_ms() -> u64 {
    microseconds(clock_gettime(ClockId::Realtime)) / 1000
}

/// The microseconds of CPU time that all threads of a process have used.
pub fn cpu_time_us(process: Pid) -> Option<u64> {
    // rustix can't name another process's clock. This is the id that clock_getcpuclockid(3) gives.
    const SCHEDULER_CLOCK: i32 = 2;
    let clock = !process.as_raw_pid() << 3 | SCHEDULER_CLOCK;
    let mut time = linux::__kernel_old_timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    let call = [clock as usize, &raw mut time as usize];
    // SAFETY: the kernel writes one timespec.
    unsafe { syscall(linux::__NR_clock_gettime, call) }.ok()?;
    Some(microseconds(Timespec {
        tv_sec: time.tv_sec as _,
        tv_nsec: time.tv_nsec as _,
    }))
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
        Self(microseconds(clock_gettime(ClockId::Monotonic)))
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
