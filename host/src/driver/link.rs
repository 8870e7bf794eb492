//! One identity's queue of runs for a host, and the task that keeps its connection.
//!
//! The task connects, waits on the pipe and runs the timers. A caller that finds the connection
//! free does its own I/O, which saves a command the wake-up of that task.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use event_listener::Event;

use super::at_exit::{self, Borrower};
use super::connection::Connection;
use super::queue::{Queue, QueuedRun};
use super::reconnect::Reconnector;
use super::run::Stage;
use super::settings::HostSettings;
use super::tasks::{Wakeups, then_wake};
use crate::launch::{Attempt, Begun, Launched, cancelled};
use crate::lock::lock;
use crate::report::{ErrorKind, Failure};
use crate::request::Identity;
use crate::session::MARGIN;
use crate::time::later;
use crate::wait::{self, Bell, Readiness, blocking, give_way};

/// Chains may hold this many slots with steps that are sent ahead. The rest are for running.
const MAX_SENT_AHEAD: usize = bsup::MAX_RUNS / 2;

/// A task that wakes this late takes it that the process was suspended.
const SUSPENSION: Duration = Duration::from_secs(1);

/// How long a goodbye may wait for room in the pipe.
const GOODBYE_PATIENCE: Duration = Duration::from_millis(500);

/// Keeps a connection available. Once this is dropped, it closes after its runs have ended.
pub(crate) struct Link(Arc<LinkState>);

struct LinkState {
    settings: Arc<HostSettings>,
    identity: Identity,
    connection: Mutex<Option<Connection>>,
    control: Mutex<TaskControl>,
    queue: Mutex<Queue>,
    sent_ahead: AtomicUsize,
    task_ended: Event,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    #[default]
    Wanted,
    /// Nobody can start another run.
    Unwanted,
    /// The connection is to close now, whatever is running. A later run gets a new one.
    HungUp,
    /// As `HungUp`, and no later run starts.
    Closed,
}

/// What callers and the task tell each other.
#[derive(Default)]
struct TaskControl {
    demand: Demand,
    /// Wakes the task, for as long as there is one.
    bell: Option<Bell>,
    /// When the connection that is open becomes too old.
    expires_at: Option<Instant>,
    /// Why no login may be tried again.
    final_failure: Option<Failure>,
}

/// Allows one step of a chain to wait on the target.
pub(super) struct SendAheadPermit(Arc<LinkState>);

impl Drop for SendAheadPermit {
    fn drop(&mut self) {
        self.0.sent_ahead.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Link {
    pub(crate) fn new(settings: Arc<HostSettings>, identity: Identity) -> Self {
        let shared = Arc::new(LinkState {
            settings,
            identity,
            connection: Mutex::default(),
            control: Mutex::default(),
            queue: Mutex::default(),
            sent_ahead: AtomicUsize::new(0),
            task_ended: Event::new(),
        });
        if shared.settings.launcher.persistence.is_some() {
            at_exit::give_back(Arc::<LinkState>::downgrade(&shared));
        }
        Self(shared)
    }

    pub(super) fn settings(&self) -> &HostSettings {
        &self.0.settings
    }

    /// Whether the connection is past its maximum age, so that new runs need another link.
    /// Otherwise runs that overlap would keep it open for ever.
    pub(crate) fn is_too_old(&self) -> bool {
        lock(&self.0.control)
            .expires_at
            .is_some_and(|at| Instant::now() >= at)
    }

    /// Whether no run is here, waiting or running.
    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_idle(&lock(&self.0.connection))
    }

    pub(super) fn permit_sending_ahead(&self) -> Option<SendAheadPermit> {
        let taken = self.0.sent_ahead.fetch_add(1, Ordering::Relaxed);
        Some(SendAheadPermit(Arc::clone(&self.0))).filter(|_| taken < MAX_SENT_AHEAD)
    }

    /// Closes the connection at once, and for good.
    pub(crate) fn close(&self) {
        self.0.lower_demand(Demand::Closed);
    }

    /// Closes the connection that is open now, and leaves its runs to the target.
    pub(super) fn hang_up(&self) {
        self.0.lower_demand(Demand::HungUp);
    }

    /// Waits until the link has no connection and no task.
    pub(crate) fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        let shared = Arc::clone(&self.0);
        async move {
            let ended = shared.task_ended.listen();
            if lock(&shared.control).bell.is_some() {
                ended.await;
            }
        }
    }

    pub(super) fn enqueue(&self, queued: QueuedRun) {
        then_wake(|wakeups| {
            let mut control = lock(&self.0.control);
            let mut queue = lock(&self.0.queue);
            queued.run.state().advance(Stage::Queued, wakeups);
            queue.push(queued);
            if control.bell.is_some() {
                drop((queue, control));
                return self.0.pump_or_ring(wakeups);
            }
            if queue.has_work()
                && let Err(failure) = self.start_task(&mut control)
            {
                queue.fail(&failure, wakeups);
            }
        });
    }

    fn start_task(&self, control: &mut TaskControl) -> Result<(), Failure> {
        if control.demand == Demand::HungUp {
            control.demand = Demand::Wanted;
        }
        control.obstacle().map_or(Ok(()), Err)?;
        let exhausted = |error| {
            let reason = format!(
                "can't open a connection: {error}; raise this process's limits, or lower the fan-out"
            );
            Failure::new(ErrorKind::Connect, reason)
        };
        let (shared, bell) = (Arc::clone(&self.0), Bell::new().map_err(exhausted)?);
        // A local shim is started by the caller's thread, so that it has the caller's present state.
        let begun = shared
            .settings
            .launcher
            .is_local()
            .then(|| blocking(shared.begin(Logins::Any)));
        let theirs = bell.clone();
        wait::spawn(async move { shared.run_task(&theirs, begun).await }).map_err(exhausted)?;
        control.bell = Some(bell);
        Ok(())
    }

    /// Has the connection act on a change to one of its runs.
    pub(super) fn nudge(&self) {
        then_wake(|wakeups| self.0.pump_or_ring(wakeups));
    }

    /// As [`nudge`](Self::nudge), leaving the work to the link's task.
    pub(super) fn ring(&self) {
        self.0.ring();
    }
}

/// An idle link takes leave of its shim here, on the thread that drops it.
///
/// The link's task can't do that in its place. The process may exit or exec before the task wakes,
/// and a call that follows the drop must find the shim at the broker.
///
/// It waits for the connection's lock, which others hold only for a turn of I/O. It then writes
/// a few frames, without waiting for room, and sends the broker one short message that needs no
/// answer. That send could wait only on a full socket, and for at most 5 s.
impl Drop for Link {
    fn drop(&mut self) {
        self.0.leave_if_idle();
        self.0.lower_demand(Demand::Unwanted);
    }
}

impl Borrower for LinkState {
    /// Gives an idle shim to its broker, or else says goodbye to it, on the calling thread.
    fn leave_if_idle(&self) {
        let mut connection = lock(&self.connection);
        let is_idle = self.is_idle(&connection);
        if let Some(open) = connection.as_mut().filter(|_| is_idle) {
            if self.may_persist() {
                open.give_to_broker();
            }
            if self.settings.runs_go_on() {
                open.say_goodbye(Duration::ZERO);
            }
        }
    }
}

impl TaskControl {
    /// Why no connection may be opened.
    fn obstacle(&self) -> Option<Failure> {
        let closed = (self.demand >= Demand::HungUp).then(cancelled);
        closed.or_else(|| self.final_failure.clone())
    }
}

/// Which logins a new connection may use.
#[derive(Clone, Copy, PartialEq)]
enum Logins {
    Any,
    /// What the broker gave us was dead, so its other shims and its login are suspect too.
    New,
}

/// What the task does after one turn at the connection.
enum Next {
    /// Waits for these descriptors, if any are given, until this time at the latest.
    Continue(Option<Readiness>, Instant),
    /// Nobody needs the connection any more.
    Retire,
    Lose(Failure),
}

impl LinkState {
    fn is_idle(&self, connection: &Option<Connection>) -> bool {
        let is_busy = connection
            .as_ref()
            .is_some_and(|open| open.session.is_busy());
        !is_busy && !lock(&self.queue).has_work()
    }

    fn lower_demand(&self, demand: Demand) {
        let mut control = lock(&self.control);
        control.demand = control.demand.max(demand);
        control.bell.iter().for_each(Bell::ring);
    }

    fn ring(&self) {
        lock(&self.control).bell.iter().for_each(Bell::ring);
    }

    fn pump_or_ring(&self, wakeups: &mut Wakeups) {
        let handled = self.connection.try_lock().is_ok_and(|mut connection| {
            connection.as_mut().is_some_and(|open| {
                let waits = open.pump(&self.queue, wakeups).is_some();
                waits && !open.congested && open.session.is_busy() && !lock(&self.queue).has_work()
            })
        });
        if !handled {
            self.ring();
        }
    }

    async fn begin(&self, logins: Logins) -> Result<Begun, Failure> {
        let settings = &self.settings;
        let oldest = SystemTime::now().checked_sub(settings.timing.max_age);
        let attempt = Attempt {
            oldest_login: match logins {
                Logins::New => SystemTime::now(),
                Logins::Any => oldest.unwrap_or(SystemTime::UNIX_EPOCH),
            },
            may_log_in: true,
            may_use_broker: !settings.timing.connects_once,
            hurry: None,
        };
        // A login's state is large, and a connection outlasts it.
        Box::pin((settings.launcher).begin(&settings.name, &self.identity, attempt)).await
    }

    /// Whether an idle shim may go to the broker. It may not once the caller has closed the
    /// connection, since that caller expects the shim to exit.
    fn may_persist(&self) -> bool {
        lock(&self.control).demand < Demand::HungUp
    }

    /// Connects and serves, for as long as runs are waiting.
    async fn run_task(&self, bell: &Bell, mut begun: Option<Result<Begun, Failure>>) {
        let wanted = || match lock(&self.control).demand {
            Demand::Wanted => true,
            Demand::Unwanted => lock(&self.queue).has_work(),
            Demand::HungUp | Demand::Closed => false,
        };
        let mut logins = Logins::Any;
        loop {
            let served = async {
                let begun = match begun.take() {
                    Some(begun) => begun?,
                    None => self.begin(logins).await?,
                };
                let launched = self.settings.launcher.complete(begun, bell, &wanted);
                self.serve(launched.await?, bell, &mut logins).await
            };
            let served = served.await;
            if !then_wake(|wakeups| self.goes_on_after(served, wakeups)) {
                self.task_ended.notify(usize::MAX);
                return;
            }
        }
    }

    /// Ends the waiting runs if another login would fare no better. Returns whether any are left.
    fn goes_on_after(&self, served: Result<(), Failure>, wakeups: &mut Wakeups) -> bool {
        let (mut control, mut queue) = (lock(&self.control), lock(&self.queue));
        let failure = served.err();
        // Sending a rejected password again could lock the account.
        control.final_failure = failure
            .clone()
            .filter(|it| it.kind == ErrorKind::WrongPassword);
        if self.settings.timing.connects_once {
            let ended = Failure::new(
                ErrorKind::Placement,
                "the shim ended before its work was done",
            );
            control.final_failure = failure.clone().or(Some(ended));
        }
        if let Some(failure) = failure.or(control.obstacle()) {
            queue.fail(&failure, wakeups);
        }
        control.bell.take_if(|_| !queue.has_work());
        control.bell.is_some()
    }

    /// Serves one connection until it ends. An error means that another would fare no better.
    async fn serve(
        &self,
        launched: Launched,
        bell: &Bell,
        logins: &mut Logins,
    ) -> Result<(), Failure> {
        let (login, is_brokered) = (launched.login.took, launched.loan.is_some());
        let connection = Connection::new(&self.settings, launched);
        // The expiry is set first, since a caller's thread may use the connection as soon as it is
        // stored.
        lock(&self.control).expires_at = Some(connection.expires_at);
        *lock(&self.connection) = Some(connection);
        let mut reconnector = Reconnector::new(&self.settings, &self.identity, bell, login);
        let (opened_at, mut wake_at) = (Instant::now(), Instant::now());
        let cause = loop {
            let next = then_wake(|wakeups| {
                let mut guard = lock(&self.connection);
                let connection = guard.as_mut().expect("only this task takes it");
                if wake_at.elapsed() > SUSPENSION {
                    connection
                        .session
                        .extend_after_suspend(Instant::now(), reconnector.patience);
                    reconnector.extend_after_suspend(wake_at.elapsed());
                }
                self.take_turn(connection, &mut reconnector, (opened_at, bell), wakeups)
            });
            match next {
                Next::Continue(ready, timer) => {
                    // A run that a caller's thread sends can't be overdue sooner than `MARGIN` from
                    // then. This task wakes at least that often, so the caller need not wake it.
                    wake_at = timer.clamp(Instant::now(), Instant::now() + MARGIN);
                    match ready {
                        Some(ready) => bell.wait_or(ready, wake_at).await,
                        None => give_way().await,
                    }
                }
                Next::Retire => break None,
                Next::Lose(cause) => break Some(cause),
            }
        };
        let refusal = reconnector.refusal.take();
        drop(reconnector);
        let ended = self.end_connection(cause).await;
        // What the broker kept may have died meanwhile. The runs that wait get one new login.
        if is_brokered && ended.is_err() && *logins == Logins::Any {
            *logins = Logins::New;
            return Ok(());
        }
        *logins = Logins::Any;
        ended.and(refusal.map_or(Ok(()), Err))
    }

    fn take_turn(
        &self,
        connection: &mut Connection,
        reconnector: &mut Reconnector,
        (opened_at, bell): (Instant, &Bell),
        wakeups: &mut Wakeups,
    ) -> Next {
        let (demand, timing) = (lock(&self.control).demand, self.settings.timing);
        if demand >= Demand::HungUp {
            lock(&self.queue).fail(&cancelled(), wakeups);
            // One last pump sends any cancel that came just before the hang-up.
            connection.pump(&self.queue, wakeups);
            return Next::Retire;
        }
        let ready = connection.pump(&self.queue, wakeups);
        connection.tend_lanes(&self.settings, &self.identity, bell);
        let now = Instant::now();
        let session_timer = connection.tick(now, wakeups);
        let mut queue = lock(&self.queue);
        let slot_timer = queue.expire(timing.slot_timeout, now, wakeups);
        let idle = !connection.session.is_busy() && !queue.has_work();
        drop(queue);
        let idle_timer = later(connection.used_at.unwrap_or(opened_at), timing.idle_timeout);
        if connection.is_expired(now) || idle && (demand == Demand::Unwanted || now >= idle_timer) {
            return Next::Retire;
        }
        match reconnector.mend(connection, now) {
            Ok(retry_timer) => {
                let timers = [slot_timer, idle.then_some(idle_timer), retry_timer];
                Next::Continue(
                    ready,
                    timers
                        .into_iter()
                        .flatten()
                        .fold(session_timer, Instant::min),
                )
            }
            Err(cause) => Next::Lose(cause),
        }
    }

    async fn end_connection(&self, lost: Option<Failure>) -> Result<(), Failure> {
        let mut connection = lock(&self.connection)
            .take()
            .expect("only this task takes it");
        lock(&self.control).expires_at = None;
        let runs_go_on = connection.session.has_runs_that_go_on();
        if lost.is_none() {
            if self.may_persist() {
                connection.give_to_broker();
            }
            connection.say_goodbye(GOODBYE_PATIENCE);
        }
        let closed = || Failure::new(ErrorKind::ConnectionLost, cancelled().message);
        let lanes = std::mem::take(&mut connection.lanes);
        let pipe = connection.take_pipe();
        let cause = lost.clone().unwrap_or_else(closed);
        then_wake(|wakeups| connection.abandon_runs(&cause, wakeups));
        // Dropping a pipe may kill the shim, or cut the goodbye off on its way.
        match pipe {
            Some(pipe) if runs_go_on || lost.is_none() && self.settings.runs_go_on() => {
                let closing_lanes = lanes.release();
                pipe.release().await;
                for closing in closing_lanes {
                    closing.await;
                }
            }
            pipe => drop((pipe, lanes)),
        }
        let Some(cause) = lost else { return Ok(()) };
        tracing::info!(host = self.settings.name, %cause, "disconnected");
        if connection.used_at.is_none() {
            let reason = format!("{cause}, as soon as the shim had started; try again");
            return Err(Failure::new(ErrorKind::Connect, reason));
        }
        Ok(())
    }
}
