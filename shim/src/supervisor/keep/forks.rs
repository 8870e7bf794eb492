//! The limit on processes: each fork in the run waits for the keeper's answer.

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};

use super::tree::Tree;
use crate::orders::{self, Descriptors};
use crate::sys::seccomp;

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
    pub fn serve(&mut self, tree: &mut Tree) -> Option<bool> {
        if !self.listening {
            let mut fds = Descriptors::new();
            orders::receive(self.fd.as_fd(), &mut [0], &mut fds);
            self.fd = fds.pop()?;
            self.listening = true;
            return Some(true);
        }
        // An error means that the process was interrupted, and will ask again if it lives.
        let Ok(fork) = seccomp::next_fork(&self.fd) else {
            return Some(true);
        };
        if self.at_most >= self.limit {
            self.at_most = count(tree);
        }
        let allow = self.at_most < self.limit;
        let _ = seccomp::answer(&self.fd, fork, allow);
        self.at_most += u32::from(allow);
        self.unaudited |= allow;
        Some(allow)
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

/// A zombie holds a process id, so it counts, unless it is ours and about to be reaped.
fn count(tree: &mut Tree) -> u32 {
    let mut count = 0;
    tree.walk(None, &mut |process| {
        count += u32::from(process.alive || !process.is_child)
    });
    count
}
