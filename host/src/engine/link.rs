//! One identity's connection to a host, and the thread that keeps it.
//!
//! The thread connects, waits on the pipe and runs the timers. A caller that finds the connection
//! free does its own I/O, which saves a command the wake-up of that thread.

use std::io::{self, ErrorKind::WouldBlock};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::flight::MARGIN;
use super::queue::Queue;
use super::session::Session;
use super::{Effects, Run, later};
use crate::failure::quoted;
use crate::host::Settings;
use crate::launch::{Greeting, Route};
use crate::transport::{Bell, Pipe, Readiness};
use crate::{ErrorKind, Failure, Identity, Shims, lock};

/// The read buffer starts small, since most connections carry little, and grows under flow.
const READ_BUFFER: std::ops::RangeInclusive<usize> = 2 * 1024..=256 * 1024;

/// Rounds of reading and writing before others get a turn at the connection.
const ROUNDS: usize = 4;

/// How much of the transport's stderr is kept, to explain a lost connection.
const LAST_WORDS: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) lease: Option<Duration>,
    pub(crate) slot_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_age: Duration,
}

impl Timing {
    pub(crate) fn for_route(route: &Route) -> Self {
        Self {
            lease: (!route.is_local()).then_some(Duration::from_secs(60)),
            slot_timeout: Duration::from_secs(10 * 60),
            idle_timeout: Duration::from_secs(5 * 60),
            max_age: Duration::from_secs(60 * 60),
        }
    }
}

/// Keeps a connection available. When the last is dropped, it closes after its runs have ended.
pub(crate) struct Link(Arc<Shared>);

pub(crate) struct Shared {
    settings: Settings,
    identity: Identity,
    connection: Mutex<Option<Connection>>,
    inbox: Mutex<Inbox>,
    losses: AtomicU64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    #[default]
    Wanted,
    /// Nobody can start another run.
    Unwanted,
    /// It is to close now, whatever is running.
    Closed,
}

#[derive(Default)]
struct Inbox {
    queue: Queue,
    demand: Demand,
    /// Wakes the thread, for as long as that serves this inbox.
    bell: Option<Bell>,
    thread: Option<JoinHandle<()>>,
    /// Sending a rejected password again could lock the account.
    wrong_password: Option<Failure>,
}

struct Connection {
    pipe: Box<dyn Pipe>,
    session: Session,
    shim: Greeting,
    buffer: Vec<u8>,
    last_words: Vec<u8>,
    opened_at: Instant,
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

impl Link {
    pub(crate) fn new(settings: Settings, identity: Identity) -> Self {
        Self(Arc::new(Shared {
            settings,
            identity,
            connection: Mutex::default(),
            inbox: Mutex::default(),
            losses: AtomicU64::new(0),
        }))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }

    /// Has the connection close at once. Returns the thread to wait for.
    pub(crate) fn disconnect(&self) -> Option<JoinHandle<()>> {
        self.0.lower_demand(Demand::Closed);
        lock(&self.0.inbox).thread.take()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.lower_demand(Demand::Unwanted);
    }
}

fn closed() -> Failure {
    Failure::new(ErrorKind::Cancelled, "the caller closed the connection")
}

impl Shared {
    pub(super) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) fn shims(&self) -> &Shims {
        &self.settings.launcher.shims
    }

    /// How often a connection, or a run's result, has been lost. No chain goes on across that.
    pub(super) fn losses(&self) -> u64 {
        self.losses.load(Ordering::SeqCst)
    }

    pub(super) fn count_loss(&self) {
        self.losses.fetch_add(1, Ordering::SeqCst);
    }

    fn lower_demand(&self, demand: Demand) {
        let mut inbox = lock(&self.inbox);
        inbox.demand = inbox.demand.max(demand);
        inbox.bell.iter().for_each(Bell::ring);
    }

    pub(super) fn enqueue(self: &Arc<Self>, run: &Arc<Run>, effects: &mut Effects) {
        let mut inbox = lock(&self.inbox);
        inbox.queue.push(run, Instant::now());
        if inbox.bell.is_some() {
            drop(inbox);
            return self.pump_or_ring(effects);
        }
        let started = Bell::new().and_then(|bell| {
            let (shared, theirs) = (Arc::clone(self), bell.clone());
            let subscriber = tracing::dispatcher::get_default(Clone::clone);
            let work =
                move || tracing::dispatcher::with_default(&subscriber, || shared.keep(&theirs));
            Ok((
                bell,
                std::thread::Builder::new()
                    .name("bsup-link".into())
                    .spawn(work)?,
            ))
        });
        match started {
            Ok((bell, thread)) => (inbox.bell, inbox.thread) = (Some(bell), Some(thread)),
            Err(error) => {
                let reason = format!(
                    "can't open a connection: {error}; raise this process's limits, or lower the fan-out"
                );
                inbox
                    .queue
                    .fail(&Failure::new(ErrorKind::Connect, reason), effects);
            }
        }
    }

    /// Has the connection act on a change to one of its runs.
    pub(super) fn nudge(&self) {
        self.pump_or_ring(&mut Effects::default());
    }

    fn pump_or_ring(&self, effects: &mut Effects) {
        let handled = self.connection.try_lock().is_ok_and(|mut connection| {
            connection.as_mut().is_some_and(|connection| {
                let ready = connection.pump(self, effects);
                ready.is_some() && connection.session.out.len() == 0
            })
        });
        if !handled {
            self.ring();
        }
    }

    /// Has the thread act on a change.
    pub(super) fn ring(&self) {
        lock(&self.inbox).bell.iter().for_each(Bell::ring);
    }

    /// The thread's life: connect and serve, for as long as runs are waiting.
    fn keep(&self, bell: &Bell) {
        loop {
            let mut effects = Effects::default();
            let mut inbox = lock(&self.inbox);
            if inbox.demand == Demand::Closed {
                inbox.queue.fail(&closed(), &mut effects);
            } else if let Some(failure) = inbox.wrong_password.clone() {
                inbox.queue.fail(&failure, &mut effects);
            }
            if !inbox.queue.has_work() {
                inbox.bell = None;
                return;
            }
            drop(inbox);
            drop(effects);
            if let Err(failure) = self.connect(bell).and_then(|()| self.serve(bell)) {
                let mut effects = Effects::default();
                let mut inbox = lock(&self.inbox);
                inbox.queue.fail(&failure, &mut effects);
                inbox.wrong_password =
                    (failure.kind == ErrorKind::WrongPassword).then_some(failure);
            }
        }
    }

    fn connect(&self, bell: &Bell) -> Result<(), Failure> {
        let abandoned = || {
            let mut inbox = lock(&self.inbox);
            inbox.demand == Demand::Closed
                || inbox.demand == Demand::Unwanted && !inbox.queue.has_work()
        };
        let interrupt = || if abandoned() { Err(closed()) } else { Ok(()) };
        let (pipe, shim) =
            self.settings
                .launcher
                .launch(self.name(), &self.identity, bell, &interrupt)?;
        let now = Instant::now();
        *lock(&self.connection) = Some(Connection {
            pipe,
            session: Session::new(shim.nonce, self.settings.timing.lease, now),
            shim,
            buffer: vec![0; *READ_BUFFER.start()],
            last_words: Vec::new(),
            opened_at: now,
            used_at: now,
            used: false,

            ending: None,
        });
        Ok(())
    }

    /// Serves the connection until it ends. An error means that another would fare no better.
    fn serve(&self, bell: &Bell) -> Result<(), Failure> {
        let mut expected = Instant::now();
        loop {
            let mut effects = Effects::default();
            let mut guard = lock(&self.connection);
            let Some(connection) = guard.as_mut() else {
                return Ok(());
            };
            if expected.elapsed() > Duration::from_secs(1) {
                connection.session.excuse(Instant::now());
            }
            let ready = connection.pump(self, &mut effects);
            let timer = connection.tick(self, &mut effects);

            if let Some(ended) = guard.take_if(|connection| connection.ending.is_some()) {
                drop(guard);
                return ended.close(self, effects);
            }
            drop(guard);
            drop(effects);
            // A caller's new run is not due for `MARGIN`, so it need not wake this thread.
            expected = timer.min(Instant::now() + MARGIN);
            if let Some(ready) = ready {
                bell.wait_or(ready, expected);
            }
        }
    }
}

impl Connection {
    /// Reads, admits and writes. Returns what to wait for, or `None` if there is more to do now.
    fn pump(&mut self, link: &Shared, effects: &mut Effects) -> Option<Readiness> {
        for _ in 0..ROUNDS {
            if self.ending.is_some() {
                return None;
            }
            match self.round(link, effects) {
                Ok(true) => {}
                Ok(false) => match self.pipe.readiness(self.session.out.len() > 0) {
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
        if self.session.is_busy() {
            self.used_at = now;
        } else if self.used && now >= later(self.opened_at, link.settings.timing.max_age) {
            self.ending = Some(Ending::Retired);
            return Ok(true);
        }
        let mut inbox = lock(&link.inbox);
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
        while self.session.out.len() > 0 {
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
    fn tick(&mut self, link: &Shared, effects: &mut Effects) -> Instant {
        let (now, timing) = (Instant::now(), link.settings.timing);
        let queued = self.session.out.queued();
        if let Err(failure) = self.session.tick(now, effects) {
            self.ending.get_or_insert(Ending::Lost(failure));
        }
        let mut inbox = lock(&link.inbox);
        let slot_due = inbox.queue.expire(timing.slot_timeout, now, effects);
        let idle = !self.session.is_busy() && !inbox.queue.has_work();
        let idle_due = later(self.used_at, timing.idle_timeout);
        if inbox.demand == Demand::Closed {
            let reason = Failure::new(ErrorKind::ConnectionLost, closed().message);
            self.ending.get_or_insert(Ending::Lost(reason));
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

    fn close(mut self, link: &Shared, mut effects: Effects) -> Result<(), Failure> {
        let finishing = self.session.has_finishing_runs();
        let mut verdict = Ok(());
        if let Some(Ending::Lost(cause)) = self.ending {
            tracing::info!(host = link.name(), %cause, "disconnected");
            self.session.abort(&cause, &mut effects);
            link.count_loss();
            if !self.used && lock(&link.inbox).demand != Demand::Closed {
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
