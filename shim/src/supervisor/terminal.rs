//! The size of a pseudo-terminal, and the modes in which bytes pass through it unchanged.

use rustix::fd::OwnedFd;
use rustix::io::Result;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Code, Winsize,
    tcgetattr, tcsetattr, tcsetwinsize,
};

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
    let mut modes = tcgetattr(terminal)?;
    modes.input_modes = InputModes::empty();
    modes.output_modes = OutputModes::empty();
    modes.local_modes = match input {
        true => LocalModes::ICANON | LocalModes::IEXTEN,
        false => LocalModes::empty(),
    };
    let editing = [Code::VERASE, Code::VWERASE, Code::VKILL, Code::VREPRINT];
    let signals = [Code::VINTR, Code::VQUIT, Code::VSUSP];
    let flow = [Code::VSTART, Code::VSTOP, Code::VDISCARD];
    for code in editing.into_iter().chain(signals).chain(flow) {
        modes.special_codes[code] = DISABLED;
    }
    modes.special_codes[Code::VEOF] = END;
    modes.special_codes[Code::VLNEXT] = ESCAPE;
    tcsetattr(terminal, OptionalActions::Now, &modes)
}

/// Sets the size that programs are told, in characters.
#[expect(dead_code)]
pub fn set_size(terminal: &OwnedFd, rows: u16, columns: u16) -> Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(terminal, size)
}
