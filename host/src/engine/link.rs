//! One identity's connection to a host, and the thread that keeps it.
//!
//! The thread connects, waits on the pipe and runs the timers. A caller that finds the connection
//! free does its own I/O, which saves a command the wake-up of that thread.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::flight::MARGIN;
use super::queue::Queue;
use super::{Effects, Run, later};
use crate::handles::host::Settings;
use crate::launch::Route;
use crate::transport::Bell;
use crate::{ErrorKind, Failure, Identity, Shims, lock};

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) lease: Option<Duration>,
    pub(crate) slot_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_age: Duration,
    /// No second connection takes the place of the first, however that ends.
    pub(crate) connects_once: bool,
}

impl Timing {
    pub(crate) fn for_route(route: &Route) -> Self {
        Self {
            lease: (!route.is_local()).then_some(Duration::from_secs(60)),
            slot_timeout: Duration::from_secs(10 * 60),
            idle_timeout: Duration::from_secs(5 * 60),
            max_age: Duration::from_secs(60 * 60),
            connects_once: false,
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
pub(super) enum Demand {
    #[default]
    Wanted,
    /// Nobody can start another run.
    Unwanted,
    /// It is to close now, whatever is running.
    Closed,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) queue: Queue,
    pub(super) demand: Demand,
    /// Wakes the thread, for as long as that serves this inbox.
    bell: Option<Bell>,
    thread: Option<JoinHandle<()>>,
    /// When the connection that is open becomes too old.
    expires_at: Option<Instant>,
    /// Sending a rejected password again could lock the account.
    wrong_password: Option<Failure>,
}

impl Inbox {
    pub(super) fn is_too_old(&self, now: Instant) -> bool {
        self.expires_at.is_some_and(|at| now >= at)
    }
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

    /// Whether new runs belong on another link. Runs that overlap would keep this one for ever.
    pub(crate) fn is_too_old(&self) -> bool {
        self.0.inbox().is_too_old(Instant::now())
    }

    /// Has the connection close at once. Returns the thread to wait for.
    pub(crate) fn disconnect(&self) -> Option<JoinHandle<()>> {
        self.0.lower_demand(Demand::Closed);
        self.0.inbox().thread.take()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.lower_demand(Demand::Unwanted);
    }
}

pub(super) fn closed() -> Failure {
    Failure::new(ErrorKind::Cancelled, "the caller closed the connection")
}

impl Shared {
    pub(super) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) fn timing(&self) -> Timing {
        self.settings.timing
    }

    pub(super) fn inbox(&self) -> MutexGuard<'_, Inbox> {
        lock(&self.inbox)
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
        let mut inbox = self.inbox();
        inbox.demand = inbox.demand.max(demand);
        inbox.bell.iter().for_each(Bell::ring);
    }

    pub(super) fn enqueue(self: &Arc<Self>, run: &Arc<Run>, effects: &mut Effects) {
        let mut inbox = self.inbox();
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
                ready.is_some() && !connection.has_unwritten()
            })
        });
        if !handled {
            self.ring();
        }
    }

    /// Closes the connection that is open now, whatever is running.
    pub(super) fn sever(&self) {
        lock(&self.connection)
            .iter_mut()
            .for_each(Connection::sever);
        self.ring();
    }

    /// Has the thread act on a change.
    pub(super) fn ring(&self) {
        self.inbox().bell.iter().for_each(Bell::ring);
    }

    /// The thread's life: connect and serve, for as long as runs are waiting.
    fn keep(&self, bell: &Bell) {
        loop {
            let mut effects = Effects::default();
            let mut inbox = self.inbox();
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
            let served = self.connect(bell).and_then(|()| self.serve(bell));
            if self.timing().connects_once {
                let ended = Failure::new(
                    ErrorKind::Placement,
                    "the shim ended before its work was done",
                );
                self.inbox().wrong_password = Some(served.err().unwrap_or(ended));
            } else if let Err(failure) = served {
                let mut effects = Effects::default();
                let mut inbox = self.inbox();
                inbox.queue.fail(&failure, &mut effects);
                inbox.wrong_password =
                    (failure.kind == ErrorKind::WrongPassword).then_some(failure);
            }
        }
    }

    fn connect(&self, bell: &Bell) -> Result<(), Failure> {
        let abandoned = || {
            let mut inbox = self.inbox();
            inbox.demand == Demand::Closed
                || inbox.demand == Demand::Unwanted && !inbox.queue.has_work()
        };
        let interrupt = || if abandoned() { Err(closed()) } else { Ok(()) };
        let (pipe, shim) =
            self.settings
                .launcher
                .launch(self.name(), &self.identity, bell, &interrupt)?;
        // First, since a caller's thread may use the connection as soon as it is there.
        self.inbox().expires_at = Some(later(Instant::now(), self.timing().max_age));
        *lock(&self.connection) = Some(Connection::new(pipe, shim, self.timing()));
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
                connection.excuse();
            }
            let ready = connection.pump(self, &mut effects);
            let timer = connection.tick(self, &mut effects);

            if let Some(ended) = guard.take_if(|connection| connection.has_ended()) {
                drop(guard);
                self.inbox().expires_at = None;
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
