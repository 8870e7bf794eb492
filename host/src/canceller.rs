//! Stopping many runs with one call.

use std::sync::{Arc, Mutex, Weak};

use crate::engine::{Run, Urgency};
use crate::lock;

/// Stops every run that was started with [`Command::cancel_on`](crate::Command::cancel_on), and
/// keeps later ones from starting. Clones are the same canceller.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    fired: Option<Urgency>,
    runs: Vec<Weak<Run>>,
}

impl Canceller {
    /// One that has not been used.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the runs, each with its grace.
    pub fn cancel(&self) {
        self.fire(Urgency::Graceful);
    }

    /// Stops the runs at once, even those that are in their grace.
    pub fn kill(&self) {
        self.fire(Urgency::Now);
    }

    /// Like [`cancel`](Self::cancel), for a controller that is about to go away. A run that is to
    /// [finish](crate::OnDisconnect::Finish) has its connection closed instead, and is `unknown`.
    /// So is any other run on that connection.
    pub fn disconnect(&self) {
        let runs = self.mark(Urgency::Graceful);
        let (finishing, others): (Vec<_>, _) = runs.into_iter().partition(|run| run.is_to_finish());
        others
            .iter()
            .for_each(|run| run.cancel(Urgency::Graceful, None));
        finishing.iter().for_each(|run| run.disconnect());
    }

    /// Whether any of these has been called.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).fired.is_some()
    }

    fn fire(&self, urgency: Urgency) {
        self.mark(urgency)
            .iter()
            .for_each(|run| run.cancel(urgency, None));
    }

    /// Returns the runs so far. The latest is first, so that none starts because the one before it
    /// was stopped.
    fn mark(&self, urgency: Urgency) -> Vec<Arc<Run>> {
        let mut state = lock(&self.0);
        state.fired = state.fired.max(Some(urgency));
        state.runs.iter().rev().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn enrol(&self, run: &Arc<Run>) {
        let mut state = lock(&self.0);
        if state.runs.len() == state.runs.capacity() {
            state.runs.retain(|run| run.strong_count() > 0);
            // Room for as many again keeps the sweeps rare.
            let live = state.runs.len();
            state.runs.reserve(live);
        }
        state.runs.push(Arc::downgrade(run));
        let fired = state.fired;
        drop(state);
        fired
            .into_iter()
            .for_each(|urgency| run.cancel(urgency, None));
    }
}
