//! What the server knows of its controller: whether it is there, and when it was last heard.

use bsup::{Hello, Stop};
use rustix::fd::OwnedFd;

use crate::sys::Instant;

/// How long the controller has to answer the sentinel.
const HELLO_WAIT_MS: u64 = 60_000;

/// Whether output can be expected to be received.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Present,
    /// It is away and trying to come back, so nothing that it lacks may be dropped.
    Awaited,
    /// It has left, or has had its time.
    Gone,
}

/// The time since the controller was lost, and how it was: by the lease or by a disconnect.
#[derive(Clone, Copy)]
pub struct Absence {
    pub since: Instant,
    pub why: Stop,
}

pub struct Controller {
    /// `None` until it has answered the sentinel.
    pub hello: Option<Hello>,
    /// Its connection's input has not ended.
    pub listening: bool,
    pub absence: Option<Absence>,
    pub said_goodbye: bool,
    /// The shim through which its present connection came, if that was not its first.
    pub messenger: Option<OwnedFd>,
    heard_at: Instant,
    heartbeat_sent_at: Instant,
    pub pinged: bool,
}

impl Controller {
    pub fn new(hello: Option<Hello>, messenger: Option<OwnedFd>) -> Self {
        let now = Instant::now();
        Self {
            hello,
            listening: true,
            absence: None,
            said_goodbye: false,
            messenger,
            heard_at: now,
            heartbeat_sent_at: now,
            pinged: false,
        }
    }

    /// Any byte renews the lease, even one that had run out.
    pub fn hear(&mut self) {
        if self.hello.is_some() {
            (self.heard_at, self.absence) = (Instant::now(), None);
        }
    }

    pub fn lose(&mut self, why: Stop) {
        self.absence.get_or_insert(Absence {
            since: Instant::now(),
            why,
        });
    }

    pub fn may_return(&self) -> bool {
        self.hello.is_some_and(|hello| hello.return_ms > 0) && !self.said_goodbye
    }

    pub fn awaited_until(&self) -> Instant {
        let patience_ms = self
            .hello
            .filter(|_| self.may_return())
            .map_or(0, |hello| hello.return_ms);
        self.absence
            .map_or(Instant::NEVER, |absence| absence.since.plus_ms(patience_ms))
    }

    pub fn presence(&self, now: Instant) -> Presence {
        match self.absence {
            None => Presence::Present,
            Some(_) if now < self.awaited_until() => Presence::Awaited,
            Some(_) => Presence::Gone,
        }
    }

    pub fn lease_ends(&self) -> Instant {
        match (self.absence, self.hello) {
            (Some(_), _) => Instant::NEVER,
            (None, Some(hello)) => self.heard_at.plus_ms(hello.lease_ms.unwrap_or(u64::MAX)),
            (None, None) => self.heard_at.plus_ms(HELLO_WAIT_MS),
        }
    }

    pub fn heartbeat_at(&self, busy: bool) -> Instant {
        match self.hello.and_then(|hello| hello.lease_ms) {
            _ if !self.listening => Instant::NEVER,
            _ if self.pinged => self.heard_at,
            Some(lease_ms) => self
                .heartbeat_sent_at
                .plus_ms(bsup::heartbeat_ms(lease_ms, busy)),
            None => Instant::NEVER,
        }
    }

    pub fn note_heartbeat(&mut self, now: Instant) {
        (self.heartbeat_sent_at, self.pinged) = (now, false);
    }
}
