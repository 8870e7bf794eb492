//! A libssh2 session on its wire.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use ssh2::{Channel, Error, ErrorCode, Session};

use super::ffi::IoCallbacks;
use super::obstacle::{broken, exhausted};
use super::wire::Wire;
use crate::Failure;
use crate::ssh::deadline::Deadline;
use crate::wait::Readiness;

/// Far more than any login takes.
const MAX_LOGIN_BYTES: u64 = 4 << 20;
const ENDLESS: &str = "the server sends without end";

/// How long a server gets to pass on a closed channel's last bytes, which it drops if we hang up.
pub(super) const HANDOVER: Duration = Duration::from_millis(500);

pub(super) struct Connection {
    pub(super) session: Session,
    callbacks: IoCallbacks,
    pub(super) wire: Wire,
    /// The quickest that the server has answered during the login.
    pub(super) round_trip: Option<Duration>,
}

pub(super) fn would_block(error: &Error) -> bool {
    error.code() == ErrorCode::Session(libssh2_sys::LIBSSH2_ERROR_EAGAIN)
}

impl Connection {
    pub(super) fn new(wire: Wire) -> Result<Self, Failure> {
        let mut session = Session::new().map_err(exhausted)?;
        session.set_blocking(false);
        Ok(Self {
            callbacks: IoCallbacks::install(&mut session),
            session,
            wire,
            round_trip: None,
        })
    }

    /// Calls libssh2, which can send but sees nothing new arrive.
    pub(super) fn call<T>(&mut self, call: impl FnOnce(&mut Session) -> T) -> T {
        self.callbacks
            .lend(&mut self.wire, || call(&mut self.session))
    }

    /// Calls libssh2, which first takes in what has arrived.
    pub(super) fn call_reading<T>(&mut self, call: impl FnOnce(&mut Session) -> T) -> T {
        self.wire.allow_reading();
        let result = self.call(call);
        self.wire.stop_reading();
        result
    }

    /// Repeats a call until libssh2 has the server's answer, good or bad.
    pub(super) async fn complete<T>(
        &mut self,
        deadline: &Deadline,
        awaited: &str,
        mut call: impl FnMut(&mut Session) -> Result<T, Error>,
    ) -> Result<Result<T, Error>, Failure> {
        let (asked_at, before) = (Instant::now(), self.wire.received);
        loop {
            let seen = self.wire.received;
            let result = self.call_reading(&mut call);
            if let Some(answer) = self.answer_in(result)? {
                // A call that libssh2 settles by itself says nothing of the link.
                let took = (self.wire.received > before).then(|| asked_at.elapsed());
                self.round_trip = self.round_trip.into_iter().chain(took).min();
                return Ok(answer);
            }
            if self.wire.received > MAX_LOGIN_BYTES {
                return Err(broken(ENDLESS));
            }
            deadline.check(awaited)?;
            if let Some(readiness) = self.readiness_for_answer(seen) {
                readiness.wait(deadline.end()).await.map_err(broken)?;
            }
        }
    }

    /// Looks at what a call returned. `None` means that the server has yet to answer it.
    pub(super) fn answer_in<T>(
        &mut self,
        result: Result<T, Error>,
    ) -> Result<Option<Result<T, Error>>, Failure> {
        match result {
            Err(error) if would_block(&error) => {}
            answer => return Ok(Some(answer)),
        }
        // A failed send shows itself as the end of what arrives.
        let _ = self.wire.flush();
        if self.wire.meter.is_flooded() {
            return Err(broken(ENDLESS));
        }
        if self.wire.ended {
            return Err(self.wire.explain());
        }
        Ok(None)
    }

    /// What to wait for, unless more than `seen` bytes have been received.
    pub(super) fn readiness_for_answer(&mut self, seen: u64) -> Option<Readiness> {
        let readiness = self.wire.readiness().filter(|_| self.wire.received == seen);
        readiness.inspect(|_| self.wire.acknowledge_at_once())
    }

    /// Asks the server to close `channels`, and drops those that it has closed.
    pub(super) fn close_channels(&mut self, channels: &mut Vec<Channel>) {
        channels.retain_mut(|channel| {
            let closed = self.call(|_| channel.close());
            let waiting = closed.is_err_and(|error| would_block(&error));
            if !waiting {
                // Dropping the channel frees the data that was never read.
                let unread = channel.read_window().available as usize;
                self.wire.meter.delivered(unread);
            }
            waiting
        });
    }

    /// Reads what libssh2 holds for one of a channel's streams.
    pub(super) fn read(&mut self, stream: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.call(|_| stream.read(buffer));
        self.count_delivery(result)
    }

    /// As [`Self::read`], after libssh2 has taken in what has arrived.
    pub(super) fn read_arrivals(
        &mut self,
        stream: &mut impl Read,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let result = self.call_reading(|_| stream.read(buffer));
        self.count_delivery(result)
    }

    fn count_delivery(&mut self, result: io::Result<usize>) -> io::Result<usize> {
        if let Ok(count @ 1..) = result {
            self.wire.meter.delivered(count);
        }
        result
    }

    /// Queues up to `limit` bytes for a channel, from `*done` on, which it advances.
    ///
    /// `WouldBlock` means that libssh2 is changing keys, and must be offered the same bytes again.
    pub(super) fn write(
        &mut self,
        channel: &mut Channel,
        bytes: &[u8],
        done: &mut usize,
        limit: usize,
    ) -> io::Result<()> {
        while *done < bytes.len()
            && self.wire.queued() < limit
            && channel.write_window().remaining > 0
        {
            match self.call(|_| channel.write(&bytes[*done..]))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => *done += count,
            }
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.wire.received > 0 && !self.wire.ended {
            let _ = self.call(|session| session.disconnect(None, "done", None));
            let _ = self.wire.flush();
        }
    }
}
