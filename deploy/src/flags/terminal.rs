//! What `--pty` tells a command about the caller's terminal.

use std::ffi::OsString;

use rustix::stdio::{stderr, stdin, stdout};

/// The caller's `TERM`, or else one that every target's terminfo has.
pub fn name() -> OsString {
    let own = std::env::var_os("TERM").filter(|name| !name.is_empty());
    own.unwrap_or_else(|| "xterm".into())
}

/// The rows and columns of the first of our streams that is a terminal with a size.
pub fn size() -> Option<(u16, u16)> {
    [stdout(), stderr(), stdin()]
        .into_iter()
        .filter_map(|stream| rustix::termios::tcgetwinsize(stream).ok())
        .map(|size| (size.ws_row, size.ws_col))
        .find(|&(rows, columns)| rows > 0 && columns > 0)
}
