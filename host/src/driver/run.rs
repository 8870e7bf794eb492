//! One run, as its handles and its connection both see it.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use super::streams::{InputBuffer, OutputBuffer, Reading};
use super::tasks::Wakeups;
use crate::launch::Connected;
use crate::lock::lock;
use crate::report::{ErrorKind, Failure, Outcome, Report};
use crate::session::{Ticket, Urgency};

/// What every report of a run says of where it belongs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) host: String,
    pub(crate) destination: String,
    pub(crate) identity: Option<String>,
    pub(crate) job: Option<String>,
    /// The program or the file.
    pub(crate) subject: std::ffi::OsString,
}

pub(super) struct Run {
    pub(super) ticket: Ticket,
    pub(super) origin: Origin,
    /// The target would let it go on without us.
    pub(super) goes_on: bool,
    pub(super) span: tracing::Span,
    /// Held by a sink while it amends the result.
    pub(super) amending: Mutex<()>,
    state: Mutex<RunState>,
}

/// The stages follow each other in this order, and any may be the last before `Reported`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It waits for its turn in a chain, a look-up or its files.
    #[default]
    Preparing,
    /// It waits for a connection or a slot.
    Queued,
    Sent,
    /// It has a result, and its sinks have yet to finish.
    Reported,
    Ended,
}

#[derive(Default)]
pub(super) struct RunState {
    pub(super) stage: Stage,
    pub(super) report: Option<Box<Report>>,
    pub(super) input: InputBuffer,
    pub(super) outputs: [OutputBuffer; 2],
    /// How many sinks are still writing its output.
    pub(super) open_sinks: usize,
    /// For a get, the permissions of the file on the target.
    pub(super) file_mode: Option<u32>,
    /// For a run that only connects, its answer.
    pub(super) connected: Option<Connected>,
    pub(super) cancel: Option<Urgency>,
    /// Why it was cancelled, if not simply because the caller asked.
    pub(super) cancel_reason: Option<Failure>,
    pub(super) signals: Vec<u8>,
    /// For a detached run that the target has since reported on: whether its work succeeded.
    pub(super) succeeded_later: Option<bool>,
    /// The run that it waits for. If it ends before its turn, those after it wait for that.
    pub(super) ahead: Option<Arc<Run>>,
    /// Its end has been traced.
    pub(super) traced: bool,
    /// Who waits for which stage, by a number that is unique to the wait.
    waiters: BTreeMap<(Stage, u64), Waker>,
}

fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Run {
    pub(super) fn new(origin: Origin, goes_on: bool, reading: [Reading; 2]) -> Self {
        let state = RunState {
            outputs: reading.map(OutputBuffer::new),
            ..RunState::default()
        };
        Self {
            ticket: Ticket(unique_number()),
            span: tracing::info_span!("run", host = origin.host, program = ?origin.subject),
            origin,
            goes_on,
            amending: Mutex::new(()),
            state: Mutex::new(state),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, RunState> {
        lock(&self.state)
    }

    /// The nearest run ahead of it in its chain that has yet to end.
    pub(super) fn still_ahead(&self) -> Option<Arc<Self>> {
        let ahead = self.state().ahead.clone();
        first_unended(ahead)
    }

    /// Waits until the run has come at least as far as `stage`.
    pub(super) async fn reached(&self, stage: Stage) {
        /// A wait that is given up leaves no waker behind.
        struct Wait<'a>(&'a Run, (Stage, u64));
        impl Drop for Wait<'_> {
            fn drop(&mut self) {
                // Dropping a waker may run the caller's code, so it is dropped only after the lock
                // is released.
                let _waker = self.0.state().waiters.remove(&self.1);
            }
        }
        let wait = Wait(self, (stage, unique_number()));
        poll_fn(|context| {
            let mut state = self.state();
            if state.stage >= stage {
                return Poll::Ready(());
            }
            state.waiters.insert(wait.1, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Records the result. Only the first counts.
    pub(super) fn conclude(&self, state: &mut RunState, mut report: Report, wakeups: &mut Wakeups) {
        if state.report.is_some() {
            return;
        }
        let Origin {
            host,
            destination,
            identity,
            job,
            ..
        } = self.origin.clone();
        (report.host, report.destination) = (host, Some(destination));
        (report.identity, report.job) = (identity, job);
        report.error = report.error.map(|failure| self.name_host(failure));
        state.report = Some(Box::new(report));
        // Otherwise the last run of a chain would keep all the others in memory.
        state.ahead = first_unended(state.ahead.take());
        state.input.close(wakeups);
        state
            .outputs
            .iter_mut()
            .for_each(|output| output.end(wakeups));
        let stage = if state.open_sinks > 0 {
            Stage::Reported
        } else {
            Stage::Ended
        };
        state.advance(stage, wakeups);
    }

    pub(super) fn name_host(&self, failure: Failure) -> Failure {
        Failure::new(failure.kind, format!("{}: {failure}", self.origin.host))
    }

    /// Ends the run if its request has not been given to a connection.
    pub(super) fn end_unsent(&self, outcome: Outcome, failure: Failure, wakeups: &mut Wakeups) {
        let state = &mut *self.state();
        if state.stage < Stage::Sent {
            self.conclude(state, Report::new("", outcome, Some(failure)), wakeups);
        }
    }

    /// Stops the run. Returns whether its connection has to act on that.
    pub(super) fn cancel(
        &self,
        urgency: Urgency,
        reason: Option<Failure>,
        wakeups: &mut Wakeups,
    ) -> bool {
        let state = &mut *self.state();
        if state.stage < Stage::Sent {
            let unsent = || Failure::new(ErrorKind::Cancelled, "cancelled before it started");
            let report = Report::new("", Outcome::Cancelled, Some(reason.unwrap_or_else(unsent)));
            self.conclude(state, report, wakeups);
        } else if state.stage == Stage::Sent && state.cancel < Some(urgency) {
            if state.cancel.replace(urgency).is_none() {
                state.cancel_reason = reason;
            }
            return true;
        }
        false
    }
}

/// The first run that has yet to end, of `run` and those ahead of it.
fn first_unended(mut run: Option<Arc<Run>>) -> Option<Arc<Run>> {
    loop {
        let candidate = run?;
        run = match &*candidate.state() {
            state if state.stage == Stage::Ended => state.ahead.clone(),
            _ => return Some(Arc::clone(&candidate)),
        };
    }
}

impl Drop for Run {
    /// Frees the runs ahead in a loop. Recursive drops would overflow the stack for a long chain
    /// that was cancelled from its end.
    fn drop(&mut self) {
        let mut ahead = self.state().ahead.take();
        while let Some(run) = ahead.and_then(Arc::into_inner) {
            ahead = run.state().ahead.take();
        }
    }
}

impl RunState {
    pub(super) fn wake_everyone(&mut self, wakeups: &mut Wakeups) {
        self.outputs
            .iter_mut()
            .for_each(|output| output.wake_reader(wakeups));
        wakeups.extend(self.waiters.values().cloned());
    }

    pub(super) fn advance(&mut self, stage: Stage, wakeups: &mut Wakeups) {
        self.stage = self.stage.max(stage);
        let reached = self.waiters.extract_if(..=(stage, u64::MAX), |_, _| true);
        wakeups.extend(reached.map(|(_, waker)| waker));
    }
}
