//! The server's view of one run: its request, its streams and its result.

use bsup::{Ending, Finished, Malformed, Request, Slot, Step, Stop, Stream, ToController, ToShim};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{MemfdFlags, memfd_create};

use super::input::Input;
use super::outbox::Outbox;
use super::output::Output;
use super::workers::{Pool, Worker};
use crate::failure::{During, Failure, failed};
use crate::files;
use crate::orders::{Notice, Order, RunFiles};
use crate::sys::{Instant, Streams};

/// Only runs in the lowest slots get large pipes. The controller fills those first.
const SLOTS_WITH_LARGE_PIPES: usize = 2;

/// The time that descendants have left to hold the output.
#[derive(Clone, Copy)]
struct Drain {
    left_us: u64,
    /// When the clock was last read, unless it is paused.
    running_since: Option<Instant>,
}

enum State {
    /// The text is arriving in this file, or the run is waiting for the one before it.
    Queued(OwnedFd),
    Started(Worker, Instant),
    /// The rest of the output is being sent, and then this result.
    Ended(Finished),
}

pub struct Run {
    slot: Slot,
    pub request: Request,
    state: State,
    text_owed: usize,
    drain: Option<Drain>,
    /// A bit for each signal to pass on once the command has started.
    signals: u128,

    /// The first stream that passed its limit.
    overflow: Option<Stop>,
    pub input: Input,
    pub outputs: [Output; 2],
}

impl Run {
    pub fn open(slot: Slot, request: Request) -> Self {
        let large = slot.index() < SLOTS_WITH_LARGE_PIPES;
        let output = |stream: Stream| {
            Output::new(
                stream,
                request.keep[stream as usize],
                request.pty_output,
                large,
            )
        };
        Self {
            slot,
            request,
            state: match memfd_create(c"request", MemfdFlags::CLOEXEC) {
                Ok(text) => State::Queued(text),
                Err(errno) => State::Ended(Finished::unstarted(failed((Step::Request, errno)))),
            },
            text_owed: request.text_len as usize,
            drain: None,
            signals: 0,
            overflow: None,
            input: Input::new(request.pty_input, large),
            outputs: [output(Stream::Stdout), output(Stream::Stderr)],
        }
    }

    pub fn worker(&self) -> Option<&Worker> {
        match &self.state {
            State::Started(worker, _) => Some(worker),
            State::Queued(_) | State::Ended(_) => None,
        }
    }

    fn tell(&self, order: &Order) {
        if let Some(worker) = self.worker() {
            worker.tell(order);
        }
    }

    pub fn receive(&mut self, message: ToShim) -> Result<(), Malformed> {
        match (message, &self.state) {
            (ToShim::Credit(stream, bytes), _) => {
                self.outputs[stream as usize].add_credit(bytes.into())
            }
            // These crossed the run's end on the wire.
            (_, State::Ended(_)) => {}
            (ToShim::Text(bytes), State::Queued(text)) => {
                self.text_owed = self.text_owed.checked_sub(bytes.len()).ok_or(Malformed)?;
                if let Err(errno) = files::write_all(text.as_fd(), bytes) {
                    self.end_unstarted(failed((Step::Request, errno)));
                }
            }
            (ToShim::Stdin(bytes), _) if self.input.allows(bytes.len()) => {
                if let Err(errno) = self.input.accept(bytes) {
                    self.end_unstarted(failed((Step::Request, errno)));
                }
            }
            (ToShim::StdinEnd, _) => {
                self.input.complete = true;
                self.write_input();
            }
            (ToShim::Cancel { now }, _) => self.stop(Stop::Cancel, now),
            (ToShim::Signal(number), _) => self.signals |= 1u128.unbounded_shl(number.into()),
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
        self.end_unstarted(Ending::Stopped(why));
    }

    /// Ends the run if it has not started.
    pub fn end_unstarted(&mut self, ending: Ending) {
        if let State::Queued(_) = self.state {
            self.state = State::Ended(Finished::unstarted(ending));
        }
    }

    /// The run that this one waited for has finished.
    pub fn release(&mut self, that_was_ok: bool) {
        self.request.after = None;
        if self.request.after_success && !that_was_ok {
            self.end_unstarted(Ending::Skipped);
        }
    }

    /// The shim is closing, because it was told to or because the controller is lost.
    pub fn close(&mut self, why: Stop) {
        self.end_unstarted(Ending::Skipped);
        let lost = why != Stop::Signal;
        if lost {
            self.outputs.iter_mut().for_each(Output::abandon);
        }
        if !(lost && self.request.finish_on_disconnect && self.input.complete) {
            self.stop(why, false);
        }
    }

    fn is_ready(&self) -> bool {
        matches!(self.state, State::Queued(_))
            && self.text_owed == 0
            && self.request.after.is_none()
    }

    fn start(&mut self, pool: &mut Pool) -> Result<(), Failure> {
        let State::Queued(text) = &self.state else {
            return Ok(());
        };
        let stdin = self.input.open().during(Step::Streams)?;
        let stdout = self.outputs[0].open().during(Step::Streams)?;
        let stderr = (!self.request.merge).then(|| self.outputs[1].open());
        let stderr = stderr.transpose().during(Step::Streams)?;
        let files = RunFiles {
            text: text.as_fd(),
            streams: Streams {
                stdin: stdin.as_fd(),
                stdout: stdout.as_fd(),
                stderr: stderr.as_ref().unwrap_or(&stdout).as_fd(),
            },
            stdin_writer: self.input.writer(),
        };
        let started = Instant::now();
        let worker = pool.start(&self.request, files);
        self.state = State::Started(worker.during(Step::Fork)?, started);
        Ok(())
    }

    pub fn hear_worker(&mut self, pool: &mut Pool) {
        let State::Started(worker, started) = &self.state else {
            return;
        };
        let (reusable, mut result) = match worker.hear() {
            Notice::Done { reusable, result } => (reusable, result),
            Notice::Draining => {
                let left_us = self.request.drain_ms.saturating_mul(1000);
                let running_since = None;
                self.drain = Some(Drain {
                    left_us,
                    running_since,
                });
                return;
            }
        };
        result.wall_us = Instant::now().us_since(*started);
        result.input_read = self.input.finish(result.left_running == 0);
        self.outputs.iter_mut().for_each(Output::finish);
        self.drain = None;
        if let (State::Started(worker, _), true) = (
            core::mem::replace(&mut self.state, State::Ended(result)),
            reusable,
        ) {
            pool.give_back(worker);
        }
    }

    /// Does all that can be done without waiting. Returns the run's `ok` once it is reported.
    pub fn advance(
        &mut self,
        pool: &mut Pool,
        outbox: &mut Outbox,
        scratch: &mut [u8],
    ) -> Option<bool> {
        if self.is_ready()
            && let Err(failure) = self.start(pool)
        {
            self.end_unstarted(failed(failure));
            self.outputs.iter_mut().for_each(Output::finish);
        }
        while self.signals != 0 && self.worker().is_some() {
            self.tell(&Order::Signal(self.signals.trailing_zeros() as u8));
            self.signals &= self.signals - 1;
        }
        self.input.send_credit(self.slot, outbox);
        for (index, why) in [Stop::Stdout, Stop::Stderr].into_iter().enumerate() {
            self.outputs[index].pump(self.slot, outbox, scratch);
            if self.overflow.is_none() && self.outputs[index].is_over_limit() {
                self.overflow = Some(why);
                self.stop(why, false);
            }
        }
        self.time_drain();
        self.report(outbox)
    }

    fn time_drain(&mut self) {
        let Some(drain) = &mut self.drain else { return };
        let now = Instant::now();
        let spent = drain.running_since.map_or(0, |since| now.us_since(since));
        drain.left_us = drain.left_us.saturating_sub(spent);
        drain.running_since = (!self.outputs.iter().any(Output::is_stalled)).then_some(now);
        if drain.left_us == 0 || self.outputs.iter().all(Output::is_released) {
            self.drain = None;
            self.tell(&Order::EndDrain);
        }
    }

    fn report(&mut self, outbox: &mut Outbox) -> Option<bool> {
        let State::Ended(result) = &mut self.state else {
            return None;
        };
        if !self.outputs.iter().all(Output::is_flushed) {
            return None;
        }
        // The command may have ended before we read the byte that was too many.
        if let (Some(why), Ending::Exited(_) | Ending::Signaled(_)) = (self.overflow, result.ending)
        {
            result.ending = Ending::Stopped(why);
        }
        result.dropped = self.outputs.each_ref().map(Output::dropped);
        let sent = outbox.push(self.slot, &ToController::Finished(result.clone()));
        sent.then(|| result.ok())
    }

    /// When [`advance`](Self::advance) is next needed, if no descriptor says so sooner.
    pub fn due(&self, outbox: &Outbox, now: Instant) -> Instant {
        let flushed =
            matches!(self.state, State::Ended(_)) && self.outputs.iter().all(Output::is_flushed);
        let can_write = outbox.room() > 0 && (flushed || self.input.owes_credit());
        if can_write
            || self.is_ready()
            || self
                .outputs
                .iter()
                .any(|output| output.can_progress(outbox))
        {
            return now;
        }
        let drain = self
            .drain
            .and_then(|drain| Some(drain.running_since?.plus_us(drain.left_us)));
        drain.unwrap_or(Instant::NEVER)
    }
}
