//! The server: one loop that does all of the shim's I/O, and waits on no process or connection.
//!
//! It outlives its connection for as long as it has runs. A controller that logs in again starts a
//! new shim, which hands the new connection over at this server's [`door`].

mod attendance;
mod backlog;
mod controller;
mod door;
mod drain;
mod ends;
mod follower;
mod handover;
mod handshake;
mod input;
mod lanes;
mod outbox;
mod output;
mod run;
mod slots;
mod workers;

use bsup::{
    Decoder, Hello, MAX_RUNS, Malformed, Nonce, ShimId, Slot, Stop, Stream, ToController, ToShim,
};
use rustix::event::PollFlags;
use rustix::fd::AsFd;
use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, kill_process};

use crate::audit::Audit;
use crate::poll::{PollSet, wait_for};
use crate::receipts::Store;
use crate::sys::{self, Instant, Mapping, SignalQueue, Streams, stderr, stdout};
use crate::{ShimOptions, files, keep};
use controller::{Controller, Presence};
use door::Door;
use handshake::Echo;
use lanes::Lanes;
use outbox::Outbox;
use run::Run;
use slots::Slots;
use workers::Pool;

/// How long a closing shim with no process left tries to deliver its results.
const FAREWELL_MS: u64 = 5_000;

/// How long it waits for idle guards and keepers to exit.
const DISMISSAL_MS: u64 = 1_000;

/// What can wake the server.
#[derive(Clone, Copy)]
enum Wakeup {
    Controller,
    Outbox,
    Signals,
    Door,
    Logger,
    Worker(Slot),
    Input(Slot),
    Output(Slot, Stream),
}

/// What every run uses.
struct Services {
    pool: Pool,
    outbox: Outbox,
    store: Store,
    audit: Option<Audit>,
    scratch: Mapping<u8>,
    /// Room for the text of one request at a time.
    text: Mapping<u8>,
}

struct Server {
    nonce: Nonce,
    slots: Slots,
    services: Services,
    controller: Controller,
    lanes: Lanes,
    decoder: Decoder,
    door: Option<Door>,
    signals: SignalQueue,
    /// It has been told to end, and starts no more runs.
    closing: bool,
    closing_announced: bool,
    /// When it exits, though it still has results to give.
    leave_at: Instant,
    exit_code: u8,
}

/// Serves the controller until it is gone and every run has ended. Returns the exit code.
pub fn serve(options: ShimOptions) -> Result<u8, &'static str> {
    const NO_ROOM: &str = "bsup: out of memory or descriptors; raise this account's limits\n";
    let buffer = || Mapping::unforked(64 * 1024).map_err(|_| NO_ROOM);
    let (mut inbox, scratch) = (buffer()?, buffer()?);
    let mut outbox = Outbox::new().map_err(|_| NO_ROOM)?;
    let slots = Slots::new().map_err(|_| NO_ROOM)?;
    let signals =
        SignalQueue::open().map_err(|_| "bsup: signalfd failed; allow that system call\n")?;
    let nonce = handshake::new_nonce()?;
    // Once the sentinel has left, a request may be on its way that a later shim must ask us about.
    let door = Door::open(ShimId::of(nonce)).ok();
    let mut echo = Echo::greet(nonce, &mut outbox)?;
    let services = Services {
        pool: Pool::new(options),
        outbox,
        store: Store::new(options.environment, ShimId::of(nonce)),
        audit: Audit::if_elevated(options.environment),
        scratch,
        text: Mapping::EMPTY,
    };
    let mut server = Server {
        nonce,
        slots,
        services,
        controller: Controller::new(None, None),
        lanes: Lanes::default(),
        decoder: Decoder::default(),
        door,
        signals,
        closing: false,
        closing_announced: false,
        leave_at: Instant::NEVER,
        exit_code: 0,
    };
    for turn in (0..MAX_RUNS).cycle() {
        if server.wait() {
            server.listen(&mut inbox, &mut echo);
        }
        server.advance(turn);
        if server.is_done() {
            break;
        }
    }
    Ok(server.leave())
}

impl Server {
    /// Waits, and notes what has happened. Returns whether the controller may have sent something.
    #[inline(never)]
    fn wait(&mut self) -> bool {
        let now = Instant::now();
        let (mut heard, mut visited) = (false, false);
        for (wakeup, events) in self.poll_set(now).wait(self.next_timer(now)) {
            match wakeup {
                Wakeup::Controller => heard = true,
                Wakeup::Door => visited = true,
                Wakeup::Outbox => self.services.outbox.flush(),
                Wakeup::Logger => self.services.audit.iter_mut().for_each(Audit::flush),
                Wakeup::Signals => self.take_signal(),
                Wakeup::Input(slot) => self.slots.run(slot).map_or((), Run::write_input),
                Wakeup::Output(slot, stream) => {
                    if let Some(run) = self.slots.run(slot) {
                        run.outputs[stream as usize].notice(events);
                    }
                }
                Wakeup::Worker(slot) => {
                    if let Some(run) = self.slots.run(slot) {
                        run.hear_worker(&mut self.services.pool);
                    }
                }
            }
        }
        // `now` is from before the poll: a lease ends only when a look after its end finds nothing.
        if !heard && now >= self.controller.lease_ends() {
            self.controller.lose(Stop::Lease);
        }
        if visited {
            self.answer_door();
        }
        heard && self.controller.listening
    }

    #[inline(never)]
    fn poll_set(&self, now: Instant) -> PollSet<'_, Wakeup, { 5 + 4 * MAX_RUNS }> {
        let mut set = PollSet::new();
        set.add(self.signals.as_fd(), PollFlags::IN, Wakeup::Signals);
        if self.controller.listening {
            set.add(self.lanes.current(), PollFlags::IN, Wakeup::Controller);
        }
        if !self.services.outbox.is_empty() {
            set.add(stdout(), PollFlags::OUT, Wakeup::Outbox);
        }
        if let Some(door) = self.door.as_ref().filter(|door| now >= door.rests_until) {
            set.add(door.socket(), PollFlags::IN, Wakeup::Door);
        }
        if let Some(socket) = self.services.audit.as_ref().and_then(Audit::blocked_socket) {
            set.add(socket, PollFlags::OUT, Wakeup::Logger);
        }
        for (slot, run) in self.slots.runs() {
            for (&stream, output) in Stream::ALL.iter().zip(&run.outputs) {
                if let Some((fd, events)) = output.interest() {
                    set.add(fd, events, Wakeup::Output(slot, stream));
                }
            }
            if let Some(writer) = run.input.writer().filter(|_| run.input.has_backlog()) {
                set.add(writer, PollFlags::OUT, Wakeup::Input(slot));
            }
            if let Some(worker) = run.worker() {
                set.add(worker.socket(), PollFlags::IN, Wakeup::Worker(slot));
            }
        }
        set
    }

    fn next_timer(&self, now: Instant) -> Instant {
        let (controller, outbox) = (&self.controller, &self.services.outbox);
        let timers = [
            outbox
                .is_empty()
                .then(|| controller.heartbeat_at(!self.slots.is_empty())),
            // Output that was held for the controller is let go then.
            Some(controller.awaited_until()).filter(|&until| until > now),
            (self.door.as_ref().map(|door| door.rests_until)).filter(|&until| until > now),
            Some(self.slots.due(outbox, controller, now)),
        ];
        timers
            .into_iter()
            .flatten()
            .fold(self.leave_at.min(controller.lease_ends()), Instant::min)
    }

    fn take_signal(&mut self) {
        match self.signals.next() {
            // It may come late, from the sudo or the ssh of a connection that has been replaced.
            Some(Signal::HUP) if self.controller.messenger.is_some() => {}
            Some(Signal::HUP) => self.disconnect(),
            Some(signal) if keep::asks_to_stop(signal) => {
                self.closing = true;
                self.slots.stop_all();
            }
            _ => _ = reap(),
        }
    }

    #[inline(never)]
    fn listen(&mut self, buffer: &mut [u8], echo: &mut Echo) {
        let most = self.lanes.rotation.limit(buffer.len());
        let count = match rustix::io::read(self.lanes.current(), &mut buffer[..most]) {
            Err(Errno::AGAIN) => return,
            Ok(count @ 1..) => count,
            Ok(0) | Err(_) => return self.disconnect(),
        };
        self.controller.hear();
        let greeted = self.controller.hello.is_some();
        let bytes = if greeted {
            &buffer[..count]
        } else {
            echo.skip(&buffer[..count])
        };
        if self.obey_all(bytes, count).is_err() {
            let _ = rustix::io::write(stderr(), b"bsup: the controller sent a malformed frame\n");
            self.exit_code = 1;
            self.disconnect();
        }
        self.lanes.rotation.advance(count);
    }

    /// `bytes` are the last of `count` that were read at once.
    fn obey_all(&mut self, mut bytes: &[u8], count: usize) -> Result<(), Malformed> {
        let mut decoder = core::mem::take(&mut self.decoder);
        while self.controller.listening
            && let Some(piece) = decoder.next(&mut bytes)?
        {
            match ToShim::decode(piece)? {
                ToShim::Lanes(in_use) => self.lanes.rotation.use_lanes(in_use, count - bytes.len()),
                message => self.obey(piece.slot, message)?,
            }
        }
        self.decoder = decoder;
        Ok(())
    }

    #[inline(never)]
    fn obey(&mut self, slot: Slot, message: ToShim) -> Result<(), Malformed> {
        match (message, self.controller.hello) {
            (ToShim::Hello(hello), None) if hello.version == bsup::VERSION => self.greet(hello),
            (ToShim::Hello(hello), None) => {
                handshake::name_versions(hello.version);
                self.exit_code = 1;
                self.disconnect();
            }
            // The connection passes to another controller, or waits for one.
            (ToShim::Hello(hello), Some(_)) if hello.resume.is_none() => self.greet(hello),
            (ToShim::Hello(_), Some(_)) | (_, None) => return Err(Malformed),
            (ToShim::Heartbeat, _) => {}
            (ToShim::Ping, _) => self.controller.pinged = true,
            (ToShim::Goodbye, _) => {
                self.controller.said_goodbye = true;
                self.disconnect();
            }
            (message, _) => {
                self.slots
                    .receive(slot, message, &mut self.services.store, &self.controller)?;
                if let (ToShim::Open(_), true) = (message, self.closing)
                    && let Some(run) = self.slots.run(slot)
                {
                    run.end_unstarted(bsup::Ending::Skipped);
                }
            }
        }
        Ok(())
    }

    fn greet(&mut self, hello: Hello) {
        if let Some(nonce) = hello.resume {
            self.hand_over(ShimId::of(nonce), &hello);
            self.services
                .outbox
                .announce(ToController::Welcome { resumed: false });
        }
        self.controller = Controller::new(Some(hello), self.controller.messenger.take());
        if self.controller.may_return() {
            self.services.store.vouch();
        }
    }

    /// The connection has ended. Results that will not be asked for again still try to get through.
    fn disconnect(&mut self) {
        self.controller.listening = false;
        self.lanes = Lanes::default();
        self.controller.lose(Stop::Disconnect);
        if self.slots.any_is_retained() || self.controller.messenger.is_some() {
            // This lets sshd and sudo see the end of our streams, while runs go on.
            let null = files::open(CWD, c"/dev/null", OFlags::RDWR);
            let _ = null.and_then(|null| Streams::all(null.as_fd()).install());
            self.services.outbox.close();
            self.controller.messenger = None;
        }
    }

    #[inline(never)]
    fn advance(&mut self, turn: usize) {
        let (now, outbox) = (Instant::now(), &mut self.services.outbox);
        if self.closing && !self.closing_announced {
            self.closing_announced = outbox.announce(ToController::Closing);
        }
        if now >= self.controller.heartbeat_at(!self.slots.is_empty())
            && outbox.announce(ToController::Heartbeat)
        {
            self.controller.note_heartbeat(now);
        }
        self.slots
            .advance(turn, &mut self.services, &self.controller, now);
        self.services.outbox.flush();
        if self.services.outbox.is_closed() {
            self.slots.detach_all();
            if self.controller.listening {
                self.disconnect();
            }
        }
        self.services.store.book(false);
        if self.slots.runs().all(|(_, run)| run.was_ok().is_some()) {
            self.services.pool.rest();
            self.services.outbox.rest();
            let _ = self.services.text.fit(0);
        }
    }

    #[inline(never)]
    fn is_done(&mut self) -> bool {
        let is_wanted = !self.closing && self.controller.absence.is_none();
        if is_wanted || self.slots.runs().any(|(_, run)| run.was_ok().is_none()) {
            self.leave_at = Instant::NEVER;
            return false;
        }
        let now = Instant::now();
        // Without room on the disk, only this process can give the controller what it comes back for.
        let is_needed = self.controller.presence(now) == Presence::Awaited
            && !self.closing
            && !self.slots.runs_mut().all(Run::is_saved);
        if is_needed {
            return false;
        }
        self.leave_at = self.leave_at.min(now.plus_ms(FAREWELL_MS));
        self.slots.all_are_reported() && self.services.outbox.is_empty() || now >= self.leave_at
    }

    #[inline(never)]
    fn leave(mut self) -> u8 {
        let store = &mut self.services.store;
        self.slots.runs_mut().for_each(|run| run.save(store, true));
        match self.controller.hello {
            // The controller can't know that its first request never arrived.
            None if self.exit_code == 0 => store.vouch(),
            _ if self.controller.said_goodbye => store.stop_vouching(),
            _ => {}
        }
        self.door = None;
        store.book(true);
        self.services
            .audit
            .iter_mut()
            .for_each(Audit::flush_before_exit);
        self.dismiss_workers();
        self.exit_code
    }

    /// Reaps the guards, so that nothing of ours outlives the server.
    fn dismiss_workers(&mut self) {
        self.services.pool.dismiss();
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
