//! Following a run that another request started, by its receipt and its kept output.

use bsup::{
    Action, Doubt, Ending, Finished, Keep, Request, RunId, Slot, Step, Stop, Stream, ToController,
    ToShim,
};

use super::Services;
use super::door;
use super::outbox::Outbox;
use super::output::Cursor;
use crate::receipts::{Entry, Sighting, Store};
use crate::sys::Instant;

/// How often the receipt and the output are looked at while the run goes on.
const LOOK_MS: u64 = 25;

/// How often the run's shim is told that somebody still follows it.
pub const WATCH_MS: u64 = 1000;

pub struct Follower {
    slot: Slot,
    id: RunId,
    request: Request,
    cursors: [Cursor; 2],
    /// Whether each stream may have more to send before the next look.
    has_more: [bool; 2],
    look_at: Instant,
    watch_at: Instant,
    /// The run is to be stopped: at once if this is `Some(true)`.
    cancel: Option<bool>,
    started_at_ms: Option<u64>,
    /// The receipt has been seen, and is that of the same work.
    found: bool,
    result: Option<Finished>,
    told: Told,
}

/// What the controller has been told over its present connection.
#[derive(Clone, Copy, Default)]
pub struct Told {
    pub started: bool,
    pub held: bool,
    pub finished: bool,
}

impl Follower {
    #[inline(never)]
    pub fn new(slot: Slot, id: RunId, request: Request, store: &mut Store) -> Self {
        if let Some(shim) = request.lost_on {
            store.ban(id, shim);
        }
        let mut follower = Self {
            slot,
            id,
            request,
            cursors: Default::default(),
            has_more: [false; 2],
            look_at: Instant::now(),
            watch_at: Instant::now(),
            cancel: (request.action == Action::Stop).then_some(false),
            started_at_ms: None,
            found: false,
            result: None,
            told: Told::default(),
        };
        follower.resume(&request);
        follower
    }

    /// Goes on from where the controller says that it is.
    pub fn resume(&mut self, request: &Request) {
        for (cursor, received) in self.cursors.iter_mut().zip(request.received) {
            (cursor.sent, cursor.catching_up) = (received, true);
        }
        (self.told, self.has_more) = (Told::default(), [self.found && !request.detached; 2]);
    }

    pub fn receive(&mut self, message: ToShim) {
        match message {
            ToShim::Credit {
                stream,
                offset,
                extra,
            } => self.cursors[stream as usize].acknowledge(offset, extra),
            ToShim::Cancel { .. } if self.request.action == Action::Follow => {
                self.stop_following(Stop::Cancel)
            }
            ToShim::Cancel { now } => (self.cancel, self.watch_at) = (Some(now), Instant::now()),
            // The run has its own text and input.
            _ => {}
        }
    }

    /// Ends this, and leaves the run alone.
    pub fn stop_following(&mut self, why: Stop) {
        if self.result.is_none() {
            let ending = match self.request.action {
                Action::Follow if why == Stop::Cancel => Ending::Stopped(why),
                _ => Ending::Unknown(Doubt::StillRunning),
            };
            (self.result, self.has_more) = (Some(Finished::unstarted(ending)), [false; 2]);
        }
    }

    /// The controller has the result and the output. If the run was its own, nobody else wants them.
    pub fn release(&self, store: &Store) {
        let Request {
            action,
            digest,
            detached,
            ..
        } = self.request;
        if !matches!(action, Action::Follow | Action::Stop) && digest.is_none() && !detached {
            Stream::ALL
                .iter()
                .for_each(|&stream| store.remove_spool(self.id, stream));
        }
    }

    pub fn was_ok(&self) -> Option<bool> {
        self.result.as_ref().map(Finished::ok)
    }

    pub fn is_reported(&self) -> bool {
        self.told.finished
    }

    /// `attached` says that the controller is listening for this slot.
    #[inline(never)]
    pub fn advance(&mut self, services: &mut Services, attached: bool, now: Instant) {
        if self.result.is_none() && now >= self.look_at {
            self.look(&mut services.store, attached, now);
        }
        if !attached {
            return;
        }
        self.announce(&mut services.outbox);
        for &stream in Stream::ALL {
            if self.can_send(stream) && services.outbox.room() > 0 {
                self.has_more[stream as usize] = self.send(stream, services);
            }
        }
        if let Some(result) = self
            .result
            .as_ref()
            .filter(|_| self.has_more == [false; 2] && !self.told.finished)
        {
            let result = Finished {
                followed: true,
                ..result.clone()
            };
            self.told.finished = services
                .outbox
                .push(self.slot, &ToController::Finished(result));
        }
    }

    fn look(&mut self, store: &mut Store, attached: bool, now: Instant) {
        self.look_at = now.plus_ms(LOOK_MS);
        let unknown = |doubt| Some(Finished::unstarted(Ending::Unknown(doubt)));
        let Sighting { entry, is_live } = store.look(self.id);
        self.result = match entry {
            // It is being written at this moment.
            Entry::Empty | Entry::Unreadable if is_live => None,
            Entry::Empty => unknown(Doubt::NoReceipt),
            Entry::Unreadable => unknown(Doubt::Unreadable),
            Entry::OutOfReach(_) => unknown(Doubt::Shortage),
            Entry::Found(receipt)
                if self
                    .request
                    .digest
                    .is_some_and(|ours| receipt.digest != Some(ours)) =>
            {
                Some(Finished::unstarted(Ending::Failed(Step::Claim, 0)))
            }
            Entry::Found(receipt) => {
                (self.found, self.started_at_ms) = (true, receipt.started_at_ms);
                self.has_more = [!self.request.detached; 2];
                if is_live && attached && now >= self.watch_at {
                    self.watch_at = now.plus_ms(WATCH_MS);
                    door::watch(receipt.shim, self.id, self.cancel);
                }
                // Its shim lets go of the receipt only once all of the output is on the disk.
                store.settle(&receipt, is_live).filter(|_| !is_live)
            }
        };
    }

    fn announce(&mut self, outbox: &mut Outbox) {
        if let Some(at_ms) = self.started_at_ms.filter(|_| !self.told.started) {
            self.told.started = outbox.push(self.slot, &ToController::Started(at_ms));
        }
        if self.request.detached && self.found && self.result.is_none() && !self.told.held {
            let held = ToController::Held { unrecorded: false };
            self.told.held = outbox.push(self.slot, &held);
        }
    }

    fn can_send(&self, stream: Stream) -> bool {
        self.has_more[stream as usize]
            && self.cursors[stream as usize].credit(self.result.is_some()) > 0
    }

    /// Queues one frame of a stream. Returns whether there may be more before the next look.
    #[inline(never)]
    fn send(&mut self, stream: Stream, services: &mut Services) -> bool {
        let Services {
            store,
            outbox,
            scratch,
            ..
        } = services;
        let cursor = &mut self.cursors[stream as usize];
        let length = self
            .result
            .as_ref()
            .map(|result| result.lengths[stream as usize]);
        let spool = store.open_spool(self.id, stream);
        let held = spool.as_ref().map_or(0..0, |spool| spool.held.clone());
        let start = match (self.request.keep(stream), length) {
            (Keep::Tail(_), None) => return false,
            (Keep::Tail(bytes), Some(length)) => held.start.max(length.saturating_sub(bytes)),
            _ => held.start,
        };
        if cursor.sent < start {
            cursor.skip_to(start, self.slot, stream, outbox);
            return true;
        }
        let most = cursor
            .credit(length.is_some())
            .min(outbox.room().min(scratch.len()) as u64);
        let unsent = spool.filter(|_| cursor.sent < held.end);
        match unsent.map_or(Some(&[][..]), |spool| {
            spool.read(cursor.sent, &mut scratch[..most as usize])
        }) {
            None => true,
            Some([]) => {
                cursor.skip_to(length.unwrap_or(0), self.slot, stream, outbox);
                false
            }
            Some(bytes) => {
                cursor.sent += bytes.len() as u64;
                outbox.push(self.slot, &ToController::Output(stream, bytes))
            }
        }
    }

    /// When [`advance`](Self::advance) is next needed.
    pub fn due(&self, can_write: bool, now: Instant) -> Instant {
        let can_report =
            self.result.is_some() && self.has_more == [false; 2] && !self.told.finished;
        match self.result {
            _ if can_write
                && (can_report || Stream::ALL.iter().any(|&stream| self.can_send(stream))) =>
            {
                now
            }
            Some(_) => Instant::NEVER,
            None => self.look_at,
        }
    }
}
