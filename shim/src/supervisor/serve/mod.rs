//! The server: one loop that does all of the shim's I/O and never blocks on any of it.

mod ends;
mod handshake;
mod input;
mod outbox;
mod output;
mod ring;
mod run;
mod workers;

use crate::sys::{stdin, stdout};
use bsup::{
    Decoder, HEARTBEATS_PER_LEASE, MAX_RUNS, Malformed, Slot, Stop, Stream, ToController, ToShim,
};
use rustix::event::PollFlags;
use rustix::fd::AsFd;
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, kill_process};

use crate::poll::{PollSet, wait_for};
use crate::sys::{self, Instant, MappedVec, Mapping, SignalQueue};
use crate::{ShimOptions, keep};
use handshake::Echo;
use outbox::Outbox;
use run::Run;
use workers::Pool;

/// How long the controller has to answer the sentinel.
const HELLO_WAIT_MS: u64 = 60_000;

/// How long a closing shim with no process left tries to deliver its results.
const FAREWELL_MS: u64 = 5_000;

/// How long it waits for idle guards and keepers to exit.
const DISMISSAL_MS: u64 = 1_000;

#[derive(Clone, Copy)]
enum Source {
    Controller,
    Outbox,
    Signals,
    Worker(Slot),
    Input(Slot),
    Output(Slot, Stream),
}

struct Server {
    /// Indexed by slot.
    runs: MappedVec<Option<Run>>,
    /// Whether each slot's last run was ok, for a follower that arrives after it has finished.
    was_ok: [bool; MAX_RUNS],
    pool: Pool,
    outbox: Outbox,
    signals: SignalQueue,
    /// The controller's input has not ended.
    listening: bool,
    greeted: bool,
    lease_ms: u64,
    heard_at: Instant,
    heartbeat_at: Instant,
    closing: Option<Stop>,
    closing_announced: bool,
    leave_at: Instant,
    complaint: Option<&'static str>,
}

/// Serves the controller until it is gone and every run has ended.
pub fn serve(options: ShimOptions) -> Result<(), &'static str> {
    const NO_ROOM: &str = "bsup: out of memory or descriptors; raise this account's limits\n";
    let mut outbox = Outbox::new().map_err(|_| NO_ROOM)?;
    let mut buffer = Mapping::unforked(64 * 1024).map_err(|_| NO_ROOM)?;
    // On the stack, all of it would be resident from the start.
    let runs = MappedVec::unforked(MAX_RUNS).map_err(|_| NO_ROOM)?;
    let signals =
        SignalQueue::open().map_err(|_| "bsup: signalfd failed; allow that system call\n")?;
    let mut echo = Echo::greet(&mut outbox)?;
    let mut server = Server {
        runs,
        was_ok: [false; MAX_RUNS],
        pool: Pool::new(options),
        outbox,
        signals,
        listening: true,
        greeted: false,
        lease_ms: HELLO_WAIT_MS,
        heard_at: Instant::now(),
        heartbeat_at: Instant::NEVER,
        closing: None,
        closing_announced: false,
        leave_at: Instant::NEVER,
        complaint: None,
    };
    let mut decoder = Decoder::default();
    // Slots take turns to go first, so that no run can starve another.
    for turn in (0..MAX_RUNS).cycle() {
        if server.wait() {
            server.listen(&mut buffer, &mut echo, &mut decoder);
        }
        server.advance(turn, &mut buffer);
        if server.is_done() {
            break;
        }
    }
    server.dismiss_workers();
    server.complaint.map_or(Ok(()), Err)
}

impl Server {
    fn run(&mut self, slot: Slot) -> Option<&mut Run> {
        self.runs.get_mut(slot.index())?.as_mut()
    }

    fn lease_ends(&self) -> Instant {
        match self.closing {
            Some(Stop::Lease | Stop::Disconnect) => Instant::NEVER,
            _ => self.heard_at.plus_ms(self.lease_ms),
        }
    }

    /// Waits, and notes what has happened. Returns whether the controller has sent something.
    #[inline(never)]
    fn wait(&mut self) -> bool {
        let now = Instant::now();
        let mut set = PollSet::<Source, { 3 + 4 * MAX_RUNS }>::new();
        let mut until = self.leave_at.min(self.lease_ends());
        set.add(self.signals.as_fd(), PollFlags::IN, Source::Signals);
        if self.listening {
            set.add(stdin(), PollFlags::IN, Source::Controller);
        }
        if self.outbox.is_empty() {
            until = until.min(self.heartbeat_at);
        } else {
            set.add(stdout(), PollFlags::OUT, Source::Outbox);
        }
        for (slot, run) in Slot::all().zip(&*self.runs) {
            let Some(run) = run else { continue };
            until = until.min(run.due(&self.outbox, now));
            for (&stream, output) in Stream::ALL.iter().zip(&run.outputs) {
                if let Some((fd, events)) = output.interest() {
                    set.add(fd, events, Source::Output(slot, stream));
                }
            }
            if let Some(writer) = run.input.writer().filter(|_| run.input.has_backlog()) {
                set.add(writer, PollFlags::OUT, Source::Input(slot));
            }
            if let Some(worker) = run.worker() {
                set.add(worker.socket(), PollFlags::IN, Source::Worker(slot));
            }
        }
        let mut heard = false;
        for (source, events) in set.wait(until) {
            match source {
                Source::Controller => heard = true,
                Source::Outbox => self.outbox.flush(),
                Source::Signals => self.take_signal(),
                Source::Input(slot) => self.run(slot).map_or((), Run::write_input),
                Source::Output(slot, stream) => {
                    if let Some(run) = self.run(slot) {
                        run.outputs[stream as usize].notice(events);
                    }
                }
                Source::Worker(slot) => {
                    if let Some(Some(run)) = self.runs.get_mut(slot.index()) {
                        run.hear_worker(&mut self.pool);
                    }
                }
            }
        }
        // `now` is from before the poll: a lease ends only when a look after its end finds nothing.
        if !heard && now >= self.lease_ends() {
            self.close(Stop::Lease);
        }
        heard
    }

    fn take_signal(&mut self) {
        match self.signals.next() {
            Some(Signal::HUP) => self.close(Stop::Disconnect),
            Some(signal) if keep::asks_to_stop(signal) => self.close(Stop::Signal),
            _ => _ = reap(),
        }
    }

    #[inline(never)]
    fn listen(&mut self, buffer: &mut [u8], echo: &mut Echo, decoder: &mut Decoder) {
        let count = match rustix::io::read(stdin(), &mut *buffer) {
            Err(Errno::AGAIN) => return,
            read => read.unwrap_or(0),
        };
        let mut bytes = echo.skip(buffer.get(..count).unwrap_or_default());
        if self.greeted {
            self.heard_at = Instant::now();
        }
        let mut sound = count > 0;
        while sound {
            let Some(piece) = decoder.next(&mut bytes).transpose() else {
                return;
            };
            let obeyed = piece.and_then(|piece| self.obey(piece.slot, ToShim::decode(piece)?));
            if obeyed.is_err() {
                self.complaint
                    .get_or_insert("bsup: the controller sent a malformed frame\n");
                sound = false;
            }
        }
        self.listening = false;
        self.close(Stop::Disconnect);
    }

    fn obey(&mut self, slot: Slot, message: ToShim) -> Result<(), Malformed> {
        match (message, self.greeted) {
            (ToShim::Hello { version, lease_ms }, false) if version == bsup::VERSION => {
                self.greeted = true;
                self.heard_at = Instant::now();
                self.lease_ms = lease_ms.unwrap_or(u64::MAX);
                self.schedule_heartbeat(self.heard_at);
            }
            (ToShim::Hello { version, .. }, false) => {
                handshake::name_versions(version);
                self.complaint = Some("");
                return Err(Malformed);
            }
            (ToShim::Hello { .. }, true) | (_, false) => return Err(Malformed),
            (ToShim::Heartbeat, true) => {}
            (ToShim::Ping, true) => self.heartbeat_at = self.heard_at,
            (ToShim::Open(request), true) => return self.open(slot, request),
            // A frame for a free slot has crossed its run's final frame.
            (message, true) => return self.run(slot).map_or(Ok(()), |run| run.receive(message)),
        }
        Ok(())
    }

    fn open(&mut self, slot: Slot, request: bsup::Request) -> Result<(), Malformed> {
        while self.runs.len() <= slot.index() {
            let _ = self.runs.push(None);
        }
        if self.run(slot).is_some() {
            return Err(Malformed);
        }
        let finished = request.after.filter(|&before| self.run(before).is_none());
        let run = self.runs[slot.index()].insert(Run::open(slot, request));
        if let Some(before) = finished {
            run.release(self.was_ok[before.index()]);
        }
        if let Some(why) = self.closing {
            run.close(why);
        }
        Ok(())
    }

    fn schedule_heartbeat(&mut self, now: Instant) {
        self.heartbeat_at = match self.lease_ms {
            u64::MAX => Instant::NEVER,
            lease_ms => now.plus_ms((lease_ms / u64::from(HEARTBEATS_PER_LEASE)).max(1)),
        };
    }

    fn close(&mut self, why: Stop) {
        // A lost controller stays lost.
        if matches!(self.closing, None | Some(Stop::Signal)) {
            self.closing = Some(why);
        }
        self.runs
            .iter_mut()
            .flatten()
            .for_each(|run| run.close(why));
    }

    #[inline(never)]
    fn advance(&mut self, turn: usize, scratch: &mut [u8]) {
        let now = Instant::now();
        if self.closing.is_some() && !self.closing_announced {
            self.closing_announced = self.outbox.push(Slot::default(), &ToController::Closing);
        }
        if now >= self.heartbeat_at && self.outbox.push(Slot::default(), &ToController::Heartbeat) {
            self.schedule_heartbeat(now);
        }
        let len = self.runs.len();
        for index in (0..len).map(|offset| (turn + offset) % len) {
            let Some(run) = &mut self.runs[index] else {
                continue;
            };
            let Some(ok) = run.advance(&mut self.pool, &mut self.outbox, scratch) else {
                continue;
            };
            self.runs[index] = None;
            self.was_ok[index % MAX_RUNS] = ok;
            for follower in self.runs.iter_mut().flatten() {
                if follower
                    .request
                    .after
                    .is_some_and(|before| before.index() == index)
                {
                    follower.release(ok);
                }
            }
        }
        self.outbox.flush();
        while let Some(None) = self.runs.last() {
            self.runs.pop();
        }
        if self.runs.is_empty() {
            self.pool.rest();
        }
        if self.outbox.is_broken() && self.closing != Some(Stop::Disconnect) {
            self.close(Stop::Disconnect);
            self.closing = Some(Stop::Disconnect);
        }
    }

    fn is_done(&mut self) -> bool {
        if self.closing.is_none() || self.runs.iter().flatten().any(|run| run.worker().is_some()) {
            return false;
        }
        let now = Instant::now();
        self.leave_at = self.leave_at.min(now.plus_ms(FAREWELL_MS));
        self.runs.is_empty() && self.outbox.is_empty() || now >= self.leave_at
    }

    /// Reaps the guards, so that nothing of ours outlives the connection.
    fn dismiss_workers(&mut self) {
        self.pool.dismiss();
        let give_up = Instant::now().plus_ms(DISMISSAL_MS);
        while reap() && Instant::now() < give_up {
            wait_for(self.signals.as_fd(), PollFlags::IN, give_up);
            self.signals.next();
        }
    }
}

/// Reaps guards that have ended, and kills any that was stopped. Returns whether children remain.
fn reap() -> bool {
    loop {
        match sys::reap(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some(child)) if child.ending().is_none() => {
                _ = kill_process(child.pid, Signal::KILL)
            }
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}
