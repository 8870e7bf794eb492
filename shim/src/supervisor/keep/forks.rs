//! The limit on processes: each fork in the run waits for the keeper's answer.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::SA_RESTART;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{CWD, OFlags};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::tree::Tree;
use crate::files;
use crate::packets;
use crate::sys::seccomp::{self, Call};
use crate::sys::{self, CloneMode, SharedRunState, Streams};
use crate::text::Path;

/// How many aides may exist at once. Each lasts a moment, unless it is stuck.
const MAX_AIDES: i32 = 64;

pub struct ForkGate {
    /// The socket on which the listener will arrive, and then the listener.
    fd: OwnedFd,
    listening: bool,
    limit: u32,
    /// The last count, plus the forks allowed since: most forks need no new count.
    at_most: u32,
    /// A fork has been allowed since the last audit.
    unaudited: bool,
}

impl ForkGate {
    pub fn new(courier: OwnedFd, limit: u32) -> Self {
        Self {
            fd: courier,
            listening: false,
            limit,
            at_most: 1,
            unaudited: false,
        }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Handles what is readable. Returns whether the limit held, or `None` if the gate is of no
    /// more use.
    pub fn serve(&mut self, tree: &mut Tree, shared: &'static SharedRunState) -> Option<bool> {
        if !self.listening {
            self.fd = packets::receive(self.fd.as_fd(), &mut [0]).fds.pop()?;
            self.listening = true;
            return Some(true);
        }
        // An error means that the process was interrupted, and will ask again if it lives.
        let Ok(call) = seccomp::next_call(self.fd()) else {
            return Some(true);
        };
        if !call.is_fork {
            if self.delegate(call, shared).is_none() {
                let _ = seccomp::answer(self.fd(), call, true);
            }
            return Some(true);
        }
        if self.at_most >= self.limit {
            self.at_most = count(tree);
        }
        let allow = self.at_most < self.limit;
        let _ = seccomp::answer(self.fd(), call, allow);
        self.at_most += u32::from(allow);
        self.unaudited |= allow;
        Some(allow)
    }

    /// Has an aide add `SA_RESTART` to an action for SIGCHLD, and then answer the call.
    ///
    /// Without the flag, as in dash, a child that ends while the next fork waits for us would fail
    /// that fork with `EINTR`, which no program expects. We can't add it ourselves: memory that a
    /// dead file server backs would hold us past the deadline. The aide is the guard's child, so
    /// it is no part of the run.
    fn delegate(&self, call: Call, shared: &'static SharedRunState) -> Option<()> {
        if call.action == 0 || shared.aides.load(Relaxed) >= MAX_AIDES {
            return None;
        }
        // Yama may let only an ancestor open it.
        let mut path = Path::new();
        let path = path.push(b"/proc/").push_number(call.thread).push(b"/mem");
        let memory = files::open(CWD, path.finish(), OFlags::RDWR).ok()?;
        let streams = Streams {
            stdin: memory.as_fd(),
            ..Streams::all(self.fd())
        };
        sys::fork(CloneMode::Sibling(streams), (call, shared), aide).ok()?;
        shared.aides.fetch_add(1, Relaxed);
        Some(())
    }

    pub fn needs_audit(&self) -> bool {
        self.unaudited
    }

    /// Whether the limit held. A count can't see a fork that is allowed and not yet done, so
    /// several processes that fork at once can pass the limit for a moment.
    pub fn audit(&mut self, tree: &mut Tree) -> bool {
        self.unaudited = false;
        self.at_most = self.at_most.max(count(tree));
        self.at_most <= self.limit
    }
}

fn aide((call, shared): (Call, &SharedRunState)) {
    // If it gets stuck, its guard and keeper retire, and that ends it.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let (memory, listener) = (sys::stdin(), sys::stdout());
    // The flags follow the handler.
    let (at, mut bytes) = (call.action.wrapping_add(size_of::<usize>() as u64), [0; 4]);
    let read = rustix::io::pread(memory, &mut bytes[..], at);
    let flags = u32::from_ne_bytes(bytes);
    if read == Ok(4) && flags & SA_RESTART == 0 && seccomp::is_waiting(listener, call) {
        let _ = rustix::io::pwrite(memory, &(flags | SA_RESTART).to_ne_bytes(), at);
    }
    shared.aides.fetch_sub(1, Relaxed);
    let _ = seccomp::answer(listener, call, true);
}

/// A zombie holds a process id, so it counts, unless it is ours and about to be reaped.
fn count(tree: &mut Tree) -> u32 {
    let mut count = 0;
    tree.walk(&mut |process| count += u32::from(process.alive || !process.is_child));
    count
}
