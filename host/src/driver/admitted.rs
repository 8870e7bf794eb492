//! The runs that a session holds: what their callers have asked goes in, and events come out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bsup::{Action, Finished, Stream, WINDOW};

use super::queue::QueuedRun;
use super::run::{Run, RunState, Stage};
use super::streams::{Bottleneck, InputEnd, Window};
use super::tasks::Wakeups;
use super::verdict;
use crate::launch::{Connected, Shims};
use crate::report::{ErrorKind, Failure, Outcome, Remedy, Report};
use crate::request::{Encoded, RunReference};
use crate::session::{Delivery, Event, SentRun, Session, Ticket};

struct AdmittedRun {
    run: Arc<Run>,
    request: Arc<Encoded>,
    started_at: Option<SystemTime>,
    /// Bytes of output that the target no longer had, and that we were owed.
    skipped: u64,
    input_window: Window,
    /// How much of the input's credit `input_window` has been told of.
    input_credited: u64,
    input_bottleneck: Bottleneck,
}

#[derive(Default)]
pub(super) struct AdmittedRuns {
    by_ticket: BTreeMap<Ticket, AdmittedRun>,
    /// The round trip of the connection, by which the streams' windows are sized.
    pub(super) round_trip: Duration,
    /// An input that has far to go is held back by one channel's window.
    pub(super) could_use_lanes: bool,
}

impl AdmittedRuns {
    /// Gives a run to the session, or ends it if it needs no request or must not start.
    pub(super) fn admit(
        &mut self,
        queued: QueuedRun,
        (session, slot): (&mut Session, bsup::Slot),
        (shim, shims): (&Connected, &Shims),
        now: Instant,
        wakeups: &mut Wakeups,
    ) {
        let after = queued.before.as_ref().map(|before| before.ticket);
        let mut after = after.filter(|&ticket| session.can_be_followed(ticket));
        if let Some(obstacle) = queued.obstacle().filter(|_| after.is_none()) {
            return queued.run.end_unsent(Outcome::Skipped, obstacle, wakeups);
        }
        let QueuedRun {
            run,
            request,
            sends_shim,
            ..
        } = queued;
        let image = match sends_shim.then(|| shims.image(shim.cpu)).transpose() {
            Ok(image) => image,
            Err(failure) => return run.end_unsent(Outcome::NotStarted, failure, wakeups),
        };
        let mut state = run.state();
        if state.stage != Stage::Queued {
            return;
        }
        let Some(mut request) = request else {
            state.connected = Some(shim.clone());
            return run.conclude(&mut state, Report::new("", Outcome::Exited, None), wakeups);
        };
        if let Some(image) = image {
            state.input.push(image);
            state.input.end = InputEnd::Complete;
        }
        state.advance(Stage::Sent, wakeups);
        drop(state);
        // The run before it may have ended ahead of its turn. Only that one had to succeed.
        if let (None, Some(ahead)) = (after, run.still_ahead()) {
            after = Some(ahead.ticket).filter(|&ticket| session.can_be_followed(ticket));
            Arc::make_mut(&mut request).fields.after_success = false;
        }
        session.start(slot, run.ticket, Arc::clone(&request), after, now);
        let admitted = AdmittedRun {
            run,
            request,
            started_at: None,
            skipped: 0,
            input_window: Window::default(),
            input_credited: 0,
            input_bottleneck: Bottleneck::new(now),
        };
        self.by_ticket.insert(admitted.run.ticket, admitted);
    }

    /// Passes on what each run's caller has done since the last time.
    ///
    /// Returns the extra credit that their output streams have in all.
    pub(super) fn collect(
        &mut self,
        session: &mut Session,
        now: Instant,
        wakeups: &mut Wakeups,
    ) -> u64 {
        let mut all_extra = 0;
        for sent in session.runs_mut() {
            let admitted = self
                .by_ticket
                .get_mut(&sent.ticket)
                .expect("it was admitted");
            let is_held_back = admitted.follow_input(sent, &mut self.round_trip, now);
            let state = &mut *admitted.run.state();
            pass_on(state, sent, now, wakeups);
            self.could_use_lanes |= is_held_back && state.input.has_far_to_go();
            for (&stream, output) in Stream::ALL.iter().zip(&mut state.outputs) {
                let consumed = output.collect_consumed();
                sent.consume(stream, consumed);
                // A run that was given up on has returned its extra credit to the process. The shim
                // has not been told, so the session keeps the old figure.
                if state.stage == Stage::Sent {
                    let extra = output.window.follow(consumed, self.round_trip, now);
                    sent.widen(stream, extra);
                    all_extra += extra;
                }
            }
        }
        all_extra
    }

    pub(super) fn deliver(&mut self, ticket: Ticket, event: Event, wakeups: &mut Wakeups) {
        let Some(admitted) = self.by_ticket.get_mut(&ticket) else {
            return;
        };
        match event {
            Event::Started(at_ms) => admitted.started_at = verdict::time_of(at_ms),
            Event::Output(stream, bytes) => {
                let state = &mut *admitted.run.state();
                let output = &mut state.outputs[stream as usize];
                match state.stage {
                    Stage::Sent => output.push(bytes, wakeups),
                    _ => output.consumed += bytes.len() as u64,
                }
            }
            Event::Skipped {
                stream,
                count,
                at_first,
            } => {
                // A caller that follows an earlier run can't expect the output that others have
                // already had, so that is no loss. For a get it is, since the file would be
                // incomplete.
                let request = &admitted.request;
                if !(at_first && request.may_follow() && request.fields.action != Action::Get) {
                    admitted.skipped += count;
                }
                admitted.run.state().outputs[stream as usize].lost += count;
            }
            Event::Held { unrecorded } => {
                let mut report = Report::new("", Outcome::Running, None);
                report.warning = unrecorded.then(|| verdict::UNRECORDED.into());
                admitted.conclude(report, wakeups);
            }
            Event::Overdue(delivery) => {
                let cause = "no result came by its deadline and grace";
                admitted.give_up(
                    delivery,
                    &Failure::new(ErrorKind::ConnectionLost, cause),
                    wakeups,
                );
            }
            Event::Finished(finished) => {
                admitted.finish(&finished, wakeups);
                self.by_ticket.remove(&ticket);
            }
        }
    }

    /// Ends every run with no word from the shim.
    pub(super) fn abandon(
        &mut self,
        session: &mut Session,
        cause: &Failure,
        wakeups: &mut Wakeups,
    ) {
        for (ticket, delivery) in session.abandon() {
            let admitted = self.by_ticket.remove(&ticket);
            if let Some(admitted) = admitted.filter(|it| it.run.state().stage == Stage::Sent) {
                admitted.give_up(delivery, cause, wakeups);
            }
        }
    }
}

fn pass_on(state: &mut RunState, sent: &mut SentRun, now: Instant, wakeups: &mut Wakeups) {
    if let Some(urgency) = state.cancel {
        sent.cancel(urgency, now);
    }
    state
        .signals
        .drain(..)
        .for_each(|number| sent.signal(number));
    while sent.input.wants_more()
        && let Some(chunk) = state.input.pop(wakeups)
    {
        sent.input.push(chunk);
    }
    if state.input.end == InputEnd::Complete && state.input.is_empty() {
        sent.input.complete = true;
    }
}

impl AdmittedRun {
    /// Gives the input the extra credit that its pace calls for. Returns whether the link could
    /// carry more than one channel does.
    fn follow_input(
        &mut self,
        sent: &mut SentRun,
        round_trip: &mut Duration,
        now: Instant,
    ) -> bool {
        let offsets @ (_, credited) = sent.input.offsets();
        let is_the_window = (self.input_bottleneck).is_the_window(offsets, round_trip, now);
        let passed_on = credited - std::mem::replace(&mut self.input_credited, credited);
        let extra = self.input_window.follow(passed_on, *round_trip, now);
        sent.input.extra = extra;
        // Without more credit, which the process has only so much of, lanes would be of no use.
        is_the_window && extra >= WINDOW / 2
    }

    fn conclude(&self, mut report: Report, wakeups: &mut Wakeups) {
        report.started_at = report.started_at.or(self.started_at);
        self.run.conclude(&mut self.run.state(), report, wakeups);
    }

    fn finish(&self, finished: &Finished, wakeups: &mut Wakeups) {
        let mut state = self.run.state();
        let (fields, reason) = (&self.request.fields, state.cancel_reason.take());
        let mut report = verdict::report(&self.request, finished, reason);
        let [stdout_lost, stderr_lost] = state.outputs.each_ref().map(|output| output.lost);
        report.stdout_dropped = report.stdout_dropped.saturating_add(stdout_lost);
        report.stderr_dropped = report.stderr_dropped.saturating_add(stderr_lost);
        if report.ok() {
            report.error = verdict::lost_output(&self.request, finished, self.skipped);
        }
        // If we only followed a run that another request started, our input was never meant to
        // reach it.
        if !(finished.followed && self.request.may_follow()) {
            let offered = state.input.offered.max(state.input.known_len);
            report.stdin_unread = Some(offered.saturating_sub(finished.input_read));
        }
        state.succeeded_later = Some(report.work_succeeded());
        state.file_mode = (fields.action == Action::Get).then_some(finished.file_mode);
        drop(state);
        self.conclude(report, wakeups);
    }

    fn give_up(&self, delivery: Delivery, cause: &Failure, wakeups: &mut Wakeups) {
        let Delivery::MayHaveReached(shim) = delivery else {
            let message = format!("{cause}, before the request left; run it again");
            let failure = Failure::new(ErrorKind::Connect, message);
            return self.conclude(
                Report::new("", Outcome::Unreachable, Some(failure)),
                wakeups,
            );
        };
        let id = self.request.fields.id;
        let advice = match id.and(self.run.origin.job.as_ref()) {
            Some(job) => format!("{} {job} to see how it ends", Remedy::Attach),
            None => "check the host before you run it again".into(),
        };
        let message = format!("{cause}; the command may have run, so {advice}");
        let mut report = Report::new(
            "",
            Outcome::Unknown,
            Some(Failure::new(cause.kind, message)),
        );
        report.receipt = id.map(|id| RunReference::new(id.number, shim).to_string());
        self.conclude(report, wakeups);
    }
}
