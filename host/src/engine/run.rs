//! One run, as its handles and its connection both see it.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Poll, Waker};

use bsup::{Field, Slot};

use super::job::{Input, Job};
use super::link::Shared;
use super::{Effects, Link, Lookup, Sink, Source};
use crate::{ErrorKind, Failure, Outcome, Report, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Graceful,
    Now,
}

/// All that is settled before a run is queued.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) job: Job,
    pub(crate) input: Option<Input>,
    pub(crate) save_as: Option<PathBuf>,
    pub(crate) live: bool,
    pub(crate) lookup: Option<Lookup>,
}

pub(crate) struct Run {
    pub(super) job: Job,
    pub(super) input: Option<Input>,
    save_as: Option<PathBuf>,
    /// The input, opened before the run joins a queue.
    source: OnceLock<Source>,
    pub(super) lookup: Option<Lookup>,
    pub(super) link: Arc<Shared>,
    span: tracing::Span,
    state: Mutex<State>,
}

pub(super) enum Stage {
    /// Its request has not been given to a connection.
    Waiting,
    Sent(Slot),
    /// With the number of connections that its link had lost by then.
    Ended(Box<Report>, u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InputEnd {
    Open,
    /// The writer has gone, and the caller has yet to show that it means to go on.
    Dropped,
    Ended,
}

#[derive(Default)]
pub(super) struct Output {
    pub(super) bytes: Vec<u8>,
    /// Bytes that have been dealt with, and not yet credited to the shim.
    pub(super) uncredited: u64,
    pub(super) discarded: bool,
    pub(super) reader: Option<Waker>,
}

#[derive(Clone)]
pub(super) struct Before {
    pub(super) run: Arc<Run>,
    pub(super) must_succeed: bool,
    /// The connections that its link had lost when the chain was made.
    losses: u64,
}

pub(super) struct State {
    pub(super) stage: Stage,
    pub(super) live: bool,
    pub(super) connected: Option<crate::Connected>,
    pub(super) outputs: [Output; 2],
    pub(super) sink: Option<Sink>,
    pub(super) input: Vec<u8>,
    pub(super) input_end: InputEnd,
    pub(super) input_offered: u64,
    pub(super) writer: Option<Waker>,
    pub(super) cancel: Option<Urgency>,
    /// Why it was cancelled, if not simply because the caller asked.
    pub(super) cancel_reason: Option<Failure>,
    pub(super) signals: Vec<u8>,
    pub(super) before: Option<Before>,
    /// Runs that wait for this one, and are in no queue.
    pub(super) followers: Vec<Arc<Run>>,
    /// By the number of their ticket.
    waiters: BTreeMap<u64, Waker>,
    tickets: u64,
}

impl Before {
    /// Why the follower must be skipped, if that is settled.
    pub(super) fn obstacle(&self) -> Option<Failure> {
        let failed =
            matches!(&self.run.state().stage, Stage::Ended(report, _) if !report.work_succeeded());
        let reason = if failed && self.must_succeed {
            super::verdict::AFTER_FAILURE
        } else if self.run.link.losses() != self.losses {
            "not attempted, because the connection was lost earlier in its chain; check the host \
             before you go on"
        } else {
            return None;
        };
        Some(Failure::new(ErrorKind::Skipped, reason))
    }
}

impl Run {
    pub(crate) fn new(link: &Link, plan: Plan, after: Option<(&Arc<Run>, bool)>) -> Arc<Self> {
        let link = Arc::clone(link.shared());
        let before = after.map(|(run, must_succeed)| Before {
            run: Arc::clone(run),
            must_succeed,
            losses: match run.state().stage {
                Stage::Ended(_, losses) if must_succeed => losses,
                _ => run.link.losses(),
            },
        });
        let program = plan.job.first(Field::Argument);
        let state = State {
            stage: Stage::Waiting,
            live: plan.live,
            connected: None,
            outputs: Default::default(),
            sink: None,
            input: Vec::new(),
            input_end: InputEnd::Open,
            input_offered: 0,
            writer: None,
            cancel: None,
            cancel_reason: None,
            signals: Vec::new(),
            before,
            followers: Vec::new(),
            waiters: BTreeMap::new(),
            tickets: 0,
        };
        Arc::new(Self {
            span: tracing::info_span!("run", host = link.name(), ?program),
            job: plan.job,
            input: plan.input,
            save_as: plan.save_as,
            source: OnceLock::new(),
            lookup: plan.lookup,
            link,
            state: Mutex::new(state),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn submit(self: &Arc<Self>) {
        self.enqueue(&mut Effects::default());
    }

    /// A local file is opened only in the run's turn, since an earlier step may yet write it.
    fn uses_a_file(&self) -> bool {
        self.save_as.is_some() || matches!(self.input, Some(Input::Path(..)))
    }

    /// Whether it can be sent while `earlier` runs, to wait on the target.
    pub(super) fn can_go_behind(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&earlier.link, &self.link) && !self.uses_a_file()
    }

    pub(super) fn source(&self) -> &Source {
        self.source
            .get()
            .expect("a run is opened before it is queued")
    }

    /// Opens its input and its file, unless that is done. Returns whether the run can go on.
    pub(super) fn open(self: &Arc<Self>, effects: &mut Effects) -> bool {
        let open = || {
            let sink = self.save_as.as_deref().map(Sink::create).transpose()?;
            let _ = self.source.set(Source::open(self)?);
            let mut state = self.state();
            state.sink = sink.filter(|_| matches!(state.stage, Stage::Waiting));
            Ok(())
        };
        self.source.get().is_some()
            || open()
                .map_err(|failure| self.end_unsent(Outcome::NotStarted, failure, effects))
                .is_ok()
    }

    /// Queues the run, or leaves it with its predecessor until it can follow.
    pub(super) fn enqueue(self: &Arc<Self>, effects: &mut Effects) {
        let before = match &*self.state() {
            State {
                stage: Stage::Waiting,
                before,
                ..
            } => before.clone(),
            _ => return,
        };
        if !self.uses_a_file() && !self.open(effects) {
            return;
        }
        if let Some(before) = before {
            let may_go_ahead = self.can_go_behind(&before.run);
            let mut earlier = before.run.state();
            match earlier.stage {
                Stage::Ended(..) => drop(earlier),
                Stage::Sent(_) if may_go_ahead => drop(earlier),
                Stage::Sent(_) | Stage::Waiting => return earlier.followers.push(Arc::clone(self)),
            }
            if let Some(obstacle) = before.obstacle() {
                return self.end_unsent(Outcome::Skipped, obstacle, effects);
            }
        }
        if self.open(effects) {
            self.link.enqueue(self, effects);
        }
    }

    /// Ends the run if its request has not left.
    pub(crate) fn refuse(&self, outcome: Outcome, failure: Failure) {
        self.end_unsent(outcome, failure, &mut Effects::default());
    }

    pub(super) fn end_unsent(&self, outcome: Outcome, failure: Failure, effects: &mut Effects) {
        let mut state = self.state();
        if let Stage::Waiting = state.stage {
            self.end(&mut state, Report::new("", outcome, Some(failure)), effects);
        }
    }

    /// Records the result, naming the host in it. Only the first counts.
    pub(super) fn end(&self, state: &mut State, mut report: Report, effects: &mut Effects) {
        if let Stage::Ended(..) = state.stage {
            return;
        }
        report.host = self.link.name().into();
        if let Some(error) = &mut report.error {
            error.message = format!("{}: {}", report.host, error.message);
        }
        tracing::info!(parent: &self.span, outcome = %report.outcome, code = report.code, wall = ?report.wall, "ended");
        state.stage = Stage::Ended(Box::new(report), self.link.losses());
        (state.before, state.sink, state.input) = (None, None, Vec::new());
        effects.released.append(&mut state.followers);
        state.wake_all(effects);
    }

    /// The result, if there is one. `take_output` moves collected output into it.
    pub(crate) fn report(&self, take_output: bool) -> Option<Report> {
        let mut state = self.attend();
        let Stage::Ended(report, _) = &state.stage else {
            return None;
        };
        let mut report = Report::clone(report);
        if take_output && !state.live {
            [report.stdout, report.stderr] = state
                .outputs
                .each_mut()
                .map(|output| std::mem::take(&mut output.bytes));
        }
        Some(report)
    }

    /// Locks the state for a caller that is waiting on the run, which ends a dropped input.
    pub(super) fn attend(&self) -> MutexGuard<'_, State> {
        let state = self.state();
        if state.input_end != InputEnd::Dropped {
            return state;
        }
        drop(state);
        self.end_input();
        self.state()
    }

    pub(crate) async fn ended(&self) {
        /// A wait that is given up leaves no waker behind.
        struct Ticket<'a>(&'a Run, u64);
        impl Drop for Ticket<'_> {
            fn drop(&mut self) {
                // A waker's drop may run the caller's code.
                let _waker = self.0.state().waiters.remove(&self.1);
            }
        }
        let ticket = {
            let mut state = self.state();
            state.tickets += 1;
            Ticket(self, state.tickets)
        };
        poll_fn(|context| {
            let mut state = self.attend();
            if let Stage::Ended(..) = state.stage {
                return Poll::Ready(());
            }
            state.waiters.insert(ticket.1, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(crate) fn cancel(&self, urgency: Urgency, reason: Option<Failure>) {
        let mut effects = Effects::default();
        let mut state = self.state();
        match state.stage {
            Stage::Ended(..) => {}
            Stage::Waiting => {
                let unsent = || Failure::new(ErrorKind::Cancelled, "cancelled before it started");
                let report =
                    Report::new("", Outcome::Cancelled, Some(reason.unwrap_or_else(unsent)));
                self.end(&mut state, report, &mut effects);
            }
            Stage::Sent(_) => {
                state.stop(urgency, reason);
                drop(state);
                self.link.nudge();
            }
        }
    }

    /// Whether it has been sent, and is to go on if the controller is lost.
    pub(crate) fn is_to_finish(&self) -> bool {
        self.job.fields.finish_on_disconnect && matches!(self.state().stage, Stage::Sent(_))
    }

    pub(crate) fn connected(&self) -> crate::Connected {
        self.state().connected.clone().expect("it only connected")
    }

    /// Closes the connection that carries it.
    pub(crate) fn disconnect(&self) {
        if self.is_to_finish() {
            self.link.sever();
        }
    }

    /// Changes the state, then has the connection act on it.
    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        self.nudge(state);
    }

    pub(super) fn nudge(&self, state: MutexGuard<'_, State>) {
        let sent = matches!(state.stage, Stage::Sent(_));
        drop(state);
        if sent {
            self.link.nudge();
        }
    }

    pub(crate) fn signal(&self, number: u8) {
        self.change(|state| {
            // As in the kernel, a signal that is already pending is not queued again.
            if !state.signals.contains(&number) {
                state.signals.push(number);
            }
        });
    }
}

impl State {
    pub(super) fn wake_all(&mut self, effects: &mut Effects) {
        let readers = self
            .outputs
            .iter_mut()
            .filter_map(|output| output.reader.take());
        effects.wakers.extend(readers.chain(self.writer.take()));
        effects
            .wakers
            .extend(std::mem::take(&mut self.waiters).into_values());
    }

    /// Has the connection cancel the run.
    pub(super) fn stop(&mut self, urgency: Urgency, reason: Option<Failure>) {
        if self.cancel.is_none() {
            self.cancel_reason = reason;
        }
        self.cancel = self.cancel.max(Some(urgency));
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} on {}",
            self.job.first(Field::Argument),
            self.link.name()
        )
    }
}
