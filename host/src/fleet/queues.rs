//! Requests that arrive over time: each host's run in order, and several hosts work at once.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::task::Poll;

use futures_util::stream;
use futures_util::task::AtomicWaker;

use super::chain::WINDOW;
use super::{Chain, Fleet, Hold, Plan, Pool};
use crate::{Host, OutputStream, Report, lock};

/// A request in [`HostQueues`]. It becomes a command only as its turn nears.
pub trait Queued {
    /// What tells apart the ways of reaching one machine. Each gets connections of its own.
    type Route: Clone + Eq + Hash;

    /// The way that this request takes.
    fn route(&self) -> Self::Route;

    /// A host for that route, if the pool has none.
    fn host(&self) -> Host;

    /// Pushes exactly one command, for `host`.
    fn add_to(&self, chain: &mut Chain, host: &Host);

    /// Takes some of that command's output, if its chain is [live](Chain::live).
    fn output(&mut self, _stream: OutputStream, _bytes: &[u8]) {}
}

/// A queue of requests for each machine `K`, over connections that stay warm in a [`Pool`].
///
/// Any thread may [`push`](Self::push) while one [serves](Self::serve). The caller bounds how much
/// is waiting.
pub struct HostQueues<K, T: Queued> {
    state: Mutex<QueuesState<K, T>>,
    fleet: Fleet,
    server: AtomicWaker,
}

struct QueuesState<K, T: Queued> {
    queues: HashMap<K, Queue<T>>,
    /// Machines that have requests, and wait for their turn.
    ready: VecDeque<K>,
    /// How many machines are ready or at work.
    busy: usize,
    pool: Pool<(K, T::Route)>,
    closed: bool,
}

struct Queue<T> {
    waiting: VecDeque<T>,
    /// It is among the ready ones, or at work.
    busy: bool,
    /// Between turns, this remembers how the last request ended.
    chain: Option<Chain>,
}

impl<K: Clone + Eq + Hash, T: Queued> HostQueues<K, T> {
    /// Empty queues, which work on up to `fanout` machines at once and take their hosts from `pool`.
    pub fn new(fanout: NonZeroUsize, pool: Pool<(K, T::Route)>) -> Self {
        let state = Mutex::new(QueuesState {
            queues: HashMap::new(),
            ready: VecDeque::new(),
            busy: 0,
            pool,
            closed: false,
        });
        let fleet = Fleet::new(Plan {
            fanout,
            ..Plan::default()
        });
        let server = AtomicWaker::new();
        Self {
            state,
            fleet,
            server,
        }
    }

    /// Queues `request` behind `machine`'s others. Once the queues are closed, it is handed back.
    pub fn push(&self, machine: K, request: T) -> Result<(), T> {
        let mut state = lock(&self.state);
        if state.closed {
            return Err(request);
        }
        let queue = state.queues.entry(machine.clone()).or_insert(Queue {
            waiting: VecDeque::new(),
            busy: false,
            chain: None,
        });
        queue.waiting.push_back(request);
        if !std::mem::replace(&mut queue.busy, true) {
            state.busy += 1;
            state.ready.push_back(machine);
            drop(state);
            self.server.wake();
        }
        Ok(())
    }

    /// Takes no more requests.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.server.wake();
    }

    /// Closes the queues, and drops the requests that are not yet in a chain, unanswered.
    pub fn abandon(&self) {
        self.close();
        for queue in lock(&self.state).queues.values_mut() {
            queue.waiting.clear();
        }
    }

    /// Puts off the requests that are not yet in a chain, until the hold is dropped.
    pub fn hold(&self) -> Hold {
        self.fleet.hold()
    }

    /// Works until the queues are closed and `answer` has had every request with its report.
    ///
    /// `new_chain` makes each machine's chain, and so says what cancels it and whether it is live.
    pub async fn serve(&self, new_chain: impl Fn() -> Chain, answer: impl Fn(T, Report)) {
        let ready = stream::poll_fn(|context| {
            self.server.register(context.waker());
            let mut state = lock(&self.state);
            match state.ready.pop_front() {
                None if !state.closed || state.busy > 0 => Poll::Pending,
                machine => Poll::Ready(machine),
            }
        });
        let work = |_, machine| {
            let kept = lock(&self.state).queue(&machine).chain.take();
            Some(self.work_through(machine, kept.unwrap_or_else(&new_chain), &answer))
        };
        self.fleet.schedule(usize::MAX, ready, drop, work).await;
    }

    /// Answers one machine's requests until it has none, or the queues are held. It always returns
    /// true, so that the scheduler counts no failure.
    async fn work_through(&self, machine: K, mut chain: Chain, answer: impl Fn(T, Report)) -> bool {
        let mut unanswered = VecDeque::new();
        loop {
            let (mut request, key) = {
                let mut state = lock(&self.state);
                // The chain gets more than it sends ahead, so that it sees which accounts come next.
                while unanswered.len() < 2 * WINDOW
                    && !self.fleet.is_held()
                    && let Some(request) = state.queue(&machine).waiting.pop_front()
                {
                    let key = (machine.clone(), request.route());
                    request.add_to(&mut chain, &state.lend(&key, &request));
                    unanswered.push_back((request, key));
                }
                let Some(oldest) = unanswered.pop_front() else {
                    state.end_turn(machine, chain);
                    return true;
                };
                oldest
            };
            let output = |stream, bytes: &[u8]| request.output(stream, bytes);
            let report = chain.next_report_async(output).await;
            lock(&self.state).pool.give_back(&key);
            answer(request, report.expect("each request pushed a command"));
        }
    }
}

impl<K, T: Queued> fmt::Debug for HostQueues<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("HostQueues");
        // The methods of `Queued` are called under this lock, and one of them may be the caller.
        if let Ok(state) = self.state.try_lock() {
            shown
                .field("busy", &state.busy)
                .field("closed", &state.closed);
        }
        shown.finish_non_exhaustive()
    }
}

impl<K: Clone + Eq + Hash, T: Queued> QueuesState<K, T> {
    fn queue(&mut self, machine: &K) -> &mut Queue<T> {
        self.queues.get_mut(machine).expect("no queue is removed")
    }

    fn end_turn(&mut self, machine: K, chain: Chain) {
        let queue = self.queue(&machine);
        (queue.chain, queue.busy) = (Some(chain), !queue.waiting.is_empty());
        match queue.busy {
            true => self.ready.push_back(machine),
            false => self.busy -= 1,
        }
    }

    fn lend(&mut self, key: &(K, T::Route), request: &T) -> Host {
        let mut is_new = false;
        let host = self.pool.lend(key, || {
            is_new = true;
            request.host()
        });
        if is_new {
            for (machine, _) in self.pool.make_room() {
                // An idle chain would keep the dropped host's connections open.
                self.queue(&machine)
                    .chain
                    .iter_mut()
                    .for_each(Chain::release);
            }
        }
        host
    }
}
