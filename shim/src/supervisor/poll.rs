//! Waiting on descriptors until an instant.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::BorrowedFd;
use rustix::io::Errno;

use crate::sys::{self, Instant};

/// One wait lasts an hour at most, so that its length fits the system call on every CPU.
const LONGEST_WAIT_US: u64 = 3_600_000_000;

/// Up to `N` descriptors to wait on, each with a tag that says what it is.
pub struct PollSet<'fd, Tag, const N: usize> {
    fds: heapless::Vec<PollFd<'fd>, N>,
    tags: heapless::Vec<Tag, N>,
}

impl<'fd, Tag: Copy, const N: usize> PollSet<'fd, Tag, N> {
    pub const fn new() -> Self {
        Self {
            fds: heapless::Vec::new(),
            tags: heapless::Vec::new(),
        }
    }

    /// Adds a descriptor. Errors and hang-ups are reported whatever `events` asks for.
    pub fn add(&mut self, fd: BorrowedFd<'fd>, events: PollFlags, tag: Tag) {
        let _ = self.tags.push(tag);
        let _ = self.fds.push(PollFd::from_borrowed_fd(fd, events));
    }

    /// Waits for a descriptor or for `until`, and lists those that are ready. It may return early.
    pub fn wait(mut self, until: Instant) -> heapless::Vec<(Tag, PollFlags), N> {
        poll_until(&mut self.fds, until);
        let events = self.fds.iter().map(PollFd::revents);
        let all = self.tags.iter().copied().zip(events);
        all.filter(|(_, events)| !events.is_empty()).collect()
    }
}

/// Waits on one descriptor as a [`PollSet`] does, and returns whether it is ready.
pub fn wait_for(fd: BorrowedFd, events: PollFlags, until: Instant) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(fd, events)];
    poll_until(&mut fds, until);
    !fds[0].revents().is_empty()
}

fn poll_until(fds: &mut [PollFd], until: Instant) {
    let timeout = (until != Instant::NEVER).then(|| {
        let left_us = until.us_since(Instant::now()).min(LONGEST_WAIT_US);
        // Linux lets a poll run late by up to 0.5%. Waking early keeps a deadline exact.
        let left_us = left_us - left_us / 128;
        Timespec {
            tv_sec: (left_us / 1_000_000) as _,
            tv_nsec: (left_us % 1_000_000 * 1000) as _,
        }
    });
    // The call fails with EINVAL once someone has lowered our limit on descriptors below the number
    // that we watch. The caller would then loop for ever and see no event. If we exit instead, the
    // shim's other processes notice and end the runs.
    if poll(fds, timeout.as_ref()) == Err(Errno::INVAL) {
        sys::exit(1);
    }
}
