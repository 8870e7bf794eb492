//! A command's streams on a libssh2 channel.

use std::io::{self, ErrorKind::WouldBlock};

use ssh2::Channel;

use super::connection::{Connection, HANDOVER};
use super::obstacle::broken;
use crate::ssh::deadline::Deadline;
use crate::ssh::failures::AFTER_NO_VERDICT;
use crate::ssh::failures::shell_ended;
use crate::transport::{Pipe, Readiness};
use crate::{ErrorKind, Failure};

/// How much is encrypted for one send.
const BATCH: usize = 128 << 10;
/// The most that libssh2 puts in a packet.
const PACKET: usize = 32_700;

const FLOODED: &str = "the server sent megabytes of SSH messages that nothing asked for";

/// Only reading stdout takes anything off the socket, so a writer never steals a wake-up.
pub(super) struct ChannelPipe {
    /// Dropped first. Dropping a channel loses a packet, after which no other could be sent.
    connection: Connection,
    channel: Channel,
    /// Bytes that libssh2 took in a write that then returned `WouldBlock`.
    taken: usize,
    /// The last write waits for the socket and not for the server.
    congested: bool,
    stdout_ended: bool,
    /// What had been received when stderr, and when stdin, last had to wait.
    stderr_mark: u64,
    stdin_mark: u64,
}

impl ChannelPipe {
    pub(super) fn start(
        mut connection: Connection,
        line: &str,
        environment: &[(String, String)],
        deadline: &Deadline,
    ) -> Result<Self, Failure> {
        let awaited = "the server to start a command";
        let refused = |error: ssh2::Error| {
            let message = format!(
                "the server let us in and would run no command ({}); check its MaxSessions and \
                 its log",
                error.message()
            );
            Failure::new(ErrorKind::Login, message)
        };
        // sshd hangs up here when it can't set up the account's session, and would do so again.
        let hung_up = |failure: Failure| match deadline.left().is_zero() {
            true => failure,
            false => {
                let message = format!("the server let us in and then hung up; {AFTER_NO_VERDICT}");
                Failure::new(ErrorKind::Login, message)
            }
        };
        let channel = connection.complete(deadline, awaited, |session| session.channel_session());
        let mut pipe = Self {
            channel: channel.map_err(hung_up)?.map_err(refused)?,
            connection,
            taken: 0,
            congested: false,
            stdout_ended: false,
            stderr_mark: 0,
            stdin_mark: 0,
        };
        let Self {
            connection,
            channel,
            ..
        } = &mut pipe;
        for (index, (name, value)) in environment.iter().enumerate() {
            let mut is_last = index + 1 == environment.len();
            // As with ssh, a variable that the server turns down is no error.
            let _ = connection
                .complete(deadline, awaited, |_| {
                    let result = channel.setenv(name, value);
                    // The command leaves right behind the last variable, which saves a round trip.
                    // Both are still queued, so one's answer can't be taken for the other's.
                    if std::mem::take(&mut is_last) {
                        let _ = channel.exec(line);
                    }
                    result
                })
                .map_err(hung_up)?;
        }
        let started = connection.complete(deadline, awaited, |_| channel.exec(line));
        started.map_err(hung_up)?.map_err(refused)?;
        Ok(pipe)
    }

    fn read_stream(&mut self, id: i32, buffer: &mut [u8], may_receive: bool) -> io::Result<usize> {
        let mut stream = self.channel.stream(id);
        let blocked =
            |result: &io::Result<usize>| matches!(result, Err(e) if e.kind() == WouldBlock);
        let mut result = self.connection.read(&mut stream, buffer);
        if may_receive && blocked(&result) {
            result = self.connection.read_arrivals(&mut stream, buffer);
        }
        // Reading makes libssh2 widen the window, and answer the server's requests.
        let _ = self.connection.wire.flush();
        match blocked(&result) {
            true if self.connection.wire.meter.is_flooded() => Err(io::Error::other(FLOODED)),
            true if self.connection.wire.ended => Err(io::ErrorKind::ConnectionReset.into()),
            _ => result,
        }
    }
}

impl Pipe for ChannelPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.read_stream(0, buffer, true);
        self.stdout_ended |= matches!(result, Ok(0));
        result
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.read_stream(ssh2::EXTENDED_DATA_STDERR, buffer, self.stdout_ended);
        self.stderr_mark = self.connection.wire.received;
        result
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.connection.wire.ended {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // What would make a short last packet can join the caller's next bytes.
        let whole = bytes.len() - bytes.len() % PACKET;
        let bytes = if whole > 0 { &bytes[..whole] } else { bytes };
        self.stdin_mark = self.connection.wire.received;
        self.congested = true;
        self.connection.wire.flush()?;
        let queued = self
            .connection
            .write(&mut self.channel, bytes, &mut self.taken, BATCH);
        self.connection.wire.flush()?;
        self.congested = false;
        queued?;
        match std::mem::take(&mut self.taken) {
            0 if !bytes.is_empty() => Err(WouldBlock.into()),
            count => Ok(count),
        }
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        let wire = &mut self.connection.wire;
        let writable = match self.congested {
            true => wire.queued() == 0,
            false => wire.received != self.stdin_mark,
        };
        let stderr_may_wait =
            wire.received != std::mem::replace(&mut self.stderr_mark, wire.received);
        if stderr_may_wait || unwritten && writable {
            return None;
        }
        wire.readiness()
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        match self.was_cut() {
            true if self.connection.wire.meter.is_flooded() => broken(FLOODED),
            true => broken("the server closed it before the command started"),
            false => shell_ended(stderr),
        }
    }

    fn was_cut(&mut self) -> bool {
        self.connection.wire.ended && !self.channel.eof()
    }

    fn release(mut self: Box<Self>) {
        let deadline = Deadline::after(HANDOVER);
        let _ = self.connection.call(|_| self.channel.send_eof());
        let mut discarded = [0; 4096];
        while !deadline.left().is_zero() {
            let _ = self.read_stderr(&mut discarded);
            match self.read(&mut discarded) {
                Ok(1..) => {}
                Err(error) if error.kind() == WouldBlock => {
                    if let Some(readiness) = self.readiness(false) {
                        let _ = readiness.wait(Some(deadline.end()));
                    }
                }
                Ok(0) | Err(_) => return,
            }
        }
    }
}

impl Drop for ChannelPipe {
    fn drop(&mut self) {
        // The connection's own drop sends this.
        let _ = self.connection.call(|_| self.channel.send_eof());
    }
}
