//! One trial: causing its faults, and the checks on time and survivors.

use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant};

use bsup_host::Report;
use bsup_tests::{Fault as NetworkFault, Process};
use fastrand::Rng;

use crate::client::News;
use crate::fault::{Fault, Stack, Victim, free_disk};
use crate::judge::{Verdict, is_result, require};
use crate::running::{Clients, RunningClient};
use crate::trial::{Client, KEEP_FOR, Persist, Phase, Route, Shape, TAG, Task, Trial};

/// How long past its deadline and grace the library says that a run may take to return.
const MARGIN: Duration = Duration::from_secs(5);

/// What a busy machine may add to any wait. Each mechanism's stand-in takes a minute or more.
const SLACK: Duration = Duration::from_secs(8);

/// `bsupctl`'s limit on sudo and on placing the shim, which no flag changes.
const BSUPCTL_ELEVATION: Duration = Duration::from_secs(20);

/// How long a call waits for a broker that hangs.
const BROKER_PATIENCE: Duration = Duration::from_secs(5);

/// More news of logins than this, for each job, means that the client is in a loop.
const MOST_PHASES: usize = 100;

pub struct Play<'a> {
    trial: &'a Trial,
    stack: &'a Stack<'a>,
    rng: Rng,
    reached: Phase,
    /// When the next fault is due, once its cue has come.
    strike_at: Option<Instant>,
    /// When each fault that lasts for a while is to be mended.
    mend_at: Vec<Instant>,
    /// Each fault so far, and what the client was doing.
    pub struck: Vec<(Fault, &'static str)>,
    /// What the client was told, by job.
    pub reports: Vec<Option<Report>>,
    /// What the receipts told afterwards, by job.
    pub recovered: Vec<Option<Report>>,
}

impl<'a> Play<'a> {
    pub fn new(trial: &'a Trial, stack: &'a Stack<'a>) -> Self {
        Self {
            trial,
            stack,
            rng: trial.rng.clone(),
            reached: Phase::Connect,
            strike_at: None,
            mend_at: Vec::new(),
            struck: Vec::new(),
            reports: vec![None; trial.jobs.len()],
            recovered: vec![None; trial.jobs.len()],
        }
    }

    pub fn run(&mut self, client: &mut RunningClient, clients: &Clients) -> Verdict {
        self.follow(client)?;
        self.check_exit(client)?;
        // After a killed client, this comes while the jobs may still be running.
        if self
            .struck
            .iter()
            .all(|(fault, _)| *fault == Fault::Kill(Victim::Client))
        {
            self.recover(clients)?;
        }
        self.wind_down()?;
        self.recover(clients)
    }

    /// The longest that a client may say nothing.
    fn longest_silence(&self) -> Duration {
        let login = match self.trial.client {
            Client::Library => self.trial.limits.login,
            Client::Bsupctl => self.trial.limits.login.max(BSUPCTL_ELEVATION),
        };
        let for_broker = BROKER_PATIENCE * u32::from(self.trial.persist != Persist::No);
        (self.trial.lifetime() + MARGIN).max(login) + for_broker + SLACK
    }

    /// Hears the client out, and causes the faults on the way.
    fn follow(&mut self, client: &mut RunningClient) -> Verdict {
        let (trial, allowed) = (self.trial, self.longest_silence());
        let (mut heard_at, mut phases) = (Instant::now(), 0);
        loop {
            let timers = self.mend_at.iter().copied().chain(self.strike_at);
            let until = timers.fold(heard_at + allowed, Instant::min);
            match client
                .news
                .recv_timeout(until.saturating_duration_since(Instant::now()))
            {
                Ok(News::Reached(phase)) => {
                    (self.reached, heard_at, phases) = (phase, Instant::now(), phases + 1);
                    require!(
                        phases < MOST_PHASES * trial.jobs.len(),
                        "the client connects again and again"
                    );
                    let delay = trial.strikes[0].delay;
                    if phase >= trial.phase && self.struck.is_empty() && self.strike_at.is_none() {
                        self.strike_at = Some(heard_at + delay);
                        // The client has not been told to go, so this fault is ahead of its first step.
                        if delay < Duration::from_millis(2) {
                            self.strike();
                        }
                    }
                }
                Ok(News::Ended(index, report)) => {
                    heard_at = Instant::now();
                    self.check_survivors(index, &report)?;
                    let earlier = self.reports[index].replace(*report);
                    require!(earlier.is_none(), "job {index} was reported twice");
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => require!(
                    heard_at.elapsed() < allowed,
                    "the client was silent for {allowed:?}: {:#?}",
                    self.stack.processes()
                ),
            }
            let now = Instant::now();
            if self.mend_at.extract_if(.., |at| *at <= now).count() > 0 {
                self.stack.mend();
                heard_at = now;
            }
            if self.strike_at.is_some_and(|at| at <= now) {
                self.strike();
            }
            client.process.stdin = None;
        }
    }

    /// Causes the next fault, or else arranges to try again.
    fn strike(&mut self) {
        let Some(current) = self.reports.iter().position(Option::is_none) else {
            return self.strike_at = None;
        };
        let strike = self.trial.strikes[self.struck.len()];
        if !strike.fault.cause(self.stack, &mut self.rng) {
            return self.strike_at = Some(Instant::now() + Duration::from_millis(5));
        }
        let now = Instant::now();
        self.struck.push((strike.fault, self.activity(current)));
        self.mend_at.extend(strike.lasts.map(|lasts| now + lasts));
        let next = self.trial.strikes.get(self.struck.len());
        self.strike_at = next.map(|next| now + next.delay);
    }

    fn activity(&self, current: usize) -> &'static str {
        match (self.reached, self.trial.jobs[current].task) {
            (phase, _)
                if self.trial.shape == Shape::Rollout && (current > 0 || phase == Phase::Work) =>
            {
                "rollout"
            }
            (Phase::Connect, _) => "connect",
            (Phase::Elevate, _) => "elevate",
            (Phase::Place, _) => "place",
            (Phase::Work, Task::Put | Task::Reput) => "put",
            (Phase::Work, Task::Release | Task::Update) => "sync",
            (Phase::Work, Task::Get) => "get",
            (Phase::Work, _) => "run",
        }
    }

    fn check_survivors(&self, index: usize, report: &Report) -> Verdict {
        let left = self.tagged(&self.trial.jobs[index].tag);
        require!(
            report.survivors != Some(0) || !is_result(report) || left.is_empty(),
            "job {index} was reported with no survivor, and has {left:#?}"
        );
        Ok(())
    }

    /// A client that was not killed reports every job, and ends in order.
    fn check_exit(&self, client: &mut RunningClient) -> Verdict {
        let status = client.process.wait().unwrap();
        let has_struck = |test: fn(Fault) -> bool| self.struck.iter().any(|(it, _)| test(*it));
        let is_complete = self.reports.iter().all(Option::is_some);
        let is_sound = match self.trial.client {
            _ if has_struck(|fault| fault == Fault::Kill(Victim::Client)) => true,
            Client::Library => status.success() && is_complete,
            // It exits with 1 or 2 if it can't set itself up, and with 101 if it panics.
            Client::Bsupctl => match status.code() {
                Some(1 | 2) if has_struck(Fault::is_shortage) => true,
                code => code.is_some_and(|code| code != 101) && is_complete,
            },
        };
        require!(is_sound, "the client failed: {status}");
        Ok(())
    }

    fn lacks_a_result(&self) -> bool {
        let is_known = |it: &Option<Report>| it.as_ref().is_some_and(is_result);
        let mut pairs = self.reports.iter().zip(&self.recovered);
        pairs.any(|(told, recovered)| !is_known(told) && !is_known(recovered))
    }

    /// Asks the target's receipts, if a job has no result.
    fn recover(&mut self, clients: &Clients) -> Verdict {
        if self.trial.route == Route::Local || !self.lacks_a_result() {
            return Ok(());
        }
        for (index, report) in self.hear_later(&|| clients.attach())? {
            self.recovered[index] = Some(report);
        }
        Ok(())
    }

    /// What a client that starts after the faults says of each job.
    pub fn hear_later(
        &self,
        start: &dyn Fn() -> RunningClient,
    ) -> Result<Vec<(usize, Report)>, String> {
        free_disk();
        let mut client = start();
        client.process.stdin = None;
        let heard = self.hear_out(&client);
        if heard.is_err() {
            client.process.kill().unwrap();
        }
        let stderr = client.finish();
        require!(
            !stderr.iter().any(|line| line.contains("panicked")),
            "coming back failed: {stderr:#?}"
        );
        heard
    }

    fn hear_out(&self, client: &RunningClient) -> Result<Vec<(usize, Report)>, String> {
        let mut heard = Vec::new();
        loop {
            match client.news.recv_timeout(self.longest_silence()) {
                Ok(News::Reached(_)) => {}
                Ok(News::Ended(index, report)) => {
                    self.check_survivors(index, &report)?;
                    heard.push((index, *report));
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(heard),
                Err(RecvTimeoutError::Timeout) => {
                    return Err(format!(
                        "coming back never ends: {:#?}",
                        self.stack.processes()
                    ));
                }
            }
        }
    }

    fn tagged(&self, tag: &str) -> Vec<Process> {
        let mut processes = self.stack.processes();
        processes.retain(|process| process.command_line.contains(tag));
        processes
    }

    /// The target must end every job by itself while the faults last, and once they are mended
    /// nothing at all may stay.
    fn wind_down(&mut self) -> Verdict {
        await_none("a job outlived its limits", self.trial.lifetime(), || {
            self.tagged(TAG)
        })?;
        if self.trial.has(Fault::Silence) && self.rng.bool() {
            self.stack.relay.cause(NetworkFault::Cut);
        }
        // A shim may wait for the client to come back, and a chain may have steps to go.
        let limit = self.trial.limits.reconnect_timeout + self.trial.lifetime() + KEEP_FOR + MARGIN;
        await_none("processes outlived the client", limit, || {
            // sudo stops itself when it sees its child stopped, which may be after the first try.
            self.stack.mend();
            self.stack.processes()
        })
    }
}

fn await_none(complaint: &str, limit: Duration, find: impl Fn() -> Vec<Process>) -> Verdict {
    let start = Instant::now();
    loop {
        let (late, found) = (start.elapsed() > limit + SLACK, find());
        if found.is_empty() {
            return Ok(());
        }
        require!(!late, "{complaint}: {found:#?}");
        thread::sleep(Duration::from_millis(10) + start.elapsed() / 8);
    }
}
