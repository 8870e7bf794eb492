//! A run that holds a slot on a connection: what is owed each way, and when to give up on it.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsup::{FINAL_CREDIT, Finished, HEADER_LEN, Kind, Malformed, Slot, Stream, ToShim, WINDOW};

use super::flow::{CREDIT_STEP, INPUT_BUFFER, input_failure};
use super::job::Job;
use super::outgoing::Outgoing;
use super::run::{InputEnd, Stage, State};
use super::{Edition, Effects, Run, Source, Urgency, later, verdict};
use crate::{ErrorKind, Failure, Outcome, Report};
use bytes::Bytes;

/// How long past its deadline and grace a run may go unreported. The shim's own wait for a
/// process that won't die is part of it.
pub(super) const MARGIN: Duration = Duration::from_secs(3).saturating_add(bsup::KILL_WAIT);

/// The most text or input that one run queues in a turn.
const TURN: usize = INPUT_BUFFER;

pub(super) struct Flight {
    pub(super) run: Arc<Run>,
    pub(super) slot: Slot,
    /// The run's own job, with looked-up ids.
    completed: Option<Job>,
    /// The input, if it is the shim's image.
    image: Option<Bytes>,
    /// The slot of the run that it waits for on the target.
    pub(super) follows: Option<Slot>,
    /// It is skipped unless that run is ok.
    gated: bool,
    /// How many bytes the connection had queued before this request.
    pub(super) offset: u64,
    /// When a result is overdue. `None` once we have given up.
    pub(super) due: Option<Instant>,
    text_sent: usize,
    input_sent: u64,
    input_credit: u64,
    input_ended: bool,
    cancel_sent: Option<Urgency>,
    received: [u64; 2],
    credited: [u64; 2],
}

impl Flight {
    pub(super) fn new(
        run: Arc<Run>,
        slot: Slot,
        completed: Option<Job>,
        image: Option<Bytes>,
    ) -> Self {
        Self {
            run,
            slot,
            completed,
            image,
            follows: None,
            gated: false,
            offset: 0,
            due: None,
            text_sent: 0,
            input_sent: 0,
            input_credit: WINDOW,
            input_ended: false,
            cancel_sent: None,
            received: [0; 2],
            credited: [0; 2],
        }
    }

    /// Queues the start of the request.
    pub(super) fn open(
        &mut self,
        follows: Option<Slot>,
        gated: bool,
        out: &mut Outgoing,
        now: Instant,
    ) {
        (self.follows, self.gated, self.offset) = (follows, gated, out.queued());
        self.due = Some(later(now, Duration::MAX));
        let mut request = self.job().fields;
        (request.after, request.after_success) = (follows, gated);
        out.push(self.slot, &ToShim::Open(request));
        if follows.is_none() {
            self.start_clock(now);
        }
    }

    pub(super) fn job(&self) -> &Job {
        self.completed.as_ref().unwrap_or(&self.run.job)
    }

    /// Its turn on the target has come.
    pub(super) fn start_clock(&mut self, now: Instant) {
        self.follows = None;
        if let Some(timeout_ms) = self.job().fields.timeout_ms {
            self.expect_within(timeout_ms.saturating_add(self.job().fields.grace_ms), now);
        }
    }

    fn expect_within(&mut self, milliseconds: u64, now: Instant) {
        let due = later(now + MARGIN, Duration::from_millis(milliseconds));
        self.due = self.due.min(Some(due));
    }

    /// Queues the frames that need no credit.
    pub(super) fn send_control(&mut self, out: &mut Outgoing, now: Instant) {
        let run = Arc::clone(&self.run);
        let mut state = run.state();
        if state.cancel > self.cancel_sent {
            self.cancel_sent = state.cancel;
            let at_once = state.cancel == Some(Urgency::Now);
            out.push(self.slot, &ToShim::Cancel { now: at_once });
            self.expect_within(
                if at_once {
                    0
                } else {
                    self.job().fields.grace_ms
                },
                now,
            );
        }
        // A target that never reads must not make these pile up.
        if out.is_stuck() {
            return;
        }
        state
            .signals
            .drain(..)
            .for_each(|number| out.push(self.slot, &ToShim::Signal(number)));
        for (&stream, output) in Stream::ALL.iter().zip(&mut state.outputs) {
            if output.uncredited >= CREDIT_STEP {
                let credit = u32::try_from(output.uncredited).unwrap_or(u32::MAX);
                output.uncredited -= u64::from(credit);
                self.credited[stream as usize] += u64::from(credit);
                out.push(self.slot, &ToShim::Credit(stream, credit));
            }
        }
    }

    /// Queues some text, or some input and its end. Returns whether it queued any.
    pub(super) fn send_data(&mut self, out: &mut Outgoing, effects: &mut Effects) -> bool {
        let before = out.queued();
        let run = Arc::clone(&self.run);
        let mut state = run.state();
        let text = &self.job().text[self.text_sent..];
        if !text.is_empty() && state.cancel.is_none() {
            let part = &text[..text.len().min(TURN)];
            out.push(self.slot, &ToShim::Text(part));
            self.text_sent += part.len();
        }
        // A command in its grace still gets input that the caller has given in full.
        if self.text_sent == self.job().text.len()
            && !self.input_ended
            && state.cancel_reason.is_none()
        {
            self.send_input(&run, &mut state, out, effects);
        }
        out.queued() > before
    }

    fn send_input(
        &mut self,
        run: &Run,
        state: &mut State,
        out: &mut Outgoing,
        effects: &mut Effects,
    ) {
        let most = (self.input_credit as usize).min(TURN);
        let mut send = |bytes: &[u8]| {
            let part = &bytes[..bytes.len().min(most)];
            if !part.is_empty() {
                out.push(self.slot, &ToShim::Stdin(part));
            }
            (part.len(), part.len() == bytes.len())
        };
        let (count, complete) = match (run.source(), &self.image) {
            (Source::Bytes(bytes), _) | (_, Some(bytes)) => {
                send(&bytes[self.input_sent as usize..])
            }
            (Source::Piped | Source::Shim, None) => {
                let (count, all) = send(&state.input);
                state.input.drain(..count);
                effects.wakers.extend(state.writer.take_if(|_| count > 0));
                (count, all && state.input_end == InputEnd::Ended)
            }
            (Source::File(file, opened), None) => {
                let read = out.push_with(|buffer| {
                    let start = buffer.len();
                    buffer.extend_from_slice(&[0; HEADER_LEN]);
                    let read = file.take(most as u64).read_to_end(buffer);
                    match read {
                        Ok(count @ 1..) => buffer[start..][..HEADER_LEN]
                            .copy_from_slice(&bsup::header(Kind::Stdin, self.slot, count)),
                        _ => buffer.truncate(start),
                    }
                    read
                });
                let checked = read.and_then(|count| {
                    if count < most {
                        opened.check(Edition::of(&file.metadata()?))?;
                    }
                    Ok(count)
                });
                match checked {
                    Ok(count) => (count, count < most),
                    Err(error) => {
                        return state.stop(Urgency::Graceful, Some(input_failure(&error)));
                    }
                }
            }
        };
        self.input_sent += count as u64;
        self.input_credit -= count as u64;
        if complete {
            self.input_ended = true;
            out.push(self.slot, &ToShim::StdinEnd);
        }
    }

    pub(super) fn add_input_credit(&mut self, bytes: u32) -> Result<(), Malformed> {
        self.input_credit += u64::from(bytes);
        (self.input_credit <= WINDOW).then_some(()).ok_or(Malformed)
    }

    /// Takes output, unless it is more than the shim may send.
    pub(super) fn receive(
        &mut self,
        stream: Stream,
        bytes: &[u8],
        effects: &mut Effects,
    ) -> Result<(), Malformed> {
        let index = stream as usize;
        self.received[index] += bytes.len() as u64;
        let allowed = self.job().fields.keep[index].most();
        if self.received[index] > allowed.min(self.credited[index] + WINDOW + FINAL_CREDIT) {
            return Err(Malformed);
        }
        let state = &mut *self.run.state();
        let output = &mut state.outputs[index];
        let mut paid = !state.live || self.run.is_prepaid(stream);
        match &mut state.sink {
            Some(sink) if stream == Stream::Stdout => {
                output.uncredited += bytes.len() as u64;
                if let Err(failure) = sink.write(bytes) {
                    (state.sink, output.discarded) = (None, true);
                    state.stop(Urgency::Now, Some(failure));
                }
                return Ok(());
            }
            _ if output.discarded || self.due.is_none() => paid = true,
            _ => {
                output.bytes.extend_from_slice(bytes);
                effects.wakers.extend(output.reader.take());
            }
        }
        output.uncredited += if paid { bytes.len() as u64 } else { 0 };
        Ok(())
    }

    pub(super) fn finish(self, finished: &Finished, effects: &mut Effects) {
        let mut state = self.run.state();
        let reason = state.cancel_reason.take();
        let unsaved = reason
            .clone()
            .filter(|reason| reason.kind == ErrorKind::File);
        let mut report = verdict::report(self.job(), self.gated, finished, reason);
        let offered = match (self.run.source(), &self.image) {
            (Source::Bytes(bytes), _) | (_, Some(bytes)) => Some(bytes.len() as u64),
            (Source::File(file, _), None) => file
                .metadata()
                .ok()
                .map(|file| file.len().max(self.input_sent)),
            (Source::Piped | Source::Shim, None) => Some(state.input_offered),
        };
        report.stdin_unread = offered.map(|offered| offered.saturating_sub(finished.input_read));
        if unsaved.is_some() && self.job().fields.action == bsup::Action::Get {
            // As when the target can't read the file.
            (report.outcome, report.code, report.error) = (Outcome::Exited, Some(1), unsaved);
        } else if report.ok() {
            let mode =
                (self.job().fields.action == bsup::Action::Get).then_some(finished.file_mode);
            report.error = unsaved.or_else(|| state.sink.take()?.commit(mode).err());
        }
        self.run.end(&mut state, report, effects);
    }

    /// Ends the run with no word from the shim. The slot stays taken until one comes.
    pub(super) fn give_up(&mut self, outcome: Outcome, failure: Failure, effects: &mut Effects) {
        self.due = None;
        let mut state = self.run.state();
        if let Stage::Sent(_) = state.stage {
            state.stop(Urgency::Graceful, Some(failure.clone()));
            self.run
                .end(&mut state, Report::new("", outcome, Some(failure)), effects);
        }
    }
}
