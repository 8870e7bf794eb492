//! Giving a command a controlling terminal, so that it can open `/dev/tty` and use job control.
//!
//! The keeper leads the terminal's session and the command is its foreground job, as under a shell.
//! If the command led the session, its exit would send SIGHUP to its descendants, and output that
//! they had yet to write would be lost without a word.

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Result, fcntl_dupfd_cloexec};
use rustix::process::{getpgrp, ioctl_tiocsctty, setsid};
use rustix::termios::tcsetpgrp;

use super::process::FileId;
use crate::sys::{self, Streams};

/// The keeper's controlling terminal, until this is dropped.
pub struct ControllingTerminal(OwnedFd);

impl ControllingTerminal {
    /// Takes the terminal that is both stdin and stderr, if there is one. On any other, `/dev/tty`
    /// would have no input, or nobody to read its output.
    pub fn take(streams: Streams<BorrowedFd>) -> Result<Option<Self>> {
        if FileId::of(streams.stdin, c"") != FileId::of(streams.stderr, c"") {
            return Ok(None);
        }
        // This fails if an earlier run has already made us a session's leader.
        let _ = setsid();
        let terminal = fcntl_dupfd_cloexec(streams.stdin, 3)?;
        ioctl_tiocsctty(&terminal)?;
        Ok(Some(Self(terminal)))
    }
}

impl Drop for ControllingTerminal {
    fn drop(&mut self) {
        // Giving up a terminal sends SIGHUP to its foreground group. That must be ours, which
        // ignores signals between runs, and not one with a daemon that the run has left on purpose.
        let _ = tcsetpgrp(&self.0, getpgrp());
        sys::give_up_terminal(self.0.as_fd());
    }
}
