//! What a caller can do to a run, from any thread.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, MutexGuard, Weak};
use std::task::{Context, Poll};

use bsup::Stream;
use bytes::Bytes;

use super::at_exit;
use super::link::Link;
use super::run::{Run, RunState, Stage};
use super::streams::{InputEnd, Reading};
use super::tasks::then_wake;
use crate::launch::Connected;
use crate::report::{ErrorKind, Failure, Outcome, Report};
use crate::session::Urgency;

/// A write this large is left to the link's thread, so that the caller can prepare the next.
const BULK_WRITE: usize = 32 * 1024;

/// A run and its link, which stays open for as long as this is kept.
#[derive(Clone)]
pub(crate) struct RunHandle {
    pub(super) run: Arc<Run>,
    pub(super) link: Arc<Link>,
}

/// A handle that keeps neither the run nor its connection alive.
#[derive(Clone, Debug)]
pub(crate) struct WeakRunHandle(Weak<Run>, Weak<Link>);

impl WeakRunHandle {
    pub(crate) fn upgrade(&self) -> Option<RunHandle> {
        Some(RunHandle {
            run: self.0.upgrade()?,
            link: self.1.upgrade()?,
        })
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl RunHandle {
    pub(crate) fn downgrade(&self) -> WeakRunHandle {
        WeakRunHandle(Arc::downgrade(&self.run), Arc::downgrade(&self.link))
    }

    /// Has the connection act on a change to the state.
    fn nudge(&self, state: MutexGuard<'_, RunState>) {
        let sent = state.stage == Stage::Sent;
        drop(state);
        if sent {
            self.link.nudge();
        }
    }

    /// Locks the state for a caller that is waiting on the run, which ends an input that was dropped.
    fn lock_and_end_dropped_input(&self) -> MutexGuard<'_, RunState> {
        let state = self.run.state();
        if state.input.end != InputEnd::Dropped {
            return state;
        }
        drop(state);
        self.end_input();
        self.run.state()
    }

    pub(crate) async fn ended(&self) {
        let mut ended = std::pin::pin!(self.run.reached(Stage::Ended));
        poll_fn(|context| {
            let polled = ended.as_mut().poll(context);
            // The waker is registered before this check, so that a drop of `ChildStdin` between the
            // two still wakes us.
            drop(self.lock_and_end_dropped_input());
            polled
        })
        .await;
    }

    /// The result, if there is one, without any output.
    pub(crate) fn report(&self) -> Option<Report> {
        let mut state = self.lock_and_end_dropped_input();
        let report = state
            .report
            .as_deref()
            .filter(|_| state.stage == Stage::Ended)?
            .clone();
        let first = !std::mem::replace(&mut state.traced, true);
        drop(state);
        // A subscriber may block, so this is done on the caller's thread and not the connection's.
        if first {
            let Report {
                outcome,
                code,
                wall,
                ..
            } = report;
            tracing::info!(parent: &self.run.span, %outcome, code, ?wall, "ended");
        }
        Some(report)
    }

    /// Takes what has arrived of a stream.
    pub(crate) fn take_output(&self, stream: Stream) -> Vec<u8> {
        std::mem::take(&mut self.run.state().outputs[stream as usize].bytes)
    }

    /// The answer of a run that only connects.
    pub(crate) fn connected(&self) -> Option<Connected> {
        self.run.state().connected.clone()
    }

    pub(crate) fn signal(&self, number: u8) {
        let mut state = self.run.state();
        if !state.signals.contains(&number) {
            state.signals.push(number);
        }
        self.nudge(state);
    }

    pub(crate) fn cancel(&self, urgency: Urgency, reason: Option<Failure>) {
        if then_wake(|wakeups| self.run.cancel(urgency, reason, wakeups)) {
            if self.run.goes_on {
                at_exit::wait_for_cancel(&self.run);
            }
            self.link.nudge();
        }
    }

    /// Whether it has been sent, and would go on if its connection closed.
    pub(crate) fn would_go_on(&self) -> bool {
        self.run.goes_on && self.run.state().stage == Stage::Sent
    }

    /// Closes the connection that carries it.
    pub(crate) fn hang_up(&self) {
        self.link.hang_up();
    }

    /// Waits until the input's buffer has room, and returns the run's state, locked.
    fn poll_room(&self, context: &mut Context<'_>) -> Poll<io::Result<MutexGuard<'_, RunState>>> {
        let mut state = self.run.state();
        if state.input.end != InputEnd::Open {
            Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
        } else if state.input.room() == 0 {
            state.input.writer = Some(context.waker().clone());
            Poll::Pending
        } else {
            Poll::Ready(Ok(state))
        }
    }

    /// Has the connection come for `count` bytes of input that have just been added.
    fn announce_input(&self, state: MutexGuard<'_, RunState>, was_empty: bool, count: usize) {
        // If input was already waiting, the connection will fetch these bytes along with it, and
        // need not be told.
        if was_empty && count >= BULK_WRITE {
            drop(state);
            self.link.ring();
        } else if was_empty {
            self.nudge(state);
        }
    }

    pub(crate) fn poll_write(
        &self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_room(context).map_ok(|mut state| {
            let (was_empty, count) = (state.input.is_empty(), bytes.len().min(state.input.room()));
            state.input.push_copy(&bytes[..count]);
            self.announce_input(state, was_empty, count);
            count
        })
    }

    /// Writes a whole chunk without copying it.
    pub(super) async fn write_chunk(&self, chunk: Bytes) -> io::Result<()> {
        let mut state = poll_fn(|context| self.poll_room(context)).await?;
        let (was_empty, count) = (state.input.is_empty(), chunk.len());
        state.input.push(chunk);
        self.announce_input(state, was_empty, count);
        Ok(())
    }

    pub(crate) fn end_input(&self) {
        let mut state = self.run.state();
        if let InputEnd::Open | InputEnd::Dropped = state.input.end {
            state.input.end = InputEnd::Complete;
            self.nudge(state);
        }
    }

    pub(crate) fn drop_unused_input(&self) {
        then_wake(|wakeups| {
            let mut state = self.run.state();
            if state.input.end == InputEnd::Open {
                state.input.end = InputEnd::Dropped;
                // A caller that is already waiting for the run must be woken, since its next poll
                // is what ends a dropped input.
                state.wake_everyone(wakeups);
            }
        });
    }

    /// Stops the run, whose command never sees the end of its input.
    pub(crate) fn fail_input(&self, error: &io::Error) {
        if self.run.state().input.end == InputEnd::Open {
            let reason =
                format!("stopped, because its input could not be read to the end: {error}");
            self.cancel(
                Urgency::Graceful,
                Some(Failure::new(ErrorKind::Input, reason)),
            );
        }
    }

    /// Swaps the stream's new bytes into the empty `taken`. That stays empty at the stream's end,
    /// which is an error unless the stream was whole.
    pub(crate) fn poll_output(
        &self,
        context: &mut Context<'_>,
        stream: Stream,
        taken: &mut Vec<u8>,
    ) -> Poll<io::Result<()>> {
        let mut guard = self.lock_and_end_dropped_input();
        let state = &mut *guard;
        let output = &mut state.outputs[stream as usize];
        if output.bytes.is_empty() {
            let Some(report) = &state.report else {
                output.reader = Some(context.waker().clone());
                return Poll::Pending;
            };
            return Poll::Ready(check_whole(report, stream));
        }
        output.take(taken);
        if output.is_credit_due() {
            self.nudge(guard);
        }
        Poll::Ready(Ok(()))
    }

    /// Changes who sets a stream's pace, and returns who did.
    pub(crate) fn set_reading(&self, stream: Stream, reading: Reading) -> Reading {
        let mut state = self.run.state();
        let output = &mut state.outputs[stream as usize];
        let before = output.reading;
        output.set_reading(reading);
        if output.consumed > 0 {
            self.nudge(state);
        }
        before
    }
}

fn check_whole(report: &Report, stream: Stream) -> io::Result<()> {
    let dropped = [report.stdout_dropped, report.stderr_dropped][stream as usize];
    let by_itself = matches!(report.outcome, Outcome::Exited | Outcome::Signaled);
    let reason = match &report.error {
        // The other stream may be the one that lost something.
        Some(failure) if failure.kind != ErrorKind::Output => failure.to_string(),
        _ if dropped > 0 => format!("{}: {dropped} bytes of it were dropped", report.host),
        _ if by_itself => return Ok(()),
        _ => format!("{}: the run is {}", report.host, report.outcome),
    };
    let message = format!("the output is not whole: {reason}");
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} on {}",
            self.run.origin.subject, self.run.origin.host
        )
    }
}
