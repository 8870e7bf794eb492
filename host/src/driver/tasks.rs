//! Waking waiters once no lock is held, and running small tasks without a runtime.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::task::Waker;

use async_task::Runnable;

/// Wakers that were collected under a lock.
pub(super) type Wakeups = Vec<Waker>;

/// Does `work`, which releases every lock that it takes, and then wakes whom it named.
pub(super) fn then_wake<T>(work: impl FnOnce(&mut Wakeups) -> T) -> T {
    let mut wakeups = Wakeups::new();
    let result = work(&mut wakeups);
    wakeups.into_iter().for_each(Waker::wake);
    result
}

/// Runs a task on this thread until it waits, and from then on, on whichever thread wakes it. That
/// may be a connection's, so the task must never block.
pub(super) fn run_inline(task: impl Future<Output = ()> + Send + 'static) {
    let (runnable, handle) = async_task::spawn(task, run_in_turn);
    handle.detach();
    runnable.run();
}

/// A task that another wakes waits for that one's poll to end. Otherwise the end of one run could
/// recurse through every step of a long chain.
fn run_in_turn(runnable: Runnable) {
    thread_local! {
        /// The task being polled on this thread has an empty place at the front.
        static WAITING: RefCell<VecDeque<Option<Runnable>>> = const { RefCell::new(VecDeque::new()) };
    }
    let is_first = WAITING.with_borrow_mut(|waiting| {
        waiting.push_back(Some(runnable));
        waiting.len() == 1
    });
    while is_first
        && let Some(next) = WAITING.with_borrow_mut(|waiting| waiting.front_mut()?.take())
    {
        next.run();
        WAITING.with_borrow_mut(VecDeque::pop_front);
    }
}

/// Starts a thread that traces to the same subscriber as this one.
pub(super) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let traced = move || tracing::dispatcher::with_default(&subscriber, work);
    std::thread::Builder::new()
        .name(name.into())
        .spawn(traced)
        .map(drop)
}
