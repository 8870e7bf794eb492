//! A live run's input and output, as its caller writes and reads them.

use std::io;
use std::task::{Context, Poll};

use bsup::{Stream, WINDOW};

use super::run::{InputEnd, Stage};
use super::{Effects, Run, Urgency};
use crate::{ErrorKind, Failure};

/// How much piped input may wait here for the shim's credit.
pub(super) const INPUT_BUFFER: usize = 512 * 1024;

/// A write this large is left to the link's thread, so that the caller can prepare the next.
const BULK_WRITE: usize = 32 * 1024;

/// Credit goes back in steps of this size.
pub(super) const CREDIT_STEP: u64 = WINDOW / 4;

impl Run {
    pub(crate) fn poll_write(
        &self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        if matches!(state.stage, Stage::Ended(..)) || state.input_end != InputEnd::Open {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let count = bytes.len().min(INPUT_BUFFER - state.input.len());
        if count == 0 && !bytes.is_empty() {
            state.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        // With input waiting, the connection will come back for more unasked.
        let expected = !state.input.is_empty();
        state.input.extend_from_slice(&bytes[..count]);
        state.input_offered += count as u64;
        if count >= BULK_WRITE && !expected {
            drop(state);
            self.link.ring();
        } else if !expected {
            self.nudge(state);
        }
        Poll::Ready(Ok(count))
    }

    pub(crate) fn end_input(&self) {
        self.change(|state| state.input_end = InputEnd::Ended);
    }

    pub(crate) fn drop_input(&self) {
        let mut effects = Effects::default();
        let mut state = self.state();
        if state.input_end == InputEnd::Open {
            state.input_end = InputEnd::Dropped;
            // Whoever is still waiting will look again, and so end it.
            state.wake_all(&mut effects);
        }
    }

    pub(crate) fn fail_input(&self, error: &io::Error) {
        if self.state().input_end != InputEnd::Ended {
            self.cancel(Urgency::Graceful, Some(input_failure(error)));
        }
    }

    /// Swaps the stream's new bytes into the empty `taken`. It stays empty at the stream's end.
    pub(crate) fn poll_output(
        &self,
        context: &mut Context<'_>,
        stream: Stream,
        taken: &mut Vec<u8>,
    ) -> Poll<()> {
        let mut state = self.attend();
        let ended = matches!(state.stage, Stage::Ended(..));
        let prepaid = self.is_prepaid(stream);
        let output = &mut state.outputs[stream as usize];
        if output.bytes.is_empty() && !ended {
            output.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        std::mem::swap(&mut output.bytes, taken);
        output.uncredited += if prepaid { 0 } else { taken.len() as u64 };
        if output.uncredited >= CREDIT_STEP {
            self.nudge(state);
        }
        Poll::Ready(())
    }

    pub(crate) fn discard_output(&self, stream: Stream) {
        self.change(|state| {
            let output = &mut state.outputs[stream as usize];
            let unread = std::mem::take(&mut output.bytes).len() as u64;
            output.uncredited += if self.is_prepaid(stream) { 0 } else { unread };
            output.discarded = true;
        });
    }

    /// A tail is bounded and comes ahead of the result, so it never waits for its reader.
    pub(super) fn is_prepaid(&self, stream: Stream) -> bool {
        matches!(self.job.fields.keep[stream as usize], bsup::Keep::Tail(_))
    }
}

pub(super) fn input_failure(error: &io::Error) -> Failure {
    let reason = format!("stopped, because its input could not be read to the end: {error}");
    Failure::new(ErrorKind::Input, reason)
}
