//! Runs that are ready, and wait for a connection or a slot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsup::MAX_RUNS;

use super::run::{Run, Stage};
use super::tasks::Wakeups;
use super::verdict::AFTER_FAILURE;
use crate::report::{ErrorKind, Failure, Outcome};
use crate::request::Encoded;
use crate::time::later;

pub(super) struct QueuedRun {
    pub(super) run: Arc<Run>,
    /// With no request, the run only connects.
    pub(super) request: Option<Arc<Encoded>>,
    /// Its input is the shim for the target's CPU, which only the connection knows.
    pub(super) sends_shim: bool,
    /// The run before it in its chain. That is ahead of it in this queue, or has left the queue.
    pub(super) before: Option<Arc<Run>>,
    pub(super) queued_at: Instant,
}

/// Why a run must be skipped, given how the one before it has ended. `None` if it may start, or if
/// that is not yet known.
pub(super) fn obstacle(before: &Run, must_succeed: bool) -> Option<Failure> {
    let state = before.state();
    let report = state.report.as_ref()?;
    let succeeded = match report.outcome {
        Outcome::Unknown => None,
        Outcome::Running => state.succeeded_later,
        _ => Some(report.work_succeeded()),
    };
    let reason = match succeeded {
        None => {
            "not attempted, because the step before it may still be running; find out how that \
             ended before you go on"
        }
        Some(false) if must_succeed => AFTER_FAILURE,
        Some(_) => return None,
    };
    Some(Failure::new(ErrorKind::Skipped, reason))
}

impl QueuedRun {
    pub(super) fn obstacle(&self) -> Option<Failure> {
        obstacle(
            self.before.as_ref()?,
            self.request.as_ref()?.fields.after_success,
        )
    }
}

#[derive(Default)]
pub(super) struct Queue(VecDeque<QueuedRun>);

impl Queue {
    pub(super) fn push(&mut self, queued: QueuedRun) {
        self.0.push_back(queued);
    }

    pub(super) fn pop(&mut self) -> Option<QueuedRun> {
        self.0.pop_front()
    }

    /// Whether any run still waits. One that was cancelled stays here until it reaches the front.
    pub(super) fn has_work(&mut self) -> bool {
        let cancelled = |queued: &mut QueuedRun| queued.run.state().stage > Stage::Queued;
        while self.0.pop_front_if(cancelled).is_some() {}
        !self.0.is_empty()
    }

    /// Ends runs that have waited too long for a slot. Returns when the next one will have.
    pub(super) fn expire(
        &mut self,
        patience: Duration,
        now: Instant,
        wakeups: &mut Wakeups,
    ) -> Option<Instant> {
        let due = |queued: &QueuedRun| later(queued.queued_at, patience);
        while let Some(queued) = self.0.pop_front_if(|queued| now >= due(queued)) {
            let reason = format!(
                "none of the connection's {MAX_RUNS} slots came free within {patience:?}; run fewer \
                 commands at once"
            );
            Self::end(
                &queued,
                Outcome::NotStarted,
                Failure::new(ErrorKind::Busy, reason),
                wakeups,
            );
        }
        self.0.front().map(due)
    }

    /// Ends every run here, because there is no connection.
    pub(super) fn fail(&mut self, failure: &Failure, wakeups: &mut Wakeups) {
        let outcome = match failure.kind {
            ErrorKind::Connect | ErrorKind::Dropped => Outcome::Unreachable,
            ErrorKind::Cancelled => Outcome::Cancelled,
            _ => Outcome::Refused,
        };
        for queued in self.0.drain(..) {
            Self::end(&queued, outcome, failure.clone(), wakeups);
        }
    }

    fn end(queued: &QueuedRun, outcome: Outcome, failure: Failure, wakeups: &mut Wakeups) {
        match queued.obstacle() {
            Some(obstacle) => queued.run.end_unsent(Outcome::Skipped, obstacle, wakeups),
            None => queued.run.end_unsent(outcome, failure, wakeups),
        }
    }
}
