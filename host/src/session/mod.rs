//! The controller's side of the protocol, with no I/O.
//!
//! A [`Session`] is given requests, the shim's bytes and the time. It gives back bytes to send and
//! [`Event`]s. It outlasts a connection: given a new one, it takes its runs up where they were.

mod event;
mod input;
mod liveness;
mod outgoing;
mod sent_run;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bsup::{Decoder, Finished, Hello, Malformed, Nonce, ShimId, Slot, ToController, ToShim};

use crate::request::{Encoded, milliseconds};
use crate::time::later;
pub(crate) use event::{Delivery, Event, Ticket};
use liveness::Liveness;
use outgoing::Outgoing;
pub(crate) use sent_run::{MARGIN, SentRun, Urgency};

/// Text and input are queued only while less than this is waiting, so that a cancel is not far back.
const LOW_WATER: usize = 32 * 1024;

/// How long the release of a result waits for another frame to travel with.
const RELEASE_DELAY: Duration = Duration::from_millis(20);

/// A connection that has been idle for longer is tested with a ping before a request is risked on
/// it. That spares the commands of a script a round trip each.
const TRUSTED_IDLE: Duration = Duration::from_secs(5);

/// Two of these differ if any run got further between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ProgressMark(u64, u64);

type Events<'a> = &'a mut dyn FnMut(Ticket, Event);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Disconnected,
    /// A new shim, with this nonce, has been asked to hand the connection to the old one.
    AwaitingWelcome(Nonce),
    Ready,
}

pub(crate) struct Session {
    phase: Phase,
    /// The nonce of the shim that has our runs.
    shim: Nonce,
    /// How many connections it has had.
    generation: u64,
    /// How many results have arrived.
    finished: u64,
    /// How long we try to come back after losing a connection.
    return_within: Duration,
    out: Outgoing,
    decoder: Decoder,
    liveness: Liveness,
    /// Indexed by slot. It never shrinks, so it covers every slot that the shim may still hold.
    runs: Vec<Option<SentRun>>,
    /// The slot whose data was queued last, so that runs take turns.
    turn: usize,
    /// Slots whose results have arrived, and when the shim must be told so.
    unreleased: Vec<Slot>,
    release_at: Option<Instant>,
    /// The shim starts no more runs.
    closing: bool,
    /// The connection was idle for long before we had it, and has yet to be tested.
    is_in_doubt: bool,
}

impl Session {
    /// A session that has yet to be [connected](Self::connect).
    pub(crate) fn new(lease: Option<Duration>, return_within: Duration, now: Instant) -> Self {
        Self {
            phase: Phase::Disconnected,
            shim: Nonce::default(),
            generation: 0,
            finished: 0,
            return_within,
            out: Outgoing::default(),
            decoder: Decoder::default(),
            liveness: Liveness::new(lease, now),
            runs: Vec::new(),
            turn: 0,
            unreleased: Vec::new(),
            release_at: None,
            closing: false,
            is_in_doubt: false,
        }
    }

    /// Greets a shim that has just started, in place of any earlier connection.
    pub(crate) fn connect(&mut self, nonce: Nonce, now: Instant) {
        self.disconnect();
        let resume = self.runs().next().map(|_| self.shim);
        match resume {
            Some(_) => self.phase = Phase::AwaitingWelcome(nonce),
            None => (self.phase, self.shim) = (Phase::Ready, nonce),
        }
        self.liveness.hear(now);
        self.generation += 1;
        self.out.push_raw(&nonce);
        self.say_hello(self.liveness.lease(), self.return_within, resume);
    }

    /// Begins with a shim that another session has [handed on](Self::hand_on), `idle` ago.
    pub(crate) fn take_over(&mut self, nonce: Nonce, idle: Duration, now: Instant) {
        (self.phase, self.shim, self.generation) = (Phase::Ready, nonce, 1);
        self.is_in_doubt = idle > TRUSTED_IDLE;
        self.liveness.hear(now);
        self.say_hello(self.liveness.lease(), self.return_within, None);
    }

    /// Has the shim `wait` that long for its next controller, who will go on over the same
    /// connection. Returns its nonce, or `None` if it is in no state for that.
    pub(crate) fn hand_on(&mut self, wait: Duration) -> Option<Nonce> {
        let is_at_rest = self.is_ready()
            && !self.closing
            && !self.is_in_doubt
            && !self.liveness.awaits_answer()
            && self.runs().next().is_none()
            && self.decoder.is_between_frames();
        // A shim that we have reconnected to is not handed on. A hello from one of our other
        // attempts could still arrive, and take it from its next user.
        (is_at_rest && self.generation == 1).then(|| {
            self.send_releases();
            self.say_hello(Some(wait), Duration::ZERO, None);
            self.shim
        })
    }

    fn say_hello(
        &mut self,
        lease: Option<Duration>,
        return_within: Duration,
        resume: Option<Nonce>,
    ) {
        let hello = Hello {
            version: bsup::VERSION,
            lease_ms: lease.map(milliseconds),
            return_ms: milliseconds(return_within),
            resume,
            generation: self.generation,
            lane: 0,
        };
        self.out.push(Slot::default(), &ToShim::Hello(hello));
    }

    /// What a new shim is told, to make its pipe a lane of this connection. The caller fills in the
    /// lane's number.
    pub(crate) fn hello_for_lane(&self) -> Hello {
        Hello {
            version: bsup::VERSION,
            resume: Some(self.shim),
            generation: self.generation,
            ..Hello::default()
        }
    }

    /// The shim has taken this lane.
    pub(crate) fn add_lane(&mut self, lane: u8) {
        self.out.add_lane(lane);
    }

    /// The lane for what [`transmit`](Self::transmit) gives.
    pub(crate) fn lane(&self) -> usize {
        self.out.lane()
    }

    /// Forgets all that was particular to the connection, which has ended.
    pub(crate) fn disconnect(&mut self) {
        for run in self.runs.iter_mut().flatten() {
            run.interrupt(&self.out, ShimId::of(self.shim));
        }
        (self.out, self.decoder) = Default::default();
        (self.phase, self.closing, self.release_at) = (Phase::Disconnected, false, None);
    }

    /// Sends every request again. The shim knows each by its ticket or its id, and repeats nothing.
    fn resume(&mut self) {
        self.phase = Phase::Ready;
        let free = Slot::all().zip(&self.runs).filter(|(_, run)| run.is_none());
        self.unreleased = free.map(|(slot, _)| slot).collect();
        self.send_releases();
        let mut runs: Vec<_> = self.runs.iter_mut().flatten().collect();
        runs.sort_by_key(|run| run.depth);
        runs.into_iter().for_each(|run| run.open(&mut self.out));
    }

    fn runs(&self) -> impl Iterator<Item = &SentRun> {
        self.runs.iter().flatten()
    }

    /// The runs that hold slots, to be given input, credit, signals and cancels.
    pub(crate) fn runs_mut(&mut self) -> impl Iterator<Item = &mut SentRun> {
        self.runs.iter_mut().flatten()
    }

    /// Whether a new run may wait on the target for this one. It may not if this one has been given
    /// up on, since its own deadline might then never start.
    pub(crate) fn can_be_followed(&self, ticket: Ticket) -> bool {
        self.runs()
            .any(|run| run.ticket == ticket && !run.was_given_up())
    }

    /// Whether anybody is waiting for a result.
    pub(crate) fn is_busy(&self) -> bool {
        self.runs().any(SentRun::is_awaited)
    }

    /// Whether the target would let a run go on if the connection ended now.
    pub(crate) fn has_runs_that_go_on(&self) -> bool {
        self.runs().any(|run| run.request.fields.unattended_ms > 0)
    }

    /// Whether a shim has answered for our runs on this connection.
    pub(crate) fn is_ready(&self) -> bool {
        self.phase == Phase::Ready
    }

    /// Whether results are awaited from a connection that has been quiet for suspiciously long.
    pub(crate) fn is_suspect(&self, now: Instant) -> bool {
        self.suspect_at().is_some_and(|at| now >= at)
    }

    fn suspect_at(&self) -> Option<Instant> {
        let first_due = self.runs().filter_map(SentRun::due).min();
        first_due.map(|due| self.liveness.suspect_at(due))
    }

    /// A mark that changes whenever a run is seen to get further.
    pub(crate) fn progress(&self) -> ProgressMark {
        let sums = self.runs().map(SentRun::progress);
        ProgressMark(self.finished, sums.fold(0, u64::wrapping_add))
    }

    /// A slot that a request can be risked in now. After a missed heartbeat, a ping goes first.
    pub(crate) fn free_slot(&mut self, now: Instant) -> Option<Slot> {
        if !self.is_ready() || self.closing {
            return None;
        }
        if std::mem::take(&mut self.is_in_doubt) || self.liveness.missed_a_heartbeat(now) {
            self.ping(now);
        }
        let free = |slot: &Slot| self.runs.get(slot.index()).is_none_or(Option::is_none);
        Slot::all()
            .find(free)
            .filter(|_| !self.liveness.awaits_answer())
    }

    fn ping(&mut self, now: Instant) {
        if self.is_ready() && self.liveness.note_ping(now) {
            self.out.push(Slot::default(), &ToShim::Ping);
        }
    }

    /// Sends a request. If `after` still has a slot, the new run waits for it on the target.
    pub(crate) fn start(
        &mut self,
        slot: Slot,
        ticket: Ticket,
        request: Arc<Encoded>,
        after: Option<Ticket>,
        now: Instant,
    ) {
        if !self.is_busy() {
            self.liveness.begin_work(now);
        }
        let before = self.runs().find(|run| Some(run.ticket) == after);
        let resends = !self.return_within.is_zero();
        let mut run = SentRun::new(slot, ticket, request, before, resends, now);
        // Opening a slot releases the result that it held.
        self.unreleased.retain(|&released| released != slot);
        run.open(&mut self.out);
        if self.runs.len() <= slot.index() {
            self.runs.resize_with(slot.index() + 1, || None);
        }
        self.runs[slot.index()] = Some(run);
    }

    /// Tells the shim that we are leaving on purpose.
    pub(crate) fn say_goodbye(&mut self) {
        if self.is_ready() && !std::mem::replace(&mut self.closing, true) {
            // The shim reads nothing after it, and a cancel must not be left behind.
            self.runs
                .iter_mut()
                .flatten()
                .for_each(|run| run.send_control(&mut self.out));
            self.send_releases();
            self.out.push(Slot::default(), &ToShim::Goodbye);
        }
    }

    fn send_releases(&mut self) {
        self.release_at = None;
        for slot in self.unreleased.drain(..) {
            self.out.push(slot, &ToShim::Release);
        }
    }

    /// The bytes to write next. It is empty if there are none.
    pub(crate) fn transmit(&mut self, now: Instant) -> &[u8] {
        if self.is_ready() {
            self.queue_frames(now);
        }
        self.out.offer()
    }

    /// The transport has taken this many of them.
    pub(crate) fn transmitted(&mut self, count: usize) {
        self.out.advance(count);
    }

    fn queue_frames(&mut self, now: Instant) {
        for _ in 0..self.runs.len() {
            if self.out.len() >= LOW_WATER {
                break;
            }
            self.turn = (self.turn + 1) % self.runs.len();
            if let Some(run) = &mut self.runs[self.turn] {
                run.send_data(&mut self.out);
            }
        }
        for run in self.runs.iter_mut().flatten() {
            run.send_control(&mut self.out);
        }
        if self.out.len() > 0 || self.release_at.is_some_and(|at| now >= at) {
            self.send_releases();
        }
        if self.out.len() == 0 && now >= self.liveness.heartbeat_at() {
            self.out.push(Slot::default(), &ToShim::Heartbeat);
        }
        if self.out.len() > 0 {
            self.liveness.speak(now);
        }
    }

    /// Takes bytes from the shim.
    pub(crate) fn receive(
        &mut self,
        mut bytes: &[u8],
        now: Instant,
        events: Events,
    ) -> Result<(), Malformed> {
        self.liveness.hear(now);
        let mut decoder = std::mem::take(&mut self.decoder);
        while let Some(piece) = decoder.next(&mut bytes)? {
            self.obey(piece.slot, ToController::decode(piece)?, now, events)?;
        }
        self.decoder = decoder;
        Ok(())
    }

    fn obey(
        &mut self,
        slot: Slot,
        message: ToController,
        now: Instant,
        events: Events,
    ) -> Result<(), Malformed> {
        match (message, self.phase) {
            (ToController::Heartbeat, _) => {}
            (ToController::Closing, _) => self.closing = true,
            (ToController::Welcome { resumed }, Phase::AwaitingWelcome(newcomer)) => {
                if !resumed {
                    self.shim = newcomer;
                }
                self.resume();
            }
            (ToController::Finished(finished), Phase::Ready) => {
                self.finish(slot, finished, now, events)?;
            }
            (message, Phase::Ready) => {
                if let ToController::Output(_, bytes) = message {
                    self.runs_mut()
                        .for_each(|run| run.allow_for_delivery(bytes.len(), now));
                }
                let run = self.runs.get_mut(slot.index()).and_then(Option::as_mut);
                let run = run.ok_or(Malformed)?;
                if let Some(event) = run.receive(message, now)? {
                    events(run.ticket, event);
                }
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn finish(
        &mut self,
        slot: Slot,
        finished: Finished,
        now: Instant,
        events: Events,
    ) -> Result<(), Malformed> {
        let run = self.runs.get_mut(slot.index()).and_then(Option::take);
        let run = run.ok_or(Malformed)?;
        self.finished += 1;
        for follower in self.runs_mut().filter(|next| next.follows == Some(slot)) {
            follower.move_up(finished.ok(), run.follows, now);
        }
        if !self.return_within.is_zero() || run.request.fields.id.is_some() {
            self.unreleased.push(slot);
            self.release_at.get_or_insert(now + RELEASE_DELAY);
        }
        events(run.ticket, Event::Finished(finished));
        Ok(())
    }

    /// When [`transmit`](Self::transmit) or [`tick`](Self::tick) next has something to do, or the
    /// connection becomes suspect.
    pub(crate) fn next_timer(&self, now: Instant) -> Instant {
        let silence = self.liveness.next_timer(self.suspect_at(), now);
        let connection = match self.phase {
            Phase::Disconnected => None,
            Phase::AwaitingWelcome(_) => Some(silence),
            Phase::Ready => Some(silence.min(self.liveness.heartbeat_at())),
        };
        let timers = self.runs().filter_map(SentRun::due);
        let timers = timers.chain(self.release_at).chain(connection);
        timers.fold(later(now, Duration::MAX), Instant::min)
    }

    /// This process was suspended. Results get time to arrive, over a new connection if need be.
    pub(crate) fn extend_after_suspend(&mut self, now: Instant, login: Duration) {
        self.runs_mut()
            .for_each(|run| run.postpone_to(later(now + MARGIN, login)));
        self.liveness.extend_after_suspend(now);
    }

    /// Gives up on what is overdue. An error says why the connection is of no more use.
    pub(crate) fn tick(&mut self, now: Instant, events: Events) -> Result<(), String> {
        let is_overdue = |run: &&SentRun| run.due().is_some_and(|due| now >= due);
        let mut overdue: Vec<_> = self.runs().filter(is_overdue).map(|run| run.slot).collect();
        while let Some(slot) = overdue.pop() {
            self.ping(now);
            let follows = |next: &&SentRun| next.follows == Some(slot) && next.is_awaited();
            overdue.extend(self.runs().filter(follows).map(|next| next.slot));
            if let Some(run) = &mut self.runs[slot.index()] {
                run.give_up(now);
                let delivery = run.delivery(&self.out, ShimId::of(self.shim));
                events(run.ticket, Event::Overdue(delivery));
            }
        }
        if self.phase == Phase::Disconnected {
            return Ok(());
        }
        self.liveness.check_lease(now)?;
        let stuck = self.closing || self.liveness.is_unanswered(now);
        if !self.is_busy() && (stuck || self.runs().any(SentRun::was_given_up)) {
            return Err("the shim stopped answering".into());
        }
        Ok(())
    }

    /// Forgets every run, and says how far each request had gone.
    pub(crate) fn abandon(&mut self) -> Vec<(Ticket, Delivery)> {
        let (out, shim) = (&self.out, ShimId::of(self.shim));
        let runs = self.runs.drain(..).flatten();
        runs.map(|run| (run.ticket, run.delivery(out, shim)))
            .collect()
    }
}
