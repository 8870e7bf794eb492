//! The server's view of one run: its request, its streams and its result.

use bsup::{
    Ending, Field, Finished, Malformed, Request, Slot, Step, Stop, Stream, ToController, ToShim,
};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{MemfdFlags, SeekFrom, memfd_create, seek};
use rustix::io::Errno;

use super::Services;
use super::attendance::Attendance;
use super::controller::{Controller, Presence};
use super::drain::Drain;
use super::follower::Told;
use super::input::Input;
use super::outbox::Outbox;
use super::output::Output;
use super::workers::{Pool, Worker};
use crate::failure::{During, Failure, failed};
use crate::files;
use crate::orders::{Notice, Order, RunFiles};
use crate::receipts::{OpenReceipt, Store};
use crate::request_text::RequestText;
use crate::sys::{Instant, Streams, wall_clock_ms};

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

    /// Whether a later shim could give the controller all that this one could.
    pub fn is_saved(&mut self) -> bool {
        let is_unsent = self.outputs.iter().all(|it| it.cursor.sent == 0);
        let mut backlogs = self.outputs.iter_mut().filter_map(Output::backlog);
        self.request.repeatable && is_unsent
            || self.request.id.is_some() && !self.unrecorded && backlogs.all(|it| it.is_saved())
    }

    fn tell(&self, order: &Order) {
        if let Some(worker) = self.worker() {
            worker.tell(order);
        }
    }

    #[inline(never)]
    pub fn receive(&mut self, message: ToShim) -> Result<(), Malformed> {
        match (message, &mut self.phase, &self.text) {
            (ToShim::Credit(stream, offset), ..) => {
                self.outputs[stream as usize].acknowledge(offset)
            }
            (ToShim::Text(bytes), Phase::Arriving(owed), Some(text)) => {
                *owed = owed.checked_sub(bytes.len()).ok_or(Malformed)?;
                if let Err(errno) = files::write_all(text.as_fd(), bytes) {
                    self.end_unstarted(failed((Step::Request, errno)));
                }
            }
            // These were sent again, or crossed the run's end on the wire.
            (ToShim::Text(_), ..) | (_, Phase::Emptying(_) | Phase::Concluded(_), _) => {}
            (ToShim::Stdin(bytes), ..) if self.input.allows(bytes.len()) => {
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
            self.tell(&Order::CloseInput);
        }
    }

    pub fn stop(&mut self, why: Stop, now: bool) {
        self.tell(&Order::Stop { why, now });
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

    /// The run that this one waited for has finished.
    pub fn take_turn(&mut self, that_was_ok: bool) {
        self.request.after = None;
        self.request.skip |= self.request.after_success && !that_was_ok;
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
        while self.signals != 0 && self.worker().is_some() {
            self.tell(&Order::Signal(self.signals.trailing_zeros() as u8));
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
            self.tell(&Order::EndDrain);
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

    /// Checks the text, now that it is whole, and names the run in its receipt.
    #[inline(never)]
    fn accept_text(&mut self, services: &mut Services) -> Result<(), Ending> {
        let file = self
            .text
            .as_ref()
            .ok_or(failed((Step::Request, Errno::BADF)))?;
        let text = RequestText::read(&self.request, file, &mut services.text).map_err(failed)?;
        if let Some(tag) = text.unknown_tag() {
            return Err(Ending::Failed(Step::UnknownField, tag.into()));
        }
        if let Some(open) = &mut self.receipt {
            let string = |field| text.first(field).unwrap_or_default().to_bytes();
            let _ = open.receipt.job.extend_from_slice(string(Field::Job));
            let _ = open.receipt.label.extend_from_slice(string(Field::Label));
        }
        self.phase = Phase::Waiting;
        if !self.is_ready() {
            self.record(&mut services.store);
        }
        Ok(())
    }

    fn record(&mut self, store: &mut Store) {
        self.unrecorded |= self
            .receipt
            .as_ref()
            .is_some_and(|open| !store.update(open));
    }

    fn audit(&self, services: &mut Services, ending: Option<Ending>) {
        if let (Some(audit), Some(file)) = (&mut services.audit, &self.text)
            && let Ok(text) = RequestText::read(&self.request, file, &mut services.text)
        {
            audit.log(&self.request, text, ending);
        }
    }

    /// Returns the command's ends of stdin, of stdout and, unless that is merged, of stderr.
    #[inline(never)]
    fn open_streams(&mut self) -> rustix::io::Result<(OwnedFd, OwnedFd, Option<OwnedFd>)> {
        let Request {
            merge,
            pty_output,
            terminal_rows,
            terminal_columns,
            ..
        } = self.request;
        let stdin = self.input.open()?;
        // Stderr shares the terminal of stdin, which the keeper then makes the controlling one.
        let shared = self.input.terminal().filter(|_| pty_output);
        let stdout = self.outputs[0].open(shared.filter(|_| merge))?;
        let stderr = (!merge).then(|| self.outputs[1].open(shared)).transpose()?;
        for terminal in stderr.iter().chain([&stdout]).filter(|_| pty_output) {
            crate::terminal::set_size(terminal, terminal_rows, terminal_columns)?;
        }
        Ok((stdin, stdout, stderr))
    }

    #[inline(never)]
    fn start(&mut self, services: &mut Services) -> Result<(), Failure> {
        let (stdin, stdout, stderr) = self.open_streams().during(Step::Streams)?;
        // The receipt and the log must say so before it can be true.
        self.started_at_ms = Some(wall_clock_ms());
        if let Some(open) = &mut self.receipt {
            open.receipt.started_at_ms = self.started_at_ms;
        }
        self.record(&mut services.store);
        self.audit(services, None);
        let files = RunFiles {
            text: self
                .text
                .as_ref()
                .ok_or((Step::Request, Errno::BADF))?
                .as_fd(),
            streams: Streams {
                stdin: stdin.as_fd(),
                stdout: stdout.as_fd(),
                stderr: stderr.as_ref().unwrap_or(&stdout).as_fd(),
            },
            stdin_writer: self.input.writer(),
        };
        let started = Instant::now();
        let worker = services
            .pool
            .start(&self.request, files)
            .during(Step::Fork)?;
        self.phase = Phase::Running(worker, started);
        self.text.take_if(|_| services.audit.is_none());
        Ok(())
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
    #[inline(never)]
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

    /// Keeps the output on the disk for as long as anybody but a present controller may want it.
    pub fn save(&mut self, store: &mut Store, controller_is_away: bool) {
        let Some(id) = self.request.id.filter(|_| !self.unrecorded) else {
            return;
        };
        let wanted = controller_is_away || self.attendance.keeps_output(&self.request);
        for (&stream, output) in Stream::ALL.iter().zip(&mut self.outputs) {
            match output.backlog() {
                Some(backlog) if wanted => backlog.save(store, id, stream),
                Some(backlog) if self.receipt.is_some() => backlog.unsave(store, id, stream),
                _ => {}
            }
            if self.request.detached {
                output.acknowledge(output.length());
            }
        }
        if wanted && self.was_ok().is_some() {
            self.receipt = None;
        }
    }

    /// The controller has the result, and all of the output.
    pub fn release(&mut self, store: &Store) {
        if let Some(id) = self
            .request
            .id
            .filter(|_| !self.attendance.keeps_output(&self.request))
        {
            for (&stream, output) in Stream::ALL.iter().zip(&mut self.outputs) {
                output
                    .backlog()
                    .into_iter()
                    .for_each(|backlog| backlog.unsave(store, id, stream));
            }
        }
    }

    /// The next frame about the run as a whole that the controller is owed, if it is due by `now`.
    fn next_notice(&self, now: Instant) -> Option<ToController<'static>> {
        let (has_started, result) = match &self.phase {
            Phase::Running(worker, started) => (
                now >= started.plus_ms(ANNOUNCE_MS) && worker.has_launched(),
                None,
            ),
            Phase::Concluded(result) => (
                !matches!(result.ending, Ending::Failed(..)) && result.wall_us > 0,
                Some(result),
            ),
            Phase::Arriving(_) | Phase::Waiting | Phase::Emptying(_) => (false, None),
        };
        let is_held = match self.phase {
            Phase::Waiting => self.input.complete && !self.is_ready(),
            _ => has_started && (self.input.complete || result.is_some()),
        };
        let is_sent = self.request.detached || self.outputs.iter().all(Output::is_sent);
        if has_started && !self.told.started && (result.is_none() || self.request.detached) {
            self.started_at_ms.map(ToController::Started)
        } else if self.request.detached && is_held && !self.told.held {
            Some(ToController::Held {
                unrecorded: self.unrecorded,
            })
        } else {
            result
                .filter(|_| is_sent && !self.told.finished)
                .cloned()
                .map(ToController::Finished)
        }
    }

    #[inline(never)]
    fn send(&mut self, outbox: &mut Outbox, now: Instant) {
        self.input.send_credit(self.slot, outbox);
        if !self.request.detached {
            self.outputs
                .iter_mut()
                .for_each(|output| output.send(self.slot, outbox));
        }
        while let Some(notice) = self
            .next_notice(now)
            .filter(|notice| outbox.push(self.slot, notice))
        {
            match notice {
                ToController::Started(_) => self.told.started = true,
                ToController::Held { .. } => self.told.held = true,
                _ => self.told.finished = true,
            }
        }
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
            self.drain.and_then(Drain::ends_at),
            self.stop_at(controller).map(|(at, _)| at),
        ];
        timers
            .into_iter()
            .flatten()
            .fold(Instant::NEVER, Instant::min)
    }
}
