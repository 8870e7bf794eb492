//! Having the scheduler run this process promptly, however many others are busy.

use linux_raw_sys::general as linux;
use rustix::io::Result;

use super::syscall;

/// The shortest time slice that Linux grants. From 6.12, a process that asks for a short slice is
/// run sooner when it wakes. Older kernels ignore the request.
const SHORT_SLICE_NS: u64 = 100_000;

/// How a process is scheduled. This is the first version of the kernel's `struct sched_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime_ns: u64,
    deadline_ns: u64,
    period_ns: u64,
}

impl Scheduling {
    fn get() -> Result<Self> {
        let mut scheduling = Self::default();
        let call = [0, &raw mut scheduling as usize, size_of::<Self>()];
        // SAFETY: the kernel writes no more than the size that it is given.
        unsafe { syscall(linux::__NR_sched_getattr, call) }.map(|_| scheduling)
    }

    /// Schedules the calling process this way.
    pub fn apply(self) -> Result<()> {
        // SAFETY: the kernel reads as much as `size` says, which `get` left at the struct's size.
        unsafe { syscall(linux::__NR_sched_setattr, [0, &raw const self as usize]) }.map(drop)
    }

    /// Gives this process the lowest real-time priority if it may have that, and otherwise a short
    /// time slice. Returns the scheduling to go back to, unless nothing was changed.
    pub fn raise() -> Option<Self> {
        let mut usual = Self::get().ok()?;
        if [linux::SCHED_FIFO, linux::SCHED_RR, linux::SCHED_DEADLINE].contains(&usual.policy) {
            return None;
        }
        // Zero stands for the kernel's own choice of slice.
        usual.runtime_ns = 0;
        let real_time = Self {
            policy: linux::SCHED_FIFO,
            priority: 1,
            ..usual
        };
        let short_slice = Self {
            runtime_ns: SHORT_SLICE_NS,
            ..usual
        };
        real_time.apply().or_else(|_| short_slice.apply()).ok()?;
        Some(usual)
    }
}
