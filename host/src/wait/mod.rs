//! Waiting for descriptors, and the threads on which connections do it.
//!
//! Each connection is a task: a future that awaits nothing but [`Readiness`]. The first few get a
//! thread each, where a wait is a plain `poll`, which is the quickest way to hear of a result. The
//! rest share a [crew](crew) of threads, which a task leaves for as long as it waits.

mod crew;
mod parked;
mod readiness;
mod task;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod timer;

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracing::instrument::WithSubscriber;

use crate::platform::Poller;
pub(crate) use readiness::{Bell, Readiness};
pub(crate) use task::{BoxFuture, blocking, give_way};
pub(crate) use timer::sleep;

/// How many tasks at a time get a thread to themselves.
const OWN_THREADS: usize = 8;

static OWN_THREADS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Runs a connection's task, which traces to the same subscriber as this thread.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    let task: BoxFuture<()> = Box::pin(task.with_current_subscriber());
    let Some(place) = OwnThread::take() else {
        return crew::add(task);
    };
    let thread = std::thread::Builder::new().name("bsup-link".into());
    let work = move || {
        let _place = place;
        blocking(task);
    };
    thread.spawn(work).map(drop)
}

/// One of the [`OWN_THREADS`].
struct OwnThread;

impl OwnThread {
    fn take() -> Option<Self> {
        let in_use = OWN_THREADS_IN_USE.fetch_add(1, Relaxed);
        Some(Self).filter(|_| in_use < OWN_THREADS || !Poller::EXISTS)
    }
}

impl Drop for OwnThread {
    fn drop(&mut self) {
        OWN_THREADS_IN_USE.fetch_sub(1, Relaxed);
    }
}
