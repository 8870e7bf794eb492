//! What libssh2 has in place of a socket.
//!
//! libssh2 must repeat a call that sent half a packet before it makes any other, and it forgets
//! the data that it holds when the socket closes. So here every send succeeds whole, into a queue,
//! and the end of the connection is never shown to it.

use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::meter::MemoryMeter;
use crate::platform::{self, send};
use crate::report::quoted;
use crate::ssh::failures::AFTER_EARLY_HANG_UP;
use crate::transport::Pipe;
use crate::wait::Readiness;
use crate::{ErrorKind, Failure};

/// A server that sends requests and reads no replies must not grow our queue for ever.
const MAX_QUEUED: usize = 8 << 20;
/// How much of a proxy's complaints is kept.
const MAX_SAID: usize = 4096;

pub(super) struct Wire {
    /// Buffered, since libssh2 reads the server's greeting a byte at a time.
    carrier: BufReader<Box<dyn Pipe>>,
    tcp: Option<Arc<OwnedFd>>,
    outbox: Vec<u8>,
    /// How much of the outbox has left.
    sent: usize,
    /// How much more libssh2 may read in its present call, if that may read at all.
    allowance: Option<usize>,
    /// All the bytes that libssh2 has been given.
    pub(super) received: u64,
    /// Nothing more will arrive.
    pub(super) ended: bool,
    pub(super) meter: MemoryMeter,
    /// The server's reason for ending the connection, quoted.
    pub(super) goodbye: Option<String>,
    /// The start of a proxy's stderr.
    said: Vec<u8>,
}

impl Wire {
    pub(super) fn over(carrier: Box<dyn Pipe>) -> Self {
        Self {
            carrier: BufReader::with_capacity(128, carrier),
            tcp: None,
            outbox: Vec::new(),
            sent: 0,
            allowance: None,
            received: 0,
            ended: false,
            meter: MemoryMeter::default(),
            goodbye: None,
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
        match self.allowance {
            Some(_) => self.meter.answered(bytes.len()),
            None => self.meter.expect_reply(),
        }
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

    pub(super) fn hear_goodbye(&mut self, message: &str) {
        self.goodbye = Some(quoted(message.as_bytes()));
    }

    /// Lets libssh2 read what has arrived. Left alone, it would ask the kernel in every call.
    pub(super) fn allow_reading(&mut self) {
        self.ended |= self.queued() > MAX_QUEUED;
        self.allowance = Some(self.meter.read_allowance());
        let mut said = [0; 512];
        if let Ok(count) = self.carrier.get_mut().read_stderr(&mut said) {
            let room = MAX_SAID - self.said.len();
            self.said.extend(&said[..count.min(room)]);
        }
    }

    /// Stops the reading that [`Self::allow_reading`] allowed.
    pub(super) fn stop_reading(&mut self) {
        self.allowance = None;
    }

    /// Gives libssh2 more, unless it holds too much already.
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.ended |= self.meter.is_flooded();
        let allowance = std::mem::take(self.allowance.as_mut()?);
        let wanted = buffer.len().min(allowance);
        if wanted == 0 || self.ended {
            return None;
        }
        match self.carrier.read(&mut buffer[..wanted]) {
            Ok(count @ 1..) => {
                // After a short read, there is seldom more.
                if count == wanted {
                    self.allowance = Some(allowance - count);
                }
                self.meter.received(count);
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
    pub(super) fn acknowledge_at_once(&self) {
        if let Some(socket) = &self.tcp {
            platform::acknowledge_at_once(socket);
        }
    }

    /// Why the connection ended before the login did.
    pub(super) fn explain(&mut self) -> Failure {
        (0..MAX_SAID / 512).for_each(|_| self.allow_reading());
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
        Ok(send(&self.0, bytes)?)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        Some(Readiness::default().or(&self.0, unwritten))
    }

    fn explain(&mut self, _: &str) -> Failure {
        let message = format!("the connection was closed before the login; {AFTER_EARLY_HANG_UP}");
        Failure::new(ErrorKind::Dropped, message)
    }
}
