//! A session on its pipe: the reads, writes and timers between a shim's greeting and its end.

use std::io::{self, ErrorKind::WouldBlock};
use std::time::Instant;

use super::link::{Demand, Shared, closed};
use super::session::Session;
use super::{Effects, Timing, later};
use crate::launch::Greeting;
use crate::report::quoted;
use crate::transport::{Pipe, Readiness};
use crate::{ErrorKind, Failure};

/// The read buffer starts small, since most connections carry little, and grows under flow.
const READ_BUFFER: std::ops::RangeInclusive<usize> = 2 * 1024..=256 * 1024;

/// Rounds of reading and writing before others get a turn at the connection.
const ROUNDS: usize = 4;

/// How much of the transport's stderr is kept, to explain a lost connection.
const LAST_WORDS: usize = 1024;

pub(super) struct Connection {
    pipe: Box<dyn Pipe>,
    session: Session,
    shim: Greeting,
    buffer: Vec<u8>,
    last_words: Vec<u8>,
    used_at: Instant,
    /// It has been given a run.
    used: bool,
    ending: Option<Ending>,
}

enum Ending {
    /// It is idle, old or unwanted, and has no run.
    Retired,
    Lost(Failure),
}

impl Connection {
    pub(super) fn new(pipe: Box<dyn Pipe>, shim: Greeting, timing: Timing) -> Self {
        let now = Instant::now();
        Self {
            pipe,
            session: Session::new(shim.nonce, timing.lease, now),
            shim,
            buffer: vec![0; *READ_BUFFER.start()],
            last_words: Vec::new(),
            used_at: now,
            used: false,
            ending: None,
        }
    }

    pub(super) fn sever(&mut self) {
        let reason = Failure::new(ErrorKind::ConnectionLost, closed().message);
        self.ending.get_or_insert(Ending::Lost(reason));
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub(super) fn has_unwritten(&self) -> bool {
        self.session.out.len() > 0
    }

    /// This process was suspended, so the shim is not to blame for being late.
    pub(super) fn excuse(&mut self) {
        self.session.excuse(Instant::now());
    }

    /// Reads, admits and writes. Returns what to wait for, or `None` if there is more to do now.
    pub(super) fn pump(&mut self, link: &Shared, effects: &mut Effects) -> Option<Readiness> {
        for _ in 0..ROUNDS {
            if self.ending.is_some() {
                return None;
            }
            match self.round(link, effects) {
                Ok(true) => {}
                Ok(false) => match self.pipe.readiness(self.has_unwritten()) {
                    Some(ready) => return Some(ready),
                    None => continue,
                },
                Err(failure) => self.ending = Some(Ending::Lost(failure)),
            }
        }
        None
    }

    /// Returns whether another round is needed.
    fn round(&mut self, link: &Shared, effects: &mut Effects) -> Result<bool, Failure> {
        // Reading comes first, so that no request is risked on a connection that has ended.
        let now = Instant::now();
        let mut again = self.read(now, effects)?;
        let mut inbox = link.inbox();
        if self.session.is_busy() {
            self.used_at = now;
        } else if self.used && inbox.is_too_old(now) {
            self.ending = Some(Ending::Retired);
            return Ok(true);
        }
        let had_work = inbox.queue.has_work();
        if inbox.demand != Demand::Closed {
            inbox
                .queue
                .admit(&mut self.session, &self.shim, now, effects);
        }
        if had_work && (self.session.is_busy() || !inbox.queue.has_work()) {
            (self.used, self.used_at) = (true, now);
        }
        drop(inbox);
        let more = self.session.fill(now, effects);
        while self.has_unwritten() {
            match self.pipe.write(self.session.out.offer()) {
                Ok(count) => self.session.out.advance(count),
                Err(error) if error.kind() == WouldBlock => return self.read(now, effects),
                // What the shim sent before it went still counts.
                Err(error) => {
                    return if self.read(now, effects)? {
                        Ok(true)
                    } else {
                        Err(self.lost(Some(error)))
                    };
                }
            }
            again = true;
        }
        Ok(again || more)
    }

    /// Reads each stream once. Returns whether either had something.
    fn read(&mut self, now: Instant, effects: &mut Effects) -> Result<bool, Failure> {
        let complaint = self.pipe.read_stderr(&mut self.buffer).unwrap_or(0);
        self.last_words.extend_from_slice(&self.buffer[..complaint]);
        self.last_words
            .drain(..self.last_words.len().saturating_sub(LAST_WORDS));
        let early = std::mem::take(&mut self.shim.following);
        let count = match self.pipe.read(&mut self.buffer) {
            Ok(count @ 1..) => count,
            _ if !early.is_empty() => 0,
            Ok(0) => return Err(self.lost(None)),
            Err(error) if error.kind() == WouldBlock => return Ok(complaint > 0),
            Err(error) => return Err(self.lost(Some(error))),
        };
        for bytes in [&early, &self.buffer[..count]] {
            let broken = "the target broke the protocol: look for something there that writes to the login's stdout";
            self.session
                .receive(bytes, now, effects)
                .map_err(|_| Failure::new(ErrorKind::Protocol, broken))?;
        }
        if count == self.buffer.len() && count < *READ_BUFFER.end() {
            self.buffer.resize(count * 2, 0);
        }
        Ok(true)
    }

    fn lost(&self, error: Option<io::Error>) -> Failure {
        let mut reason = String::from("the connection was lost");
        if let Some(error) = error {
            reason += &format!(": {error}");
        }
        if !self.last_words.trim_ascii().is_empty() {
            reason += &format!(", after the message {}", quoted(&self.last_words));
        }
        Failure::new(ErrorKind::ConnectionLost, reason)
    }

    /// Runs the timers, and returns when the next is due.
    pub(super) fn tick(&mut self, link: &Shared, effects: &mut Effects) -> Instant {
        let (now, timing) = (Instant::now(), link.timing());
        let queued = self.session.out.queued();
        if let Err(failure) = self.session.tick(now, effects) {
            self.ending.get_or_insert(Ending::Lost(failure));
        }
        let mut inbox = link.inbox();
        let slot_due = inbox.queue.expire(timing.slot_timeout, now, effects);
        let idle = !self.session.is_busy() && !inbox.queue.has_work();
        let idle_due = later(self.used_at, timing.idle_timeout);
        if inbox.demand == Demand::Closed {
            self.sever();
        } else if idle && (inbox.demand == Demand::Unwanted || now >= idle_due) {
            self.ending.get_or_insert(Ending::Retired);
        }
        // Giving up on a run leaves frames to send.
        let unsent = (self.session.out.queued() > queued).then_some(now);
        let timers = [slot_due, idle.then_some(idle_due), unsent];
        timers
            .into_iter()
            .flatten()
            .fold(self.session.next_timer(), Instant::min)
    }

    pub(super) fn close(mut self, link: &Shared, mut effects: Effects) -> Result<(), Failure> {
        let finishing = self.session.has_finishing_runs();
        let mut verdict = Ok(());
        if let Some(Ending::Lost(cause)) = self.ending {
            tracing::info!(host = link.name(), %cause, "disconnected");
            self.session.abort(&cause, &mut effects);
            link.count_loss();
            if !self.used && link.inbox().demand != Demand::Closed {
                let reason = format!("{cause}, as soon as the shim had started; try again");
                verdict = Err(Failure::new(ErrorKind::Connect, reason));
            }
        }
        drop(effects);
        if finishing {
            self.pipe.release();
        }
        verdict
    }
}
