//! The controller's side of the protocol. Bytes and times go in, and bytes come out.

use std::time::{Duration, Instant};

use bsup::{Decoder, HEARTBEATS_PER_LEASE, Malformed, Nonce, Slot, ToController, ToShim};

use super::flight::{Flight, MARGIN};
use super::outgoing::Outgoing;
use super::{Effects, later};
use crate::request::milliseconds;
use crate::{ErrorKind, Failure, Outcome};

/// Text and input are queued only while less than this is waiting, so that a cancel is not far back.
const LOW_WATER: usize = 32 * 1024;

pub(super) struct Session {
    pub(super) out: Outgoing,
    decoder: Decoder,
    /// Indexed by slot.
    flights: Vec<Option<Flight>>,
    turn: usize,
    lease: Option<Duration>,
    heard_at: Instant,
    spoke_at: Instant,
    /// When a ping that has had no answer was sent.
    pinged_at: Option<Instant>,
    /// The shim starts no more runs.
    closing: bool,
}

impl Session {
    pub(super) fn new(nonce: Nonce, lease: Option<Duration>, now: Instant) -> Self {
        let mut out = Outgoing::default();
        out.push_with(|bytes| bytes.extend_from_slice(&nonce));
        let (version, lease_ms) = (bsup::VERSION, lease.map(milliseconds));
        out.push(Slot::default(), &ToShim::Hello { version, lease_ms });
        Self {
            out,
            decoder: Decoder::default(),
            flights: Vec::new(),
            turn: 0,
            lease,
            heard_at: now,
            spoke_at: now,
            pinged_at: None,
            closing: false,
        }
    }

    fn flights(&self) -> impl Iterator<Item = &Flight> {
        self.flights.iter().flatten()
    }

    /// Whether anybody is waiting for a result from this connection.
    pub(super) fn is_busy(&self) -> bool {
        self.flights().any(|flight| flight.due.is_some())
    }

    /// Whether a run here is to go on when the connection ends.
    pub(super) fn has_finishing_runs(&self) -> bool {
        self.flights()
            .any(|flight| flight.job().fields.finish_on_disconnect)
    }

    /// Requests that have been sent ahead, and wait on the target.
    pub(super) fn followers(&self) -> usize {
        self.flights()
            .filter(|flight| flight.follows.is_some())
            .count()
    }

    pub(super) fn free_slot(&self) -> Option<Slot> {
        Slot::all().find(|slot| self.flights.get(slot.index()).is_none_or(Option::is_none))
    }

    /// Whether a request can be risked now. After a missed heartbeat, a ping goes first.
    pub(super) fn is_fit(&mut self, now: Instant) -> bool {
        let expected = self
            .heartbeat_interval()
            .saturating_add(Duration::from_secs(1));
        if self.pinged_at.is_none() && now > later(self.heard_at, expected) {
            self.ping(now);
        }
        self.pinged_at.is_none() && !self.closing
    }

    fn ping(&mut self, now: Instant) {
        self.pinged_at.get_or_insert(now);
        self.out.push(Slot::default(), &ToShim::Ping);
    }

    pub(super) fn board(&mut self, flight: Flight) {
        let index = flight.slot.index();
        if self.flights.len() <= index {
            self.flights.resize_with(index + 1, || None);
        }
        self.flights[index] = Some(flight);
    }

    /// Queues what is due. Returns whether there may be more once that is written.
    pub(super) fn fill(&mut self, now: Instant, effects: &mut Effects) -> bool {
        let before = self.out.queued();
        let len = self.flights.len();
        let mut progressed = false;
        for _ in 0..len {
            if self.out.len() >= LOW_WATER {
                progressed = true;
                break;
            }
            self.turn = (self.turn + 1) % len;
            if let Some(flight) = &mut self.flights[self.turn] {
                progressed |= flight.send_data(&mut self.out, effects);
            }
        }
        for flight in self.flights.iter_mut().flatten() {
            flight.send_control(&mut self.out, now);
        }
        if self.out.len() == 0 && now >= self.heartbeat_due() {
            self.out.push(Slot::default(), &ToShim::Heartbeat);
        }
        if self.out.queued() > before || self.out.len() > 0 {
            self.spoke_at = now;
        }
        progressed
    }

    pub(super) fn receive(
        &mut self,
        mut bytes: &[u8],
        now: Instant,
        effects: &mut Effects,
    ) -> Result<(), Malformed> {
        (self.heard_at, self.pinged_at) = (now, None);
        while let Some(piece) = self.decoder.next(&mut bytes)? {
            let place = self.flights.get_mut(piece.slot.index());
            let place = place.filter(|flight| flight.is_some()).ok_or(Malformed);
            match ToController::decode(piece)? {
                ToController::Heartbeat => {}
                ToController::Closing => self.closing = true,
                ToController::Output(stream, bytes) => place?
                    .as_mut()
                    .ok_or(Malformed)?
                    .receive(stream, bytes, effects)?,
                ToController::StdinCredit(bytes) => {
                    place?.as_mut().ok_or(Malformed)?.add_input_credit(bytes)?
                }
                ToController::Finished(finished) => {
                    let slot = piece.slot;
                    place?.take().ok_or(Malformed)?.finish(&finished, effects);
                    let followers = self
                        .flights
                        .iter_mut()
                        .flatten()
                        .filter(|next| next.follows == Some(slot));
                    followers.for_each(|follower| follower.start_clock(now));
                }
            }
        }
        Ok(())
    }

    fn heartbeat_interval(&self) -> Duration {
        self.lease
            .map_or(Duration::MAX, |lease| lease / HEARTBEATS_PER_LEASE)
    }

    fn heartbeat_due(&self) -> Instant {
        later(self.spoke_at, self.heartbeat_interval())
    }

    fn lease_ends(&self) -> Instant {
        later(self.heard_at, self.lease.unwrap_or(Duration::MAX))
    }

    /// When `fill` or `tick` next has something to do.
    pub(super) fn next_timer(&self) -> Instant {
        let ping = self
            .pinged_at
            .filter(|_| !self.is_busy())
            .map(|at| at + MARGIN);
        let timers = self.flights().filter_map(|flight| flight.due).chain(ping);
        timers.fold(self.heartbeat_due().min(self.lease_ends()), Instant::min)
    }

    /// This process was suspended. What the shim sent meanwhile gets time to arrive.
    pub(super) fn excuse(&mut self, now: Instant) {
        for flight in self.flights.iter_mut().flatten() {
            flight.due = flight.due.map(|due| due.max(now + MARGIN));
        }
        self.pinged_at = self.pinged_at.and(Some(now));
    }

    /// Gives up on what is overdue. An error means that the connection is of no more use.
    pub(super) fn tick(&mut self, now: Instant, effects: &mut Effects) -> Result<(), Failure> {
        let lost = |reason: String| Err(Failure::new(ErrorKind::ConnectionLost, reason));
        if let Some(lease) = self.lease.filter(|_| now >= self.lease_ends()) {
            return lost(format!(
                "the connection was silent for the whole lease of {lease:?}"
            ));
        }
        let overdue = self
            .flights()
            .filter(|flight| flight.due.is_some_and(|due| now >= due));
        let mut overdue: Vec<_> = overdue.map(|flight| flight.slot).collect();
        if !overdue.is_empty() {
            self.ping(now);
        }
        while let Some(slot) = overdue.pop() {
            let followers = self
                .flights()
                .filter(|next| next.follows == Some(slot) && next.due.is_some());
            overdue.extend(followers.map(|next| next.slot));
            let cause = Failure::new(
                ErrorKind::ConnectionLost,
                "no result came by its deadline and grace",
            );
            if let Some(flight) = &mut self.flights[slot.index()] {
                flight.run.link.count_loss();
                flight.give_up(Outcome::Unknown, in_doubt(&cause), effects);
            }
        }
        let unanswered = self.pinged_at.is_some_and(|at| now >= at + MARGIN);
        if !self.is_busy() && (self.closing || unanswered || self.flights().next().is_some()) {
            return lost("the shim stopped answering".into());
        }
        Ok(())
    }

    /// Ends every run, because the connection has.
    pub(super) fn abort(&mut self, cause: &Failure, effects: &mut Effects) {
        for mut flight in self.flights.drain(..).flatten() {
            if self.out.may_have_sent(flight.offset) {
                flight.give_up(Outcome::Unknown, in_doubt(cause), effects);
            } else {
                let message = format!("{cause}, before the request left; run it again");
                flight.give_up(
                    Outcome::Unreachable,
                    Failure::new(ErrorKind::Connect, message),
                    effects,
                );
            }
        }
    }
}

fn in_doubt(cause: &Failure) -> Failure {
    let message =
        format!("{cause}; the command may have run, so check the host before you run it again");
    Failure::new(cause.kind, message)
}
