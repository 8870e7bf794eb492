//! A command's streams on a libssh2 channel.

use std::io::{self, ErrorKind::WouldBlock, Read};
use std::sync::Arc;

use ssh2::{Channel, Session};

use super::connection::{Connection, HANDOVER};
use super::obstacle::broken;
use super::shared::{SharedConnection, UserId};
use super::window::ReceiveWindow;
use crate::Failure;
use crate::ssh::deadline::Deadline;
use crate::ssh::failures::shell_ended;
use crate::transport::Pipe;
use crate::wait::{BoxFuture, Readiness};

/// How much is encrypted for one send.
const BATCH: usize = 128 << 10;
/// The most that libssh2 puts in a packet.
const PACKET: usize = 32_700;

const FLOODED: &str = "the server sent megabytes of SSH messages that nothing asked for";

/// Only reading stdout takes anything off the socket, so a writer never steals a wake-up.
pub(super) struct ChannelPipe {
    shared: Arc<SharedConnection>,
    user: UserId,
    /// `None` only while it is being opened.
    channel: Option<Channel>,
    window: ReceiveWindow,
    /// Bytes that libssh2 took in a write that then returned `WouldBlock`.
    taken: usize,
    /// The last write waits for the socket and not for the server.
    congested: bool,
    stdout_ended: bool,
    /// What had been received when stderr, and when stdin, last had to wait.
    stderr_mark: u64,
    stdin_mark: u64,
}

/// Why a channel has no command.
pub(super) enum Unstarted {
    /// The server said no.
    Declined(ssh2::Error),
    /// The connection ended, or the deadline passed.
    Unanswered(Failure),
}

impl ChannelPipe {
    /// libssh2 opens one channel at a time, and can open no other once one has gone unanswered.
    pub(super) async fn open(
        shared: Arc<SharedConnection>,
        deadline: &Deadline,
    ) -> Result<Self, Unstarted> {
        let mut pipe = Self {
            user: shared.add_user().map_err(Unstarted::Unanswered)?,
            shared,
            channel: None,
            window: ReceiveWindow::default(),
            taken: 0,
            congested: false,
            stdout_ended: false,
            stderr_mark: 0,
            stdin_mark: 0,
        };
        let channel = pipe.ask(deadline, |session| session.channel_session());
        pipe.channel = Some(channel.await?);
        Ok(pipe)
    }

    /// Gives `line` to the login shell.
    pub(super) async fn start(
        &self,
        line: &str,
        environment: &[(String, String)],
        deadline: &Deadline,
    ) -> Result<(), Unstarted> {
        let mut channel = self.channel();
        let mut last_was_accepted = false;
        for (index, (name, value)) in environment.iter().enumerate() {
            let mut is_last = index + 1 == environment.len();
            let answer = self.ask(deadline, |_| {
                let result = channel.setenv(name, value);
                // The command leaves right behind the last variable, which saves a round trip.
                if std::mem::take(&mut is_last) {
                    let _ = channel.exec(line);
                }
                result
            });
            let answer = answer.await;
            // As with ssh, a variable that the server turns down is no error.
            if let Err(Unstarted::Unanswered(_)) = answer {
                return answer;
            }
            last_was_accepted = answer.is_ok();
        }
        match self.ask(deadline, |_| channel.exec(line)).await {
            // When both answers have arrived, libssh2 gives the good one to whoever asks first. A
            // server that takes variables also runs commands, so the refusal was the variable's.
            Err(Unstarted::Declined(_)) if last_was_accepted => Ok(()),
            answer => answer,
        }
    }

    /// Repeats a call until the server has answered. Others use the connection meanwhile.
    async fn ask<T>(
        &self,
        deadline: &Deadline,
        mut call: impl FnMut(&mut Session) -> Result<T, ssh2::Error>,
    ) -> Result<T, Unstarted> {
        loop {
            let (answer, seen) = self.shared.with(self.user, |connection| {
                let seen = connection.wire.received;
                let result = match self.channel.as_ref().filter(|channel| !channel.eof()) {
                    // A request fails if its own call takes in the answer to another channel's. So
                    // an empty read takes in what has arrived, and the request only looks for its.
                    Some(channel) => {
                        let _ = connection.call_reading(|_| channel.stream(0).read(&mut []));
                        connection.call(&mut call)
                    }
                    None => connection.call_reading(&mut call),
                };
                (connection.answer_in(result), seen)
            });
            if let Some(answer) = answer.map_err(Unstarted::Unanswered)? {
                return answer.map_err(Unstarted::Declined);
            }
            let awaited = deadline.check("the server to start a command");
            awaited.map_err(Unstarted::Unanswered)?;
            let of_wire = |connection: &mut Connection| connection.readiness_for_answer(seen);
            if let Some(readiness) = self.shared.readiness(self.user, of_wire) {
                let waited = readiness.wait(deadline.end()).await;
                waited.map_err(|error| Unstarted::Unanswered(broken(error)))?;
            }
        }
    }

    async fn await_end_of_output(mut self: Box<Self>, deadline: Deadline) {
        let mut discarded = vec![0; 1024];
        while !deadline.left().is_zero() {
            let _ = self.read_stderr(&mut discarded);
            match self.read(&mut discarded) {
                Ok(1..) => {}
                Err(error) if error.kind() == WouldBlock => {
                    if let Some(readiness) = self.readiness(false) {
                        let _ = readiness.wait(deadline.end()).await;
                    }
                }
                Ok(0) | Err(_) => return,
            }
        }
    }

    /// Another handle on the channel, which borrows nothing.
    fn channel(&self) -> Channel {
        self.channel.clone().expect("it has been opened")
    }

    /// Also returns how much the connection had received by then.
    fn read_stream(
        &mut self,
        id: i32,
        buffer: &mut [u8],
        may_receive: bool,
    ) -> (io::Result<usize>, u64) {
        let mut channel = self.channel();
        let mut stream = channel.stream(id);
        let blocked =
            |result: &io::Result<usize>| matches!(result, Err(e) if e.kind() == WouldBlock);
        self.shared.with(self.user, |connection| {
            let mut result = Err(WouldBlock.into());
            if self.window.settle(connection, &mut channel, may_receive) {
                result = connection.read(&mut stream, buffer);
                if may_receive && blocked(&result) {
                    result = connection.read_arrivals(&mut stream, buffer);
                }
            }
            if let Ok(1..) = result {
                self.window.top_up(connection, &mut channel);
            }
            // Reading makes libssh2 widen the window, and answer the server's requests.
            let _ = connection.wire.flush();
            let result = match blocked(&result) {
                true if connection.wire.meter.is_flooded() => Err(io::Error::other(FLOODED)),
                true if connection.wire.ended => Err(io::ErrorKind::ConnectionReset.into()),
                _ => result,
            };
            (result, connection.wire.received)
        })
    }
}

impl Pipe for ChannelPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (result, _) = self.read_stream(0, buffer, true);
        self.stdout_ended |= matches!(result, Ok(0));
        result
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (result, received) =
            self.read_stream(ssh2::EXTENDED_DATA_STDERR, buffer, self.stdout_ended);
        self.stderr_mark = received;
        result
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // What would make a short last packet can join the caller's next bytes.
        let whole = bytes.len() - bytes.len() % PACKET;
        let bytes = if whole > 0 { &bytes[..whole] } else { bytes };
        let mut channel = self.channel();
        self.shared.with(self.user, |connection| {
            if connection.wire.ended {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            self.stdin_mark = connection.wire.received;
            self.congested = true;
            connection.wire.flush()?;
            let queued = connection.write(&mut channel, bytes, &mut self.taken, BATCH);
            connection.wire.flush()?;
            self.congested = false;
            queued
        })?;
        match std::mem::take(&mut self.taken) {
            0 if !bytes.is_empty() => Err(WouldBlock.into()),
            count => Ok(count),
        }
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        self.shared.readiness(self.user, |Connection { wire, .. }| {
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
        })
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        let is_flooded = self.shared.with(self.user, |it| it.wire.meter.is_flooded());
        match self.was_cut() {
            true if is_flooded => broken(FLOODED),
            true => broken("the server closed it before the command started"),
            false => shell_ended(stderr),
        }
    }

    fn was_cut(&mut self) -> bool {
        (self.shared).with(self.user, |it| it.wire.ended && !self.channel().eof())
    }

    fn widen(&mut self, extra: u64) {
        self.window.extra = extra;
    }

    fn release(self: Box<Self>) -> BoxFuture<'static, ()> {
        let _ = (self.shared).with(self.user, |it| it.call(|_| self.channel().send_eof()));
        Box::pin(self.await_end_of_output(Deadline::after(HANDOVER)))
    }
}

impl Drop for ChannelPipe {
    fn drop(&mut self) {
        self.shared.remove_user(self.user, self.channel.take());
    }
}
