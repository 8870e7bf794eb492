//! What carries runs to a shim and their results back.
//!
//! A [`Run`] is shared between the caller's handles and a [`Link`], which keeps one identity's
//! connection open and drives a `Session`, the protocol's state machine, over it.
//!
//! Locks are taken in this order: a link's connection, its queue, a run, the run before it.

mod connection;
mod flight;
mod flow;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod job;
mod link;
mod lookup;
mod outgoing;
mod queue;
mod run;
mod session;
mod sink;
mod source;
mod verdict;

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub(crate) use job::Input;
pub(crate) use link::{Link, Timing};
pub(crate) use lookup::Lookup;
pub(crate) use run::{Plan, Run, Urgency};
use sink::Sink;
pub(crate) use source::Edition;
use source::Source;
pub(crate) use verdict::AFTER_FAILURE;

/// What must wait until no lock is held. It is done when this is dropped.
#[derive(Default)]
struct Effects {
    wakers: Vec<Waker>,
    /// Runs whose predecessor has ended. A list, since a long chain would overflow the stack.
    released: Vec<Arc<Run>>,
}

impl Drop for Effects {
    fn drop(&mut self) {
        while let Some(run) = self.released.pop() {
            run.enqueue(self);
        }
        self.wakers.drain(..).for_each(Waker::wake);
    }
}

/// `instant + duration`, or a time that never comes.
pub(crate) fn later(instant: Instant, duration: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    instant + duration.min(CENTURY)
}
