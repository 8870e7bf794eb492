//! Making the pipes and pseudo-terminals of a command's standard streams.

use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::{CWD, OFlags, fcntl_setfl};
use rustix::io::Result;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};

use crate::{files, terminal};

/// The size of a pipe under heavy flow.
pub const BULK_PIPE: usize = 512 * 1024;

/// Flow that makes a stream worth a larger pipe.
pub const BULK_AFTER: u64 = 256 * 1024;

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
pub fn grow(pipe: BorrowedFd) {
    let _ = fcntl_setpipe_size(pipe, BULK_PIPE);
}

/// Opens the command's side of a terminal.
pub fn open_peer(master: &OwnedFd) -> Result<OwnedFd> {
    ioctl_tiocgptpeer(
        master,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )
}

/// Makes a second pair of ends for a terminal.
pub fn share_terminal(master: &OwnedFd) -> Result<Ends> {
    let ours = rustix::io::fcntl_dupfd_cloexec(master, 3)?;
    open_peer(master).map(|theirs| Ends { ours, theirs })
}

fn open_terminal(direction: Direction) -> Result<(OwnedFd, OwnedFd)> {
    let master = files::open(CWD, c"/dev/ptmx", OFlags::RDWR)?;
    unlockpt(&master)?;
    let peer = open_peer(&master)?;
    terminal::make_transparent(&peer, direction == Direction::Input)?;
    Ok((master, peer))
}
