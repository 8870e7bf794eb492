//! The socket at which other shims of this account reach a server that has runs.
//!
//! It is in the abstract namespace, so it needs no disk and ends with its process. That has no
//! permissions, so each end checks that the other is of the same account.

use bsup::{Hello, MAX_CONTROL, Malformed, Nonce, Reader, RunId, ShimId, Writer};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use crate::packets;
use crate::poll::wait_for;
use crate::sys::Streams;
use crate::sys::{Instant, stderr, stdin, stdout};
use crate::text::Path;

/// How long the server waits for the message of a shim that has connected.
const MESSAGE_WAIT_MS: u64 = 500;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// How long the door is left alone when there is no descriptor for a visitor.
const REST_MS: u64 = 100;

pub struct Door {
    socket: OwnedFd,
    pub rests_until: Instant,
}

/// What another shim wants.
pub enum Visit {
    /// Our controller has logged in again, and these are the streams of its new connection or lane.
    /// The shim that it started waits until `messenger` is closed, which keeps that login open.
    Handover {
        hello: Hello,
        streams: Streams<OwnedFd>,
        messenger: OwnedFd,
    },
    /// Somebody follows this run, and may want it stopped: at once if `cancel` is `Some(true)`.
    Watch { id: RunId, cancel: Option<bool> },
}

impl Door {
    pub fn open(shim: ShimId) -> Result<Self> {
        let socket = new_socket()?;
        rustix::net::bind(&socket, &address(shim)?)?;
        rustix::net::listen(&socket, 256)?;
        Ok(Self {
            socket,
            rests_until: Instant::now(),
        })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Takes one visit. A handover must show `nonce`, which only our controller knows.
    #[inline(never)]
    pub fn answer(&mut self, nonce: Nonce) -> Option<Visit> {
        let visitor = rustix::net::accept_with(&self.socket, FLAGS)
            .inspect_err(|_| self.rests_until = Instant::now().plus_ms(REST_MS))
            .ok()
            .filter(is_our_account)?;
        wait_for(
            visitor.as_fd(),
            PollFlags::IN,
            Instant::now().plus_ms(MESSAGE_WAIT_MS),
        );
        let mut buffer = [0; MAX_CONTROL];
        let packet = packets::receive(visitor.as_fd(), &mut buffer);
        let from = &mut Reader(packet.bytes);
        let mut read =
            || Ok::<_, Malformed>((from.field::<Hello>(1)?, from.field(2)?, from.field(3)?));
        let (hello, id, cancel) = read().ok()?;
        if let Some(id) = id {
            return Some(Visit::Watch { id, cancel });
        }
        let mut fds = packet.fds.into_iter();
        let streams = Streams {
            stdin: fds.next()?,
            stdout: fds.next()?,
            stderr: fds.next()?,
        };
        (hello.resume == Some(nonce)).then_some(Visit::Handover {
            hello,
            streams,
            messenger: visitor,
        })
    }
}

/// Tells `shim` that somebody follows one of its runs.
pub fn watch(shim: ShimId, id: RunId, cancel: Option<bool>) {
    let mut message = Writer::default();
    message.field(2, &Some(id)).field(3, &cancel);
    // If it has gone, its receipt says so.
    let _ = visit(shim, &message, &[]);
}

/// Offers our connection to the shim that `hello` asks for. If that lives, it sends one byte on the
/// socket that this returns once it has taken the connection, and closes the socket when it is done.
pub fn offer_connection(shim: ShimId, hello: &Hello) -> Result<OwnedFd> {
    let mut message = Writer::default();
    message.field(1, hello);
    visit(shim, &message, &[stdin(), stdout(), stderr()])
}

fn visit(shim: ShimId, message: &Writer, fds: &[BorrowedFd]) -> Result<OwnedFd> {
    let socket = new_socket()?;
    rustix::net::connect(&socket, &address(shim)?)?;
    // Anybody can take the name of a shim that has exited.
    let socket = Some(socket).filter(is_our_account).ok_or(Errno::PERM)?;
    packets::send(socket.as_fd(), message.as_bytes(), fds).map(|()| socket)
}

fn is_our_account(socket: &OwnedFd) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid())
}

fn new_socket() -> Result<OwnedFd> {
    rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

fn address(shim: ShimId) -> Result<SocketAddrUnix> {
    let mut name = Path::new();
    name.push(b"bsup-shim-").push_hex(&shim.0.to_be_bytes());
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}
