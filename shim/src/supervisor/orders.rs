//! What the server and a keeper say to each other, one packet at a time.

use bsup::{Finished, MAX_CONTROL, Malformed, Reader, Request, Stop, Words};
use rustix::fd::BorrowedFd;
use rustix::io::Result;

use crate::sys::packets::{Descriptors, receive, send};

/// From the server.
pub enum Order {
    /// Comes with the request's text, the command's three streams and, unless the input is
    /// already closed, the other end of its stdin.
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
    pub fn send(&self, socket: BorrowedFd, fds: &[BorrowedFd]) -> Result<()> {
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
        send(socket, words.as_bytes(), fds)
    }

    /// `None` means that the server has gone.
    pub fn receive(socket: BorrowedFd, fds: &mut Descriptors) -> Option<Self> {
        let mut buffer = [0; MAX_CONTROL];
        Self::read(&mut Reader(receive(socket, &mut buffer, fds))).ok()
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
        let mut words = Reader(receive(socket, &mut buffer, &mut Descriptors::new()));
        Some(match words.word().ok()? {
            2 => Self::Draining,
            reusable => Self::Done {
                reusable: reusable == 1,
                result: Finished::read(&mut words).ok()?,
            },
        })
    }
}
