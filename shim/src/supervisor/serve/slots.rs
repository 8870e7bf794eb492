//! The connection's slots, and deciding what a request in one means: to start a run, to go on with
//! one, or to follow one.

use bsup::{Action, Doubt, Ending, MAX_RUNS, Malformed, Request, RunId, Slot, Step, Stop, ToShim};

use super::Services;
use super::controller::Controller;
use super::follower::Follower;
use super::outbox::Outbox;
use super::run::Run;
use crate::failure::failed;
use crate::receipts::{Claim, Store};
use crate::sys::{Instant, MappedVec};

#[expect(clippy::large_enum_variant, reason = "there is no allocator")]
enum Work {
    Run(Run),
    Follower(Follower),
}

struct Occupant {
    work: Work,
    ticket: u64,
    /// The controller listens for it on the present connection.
    attached: bool,
    /// It stays after its result has been sent, until the controller says that it has that.
    retained: bool,
}

pub struct Slots {
    occupants: MappedVec<Option<Occupant>>,
    links: [ChainLink; MAX_RUNS],
}

/// What the runs after a slot's run must know of it. A request may arrive once that has gone.
#[derive(Clone, Copy, Default)]
struct ChainLink {
    was_ok: bool,
    /// The run ahead of it that has yet to end. One that ends before its turn passes this wait on.
    waits_for: Option<Slot>,
}

impl Occupant {
    /// `None` until its result is final.
    fn was_ok(&self) -> Option<bool> {
        match &self.work {
            Work::Run(run) => run.was_ok(),
            Work::Follower(follower) => follower.was_ok(),
        }
    }

    fn is_reported(&self) -> bool {
        match &self.work {
            Work::Run(run) => run.is_reported(),
            Work::Follower(follower) => follower.is_reported(),
        }
    }
}

impl Slots {
    pub fn new() -> rustix::io::Result<Self> {
        // On the stack, all of it would be resident from the start.
        Ok(Self {
            occupants: MappedVec::unforked(MAX_RUNS)?,
            links: [ChainLink::default(); MAX_RUNS],
        })
    }

    fn occupant(&mut self, slot: Slot) -> Option<&mut Occupant> {
        self.occupants.get_mut(slot.index())?.as_mut()
    }

    pub fn run(&mut self, slot: Slot) -> Option<&mut Run> {
        match &mut self.occupant(slot)?.work {
            Work::Run(run) => Some(run),
            Work::Follower(_) => None,
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = (Slot, &Run)> {
        Slot::all()
            .zip(&*self.occupants)
            .filter_map(|(slot, occupant)| match &occupant.as_ref()?.work {
                Work::Run(run) => Some((slot, run)),
                Work::Follower(_) => None,
            })
    }

    pub fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        self.occupants
            .iter_mut()
            .flatten()
            .filter_map(|occupant| match &mut occupant.work {
                Work::Run(run) => Some(run),
                Work::Follower(_) => None,
            })
    }

    pub fn is_empty(&self) -> bool {
        self.occupants.is_empty()
    }

    pub fn any_is_retained(&self) -> bool {
        self.occupants
            .iter()
            .flatten()
            .any(|occupant| occupant.retained)
    }

    pub fn all_are_reported(&self) -> bool {
        self.occupants
            .iter()
            .flatten()
            .all(|occupant| occupant.is_reported() || !occupant.attached)
    }

    /// The connection has ended, or has been replaced.
    pub fn detach_all(&mut self) {
        self.occupants
            .iter_mut()
            .flatten()
            .for_each(|occupant| occupant.attached = false);
    }

    /// Stops every run, because the shim has been told to end.
    pub fn stop_all(&mut self) {
        for occupant in self.occupants.iter_mut().flatten() {
            match &mut occupant.work {
                Work::Run(run) => run.stop(Stop::Signal, false),
                Work::Follower(follower) => follower.stop_following(Stop::Signal),
            }
        }
    }

    /// Another shim says that somebody follows a run, and perhaps that it is to be stopped.
    pub fn watch(&mut self, id: RunId, cancel: Option<bool>) {
        for run in self.runs_mut().filter(|run| run.request.id == Some(id)) {
            run.attendance.watched_at = Some(Instant::now());
            cancel
                .into_iter()
                .for_each(|now| run.stop(Stop::Cancel, now));
        }
    }

    /// Takes a frame that concerns one slot.
    pub fn receive(
        &mut self,
        slot: Slot,
        message: ToShim,
        store: &mut Store,
        controller: &Controller,
    ) -> Result<(), Malformed> {
        match (message, self.occupant(slot)) {
            (ToShim::Open(request), Some(same))
                if request.first_sent_to.is_some() && request.ticket == same.ticket =>
            {
                same.attached = true;
                match &mut same.work {
                    Work::Run(run) => run.resume(&request),
                    Work::Follower(follower) => follower.resume(&request),
                }
            }
            (ToShim::Open(request), _) => self.open(slot, request, store, controller)?,
            (ToShim::OpenUnknown(tag), _) => {
                self.open(slot, Request::default(), store, controller)?;
                let refusal = Ending::Failed(Step::UnknownField, tag.into());
                self.run(slot)
                    .into_iter()
                    .for_each(|run| run.end_unstarted(refusal));
            }
            (ToShim::Release, _) => self.release(slot, store)?,
            (message, Some(occupant)) => match &mut occupant.work {
                Work::Run(run) => run.receive(message)?,
                Work::Follower(follower) => {
                    follower.receive(message);
                    // A cancel ends it, perhaps just ahead of a request that comes after it.
                    if let Some(ok) = follower.was_ok() {
                        self.links[slot.index()].was_ok = ok;
                    }
                }
            },
            // The controller sent this before it heard that the slot's run had ended.
            (_, None) => {}
        }
        Ok(())
    }

    fn release(&mut self, slot: Slot, store: &Store) -> Result<(), Malformed> {
        if let Some(occupant) = self.occupant(slot) {
            occupant.was_ok().ok_or(Malformed)?;
            match &mut occupant.work {
                Work::Run(run) => run.release(store),
                Work::Follower(follower) => follower.release(store),
            }
            self.occupants[slot.index()] = None;
        }
        Ok(())
    }

    fn open(
        &mut self,
        slot: Slot,
        request: Request,
        store: &mut Store,
        controller: &Controller,
    ) -> Result<(), Malformed> {
        self.release(slot, store)?;
        while self.occupants.len() <= slot.index() {
            let _ = self.occupants.push(None);
        }
        let retained = controller.may_return() || request.id.is_some();
        let work = begin(slot, request, store, retained);
        let has_ended = |before: &Slot| {
            self.occupant(*before)
                .is_none_or(|it| it.was_ok().is_some())
        };
        let ended = request.after.filter(has_ended);
        self.occupants[slot.index()] = Some(Occupant {
            work,
            ticket: request.ticket,
            attached: true,
            retained,
        });
        match ended {
            Some(before) => self.move_up(slot, self.links[before.index()]),
            None => self.links[slot.index()].waits_for = request.after,
        }
        Ok(())
    }

    /// The run that `slot` waited for has ended, and left `ended` behind.
    fn move_up(&mut self, slot: Slot, ended: ChainLink) {
        self.links[slot.index()].waits_for = ended.waits_for;
        if let Some(run) = self.run(slot) {
            run.move_up(ended.was_ok, ended.waits_for);
        }
    }

    /// Gives each slot a turn, starting from `first`, so that no run can starve another.
    pub fn advance(
        &mut self,
        first: usize,
        services: &mut Services,
        controller: &Controller,
        now: Instant,
    ) {
        let len = self.occupants.len();
        for index in (0..len).map(|offset| (first + offset) % len) {
            let Some(occupant) = &mut self.occupants[index] else {
                continue;
            };
            let had_ended = occupant.was_ok().is_some();
            match &mut occupant.work {
                Work::Run(run) => run.advance(services, controller, occupant.attached, now),
                Work::Follower(follower) => follower.advance(services, occupant.attached, now),
            }
            let Some(ok) = occupant.was_ok() else {
                continue;
            };
            let is_follower = matches!(occupant.work, Work::Follower(_));
            if !occupant.retained && (occupant.is_reported() || !occupant.attached) {
                self.occupants[index] = None;
            }
            // A follower can also end between turns.
            if !had_ended || is_follower {
                self.links[index].was_ok = ok;
                for next in Slot::all() {
                    let waits_for = self.links[next.index()].waits_for;
                    if waits_for.is_some_and(|before| before.index() == index) {
                        self.move_up(next, self.links[index]);
                    }
                }
            }
        }
        while let Some(None) = self.occupants.last() {
            self.occupants.pop();
        }
    }

    /// When [`advance`](Self::advance) is next needed, if no descriptor says so sooner.
    #[inline(never)]
    pub fn due(&self, outbox: &Outbox, controller: &Controller, now: Instant) -> Instant {
        let due = |occupant: &Occupant| {
            let can_write = occupant.attached && outbox.room() > 0;
            match &occupant.work {
                Work::Run(run) => run.due(outbox, controller, can_write, now),
                Work::Follower(follower) => follower.due(can_write, now),
            }
        };
        self.occupants
            .iter()
            .flatten()
            .map(due)
            .fold(Instant::NEVER, Instant::min)
    }
}

/// What a request that this shim has not seen before leads to.
fn begin(slot: Slot, request: Request, store: &mut Store, retained: bool) -> Work {
    let claim = match request.id {
        Some(_) if matches!(request.action, Action::Follow | Action::Stop) => Claim::Taken,
        Some(id) => store.claim(id, &request),
        None if request.repeatable && request.received == [0; 2] => Claim::Unrecorded,
        None if request.first_sent_to.is_some_and(|shim| shim != store.shim) => Claim::Doubtful,
        None => Claim::Unrecorded,
    };
    Work::Run(match (claim, request.id) {
        (Claim::Taken, Some(id)) => return Work::Follower(Follower::new(slot, id, request, store)),
        (Claim::Won(receipt), _) => Run::open(slot, request, Some(receipt), retained),
        (Claim::Unrecorded, _) => Run::open(slot, request, None, retained),
        (Claim::Refused(errno), _) => {
            let mut run = Run::open(slot, request, None, retained);
            run.end_unstarted(failed((Step::Request, errno)));
            run
        }
        (Claim::Doubtful | Claim::Taken, _) => {
            let mut run = Run::open(slot, Request::default(), None, retained);
            run.end_unstarted(Ending::Unknown(Doubt::NoReceipt));
            run
        }
    })
}
