//! What libssh2 has in place of a socket.
//!
//! libssh2 must repeat a call that sent half a packet before it makes any other, and it forgets
//! the data that it holds when the socket closes. So here every send succeeds whole, into a queue,
//! and the end of the connection is never shown to it.

use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::{SendFlags, send};

use crate::transport::{Pipe, Readiness};
use crate::{ErrorKind, Failure};

/// How much libssh2 may take in at one go. Little enough to stay in the CPU's cache.
const GULP: usize = 128 << 10;
/// What libssh2 may hold for each channel. A full window is 2 MiB, and takes four times that if it
/// came compressed.
const ROOM: usize = 10 << 20;
/// How much of a proxy's complaints is kept.
const MAX_SAID: usize = 4096;

pub(super) struct Wire {
    /// Buffered, since libssh2 reads the server's greeting a byte at a time.
    carrier: BufReader<Box<dyn Pipe>>,
    tcp: Option<Arc<OwnedFd>>,
    outbox: Vec<u8>,
    /// How much of the outbox has left.
    sent: usize,
    allowance: usize,
    /// All the bytes that libssh2 has been given.
    pub(super) received: u64,
    /// Nothing more will arrive.
    pub(super) ended: bool,
    /// We ended it, because libssh2 held more than its channels could account for.
    pub(super) flooded: bool,
    /// The channels of a jump host.
    pub(super) tunnels: usize,
    said: Vec<u8>,
}

impl Wire {
    pub(super) fn over(carrier: Box<dyn Pipe>) -> Self {
        Self {
            carrier: BufReader::with_capacity(128, carrier),
            tcp: None,
            outbox: Vec::new(),
            sent: 0,
            allowance: 0,
            received: 0,
            ended: false,
            flooded: false,
            tunnels: 0,
            said: Vec::new(),
        }
    }

    /// A wire over a non-blocking socket.
    pub(super) fn socket(socket: OwnedFd, is_tcp: bool) -> Self {
        let socket = Arc::new(socket);
        Self {
            tcp: is_tcp.then(|| Arc::clone(&socket)),
            ..Self::over(Box::new(Socket(socket)))
        }
    }

    pub(super) fn queue(&mut self, bytes: &[u8]) {
        self.outbox.extend_from_slice(bytes);
    }

    pub(super) fn queued(&self) -> usize {
        self.outbox.len() - self.sent
    }

    /// Sends what is queued. After an error other than `WouldBlock` it is dropped.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        while self.queued() > 0 && result.is_ok() {
            match self.carrier.get_mut().write(&self.outbox[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if self.sent > self.queued() {
                        self.outbox.drain(..std::mem::take(&mut self.sent));
                    }
                    return Err(error);
                }
                Err(error) => result = Err(error),
            }
        }
        self.outbox.clear();
        self.sent = 0;
        result
    }

    /// Ends the connection without sending what is queued.
    pub(super) fn abandon(&mut self) {
        self.outbox.truncate(self.sent);
        self.ended = true;
    }

    /// Lets libssh2 read what has arrived. Left alone, it would ask the kernel in every call.
    pub(super) fn admit(&mut self) {
        // A server that sends requests and reads no replies must not grow the queue for ever.
        self.ended |= self.queued() > 64 * GULP;
        self.allowance = GULP;
        let mut said = [0; 512];
        if let Ok(count) = self.carrier.get_mut().read_stderr(&mut said) {
            let room = MAX_SAID - self.said.len();
            self.said.extend(&said[..count.min(room)]);
        }
    }

    /// Stops the reading that [`Self::admit`] allowed.
    pub(super) fn bar(&mut self) {
        self.allowance = 0;
    }

    /// Gives libssh2 more, unless the memory that it has `held` on to is already too much.
    pub(super) fn receive(&mut self, buffer: &mut [u8], held: usize) -> Option<usize> {
        self.flooded |= held > ROOM * (1 + self.tunnels);
        self.ended |= self.flooded;
        let allowance = std::mem::take(&mut self.allowance);
        if allowance == 0 || self.ended || buffer.is_empty() {
            return None;
        }
        match self.carrier.read(buffer) {
            Ok(count @ 1..) => {
                // After a short read, there is seldom more.
                if count == buffer.len() {
                    self.allowance = allowance.saturating_sub(count);
                }
                self.received += count as u64;
                return Some(count);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.ended = true,
        }
        None
    }

    pub(super) fn readiness(&mut self) -> Option<Readiness> {
        let unsent = self.queued() > 0;
        let drained = self.carrier.buffer().is_empty();
        self.carrier.get_mut().readiness(unsent).filter(|_| drained)
    }

    /// Acknowledges at once. Until it runs a command sshd leaves Nagle's algorithm on, and would
    /// hold a reply back for the 40 ms of our delayed acknowledgement.
    pub(super) fn hurry(&self) {
        #[cfg(target_os = "linux")]
        if let Some(socket) = &self.tcp {
            let _ = rustix::net::sockopt::set_tcp_quickack(socket, true);
        }
    }

    /// Why the connection ended before the login did.
    pub(super) fn explain(&mut self) -> Failure {
        (0..MAX_SAID / 512).for_each(|_| self.admit());
        self.carrier
            .get_mut()
            .explain(&String::from_utf8_lossy(&self.said))
    }
}

struct Socket(Arc<OwnedFd>);

impl Pipe for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.0, buffer)?)
    }

    fn read_stderr(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        Some(Readiness::default().or(&self.0, unwritten))
    }

    fn explain(&mut self, _: &str) -> Failure {
        let message = "the server closed the connection before the login was complete; it may be \
                       over its MaxStartups, so try again or lower the fan-out";
        Failure::new(ErrorKind::Dropped, message)
    }
}
