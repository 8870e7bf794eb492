//! A queue of requests for each host, and the threads that work through them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use bsup_host::fleet::{Chain, Tally};
use bsup_host::{Canceller, ErrorKind, Failure, Host, Outcome, Report};

use super::routes::Route;
use crate::descriptors;
use crate::error::{Error, Result};
use crate::flags::connect::Connector;
use crate::interrupt;
use crate::request::{Id, Step};
use crate::show::Console;
use crate::show::json::Record;

/// Reading pauses while this much is waiting, counting each request as its line and 1 KiB.
const MAX_WAITING_BYTES: usize = 128 << 20;
const OVERHEAD_BYTES: usize = 1024;

/// The most of a host's requests that its chain holds. It is more than a chain sends ahead.
const MAX_IN_CHAIN: usize = 128;

pub struct Queued {
    /// Its id, and what to run.
    pub request: Arc<(Id, Step)>,
    pub after_success: bool,
    pub number: u64,
    pub size: usize,
}

#[derive(Default)]
struct Lane {
    /// With each, the bad line that it depends on, if any.
    waiting: VecDeque<(Queued, Arc<Connector>, Option<u64>)>,
    /// Its worker has this while it is at work.
    idle: Option<Warm>,
    /// It is at work, or waits for a worker.
    busy: bool,
    /// When it last fell idle, on the count of such events.
    idle_since: u64,
    last_request: u64,
    last_bad_line: u64,
}

struct Warm {
    chain: Chain,
    host: Option<(Arc<Connector>, Host)>,
}

#[derive(Default)]
struct State {
    places: HashMap<(String, String), usize>,
    lanes: Vec<(Route, Lane)>,
    ready: VecDeque<usize>,
    /// Idle lanes that hold a connection, longest idle first.
    warm: BTreeMap<u64, usize>,
    idle_events: u64,
    workers: usize,
    busy_lanes: usize,
    waiting_bytes: usize,
    /// The last bad line that could have been meant for any host.
    last_bad_line: u64,
    had_bad_line: bool,
    tally: Tally,
    closed: bool,
    error: Option<Error>,
}

pub struct Lanes {
    pub canceller: Canceller,
    fanout: usize,
    state: Mutex<State>,
    has_work: Condvar,
    has_room: Condvar,
    is_done: Condvar,
    stdout: Mutex<Console>,
}

fn unpoisoned<T>(result: std::result::Result<T, PoisonError<T>>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn place_of(&mut self, route: &Route) -> usize {
        let key = (
            route.target.name.to_lowercase(),
            route.target.destination.to_string().to_lowercase(),
        );
        *self.places.entry(key).or_insert_with(|| {
            self.lanes.push((route.clone(), Lane::default()));
            self.lanes.len() - 1
        })
    }

    /// Closes the connections that have been idle longest, until the rest fit.
    fn make_room(&mut self) {
        let open = self.warm.len() + self.workers.min(self.busy_lanes);
        for _ in descriptors::room_for(open)..open {
            let oldest = self
                .warm
                .pop_first()
                .map(|(_, place)| &mut self.lanes[place].1);
            if let Some(warm) = oldest.and_then(|lane| lane.idle.as_mut()) {
                warm.chain.release();
                warm.host = None;
            }
        }
    }
}

impl Lanes {
    pub fn new(fanout: NonZeroUsize) -> Self {
        Self {
            canceller: Canceller::new(),
            fanout: fanout.get(),
            state: Mutex::default(),
            has_work: Condvar::new(),
            has_room: Condvar::new(),
            is_done: Condvar::new(),
            stdout: Mutex::new(Console::stdout()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// Queues a request, after waiting for room. Once the lanes are closed it is dropped.
    pub fn push(self: &Arc<Self>, route: &Route, queued: Queued) -> Result<()> {
        let full = |state: &mut State| state.waiting_bytes > MAX_WAITING_BYTES;
        let mut guard = unpoisoned(self.has_room.wait_while(self.state(), full));
        let state = &mut *guard;
        if state.closed {
            return Ok(());
        }
        let place = state.place_of(route);
        let lane = &mut state.lanes[place].1;
        let bad_line = lane.last_bad_line.max(state.last_bad_line);
        let broken = (queued.after_success && bad_line > lane.last_request).then_some(bad_line);
        lane.last_request = queued.number;
        state.waiting_bytes += queued.size + OVERHEAD_BYTES;
        lane.waiting
            .push_back((queued, Arc::clone(&route.connector), broken));
        if std::mem::replace(&mut lane.busy, true) {
            return Ok(());
        }
        state.warm.remove(&lane.idle_since);
        state.ready.push_back(place);
        state.busy_lanes += 1;
        if state.workers < state.busy_lanes.min(self.fanout) {
            let lanes = Arc::clone(self);
            match std::thread::Builder::new().spawn(move || lanes.work()) {
                Ok(_) => state.workers += 1,
                Err(error) if state.workers == 0 => {
                    state.busy_lanes -= 1;
                    return Err(Error::Local(format!("can't start a thread: {error}")));
                }
                Err(_) => {}
            }
        }
        drop(guard);
        self.has_work.notify_one();
        Ok(())
    }

    /// Answers a bad line. Whatever depends on it, on its hosts or on any if they are not known, is skipped.
    pub fn reject(&self, routes: Option<&[Route]>, number: u64, id: &Id, why: &str) -> Result<()> {
        let mut state = self.state();
        state.had_bad_line = true;
        for route in routes.into_iter().flatten() {
            let place = state.place_of(route);
            state.lanes[place].1.last_bad_line = number;
        }
        if routes.is_none() {
            state.last_bad_line = number;
        }
        drop(state);
        let host = if let Some([only]) = routes {
            &only.target.name
        } else {
            ""
        };
        let failure = Failure::new(ErrorKind::InvalidRequest, format!("line {number}: {why}"));
        let report = Report::new(host, Outcome::NotStarted, Some(failure));
        self.print(&Record::of_request(report, id, Some(number)))
    }

    fn print(&self, record: &Record) -> Result<()> {
        let line = record.to_line();
        unpoisoned(self.stdout.lock())
            .write(line)
            .inspect_err(|error| interrupt::for_lost_output(&self.canceller, error))
    }

    /// Takes no more requests.
    pub fn close(&self, why: Result<()>) {
        let mut state = self.state();
        state.closed = true;
        state.error = state.error.take().or(why.err());
        self.is_done.notify_one();
    }

    /// Waits until the lanes are closed and every request is answered, and gives the exit code.
    pub fn wait(&self) -> Result<u8> {
        let open = |state: &mut State| !state.closed || state.busy_lanes > 0;
        let mut state = unpoisoned(self.is_done.wait_while(self.state(), open));
        let usage = if state.had_bad_line { 2 } else { 0 };
        state
            .error
            .take()
            .map_or(Ok(state.tally.exit_code().max(usage)), Err)
    }

    fn work(&self) {
        let mut state = self.state();
        loop {
            state = match state.ready.pop_front() {
                Some(place) => self.serve(state, place),
                None => unpoisoned(self.has_work.wait(state)),
            };
        }
    }

    /// Works through one lane until it is empty.
    fn serve<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        place: usize,
    ) -> MutexGuard<'a, State> {
        let (route, lane) = &mut state.lanes[place];
        let target = route.target.clone();
        let fresh = || Warm {
            chain: Chain::new().cancel_on(&self.canceller),
            host: None,
        };
        let mut warm = lane.idle.take().unwrap_or_else(fresh);
        if warm.host.is_none() {
            state.make_room();
        }
        let mut unanswered = VecDeque::new();
        loop {
            // A request with other transport keys waits for the chain to empty, and gets its own host.
            while unanswered.len() < MAX_IN_CHAIN
                && let Some((queued, connector, bad_line)) = state.lanes[place]
                    .1
                    .waiting
                    .pop_front_if(|(_, connector, _)| unanswered.is_empty() || warm.uses(connector))
            {
                if !warm.uses(&connector) {
                    warm.host = None;
                }
                let (_, host) = warm
                    .host
                    .get_or_insert_with(|| (Arc::clone(&connector), connector.host(&target)));
                let command = queued.request.1.on(host);
                match bad_line {
                    Some(number) => {
                        let reason =
                            format!("not attempted, because line {number} was bad; mend it");
                        warm.chain.push_skipped(command, &reason);
                    }
                    None => warm.chain.push(command, queued.after_success),
                }
                unanswered.push_back(queued);
            }
            let Some(queued) = unanswered.pop_front() else {
                break;
            };
            drop(state);
            let report = warm
                .chain
                .next_report(|_, _| ())
                .expect("the chain holds this request");
            self.state().tally.add(&report);
            if let Err(error) = self.print(&Record::of_request(report, &queued.request.0, None)) {
                self.close(Err(error));
            }
            state = self.state();
            state.waiting_bytes -= queued.size + OVERHEAD_BYTES;
            self.has_room.notify_one();
        }
        state.idle_events += 1;
        let now = state.idle_events;
        state.warm.insert(now, place);
        let lane = &mut state.lanes[place].1;
        (lane.idle, lane.busy, lane.idle_since) = (Some(warm), false, now);
        state.busy_lanes -= 1;
        if state.closed {
            self.is_done.notify_one();
        }
        state
    }
}

impl Warm {
    fn uses(&self, connector: &Arc<Connector>) -> bool {
        self.host
            .as_ref()
            .is_some_and(|(own, _)| Arc::ptr_eq(own, connector))
    }
}
