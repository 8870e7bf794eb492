//! What the server and a keeper say to each other, one packet at a time.

use bsup::{Finished, MAX_CONTROL, Malformed, Reader, Request, Stop, Words};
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
        let mut words = Words::default();
        words.put(&match *self {
            Self::Start(_) => [0, 0, 0],
            Self::CloseInput => [1, 0, 0],
            Self::Stop { why, now } => [2, why as u64, now.into()],
            Self::Signal(number) => [3, number.into(), 0],
            Self::EndDrain => [4, 0, 0],
        });
        if let Self::Start(request) = self {
            request.write(&mut words);
        }
        let fds = files.map(RunFiles::into_list).unwrap_or_default();
        send(socket, words.as_bytes(), &fds)
    }

    /// `None` means that the server has gone. A start lacks its files if we had no room for them.
    pub fn receive(socket: BorrowedFd) -> Option<(Self, Option<RunFiles<OwnedFd>>)> {
        let mut buffer = [0; MAX_CONTROL];
        let Packet { bytes, fds } = receive(socket, &mut buffer);
        let order = Self::read(&mut Reader(bytes)).ok()?;
        Some((order, RunFiles::from_list(fds)))
    }

    fn read(words: &mut Reader) -> core::result::Result<Self, Malformed> {
        Ok(match (words.word()?, words.word()?, words.flag()?) {
            (0, ..) => Self::Start(Request::read(words)?),
            (1, ..) => Self::CloseInput,
            (2, why, now) => Self::Stop {
                why: why.try_into()?,
                now,
            },
            (3, number, _) => Self::Signal(number as u8),
            _ => Self::EndDrain,
        })
    }
}

impl Notice {
    pub fn send(&self, socket: BorrowedFd) {
        let mut words = Words::default();
        match self {
            Self::Draining => words.put(&[2]),
            Self::Done { reusable, result } => {
                words.put(&[(*reusable).into()]);
                result.write(&mut words);
            }
        }
        // If the server has gone, the next receive says so.
        let _ = send(socket, words.as_bytes(), &[]);
    }

    /// `None` means that the keeper and the guard have both gone.
    pub fn receive(socket: BorrowedFd) -> Option<Self> {
        let mut buffer = [0; MAX_CONTROL];
        let mut words = Reader(receive(socket, &mut buffer).bytes);
        Some(match words.word().ok()? {
            2 => Self::Draining,
            reusable => Self::Done {
                reusable: reusable == 1,
                result: Finished::read(&mut words).ok()?,
            },
        })
    }
}
