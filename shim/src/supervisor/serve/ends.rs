//! Making the pipes and pseudo-terminals of a command's standard streams.

use rustix::fd::OwnedFd;
use rustix::fs::{CWD, OFlags, fcntl_setfl};
use rustix::io::Result;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use crate::files;

/// The size of a pipe under heavy flow.
pub const BULK_PIPE: usize = 512 * 1024;

/// Flow that makes a stream worth a larger pipe.
pub const BULK_AFTER: u64 = 256 * 1024;

/// On an input terminal: hands over the line so far, or on an empty line ends the input.
pub const END: u8 = 0x04;

/// On an input terminal: takes the next byte as it is.
pub const ESCAPE: u8 = 0x16;

pub struct Ends {
    /// The server's end, which never blocks.
    pub ours: OwnedFd,
    pub theirs: OwnedFd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Input,
    Output,
}

pub fn open(direction: Direction, terminal: bool) -> Result<Ends> {
    let (ours, theirs) = match direction {
        _ if terminal => open_terminal(direction)?,
        Direction::Output => pipe_with(PipeFlags::CLOEXEC)?,
        Direction::Input => pipe_with(PipeFlags::CLOEXEC).map(|(read, write)| (write, read))?,
    };
    fcntl_setfl(&ours, OFlags::NONBLOCK)?;
    Ok(Ends { ours, theirs })
}

/// Large pipes come out of a quota for the whole account, so callers grow few.
pub fn grow(pipe: &OwnedFd) {
    let _ = fcntl_setpipe_size(pipe, BULK_PIPE);
}

/// Opens the command's side of a terminal.
pub fn open_peer(master: &OwnedFd) -> Result<OwnedFd> {
    ioctl_tiocgptpeer(
        master,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )
}

fn open_terminal(direction: Direction) -> Result<(OwnedFd, OwnedFd)> {
    let master = files::open(CWD, c"/dev/ptmx", OFlags::RDWR)?;
    unlockpt(&master)?;
    let peer = open_peer(&master)?;
    let mut modes = tcgetattr(&peer)?;
    modes.make_raw();
    if direction == Direction::Input {
        // Only a terminal in line mode can say that input has ended. Nothing else is special.
        modes.local_modes |= LocalModes::ICANON | LocalModes::IEXTEN;
        for editing in [
            SpecialCodeIndex::VERASE,
            SpecialCodeIndex::VKILL,
            SpecialCodeIndex::VWERASE,
            SpecialCodeIndex::VREPRINT,
            SpecialCodeIndex::VDISCARD,
        ] {
            modes.special_codes[editing] = 0;
        }
        modes.special_codes[SpecialCodeIndex::VEOF] = END;
        modes.special_codes[SpecialCodeIndex::VLNEXT] = ESCAPE;
    }
    tcsetattr(&peer, OptionalActions::Now, &modes)?;
    Ok((master, peer))
}
