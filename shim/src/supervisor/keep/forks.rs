//! The limit on processes: each fork in the run waits for the keeper's answer.

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{CWD, OFlags};

use super::tree::Tree;
use crate::files;
use crate::orders::{self, Descriptors};
use crate::sys::seccomp;
use crate::text::Path;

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
        let Ok(call) = seccomp::next_call(&self.fd) else {
            return Some(true);
        };
        if let Some(action) = call.child_action {
            let _ = self.make_restart(call, action);
            let _ = seccomp::answer(&self.fd, call, true);
            return Some(true);
        }
        if self.at_most >= self.limit {
            self.at_most = count(tree);
        }
        let allow = self.at_most < self.limit;
        let _ = seccomp::answer(&self.fd, call, allow);
        self.at_most += u32::from(allow);
        self.unaudited |= allow;
        Some(allow)
    }

    /// Adds `SA_RESTART` to an action for SIGCHLD. Without it, as in dash, a child that ends while
    /// the next fork waits for us would fail that fork with `EINTR`, which no program expects.
    fn make_restart(&self, call: seccomp::Call, action: u64) -> rustix::io::Result<()> {
        let mut path = Path::new();
        let path = path.push(b"/proc/").push_number(call.thread).push(b"/mem");
        let memory = files::open(CWD, path.finish(), OFlags::RDWR)?;
        // The flags follow the handler.
        let (at, mut flags) = (action.wrapping_add(size_of::<usize>() as u64), [0; 4]);
        if rustix::io::pread(&memory, &mut flags[..], at)? == 4
            && seccomp::is_waiting(&self.fd, call)
        {
            let flags = u32::from_ne_bytes(flags) | linux_raw_sys::general::SA_RESTART;
            rustix::io::pwrite(&memory, &flags.to_ne_bytes(), at)?;
        }
        Ok(())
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
