//! Requests that arrive over time: each host's run in order, and several hosts work at once.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::task::Poll;

use futures_util::stream;
use futures_util::task::AtomicWaker;

use super::chain::WINDOW;
use super::{Chain, Fleet, Plan, Pool};
use crate::{Canceller, Host, Report, lock};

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
}

/// A queue of requests for each machine `K`, over connections that stay warm in a [`Pool`].
///
/// Any thread may [`push`](Self::push) while one [serves](Self::serve). The caller bounds how much
/// is waiting.
pub struct HostQueues<K, T: Queued> {
    state: Mutex<State<K, T>>,
    server: AtomicWaker,
}

struct State<K, T: Queued> {
    queues: HashMap<K, Queue<T>>,
    /// Machines that have requests, and wait for their turn.
    ready: VecDeque<K>,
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
    /// Empty queues, which take their hosts from `pool`.
    pub fn new(pool: Pool<(K, T::Route)>) -> Self {
        let state = Mutex::new(State {
            queues: HashMap::new(),
            ready: VecDeque::new(),
            pool,
            closed: false,
        });
        let server = AtomicWaker::new();
        Self { state, server }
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

    /// Works on up to `fanout` machines at once, until the queues are closed and `answer` has had
    /// every request with its report. That holds even if `canceller` stops them.
    pub async fn serve(
        &self,
        fanout: NonZeroUsize,
        canceller: &Canceller,
        answer: impl Fn(T, Report),
    ) {
        let ready = stream::poll_fn(|context| {
            self.server.register(context.waker());
            let mut state = lock(&self.state);
            match state.ready.pop_front() {
                None if !state.closed => Poll::Pending,
                machine => Poll::Ready(machine),
            }
        });
        let work = |_, machine| Some(self.work_through(machine, canceller, &answer));
        let plan = Plan {
            fanout,
            ..Plan::default()
        };
        Fleet::new(plan).schedule(usize::MAX, ready, work).await;
    }

    /// Answers one machine's requests until it has none. No failure of theirs halts other machines.
    async fn work_through(
        &self,
        machine: K,
        canceller: &Canceller,
        answer: impl Fn(T, Report),
    ) -> bool {
        let kept = lock(&self.state).queue(&machine).chain.take();
        let mut chain = kept.unwrap_or_else(|| Chain::new().cancel_on(canceller));
        let mut unanswered = VecDeque::new();
        loop {
            let (request, key) = {
                let mut state = lock(&self.state);
                // The chain gets more than it sends ahead, so that it sees which accounts come next.
                while unanswered.len() < 2 * WINDOW
                    && let Some(request) = state.queue(&machine).waiting.pop_front()
                {
                    let key = (machine.clone(), request.route());
                    request.add_to(&mut chain, &state.lend(&key, &request));
                    unanswered.push_back((request, key));
                }
                let Some(oldest) = unanswered.pop_front() else {
                    let queue = state.queue(&machine);
                    (queue.chain, queue.busy) = (Some(chain), false);
                    return true;
                };
                oldest
            };
            let report = chain.next_report_async(|_, _| ()).await;
            lock(&self.state).pool.give_back(&key);
            answer(request, report.expect("each request pushed a command"));
        }
    }
}

impl<K: Clone + Eq + Hash, T: Queued> State<K, T> {
    fn queue(&mut self, machine: &K) -> &mut Queue<T> {
        self.queues.get_mut(machine).expect("no queue is removed")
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
