//! A session on its pipe: the reads, the writes and the timers.

use std::io::{self, ErrorKind::WouldBlock};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::admitted::AdmittedRuns;
use super::lanes::Lanes;
use super::queue::Queue;
use super::settings::HostSettings;
use super::tasks::Wakeups;
use crate::broker::Loan;
use crate::launch::{Connected, Launched, Shims, note_for_next_controller};
use crate::lock::lock;
use crate::report::{ErrorKind, Failure, quoted};
use crate::request::Identity;
use crate::session::{Event, Session};
use crate::ssh::LoginTimes;
use crate::time::later;
use crate::transport::Pipe;
use crate::wait::{Bell, Readiness};

/// The read buffer starts small, since most connections carry little, and grows under flow.
const READ_BUFFER: std::ops::RangeInclusive<usize> = 2 * 1024..=256 * 1024;

/// Rounds of reading and writing before others get a turn at the connection.
const ROUNDS: usize = 4;

/// How much of the transport's stderr is kept, to explain a lost connection.
const LAST_WORDS: usize = 1024;

/// A shim waits this much longer than its broker keeps it, and then leaves by itself.
const BROKER_SLACK: Duration = Duration::from_secs(60);

pub(super) struct Connection {
    pub(super) session: Session,
    runs: AdmittedRuns,
    pipe: Option<Box<dyn Pipe>>,
    pub(super) lanes: Lanes,
    /// Why the pipe is of no more use. A new pipe clears it.
    pub(super) broken: Option<Failure>,
    /// The last write had to wait.
    pub(super) congested: bool,
    shim: Connected,
    shims: Shims,
    /// What came after the sentinel, and has yet to be given to the session.
    early: Vec<u8>,
    buffer: Vec<u8>,
    last_words: Vec<u8>,
    /// When a run was last seen here. `None` until the first has been admitted.
    pub(super) used_at: Option<Instant>,
    /// Past this time, it takes runs only while it has others.
    pub(super) expires_at: Instant,
    login: LoginTimes,
    /// When the shim's last bytes arrived.
    heard_at: SystemTime,
    /// The broker's claim on the first pipe. A pipe from a reconnect is never given to the broker.
    loan: Option<Loan>,
}

impl Connection {
    pub(super) fn new(settings: &HostSettings, mut launched: Launched) -> Self {
        let (now, timing) = (Instant::now(), settings.timing);
        let age = launched.login.at.elapsed().unwrap_or_default();
        let mut connection = Self {
            session: Session::new(timing.lease, settings.return_within(), now),
            runs: AdmittedRuns::default(),
            pipe: None,
            lanes: Lanes::default(),
            broken: None,
            congested: false,
            shim: launched.greeting.shim.clone(),
            shims: settings.launcher.shims.clone(),
            early: Vec::new(),
            buffer: vec![0; *READ_BUFFER.start()],
            last_words: Vec::new(),
            used_at: None,
            expires_at: later(now, timing.max_age.saturating_sub(age)),
            login: launched.login,
            heard_at: launched.idle_since.unwrap_or_else(SystemTime::now),
            loan: launched.loan.take(),
        };
        connection.attach(launched);
        connection
    }

    /// Goes on over a new pipe. Any earlier one must have been [taken](Self::take_pipe).
    pub(super) fn attach(&mut self, launched: Launched) {
        self.runs.round_trip = launched.login.round_trip;
        let Launched {
            pipe,
            greeting,
            idle_since,
            ..
        } = launched;
        match idle_since.map(|since| since.elapsed().unwrap_or(Duration::MAX)) {
            Some(idle) => self.session.take_over(greeting.nonce, idle, Instant::now()),
            None => self.session.connect(greeting.nonce, Instant::now()),
        }
        (self.pipe, self.broken, self.early) = (Some(pipe), None, greeting.following);
        self.last_words.clear();
    }

    pub(super) fn take_pipe(&mut self) -> Option<Box<dyn Pipe>> {
        self.session.disconnect();
        (self.congested, self.loan) = (false, None);
        (self.lanes, self.runs.could_use_lanes) = (Lanes::default(), false);
        self.pipe.take()
    }

    /// Starts lanes if an input calls for them, and puts those that are ready to use.
    pub(super) fn tend_lanes(
        &mut self,
        settings: &Arc<HostSettings>,
        identity: &Identity,
        bell: &Bell,
    ) {
        // A broker's login is in its own process, where we can't add a channel.
        if self.runs.could_use_lanes && self.session.is_ready() && self.loan.is_none() {
            (self.lanes).start(settings, identity, self.session.hello_for_lane(), bell);
        }
        while let Some(lane) = self.lanes.take_new() {
            self.session.add_lane(lane);
        }
    }

    pub(super) fn is_expired(&self, now: Instant) -> bool {
        self.used_at.is_some() && now >= self.expires_at && !self.session.is_busy()
    }

    /// Reads, admits and writes. Returns what to wait for, or `None` if there is more to do now.
    pub(super) fn pump(
        &mut self,
        queue: &Mutex<Queue>,
        wakeups: &mut Wakeups,
    ) -> Option<Readiness> {
        if self.pipe.is_none() {
            // A cancel starts its clock even while it can't be sent.
            self.runs
                .collect(&mut self.session, Instant::now(), wakeups);
            return Some(Readiness::default());
        }
        for _ in 0..ROUNDS {
            if self.broken.is_some() {
                break;
            }
            match self.round(queue, wakeups) {
                Ok(true) => {}
                Ok(false) => match self.readiness() {
                    Some(ready) => return Some(ready),
                    None => continue,
                },
                Err(failure) => self.broken = Some(failure),
            }
        }
        None
    }

    /// What to wait for, unless there is more to do now.
    fn readiness(&mut self) -> Option<Readiness> {
        let pipe = self.pipe.as_mut()?;
        match self.lanes.get(self.session.lane()) {
            Some(lane) if self.congested => {
                Some(pipe.readiness(false)?.or_any(lane.readiness(true)?))
            }
            _ => pipe.readiness(self.congested),
        }
    }

    /// Returns whether another round is needed.
    fn round(&mut self, queue: &Mutex<Queue>, wakeups: &mut Wakeups) -> Result<bool, Failure> {
        // Reading comes first, so that no request is risked on a connection that has ended.
        let now = Instant::now();
        if self.session.is_busy() {
            self.used_at = Some(now);
        }
        let heard = self.read(now, wakeups)?;
        self.admit(&mut lock(queue), now, wakeups);
        let extra_credit = self.runs.collect(&mut self.session, now, wakeups);
        if let Some(pipe) = &mut self.pipe {
            // All runs together get no more than one could, which bounds what is ahead of a result.
            pipe.widen(extra_credit.min(bsup::MAX_EXTRA_CREDIT));
        }
        match self.write(now) {
            Ok(wrote) => Ok(heard || wrote),
            Err(error) if error.kind() == WouldBlock => self.read(now, wakeups),
            // The write failed, but results that the shim sent before it exited are still to be
            // read.
            Err(_) if self.read(now, wakeups)? => Ok(true),
            Err(error) => Err(self.lost(Some(error))),
        }
    }

    fn admit(&mut self, queue: &mut Queue, now: Instant, wakeups: &mut Wakeups) {
        while queue.has_work()
            && !self.is_expired(now)
            && let Some(slot) = self.session.free_slot(now)
            && let Some(queued) = queue.pop()
        {
            let (session, shim) = ((&mut self.session, slot), (&self.shim, &self.shims));
            self.runs.admit(queued, session, shim, now, wakeups);
            self.used_at = Some(now);
        }
    }

    /// Writes what the session has now. Returns whether that was anything.
    pub(super) fn write(&mut self, now: Instant) -> io::Result<bool> {
        let Some(pipe) = &mut self.pipe else {
            return Ok(false);
        };
        let pipe = self.lanes.get(self.session.lane()).unwrap_or(pipe);
        let bytes = self.session.transmit(now);
        self.congested = !bytes.is_empty();
        if bytes.is_empty() {
            return Ok(false);
        }
        let count = pipe.write(bytes)?;
        self.session.transmitted(count);
        self.congested = false;
        Ok(true)
    }

    /// Reads each stream once. Returns whether either had something.
    fn read(&mut self, now: Instant, wakeups: &mut Wakeups) -> Result<bool, Failure> {
        let Some(pipe) = &mut self.pipe else {
            return Ok(false);
        };
        let complaint = pipe.read_stderr(&mut self.buffer).unwrap_or(0);
        self.last_words.extend_from_slice(&self.buffer[..complaint]);
        self.last_words
            .drain(..self.last_words.len().saturating_sub(LAST_WORDS));
        let early = std::mem::take(&mut self.early);
        let count = match pipe.read(&mut self.buffer) {
            Ok(count @ 1..) => count,
            _ if !early.is_empty() => 0,
            Ok(0) => return Err(self.lost(None)),
            Err(error) if error.kind() == WouldBlock => return Ok(complaint > 0),
            Err(error) => return Err(self.lost(Some(error))),
        };
        if self.loan.is_some() {
            self.heard_at = SystemTime::now();
        }
        for bytes in [&early, &self.buffer[..count]] {
            let mut deliver = |ticket, event: Event| self.runs.deliver(ticket, event, wakeups);
            self.session.receive(bytes, now, &mut deliver).map_err(|_| {
                let reason = "the target broke the protocol: look for something there that writes \
                              to the login's stdout";
                Failure::new(ErrorKind::Protocol, reason)
            })?;
        }
        if count == self.buffer.len() && count < *READ_BUFFER.end() {
            self.buffer.resize(count * 2, 0);
        }
        Ok(true)
    }

    fn lost(&self, error: Option<io::Error>) -> Failure {
        let mut reason = String::from("the connection was lost");
        if let Some(error) = error {
            reason += &format!(": {error}");
        }
        if !self.last_words.trim_ascii().is_empty() {
            reason += &format!(", after the message {}", quoted(&self.last_words));
        }
        Failure::new(ErrorKind::ConnectionLost, reason)
    }

    /// Runs the session's timers, and returns when the next is due.
    pub(super) fn tick(&mut self, now: Instant, wakeups: &mut Wakeups) -> Instant {
        let mut gave_up = false;
        let mut deliver = |ticket, event: Event| {
            gave_up = true;
            self.runs.deliver(ticket, event, wakeups);
        };
        if let Err(reason) = self.session.tick(now, &mut deliver) {
            self.broken
                .get_or_insert(Failure::new(ErrorKind::ConnectionLost, reason));
        }
        // Giving up on a run leaves frames to send.
        if gave_up {
            now
        } else {
            self.session.next_timer(now)
        }
    }

    /// Gives an idle shim to its broker, if it has one. Otherwise the pipe is still here.
    pub(super) fn give_to_broker(&mut self) -> Option<()> {
        let (loan, now) = (self.loan.take()?, Instant::now());
        let keep_until = later(self.used_at.unwrap_or(now), loan.keep_for).min(self.expires_at);
        let keep_for = keep_until.checked_duration_since(now);
        let keep_for = keep_for.filter(|_| self.broken.is_none())?;
        let nonce = self.session.hand_on(keep_for + BROKER_SLACK)?;
        while self.write(now).ok()? {}
        let note = note_for_next_controller(&self.shim, nonce, self.login, self.heard_at);
        let until = SystemTime::now() + keep_for;
        loan.give_back(self.pipe.as_deref()?, note, until).ok()?;
        self.take_pipe().map(Pipe::let_go)
    }

    /// Tells the shim that we are leaving, waiting for at most `patience` if the pipe is full.
    pub(super) fn say_goodbye(&mut self, patience: Duration) {
        if self.broken.is_some() {
            return;
        }
        self.session.say_goodbye();
        let deadline = Instant::now() + patience;
        loop {
            match self.write(Instant::now()) {
                Ok(true) => {}
                Err(error) if error.kind() == WouldBlock && Instant::now() < deadline => {
                    let Some(pipe) = &mut self.pipe else { return };
                    // We read and discard, since an SSH channel learns of room to write only while
                    // it is read.
                    let _ = (
                        pipe.read_stderr(&mut self.buffer),
                        pipe.read(&mut self.buffer),
                    );
                    let _ = self.readiness().map(|ready| ready.block(Some(deadline)));
                }
                Ok(false) | Err(_) => return,
            }
        }
    }

    /// Ends every run that is still here.
    pub(super) fn abandon_runs(&mut self, cause: &Failure, wakeups: &mut Wakeups) {
        self.runs.abandon(&mut self.session, cause, wakeups);
    }
}
