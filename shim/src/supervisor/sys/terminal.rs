//! A terminal's modes. rustix's way to set them costs the shim a kilobyte of baud rates.

use linux_raw_sys::general::{self as linux, termios};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::io::Result;

use super::syscall;

/// On an input terminal: hands over the line so far, or on an empty line ends the input.
pub const END: u8 = 0x04;

/// On an input terminal: takes the next byte as it is.
pub const ESCAPE: u8 = 0x16;

/// Turns off echo, editing, signals and all translation.
///
/// Only a terminal in line mode can say that input has ended, so one for `input` stays in it.
pub fn make_transparent(terminal: &OwnedFd, input: bool) -> Result<()> {
    let mut modes = termios {
        c_iflag: 0,
        c_oflag: 0,
        c_cflag: linux::B38400 | linux::CS8 | linux::CREAD,
        c_lflag: if input {
            linux::ICANON | linux::IEXTEN
        } else {
            0
        },
        c_line: 0,
        c_cc: [0; _],
    };
    modes.c_cc[linux::VMIN as usize] = 1;
    modes.c_cc[linux::VEOF as usize] = END;
    modes.c_cc[linux::VLNEXT as usize] = ESCAPE;
    let request = linux_raw_sys::ioctl::TCSETS as usize;
    let call = [
        terminal.as_raw_fd() as usize,
        request,
        &raw const modes as usize,
    ];
    // SAFETY: the kernel reads one termios.
    unsafe { syscall(linux::__NR_ioctl, call) }.map(drop)
}
