//! The two calls on terminals that rustix can't make for us.

use linux_raw_sys::general::{self as linux, termios};
use linux_raw_sys::ioctl::{TCSETS, TIOCNOTTY};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::Result;

use super::syscall;

/// Sets a terminal's modes. rustix insists on a newer request, which qemu-user does not know.
pub fn set_terminal_modes(terminal: BorrowedFd, modes: &termios) -> Result<()> {
    let fd = terminal.as_raw_fd() as usize;
    let call = [fd, TCSETS as usize, &raw const *modes as usize];
    // SAFETY: the kernel reads one termios.
    unsafe { syscall(linux::__NR_ioctl, call) }.map(drop)
}

/// Detaches this process's session from its controlling terminal.
pub fn give_up_terminal(terminal: BorrowedFd) {
    let call = [terminal.as_raw_fd() as usize, TIOCNOTTY as usize];
    // SAFETY: this request takes no argument.
    let _ = unsafe { syscall(linux::__NR_ioctl, call) };
}
