//! What the server and a keeper say to each other, one packet at a time.

use core::mem::MaybeUninit;

use bsup::{Finished, MAX_CONTROL, Malformed, Reader, Request, Stop, Words};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice, IoSliceMut, Result};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};

const MAX_FDS: usize = 5;

pub type Descriptors = heapless::Vec<OwnedFd, MAX_FDS>;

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

pub fn sockets() -> Result<(OwnedFd, OwnedFd)> {
    socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
}

pub fn send(socket: BorrowedFd, bytes: &[u8], fds: &[BorrowedFd]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(fds));
    }
    sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut rights,
        SendFlags::NOSIGNAL,
    )
    .map(drop)
}

/// Waits for a packet. It is empty if the other end has gone.
pub fn receive<'a>(socket: BorrowedFd, buffer: &'a mut [u8], fds: &mut Descriptors) -> &'a [u8] {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let len = loop {
        let into = &mut [IoSliceMut::new(buffer)];
        match recvmsg(socket, into, &mut rights, RecvFlags::CMSG_CLOEXEC) {
            // A peer that exits with packets unread causes this once, ahead of what it had sent.
            Err(Errno::CONNRESET) => {}
            received => break received.map_or(0, |packet| packet.bytes),
        }
    };
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            received.for_each(|fd| drop(fds.push(fd)));
        }
    }
    buffer.get(..len).unwrap_or_default()
}
