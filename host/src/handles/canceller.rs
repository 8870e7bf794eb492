//! Stopping many runs with one call.

use std::sync::{Arc, Mutex};

use event_listener::Event;

use crate::driver::{RunHandle, WeakRunHandle};
use crate::lock::lock;
use crate::session::Urgency;

/// Stops every run that was started with [`Command::cancel_on`](crate::Command::cancel_on), and
/// keeps later ones from starting. Clones are the same canceller.
#[derive(Clone, Default)]
pub struct Canceller(Arc<CancellerState>);

#[derive(Default)]
struct CancellerState {
    roster: Mutex<Roster>,
    fired: Event,
}

#[derive(Default)]
struct Roster {
    fired: Option<Urgency>,
    runs: Vec<WeakRunHandle>,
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

    /// Lets go of the runs, for a controller that is about to go away.
    ///
    /// Those that would [go on](crate::OnDisconnect) without it have their connections closed, and
    /// are `unknown`, as is any other run on those connections. The rest are cancelled.
    pub fn disconnect(&self) {
        let runs = self.mark(Urgency::Graceful);
        let (going_on, others): (Vec<_>, _) = runs.into_iter().partition(RunHandle::would_go_on);
        others
            .iter()
            .for_each(|run| run.cancel(Urgency::Graceful, None));
        going_on.iter().for_each(RunHandle::hang_up);
    }

    /// Whether any of these has been called.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0.roster).fired.is_some()
    }

    /// Waits until any of these is called.
    pub async fn cancelled(&self) {
        let fired = self.0.fired.listen();
        if !self.is_cancelled() {
            fired.await;
        }
    }

    fn fire(&self, urgency: Urgency) {
        self.mark(urgency)
            .iter()
            .for_each(|run| run.cancel(urgency, None));
    }

    /// Returns the runs so far. The latest is first, so that none starts because the one before it
    /// was stopped.
    fn mark(&self, urgency: Urgency) -> Vec<RunHandle> {
        let mut roster = lock(&self.0.roster);
        roster.fired = roster.fired.max(Some(urgency));
        let runs = roster
            .runs
            .iter()
            .rev()
            .filter_map(WeakRunHandle::upgrade)
            .collect();
        drop(roster);
        self.0.fired.notify(usize::MAX);
        runs
    }

    pub(crate) fn enrol(&self, run: &RunHandle) {
        let mut roster = lock(&self.0.roster);
        if roster.runs.len() == roster.runs.capacity() {
            roster.runs.retain(WeakRunHandle::is_alive);
            // Room for as many again keeps the sweeps rare.
            let live = roster.runs.len();
            roster.runs.reserve(live);
        }
        roster.runs.push(run.downgrade());
        let fired = roster.fired;
        drop(roster);
        if let Some(urgency) = fired {
            run.cancel(urgency, None);
        }
    }
}

impl std::fmt::Debug for Canceller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Canceller")
            .field("cancelled", &self.is_cancelled())
            .finish()
    }
}
