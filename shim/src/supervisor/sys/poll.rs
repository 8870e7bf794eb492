//! Clocks, and waiting on descriptors until an instant.
//!
//! rustix's clock looks for the vDSO in `/proc/self/auxv`, which an undumpable process can't read.

use linux_raw_sys::general as linux;
use rustix::event::PollFlags;
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::Errno;
use rustix::process::Pid;

use super::syscall;

/// Seconds and nanoseconds, each as wide as a pointer on every supported CPU.
type Timespec = [usize; 2];

fn read_clock(clock: i32) -> Option<u64> {
    let mut time: Timespec = [0; 2];
    // SAFETY: the kernel writes one timespec.
    unsafe {
        syscall(
            linux::__NR_clock_gettime,
            [clock as usize, &raw mut time as usize],
        )
    }
    .ok()?;
    Some(time[0] as u64 * 1_000_000 + time[1] as u64 / 1000)
}

/// The microseconds of CPU time that all threads of a process have used.
pub fn cpu_time(process: Pid) -> Option<u64> {
    // How Linux names a process's scheduler clock, as clock_getcpuclockid(3) does.
    read_clock(!process.as_raw_nonzero().get() << 3 | 2)
}

/// A time on the monotonic clock, in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    pub const NEVER: Self = Self(u64::MAX);

    /// A 32-bit kernel can be built without the calls that [`now`](Self::now) and polling use.
    pub fn is_available() -> bool {
        read_clock(linux::CLOCK_MONOTONIC as i32).is_some()
    }

    pub fn now() -> Self {
        Self(read_clock(linux::CLOCK_MONOTONIC as i32).unwrap_or(0))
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

#[inline(never)]
fn poll(fds: &mut [linux::pollfd], until: Instant) {
    let left = until.us_since(Instant::now()).min(3_600_000_000);
    // Linux lets a poll run late by up to 0.5%. Waking early keeps a deadline exact.
    let left = left - left / 128;
    let mut time: Timespec = [
        (left / 1_000_000) as usize,
        (left % 1_000_000 * 1000) as usize,
    ];
    let timeout = if until == Instant::NEVER {
        0
    } else {
        &raw mut time as usize
    };
    // SAFETY: the kernel writes only to those entries and the timespec.
    let polled = unsafe {
        syscall(
            linux::__NR_ppoll,
            [fds.as_mut_ptr() as usize, fds.len(), timeout],
        )
    };
    // Someone has lowered our limit on descriptors below what we watch. Deaf, we would spin for
    // ever; gone, we are noticed by the shim's other processes.
    if polled == Err(Errno::INVAL) {
        super::exit(1);
    }
}

/// Up to `N` descriptors to wait on, each with a tag that says what it is.
pub struct PollSet<Tag, const N: usize> {
    fds: heapless::Vec<linux::pollfd, N>,
    tags: heapless::Vec<Tag, N>,
}

impl<Tag: Copy, const N: usize> PollSet<Tag, N> {
    pub const fn new() -> Self {
        Self {
            fds: heapless::Vec::new(),
            tags: heapless::Vec::new(),
        }
    }

    /// Errors and hang-ups are reported whatever `events` asks for.
    pub fn add(&mut self, fd: BorrowedFd, events: PollFlags, tag: Tag) {
        let _ = self.tags.push(tag);
        let _ = self.fds.push(linux::pollfd {
            fd: fd.as_raw_fd(),
            events: events.bits() as i16,
            revents: 0,
        });
    }

    /// Waits for a descriptor or for `until`, and yields those that are ready. It may return early.
    pub fn wait(&mut self, until: Instant) -> impl Iterator<Item = (Tag, PollFlags)> {
        poll(&mut self.fds, until);
        let ready = self
            .tags
            .iter()
            .zip(&self.fds)
            .filter(|(_, fd)| fd.revents != 0);
        ready.map(|(tag, fd)| (*tag, PollFlags::from_bits_retain(fd.revents as u16)))
    }
}
