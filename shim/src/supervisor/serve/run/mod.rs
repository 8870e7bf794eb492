//! The server's view of one run: its request, its streams and its result.

mod frames;
mod record;
mod start;

use bsup::{Ending, Finished, Malformed, Request, Slot, Step, Stop, Stream, ToShim};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{MemfdFlags, SeekFrom, memfd_create, seek};

use super::Services;
use super::attendance::Attendance;
use super::controller::{Controller, Presence};
use super::drain::Drain;
use super::follower::Told;
use super::input::Input;
use super::outbox::Outbox;
use super::output::Output;
use super::workers::{Pool, Worker};
use crate::failure::failed;
use crate::files;
use crate::orders::{Notice, Order};
use crate::receipts::OpenReceipt;
use crate::sys::Instant;

/// Only runs in the lowest slots get large pipes. The controller fills those first.
const SLOTS_WITH_LARGE_PIPES: usize = 2;

/// A start is announced after this long. By then a brief command has ended, which saves it a frame,
/// and one that can't be executed has failed.
const ANNOUNCE_MS: u64 = 25;

enum Phase {
    /// This many bytes of its text have yet to arrive.
    Arriving(usize),
    /// It has its text, and starts when the run before it has ended.
    Waiting,
    Running(Worker, Instant),
    /// Its processes are gone, and the last of its output is being read.
    Emptying(Finished),
    /// Its result is final, and in its receipt.
    Concluded(Finished),
}

pub struct Run {
    slot: Slot,
    pub request: Request,
    phase: Phase,
    text: Option<OwnedFd>,
    started_at_ms: Option<u64>,
    /// Held until the result is final, and the output is either received or on the disk.
    receipt: Option<OpenReceipt>,
    /// It has an id, and its receipt could not be written.
    unrecorded: bool,
    pub attendance: Attendance,
    /// It has been stopped for want of a controller.
    orphaned: bool,
    drain: Option<Drain>,
    /// A bit for each signal to pass on once the command has started.
    signals: u128,
    /// The first stream that passed its limit.
    overflow: Option<Stop>,
    told: Told,
    pub input: Input,
    pub outputs: [Output; 2],
}

impl Run {
    /// `retained` says that the controller may ask for its output and its result again.
    pub fn open(
        slot: Slot,
        request: Request,
        receipt: Option<OpenReceipt>,
        retained: bool,
    ) -> Self {
        let large = slot.index() < SLOTS_WITH_LARGE_PIPES;
        let output = |stream| {
            Output::new(
                stream,
                request.keep(stream),
                retained,
                request.pty_output,
                large,
            )
        };
        let text = memfd_create(c"request", MemfdFlags::CLOEXEC);
        let mut run = Self {
            slot,
            request,
            phase: match text {
                Ok(_) => Phase::Arriving(0),
                Err(errno) => Phase::Emptying(Finished::unstarted(failed((Step::Request, errno)))),
            },
            text: text.ok(),
            started_at_ms: None,
            unrecorded: request.id.is_some() && receipt.is_none(),
            receipt,
            attendance: Attendance::default(),
            orphaned: false,
            drain: None,
            signals: 0,
            overflow: None,
            told: Told::default(),
            input: Input::new(request.pty_input, large),
            outputs: [output(Stream::Stdout), output(Stream::Stderr)],
        };
        run.resume(&request);
        run
    }

    /// Goes on from where `request`, which may be a copy that was sent again, says the controller is.
    pub fn resume(&mut self, request: &Request) {
        let again = request.first_sent_to.is_some();
        for (output, received) in self.outputs.iter_mut().zip(request.received) {
            (output.cursor.sent, output.cursor.catching_up) = (received, again);
        }
        self.told = Told::default();
        self.input.owes_offset = again;
        if let (Phase::Arriving(owed), Some(text)) = (&mut self.phase, &self.text) {
            *owed = self.request.text_len as usize;
            let _ = again.then(|| seek(text, SeekFrom::Start(0)));
        }
    }

    pub fn worker(&self) -> Option<&Worker> {
        match &self.phase {
            Phase::Running(worker, _) => Some(worker),
            _ => None,
        }
    }

    /// `None` until the result is final.
    pub fn was_ok(&self) -> Option<bool> {
        match &self.phase {
            Phase::Concluded(result) => Some(result.ok()),
            _ => None,
        }
    }

    pub fn is_reported(&self) -> bool {
        self.told.finished
    }

    fn tell(&self, order: Order) {
        if let Some(worker) = self.worker() {
            worker.tell(&order);
        }
    }

    pub fn receive(&mut self, message: ToShim) -> Result<(), Malformed> {
        match (message, &mut self.phase, &self.text) {
            (
                ToShim::Credit {
                    stream,
                    offset,
                    extra,
                },
                ..,
            ) => self.outputs[stream as usize].acknowledge(offset, extra),
            (ToShim::Text(bytes), Phase::Arriving(owed), Some(text)) => {
                *owed = owed.checked_sub(bytes.len()).ok_or(Malformed)?;
                if let Err(errno) = files::write_all(text.as_fd(), bytes) {
                    self.end_unstarted(failed((Step::Request, errno)));
                }
            }
            // These were sent again, or crossed the run's end on the wire.
            (ToShim::Text(_), ..) | (_, Phase::Emptying(_) | Phase::Concluded(_), _) => {}
            (ToShim::Stdin(bytes), ..) => {
                if !self.input.make_room(bytes.len()) {
                    return Err(Malformed);
                }
                if let Err(errno) = self.input.accept(bytes) {
                    self.end_unstarted(failed((Step::Request, errno)));
                }
            }
            (ToShim::StdinEnd, ..) => {
                self.input.complete = true;
                self.write_input();
            }
            (ToShim::Cancel { now }, ..) => self.stop(Stop::Cancel, now),
            (ToShim::Signal(number), ..) => self.signals |= 1u128.unbounded_shl(number.into()),
            _ => return Err(Malformed),
        }
        Ok(())
    }

    pub fn write_input(&mut self) {
        if self.input.write() {
            self.tell(Order::CloseInput);
        }
    }

    pub fn stop(&mut self, why: Stop, now: bool) {
        self.tell(Order::Stop { why, now });
        self.end_unstarted(if why == Stop::Cancel {
            Ending::Stopped(why)
        } else {
            Ending::Skipped
        });
    }

    /// Ends the run if it has not started.
    pub fn end_unstarted(&mut self, ending: Ending) {
        if let Phase::Arriving(_) | Phase::Waiting = self.phase {
            self.phase = Phase::Emptying(Finished::unstarted(ending));
        }
    }

    /// The run that this one waited for has finished. If that was still waiting for `ahead`, this
    /// one now does, whatever its result.
    pub fn move_up(&mut self, that_was_ok: bool, ahead: Option<Slot>) {
        self.request.skip |= core::mem::take(&mut self.request.after_success) && !that_was_ok;
        self.request.after = ahead.filter(|_| !self.request.skip);
    }

    fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Waiting) && self.request.after.is_none()
    }

    /// Does all that can be done without waiting. `attached` says that the controller is listening
    /// for this slot.
    #[inline(never)]
    pub fn advance(
        &mut self,
        services: &mut Services,
        controller: &Controller,
        attached: bool,
        now: Instant,
    ) {
        if let Some((_, why)) = self.stop_at(controller).filter(|(at, _)| now >= *at) {
            self.orphaned = true;
            self.stop(why, false);
        }
        if let Phase::Arriving(0) = self.phase {
            self.accept_text(services)
                .unwrap_or_else(|ending| self.end_unstarted(ending));
        }
        if self.is_ready() && self.request.skip {
            self.end_unstarted(Ending::Skipped);
        } else if self.is_ready()
            && let Err(failure) = self.start(services)
        {
            self.end_unstarted(failed(failure));
            self.outputs.iter_mut().for_each(Output::finish);
        }
        if self.input.due().is_some_and(|at| now >= at) {
            self.write_input();
        }
        while self.signals != 0 && self.worker().is_some() {
            self.tell(Order::Signal(self.signals.trailing_zeros() as u8));
            self.signals &= self.signals - 1;
        }
        self.read_outputs(
            services,
            self.attendance.presence(&self.request, controller, now),
        );
        if self
            .drain
            .as_mut()
            .is_some_and(|drain| drain.is_over(&self.outputs))
        {
            self.drain = None;
            self.tell(Order::EndDrain);
        }
        self.conclude(services);
        self.save(&mut services.store, controller.absence.is_some());
        if attached {
            self.send(&mut services.outbox, now);
        }
    }

    fn stop_at(&self, controller: &Controller) -> Option<(Instant, Stop)> {
        match self.phase {
            Phase::Emptying(_) | Phase::Concluded(_) => None,
            _ if self.orphaned => None,
            Phase::Arriving(1..) => Some((controller.awaited_until(), controller.absence?.why)),
            _ => self
                .attendance
                .stop_at(&self.request, controller, self.input.complete),
        }
    }

    fn read_outputs(&mut self, services: &mut Services, presence: Presence) {
        for (index, why) in [Stop::Stdout, Stop::Stderr].into_iter().enumerate() {
            let output = &mut self.outputs[index];
            output.presence = presence;
            output.read(self.slot, &mut services.outbox, &mut services.scratch);
            if self.overflow.is_none() && output.is_over_limit() {
                self.overflow = Some(why);
                self.stop(why, false);
            }
        }
    }

    #[inline(never)]
    pub fn hear_worker(&mut self, pool: &mut Pool) {
        let Phase::Running(worker, started) = &self.phase else {
            return;
        };
        let (reusable, mut result) = match worker.hear() {
            Notice::Done { reusable, result } => (reusable, result),
            Notice::Draining => return self.drain = Some(Drain::new(self.request.drain_ms)),
        };
        result.wall_us = Instant::now().us_since(*started);
        result.input_read = self.input.finish(result.left_running == 0);
        self.outputs.iter_mut().for_each(Output::finish);
        self.drain = None;
        let before = core::mem::replace(&mut self.phase, Phase::Emptying(result));
        if let (Phase::Running(worker, _), true) = (before, reusable) {
            pool.give_back(worker);
        }
    }

    /// Makes the result final, once the output has been read to its end.
    fn conclude(&mut self, services: &mut Services) {
        let Phase::Emptying(result) = &mut self.phase else {
            return;
        };
        if !self.outputs.iter().all(Output::is_drained) {
            return;
        }
        let mut result = core::mem::take(result);
        // The command may have ended before we read the byte that was too many.
        if let (Some(why), Ending::Exited(_) | Ending::Signaled(_)) = (self.overflow, result.ending)
        {
            result.ending = Ending::Stopped(why);
        }
        result.started_at_ms = self.started_at_ms;
        result.lengths = self.outputs.each_ref().map(Output::length);
        result.dropped = self.outputs.each_ref().map(Output::dropped);
        if let Some(open) = &mut self.receipt {
            open.receipt.result = Some(result.clone());
        }
        self.record(&mut services.store);
        if self.started_at_ms.is_some() {
            self.audit(services, Some(result.ending));
        }
        result.unrecorded = self.unrecorded;
        (self.phase, self.text) = (Phase::Concluded(result), None);
    }

    /// When [`advance`](Self::advance) is next needed, if no descriptor says so sooner.
    #[inline(never)]
    pub fn due(
        &self,
        outbox: &Outbox,
        controller: &Controller,
        can_write: bool,
        now: Instant,
    ) -> Instant {
        let has_output = !self.request.detached && self.outputs.iter().any(Output::can_send);
        let has_frames = has_output || self.input.owes_credit() || self.next_notice(now).is_some();
        let can_read = self.outputs.iter().any(|output| output.can_read(outbox));
        let can_conclude =
            matches!(self.phase, Phase::Emptying(_)) && self.outputs.iter().all(Output::is_drained);
        if can_write && has_frames || can_read || can_conclude || self.is_ready() {
            return now;
        }
        let announce = (can_write && self.worker().is_some() && !self.told.started)
            .then(|| now.plus_ms(ANNOUNCE_MS));
        let timers = [
            announce,
            self.input.due(),
            self.drain.and_then(Drain::ends_at),
            self.stop_at(controller).map(|(at, _)| at),
        ];
        timers
            .into_iter()
            .flatten()
            .fold(Instant::NEVER, Instant::min)
    }
}
