//! The size of a pseudo-terminal, and the modes in which bytes pass through it unchanged.

use linux_raw_sys::general::{B38400, CREAD, CS8, ICANON, IEXTEN, VEOF, VLNEXT, VMIN, termios};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Result;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::sys;

/// On an input terminal, this byte hands over the line so far. On an empty line it ends the input.
pub const END: u8 = 0x04;

/// On an input terminal, this byte makes the next one plain data.
pub const ESCAPE: u8 = 0x16;

/// The value that turns a special character off (`_POSIX_VDISABLE`).
const DISABLED: u8 = 0;

/// Turns off echo, editing, signals and all translation.
///
/// Only a terminal in line mode can say that input has ended, so one for `input` stays in it.
pub fn make_transparent(terminal: &OwnedFd, input: bool) -> Result<()> {
    let mut characters = [DISABLED; _];
    characters[VEOF as usize] = END;
    characters[VLNEXT as usize] = ESCAPE;
    // Outside line mode, a read waits for this many bytes.
    characters[VMIN as usize] = 1;
    let modes = termios {
        c_iflag: 0,
        c_oflag: 0,
        c_cflag: B38400 | CS8 | CREAD,
        c_lflag: if input { ICANON | IEXTEN } else { 0 },
        c_line: 0,
        c_cc: characters,
    };
    sys::set_terminal_modes(terminal.as_fd(), &modes)
}

/// Sets the size that programs are told, in characters.
pub fn set_size(terminal: &OwnedFd, rows: u16, columns: u16) -> Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(terminal, size)
}
