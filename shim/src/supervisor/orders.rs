//! What the server and a keeper say to each other, one packet at a time.

use bsup::{Finished, MAX_CONTROL, Malformed, Reader, Request, Stop, Writer};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::Result;

use crate::packets::{MAX_FDS, Packet, receive, send};
use crate::sys::Streams;

/// The descriptors that come with [`Order::Start`].
#[derive(Clone, Copy)]
pub struct RunFiles<Fd> {
    /// The file that holds the request's text.
    pub text: Fd,
    pub streams: Streams<Fd>,
    /// The other end of the command's stdin, unless the input is already closed.
    pub stdin_writer: Option<Fd>,
}

impl<Fd> RunFiles<Fd> {
    fn into_list(self) -> heapless::Vec<Fd, MAX_FDS> {
        let Streams {
            stdin,
            stdout,
            stderr,
        } = self.streams;
        let required = [self.text, stdin, stdout, stderr];
        required.into_iter().chain(self.stdin_writer).collect()
    }

    fn from_list(list: heapless::Vec<Fd, MAX_FDS>) -> Option<Self> {
        let mut list = list.into_iter();
        Some(Self {
            text: list.next()?,
            streams: Streams {
                stdin: list.next()?,
                stdout: list.next()?,
                stderr: list.next()?,
            },
            stdin_writer: list.next(),
        })
    }
}

/// From the server.
#[expect(clippy::large_enum_variant, reason = "there is no allocator")]
pub enum Order {
    /// Start a run. It comes with [`RunFiles`].
    Start(Request),
    /// Let go of the other end of stdin.
    CloseInput,
    Stop {
        why: Stop,
        now: bool,
    },
    Signal(u8),
    /// The output has ended, or its holders have had their time.
    EndDrain,
}

/// From a keeper, or from the guard that outlived it.
#[expect(clippy::large_enum_variant, reason = "there is no allocator")]
pub enum Notice {
    /// The command has ended, and has left descendants.
    Draining,
    Done {
        reusable: bool,
        result: Finished,
    },
}

impl Order {
    pub fn send(&self, socket: BorrowedFd, files: Option<RunFiles<BorrowedFd>>) -> Result<()> {
        let to = &mut Writer::default();
        match *self {
            Self::Start(request) => to.field(1, &Some(request)),
            Self::Stop { why, now } => to.field(2, &Some(why)).field(3, &now),
            Self::Signal(number) => to.field(4, &Some(number)),
            Self::CloseInput => to.field(5, &true),
            Self::EndDrain => to.field(6, &true),
        };
        let fds = files.map(RunFiles::into_list).unwrap_or_default();
        send(socket, to.as_bytes(), &fds)
    }

    /// `None` means that the server has gone. A start lacks its files if we had no room for them.
    pub fn receive(socket: BorrowedFd) -> Option<(Self, Option<RunFiles<OwnedFd>>)> {
        let mut buffer = [0; MAX_CONTROL];
        let Packet { bytes, fds } = receive(socket, &mut buffer);
        let order = Self::read(&mut Reader(bytes)).ok()?;
        Some((order, RunFiles::from_list(fds)))
    }

    fn read(from: &mut Reader) -> core::result::Result<Self, Malformed> {
        Ok(if let Some(request) = from.field(1)? {
            Self::Start(request)
        } else if let Some(why) = from.field(2)? {
            Self::Stop {
                why,
                now: from.field(3)?,
            }
        } else if let Some(number) = from.field(4)? {
            Self::Signal(number)
        } else if from.field(5)? {
            Self::CloseInput
        } else if from.field(6)? {
            Self::EndDrain
        } else {
            return Err(Malformed);
        })
    }
}

impl Notice {
    pub fn send(self, socket: BorrowedFd) {
        let to = &mut Writer::default();
        match &self {
            Self::Draining => to.field(1, &true),
            Self::Done { reusable, result } => to.field(2, &Some(*reusable)).field(3, result),
        };
        // If the server has gone, the next receive says so.
        let _ = send(socket, to.as_bytes(), &[]);
    }

    /// `None` means that the keeper and the guard have both gone.
    pub fn receive(socket: BorrowedFd) -> Option<Self> {
        let mut buffer = [0; MAX_CONTROL];
        let from = &mut Reader(receive(socket, &mut buffer).bytes);
        if from.field(1).ok()? {
            return Some(Self::Draining);
        }
        let reusable = from.field::<Option<bool>>(2).ok()??;
        Some(Self::Done {
            reusable,
            result: from.field(3).ok()?,
        })
    }
}
