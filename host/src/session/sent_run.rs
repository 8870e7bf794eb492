//! A run that holds a slot: what is owed each way, and when to give up on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bsup::{
    FINAL_CREDIT, KEPT_OUTPUT, Keep, Malformed, ShimId, Slot, Stream, ToController, ToShim, WINDOW,
};

use super::event::{Delivery, Event, Ticket};
use super::input::{SentInput, TURN};
use super::outgoing::Outgoing;
use crate::request::Encoded;
use crate::time::later;

/// How long past its deadline and grace a run may go unreported. The shim's own wait for a
/// process that won't die is part of it.
pub(crate) const MARGIN: Duration = Duration::from_secs(3).saturating_add(bsup::KILL_WAIT);

/// A result that is late behind output is waited for while the link carries at least this many
/// bytes a second.
const SLOWEST_LINK: u32 = 1024;

/// How much output may be ahead of a late result, beyond the run's own tails.
const MOST_AHEAD: u64 = 2 * (KEPT_OUTPUT + FINAL_CREDIT);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Graceful,
    Now,
}

/// Whether anybody waits for the result.
#[derive(Clone, Copy, PartialEq)]
enum Interest {
    /// It is overdue at this time.
    Awaited(Instant),
    Detached,
    GivenUp,
}

/// Offsets in one output stream.
#[derive(Clone, Copy, Default)]
struct Offsets {
    received: u64,
    /// The reader has dealt with all before this.
    consumed: u64,
    /// The shim has been told so of all before this.
    credited: u64,
    /// The credit that the stream has beyond the usual window.
    extra: u64,
}

pub(crate) struct SentRun {
    pub(crate) ticket: Ticket,
    pub(super) slot: Slot,
    pub(super) request: Arc<Encoded>,
    /// The slot of the run that it waits for on the target.
    pub(super) follows: Option<Slot>,
    /// How many runs were ahead of it in its chain when it was sent.
    pub(super) depth: u64,
    /// It is skipped unless the run that it waits for is ok.
    needs_success: bool,
    /// The run that it waited for has failed. If the request is sent again, it tells the shim to
    /// skip it.
    to_be_skipped: bool,
    /// How many bytes this connection had queued before the request.
    opened_at: Option<u64>,
    /// The shim that the request may have reached over an earlier connection.
    first_sent_to: Option<ShimId>,
    interest: Interest,
    started: bool,
    /// Its deadline and grace have passed.
    is_late: bool,
    /// How many more bytes of output may put off a late result.
    late_allowance: u64,
    text_sent: usize,
    pub(crate) input: SentInput,
    outputs: [Offsets; 2],
    cancel: Option<Urgency>,
    cancel_sent: Option<Urgency>,
    signals: Vec<u8>,
}

impl SentRun {
    pub(super) fn new(
        slot: Slot,
        ticket: Ticket,
        request: Arc<Encoded>,
        before: Option<&Self>,
        resends: bool,
        now: Instant,
    ) -> Self {
        let tail = |stream: &Stream| match request.fields.keep(*stream) {
            Keep::Tail(bytes) => bytes,
            _ => 0,
        };
        let mut run = Self {
            ticket,
            slot,
            follows: before.map(|before| before.slot),
            depth: before.map_or(0, |before| before.depth + 1),
            needs_success: request.fields.after_success,
            to_be_skipped: false,
            opened_at: None,
            first_sent_to: None,
            interest: Interest::Awaited(later(now, Duration::MAX)),
            started: false,
            is_late: false,
            late_allowance: MOST_AHEAD + Stream::ALL.iter().map(tail).sum::<u64>(),
            text_sent: 0,
            input: SentInput::new(resends),
            outputs: Default::default(),
            cancel: None,
            cancel_sent: None,
            signals: Vec::new(),
            request,
        };
        if before.is_none() {
            run.start_clock(now);
        }
        run
    }

    /// The reader has dealt with this many more bytes of a stream.
    pub(crate) fn consume(&mut self, stream: Stream, bytes: u64) {
        self.outputs[stream as usize].consumed += bytes;
    }

    /// Sets a stream's extra credit, which goes with its next. It must not fall by more than has
    /// been consumed since it was last set, or the shim could be past it already.
    pub(crate) fn widen(&mut self, stream: Stream, extra: u64) {
        self.outputs[stream as usize].extra = extra;
    }

    pub(crate) fn signal(&mut self, number: u8) {
        // As in the kernel, a signal that is already pending is not queued again.
        if !self.signals.contains(&number) {
            self.signals.push(number);
        }
    }

    pub(crate) fn cancel(&mut self, urgency: Urgency, now: Instant) {
        if Some(urgency) > self.cancel {
            self.cancel = Some(urgency);
            let grace_ms = match urgency {
                Urgency::Graceful => self.request.fields.grace_ms,
                Urgency::Now => 0,
            };
            self.change_due(|due| due.min(due_after(grace_ms, now)));
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.due().is_some()
    }

    pub(super) fn was_given_up(&self) -> bool {
        self.interest == Interest::GivenUp
    }

    pub(super) fn due(&self) -> Option<Instant> {
        match self.interest {
            Interest::Awaited(due) => Some(due),
            Interest::Detached | Interest::GivenUp => None,
        }
    }

    fn change_due(&mut self, change: impl FnOnce(Instant) -> Instant) {
        if let Interest::Awaited(due) = &mut self.interest {
            *due = change(*due);
        }
    }

    /// Counts the deadline from now, unless a cancel has set an earlier time.
    fn start_clock(&mut self, now: Instant) {
        let fields = self.request.fields;
        if let (Some(timeout_ms), None) = (fields.timeout_ms, self.cancel) {
            self.is_late = false;
            self.change_due(|_| due_after(timeout_ms.saturating_add(fields.grace_ms), now));
        }
    }

    pub(super) fn postpone_to(&mut self, time: Instant) {
        self.change_due(|due| due.max(time));
    }

    /// Output has arrived on the connection, and this run's result may be queued behind it.
    pub(super) fn allow_for_delivery(&mut self, bytes: usize, now: Instant) {
        self.is_late |= self.due().is_some_and(|due| due <= now + MARGIN);
        if !self.is_late || self.late_allowance == 0 {
            return;
        }
        self.late_allowance = self.late_allowance.saturating_sub(bytes as u64);
        let earned = Duration::from_secs(bytes as u64) / SLOWEST_LINK;
        // A crowded link delivers in bursts, so time can be saved up for a few margins.
        let saved_up = if self.late_allowance > 0 {
            3 * MARGIN
        } else {
            MARGIN
        };
        self.change_due(|due| (due + earned).min(now + saved_up));
    }

    /// The run that this one waited for has finished. If that was itself still waiting for `ahead`,
    /// this one now waits for `ahead`, as it does on the target.
    pub(super) fn move_up(&mut self, that_was_ok: bool, ahead: Option<Slot>, now: Instant) {
        self.to_be_skipped |= std::mem::take(&mut self.needs_success) && !that_was_ok;
        self.follows = ahead;
        if ahead.is_none() {
            self.start_clock(now);
        }
    }

    pub(super) fn give_up(&mut self, now: Instant) {
        self.interest = Interest::GivenUp;
        // The caller has been told that the run is over. So it is cancelled if it could yet start,
        // or would wait for input that will never come.
        if !self.input.complete || self.opened_at.is_none() && self.first_sent_to.is_none() {
            self.cancel(Urgency::Graceful, now);
        }
    }

    /// A sum that grows whenever the run is seen to get further.
    pub(super) fn progress(&self) -> u64 {
        let received = self.outputs.iter().map(|output| output.received);
        received.sum::<u64>() + self.input.credited + u64::from(self.started)
    }

    pub(super) fn delivery(&self, out: &Outgoing, shim: ShimId) -> Delivery {
        let offered = self.opened_at.is_some_and(|at| out.may_have_sent(at));
        let reached = self.first_sent_to.or(offered.then_some(shim));
        reached.map_or(Delivery::NeverLeft, Delivery::MayHaveReached)
    }

    /// The connection to `shim`, with `out` as its queue, has ended.
    pub(super) fn interrupt(&mut self, out: &Outgoing, shim: ShimId) {
        if self
            .opened_at
            .take()
            .is_some_and(|at| out.may_have_sent(at))
        {
            self.first_sent_to.get_or_insert(shim);
        }
    }

    /// Queues the start of the request, for the first time or again.
    pub(super) fn open(&mut self, out: &mut Outgoing) {
        let again = self.text_sent > 0 || self.first_sent_to.is_some();
        let fields = bsup::Request {
            ticket: self.ticket.0,
            first_sent_to: self.first_sent_to,
            received: self.outputs.map(|output| output.received),
            after: self.follows,
            after_success: self.needs_success,
            skip: self.to_be_skipped,
            ..self.request.fields
        };
        self.opened_at = Some(out.queued());
        out.push(self.slot, &ToShim::Open(fields));
        (self.text_sent, self.cancel_sent) = (0, None);
        self.outputs
            .iter_mut()
            .for_each(|output| output.credited = 0);
        if again {
            self.input.pause();
        }
        if again && self.first_sent_to.is_none() {
            // No byte of the request was sent, so the shim will not say where to resume the input.
            // It starts from zero.
            self.input.rewind(0).expect("nothing has been credited");
        }
    }

    /// Queues the frames that need no credit.
    pub(super) fn send_control(&mut self, out: &mut Outgoing) {
        if self.cancel > self.cancel_sent {
            self.cancel_sent = self.cancel;
            let now = self.cancel == Some(Urgency::Now);
            out.push(self.slot, &ToShim::Cancel { now });
        }
        // A target that never reads must not make these pile up.
        if out.is_stuck() {
            return;
        }
        for number in self.signals.drain(..) {
            out.push(self.slot, &ToShim::Signal(number));
        }
        for (&stream, output) in Stream::ALL.iter().zip(&mut self.outputs) {
            if bsup::is_credit_due(output.credited, output.consumed) {
                output.credited = output.consumed;
                let (offset, extra) = (output.credited, output.extra);
                out.push(
                    self.slot,
                    &ToShim::Credit {
                        stream,
                        offset,
                        extra,
                    },
                );
            }
        }
    }

    /// Queues some text, or some input and its end.
    pub(super) fn send_data(&mut self, out: &mut Outgoing) {
        let text = &self.request.text[self.text_sent..];
        // The rest of a cancelled request's text is held back, so that the shim can't start it.
        if !text.is_empty() && (self.cancel.is_none() || self.started) {
            let part = &text[..text.len().min(TURN)];
            out.push(self.slot, &ToShim::Text(part));
            self.text_sent += part.len();
        }
        // A command in its grace still gets input that the caller has given.
        if self.text_sent == self.request.text.len() {
            self.input.send(self.slot, out);
        }
    }

    /// Takes a frame for this run, unless it is one that the shim may not send.
    pub(super) fn receive<'a>(
        &mut self,
        message: ToController<'a>,
        now: Instant,
    ) -> Result<Option<Event<'a>>, Malformed> {
        Ok(Some(match message {
            ToController::StdinCredit(offset) => return self.input.credit(offset).map(|()| None),
            ToController::StdinFrom(offset) => return self.input.rewind(offset).map(|()| None),
            ToController::Started(at_ms) => {
                // The deadline counts from the real start, since the request may have been delayed
                // behind other data or by a lost connection.
                if !std::mem::replace(&mut self.started, true) {
                    self.start_clock(now);
                }
                Event::Started(at_ms)
            }
            ToController::Held { unrecorded } if self.request.fields.detached => {
                self.interest = Interest::Detached;
                Event::Held { unrecorded }
            }
            ToController::Output(stream, bytes) => {
                self.count_output(stream, bytes.len() as u64)?;
                Event::Output(stream, bytes)
            }
            ToController::Skip(stream, offset) => {
                let output = &mut self.outputs[stream as usize];
                let gap = offset.checked_sub(output.received);
                let gap = gap.filter(|_| offset < 1 << 62).ok_or(Malformed)?;
                let at_first = output.received == 0 && self.first_sent_to.is_none();
                output.received = offset;
                output.consumed += gap;
                Event::Skipped {
                    stream,
                    count: gap,
                    at_first,
                }
            }
            _ => return Err(Malformed),
        }))
    }

    fn count_output(&mut self, stream: Stream, count: u64) -> Result<(), Malformed> {
        let (fields, output) = (&self.request.fields, &mut self.outputs[stream as usize]);
        let received = output.received + count;
        // What was kept while we were away comes without credit once the run has ended.
        let kept = self.first_sent_to.is_some() || self.request.may_follow();
        let ahead = WINDOW + output.extra + FINAL_CREDIT + if kept { KEPT_OUTPUT } else { 0 };
        let by_policy = match self.request.may_follow() {
            // The run may have been started by another request, whose limit on output we don't
            // know.
            true => u64::MAX,
            false => fields.keep(stream).most(),
        };
        if received > output.consumed + ahead || received > by_policy {
            return Err(Malformed);
        }
        output.received = received;
        Ok(())
    }
}

fn due_after(milliseconds: u64, now: Instant) -> Instant {
    later(now + MARGIN, Duration::from_millis(milliseconds))
}
