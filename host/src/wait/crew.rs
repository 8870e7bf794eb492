//! The threads that many tasks share. They exist only while there are such tasks.
//!
//! There is a worker for each core. A task may block its worker, as it does for a prompt or a slow
//! disk, and that must not hold up another host's heartbeat. So an overseer, which runs no task,
//! keeps the deadlines and hires more workers whenever all are stuck.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::parked::Parked;
use super::readiness::Bell;
use super::task::{Relief, Task, Wait, take_turn};
use crate::lock::lock;
use crate::platform::{Poller, ThreadId};

/// Workers that have begun no turn for this long are stuck, unless one only waits for a CPU.
const STUCK_ASLEEP: Duration = Duration::from_millis(10);
/// After this long, workers count as stuck even if one of them is runnable.
const STUCK_AWAKE: Duration = Duration::from_millis(500);

/// A worker beyond the usual number leaves once it has been idle for this long.
const LINGER: Duration = Duration::from_secs(1);

static CREW: Mutex<Weak<Crew>> = Mutex::new(Weak::new());

struct Crew {
    cores: usize,
    poller: Poller,
    /// Wakes idle workers. It rings for as long as a queue has a task, and once the last task has
    /// ended.
    bell: Bell,
    state: Mutex<CrewState>,
    /// Wakes the overseer.
    alarm: Condvar,
}

struct CrewState {
    /// All that have not ended. Once this falls to zero, the crew takes no more.
    tasks: usize,
    parked: Parked,
    /// Tasks whose waits are over.
    ready: VecDeque<Task>,
    /// Tasks that have yet to start. One of them, and one from `giving_way`, becomes ready each
    /// time that the poller reports the bell, which it does after all other ready descriptors. So
    /// logins in progress come before new ones, and neither kind starves.
    new: VecDeque<Task>,
    giving_way: VecDeque<Task>,
    workers: usize,
    /// Those of the workers that are not in a turn.
    idle: usize,
    threads: Vec<ThreadId>,
    /// When a turn last began, or workers were hired.
    moved_at: Instant,
    /// When the overseer wakes by itself, if it does.
    next_look: Option<Instant>,
}

pub(super) fn add(task: Task) -> io::Result<()> {
    let mut current = lock(&CREW);
    if let Some(crew) = current.upgrade()
        && let state = &mut *lock(&crew.state)
        && state.tasks > 0
    {
        crew.admit(task, state);
        return Ok(());
    }
    let crew = Arc::new(Crew::new()?);
    // If a later step fails, the crew has no task, so any thread that did start exits once it gets
    // this lock.
    let state = &mut *lock(&crew.state);
    crew.start_thread("bsup-overseer", Crew::oversee)?;
    crew.hire(state)?;
    crew.admit(task, state);
    *current = Arc::downgrade(&crew);
    Ok(())
}

impl Crew {
    fn new() -> io::Result<Self> {
        let (poller, bell) = (Poller::new()?, Bell::new()?);
        poller.watch_always(&bell.0.heard)?;
        let state = CrewState {
            tasks: 0,
            parked: Parked::default(),
            ready: VecDeque::new(),
            new: VecDeque::new(),
            giving_way: VecDeque::new(),
            workers: 0,
            idle: 0,
            threads: Vec::new(),
            moved_at: Instant::now(),
            next_look: None,
        };
        Ok(Self {
            cores: thread::available_parallelism().map_or(1, usize::from),
            poller,
            bell,
            state: state.into(),
            alarm: Condvar::new(),
        })
    }

    /// This worker is about to block, so another must be free.
    fn relieve(self: &Arc<Self>) {
        let state = &mut *lock(&self.state);
        if state.idle == 0 && state.workers < state.tasks {
            // If that fails, the overseer tries again.
            let _ = self.hire(state);
        }
    }

    fn admit(&self, task: Task, state: &mut CrewState) {
        state.tasks += 1;
        state.new.push_back(task);
        self.bell.ring();
    }

    fn hire(self: &Arc<Self>, state: &mut CrewState) -> io::Result<()> {
        self.start_thread("bsup-worker", Self::work)?;
        state.workers += 1;
        state.idle += 1;
        Ok(())
    }

    fn start_thread(self: &Arc<Self>, name: &str, job: fn(Arc<Self>)) -> io::Result<()> {
        let (crew, thread) = (Arc::clone(self), thread::Builder::new().name(name.into()));
        thread.spawn(move || job(crew)).map(drop)
    }

    fn work(self: Arc<Self>) {
        let crew = Arc::clone(&self);
        let relief: Relief = Arc::new(move || crew.relieve());
        let (id, mut state) = (ThreadId::current(), lock(&self.state));
        state.threads.push(id);
        while state.tasks > 0 {
            if let Some(task) = state.ready.pop_front() {
                self.begin_turn(&mut state);
                drop(state);
                let waiting = take_turn(task, &relief);
                state = lock(&self.state);
                self.end_turn(waiting, &mut state);
                continue;
            }
            drop(state);
            let reported = self.poller.next(LINGER);
            state = lock(&self.state);
            match reported {
                Some(fd) if fd == self.bell.0.heard.as_raw_fd() => self.answer_bell(&mut state),
                Some(fd) => {
                    while let Some(task) = state.parked.take_waiter(fd) {
                        state.ready.push_back(task);
                    }
                    if state.ready.len() > 1 {
                        self.bell.ring();
                    }
                }
                None if state.workers > self.cores && state.idle > 1 => break,
                None => {}
            }
        }
        state.threads.retain(|other| *other != id);
        state.workers -= 1;
        state.idle -= 1;
    }

    fn answer_bell(&self, state: &mut CrewState) {
        state.ready.extend(state.giving_way.pop_front());
        state.ready.extend(state.new.pop_front());
        let queued = state.ready.len() + state.new.len() + state.giving_way.len();
        // This worker takes one task itself.
        if state.tasks > 0 && queued <= 1 {
            self.bell.silence();
        }
    }

    fn begin_turn(self: &Arc<Self>, state: &mut CrewState) {
        state.idle -= 1;
        state.moved_at = Instant::now();
        if state.idle == 0 && state.workers < self.cores.min(state.tasks) {
            let _ = self.hire(state);
        }
        if state.idle == 0 {
            self.have_overseer_look(state.moved_at + STUCK_ASLEEP, state);
        }
    }

    fn end_turn(&self, waiting: Option<(Task, Wait)>, state: &mut CrewState) {
        state.idle += 1;
        match waiting {
            Some((task, wait)) if wait.deadline <= Instant::now() => {
                state.giving_way.push_back(task);
                self.bell.ring();
            }
            Some((task, wait)) => state.parked.add(task, wait, &self.poller),
            None => state.tasks -= 1,
        }
        if state.tasks == 0 {
            self.bell.ring();
            self.alarm.notify_one();
        } else if let Some(deadline) = state.parked.next_deadline() {
            self.have_overseer_look(deadline, state);
        }
    }

    fn have_overseer_look(&self, at: Instant, state: &mut CrewState) {
        if state.next_look.is_none_or(|planned| at < planned) {
            state.next_look = Some(at);
            self.alarm.notify_one();
        }
    }

    fn oversee(self: Arc<Self>) {
        let mut state = lock(&self.state);
        while state.tasks > 0 {
            let now = Instant::now();
            while let Some(task) = state.parked.take_overdue(now) {
                // An overdue task may owe its host a heartbeat, so it goes to the front.
                state.ready.push_front(task);
                self.bell.ring();
            }
            if state.is_stuck(now) {
                // Whatever has stopped these workers is likely to stop as many again.
                let wanted = state.tasks.min(2 * state.workers);
                while state.workers < wanted && self.hire(&mut state).is_ok() {}
                state.moved_at = now;
            }
            let check = (state.idle == 0).then_some(now + STUCK_ASLEEP);
            state.next_look = check.into_iter().chain(state.parked.next_deadline()).min();
            let pause = state.next_look.map_or(Duration::MAX, |at| at - now);
            let waited = self.alarm.wait_timeout(state, pause);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl CrewState {
    fn is_stuck(&self, now: Instant) -> bool {
        // On a busy machine, more threads would only wait for the same CPUs.
        let is_any_awake = || self.threads.iter().any(|thread| thread.is_runnable());
        let still_for = now.saturating_duration_since(self.moved_at);
        self.idle == 0 && (still_for >= STUCK_AWAKE || still_for >= STUCK_ASLEEP && !is_any_awake())
    }
}
