//! A run's life, from the command's start until its tree is empty or left on purpose.

use core::sync::atomic::Ordering::Relaxed;

use bsup::{Ending, Finished, KILL_WAIT, Request, Step, Stop};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitOptions, getpid, kill_process, kill_process_group};

use super::launch::Launcher;
use super::limits::Limits;
use super::process::Outputs;
use super::sweep::{self, Scope, Sweep};
use super::{SERVER, Supervisor, Wakeup, asks_to_stop};
use crate::failure::{Failure, failed};
use crate::orders::{Notice, Order, RunFiles};
use crate::poll::PollSet;
use crate::sys::{self, Instant};

/// How often to wake a server that the command may have stopped.
const CONTINUE_SERVER_MS: u64 = 1000;

/// How often to look at holders of the output, since no event reports the end of a grandchild.
const SAMPLE_MS: u64 = 10;

/// How often killing looks below our children, for a deep tree or a parent that won't die.
const WALK_MS: u64 = 100;

/// How many children are reaped between looks at the clock. A tree can make them as fast as that.
const REAPED_AT_ONCE: usize = 1024;

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The command has ended, and the server is timing the drain.
    Draining,
    /// SIGTERM has been sent, and the grace lasts until the deadline.
    Terminating(Scope),
    /// SIGKILL is being sent. At the deadline, what remains has survived.
    Killing(Scope),
    Over,
}

pub struct RunWatcher<'a> {
    supervisor: &'a mut Supervisor,
    request: &'a Request,
    phase: Phase,
    /// When the phase ends.
    deadline: Instant,
    /// When to look at the tree again.
    sample_at: Instant,
    /// When killing next walks the whole tree.
    walk_at: Instant,
    /// The command's process, until it is reaped and its id may be reused.
    leader: Option<Pid>,
    stopped: Option<Stop>,
    outputs: Outputs,
    stdin_writer: &'a mut Option<OwnedFd>,
    limits: Limits,
    server_alive: bool,
    /// Descendants that were reaped after our SIGKILL.
    reaped_after_kill: u32,
    result: Finished,
}

impl<'a> RunWatcher<'a> {
    fn new(
        supervisor: &'a mut Supervisor,
        request: &'a Request,
        stdin_writer: &'a mut Option<OwnedFd>,
    ) -> Self {
        Self {
            supervisor,
            request,
            phase: Phase::Running,
            deadline: Instant::now().plus_ms(request.timeout_ms.unwrap_or(u64::MAX)),
            sample_at: Instant::NEVER,
            walk_at: Instant::NEVER,
            leader: None,
            stopped: None,
            outputs: Outputs::default(),
            stdin_writer,
            limits: Limits::new(request),
            server_alive: true,
            reaped_after_kill: 0,
            result: Finished::unstarted(Ending::Skipped),
        }
    }

    /// Starts a run and watches it to its end.
    pub fn launch(
        supervisor: &'a mut Supervisor,
        request: &'a Request,
        launcher: &mut Launcher,
        files: Option<RunFiles<OwnedFd>>,
        stdin_writer: &'a mut Option<OwnedFd>,
    ) -> Finished {
        let mut watch = Self::new(supervisor, request, stdin_writer);
        if let Err(failure) = watch.try_launch(launcher, files) {
            watch.result.ending = failed(failure);
        }
        watch.result
    }

    fn try_launch(
        &mut self,
        launcher: &mut Launcher,
        files: Option<RunFiles<OwnedFd>>,
    ) -> Result<(), Failure> {
        let files = files.ok_or((Step::Streams, Errno::MFILE))?;
        self.outputs = Outputs::of(files.streams.borrow());
        let limited = self.request.cpu_ms.is_some() || self.request.max_procs.is_some();
        if limited && self.supervisor.tree.has_blind_spots {
            return Err((Step::Proc, Errno::PERM));
        }
        let setup = self.limits.processes.as_ref().map(|limit| limit.setup);
        launcher.launch(self.request, files, setup, &mut |leader| {
            self.leader = Some(leader);
            self.run();
        })
    }

    /// Ends whatever a lost keeper has left to the guard.
    pub fn take_over(supervisor: &mut Supervisor) -> Finished {
        let (request, mut stdin_writer) = (Request::default(), None);
        let mut watch = RunWatcher::new(supervisor, &request, &mut stdin_writer);
        watch.leader = watch.supervisor.context.shared.leader();
        watch.stop(Stop::SupervisorLost, true);
        watch.run();
        watch.result
    }

    fn run(&mut self) {
        let mut continue_at = Instant::now().plus_ms(CONTINUE_SERVER_MS);
        // Reaping comes before the clock, so that a command that has ended is not called late.
        while self.reap() {
            let now = Instant::now();
            if now >= continue_at {
                self.supervisor.continue_server();
                continue_at = now.plus_ms(CONTINUE_SERVER_MS);
            }
            if now >= self.deadline {
                self.expire();
            } else if now >= self.sample_at {
                self.sample();
            } else if now >= self.limits.due() {
                if let Some(passed) = self.limits.check(&mut self.supervisor.tree, self.leader) {
                    self.stop(passed, false);
                }
            } else {
                let next_look = self.sample_at.min(self.limits.due());
                self.wait(self.deadline.min(next_look).min(continue_at));
            }
        }
        self.result.killed = self.result.killed.max(self.reaped_after_kill);
        self.result.file_mode = self.supervisor.context.shared.file_mode.load(Relaxed);
        if let Some(failure) = self.supervisor.context.shared.take_failure() {
            self.result.ending = failed(failure);
        } else if let Some(why) = self.stopped {
            self.result.ending = Ending::Stopped(why);
        }
    }

    /// Collects children that have ended. Returns whether the run goes on.
    fn reap(&mut self) -> bool {
        for reaped in 1.. {
            if reaped > REAPED_AT_ONCE {
                // The next wait must not sleep on the rest.
                let _ = kill_process(getpid(), Signal::CHILD);
                break;
            }
            // A run that passes its limit and ends at once is caught by a last count.
            if let (Some(limit), Some(leader)) = (&self.limits.processes, self.leader) {
                if !sys::has_ended(WaitId::All) {
                    break;
                } else if self.stopped.is_none()
                    && sys::has_ended(WaitId::Pid(leader))
                    && limit.check_now(&mut self.supervisor.tree, self.leader)
                {
                    self.stop(Stop::Procs, false);
                }
            }
            let child = match sys::reap(WaitOptions::NOHANG) {
                Ok(Some(child)) => child,
                Ok(None) => break,
                Err(_) => {
                    self.result.left_running = 0;
                    return false;
                }
            };
            self.result.cpu_us += child.cpu_us;
            self.result.max_rss_kib = self.result.max_rss_kib.max(child.max_rss_kib);
            // Only a tracer is told of a stop unasked, and a command can make its parent one.
            let Some(ending) = child.ending() else {
                continue;
            };
            if self.leader == Some(child.pid) {
                self.leader = None;
                self.supervisor.context.shared.set_leader(None);
                self.result.ending = ending;
            } else {
                self.note_descendant_end(ending);
            }
        }
        if let (Phase::Running, None) = (self.phase, self.leader) {
            self.phase = Phase::Draining;
            Notice::Draining.send(SERVER);
        }
        !matches!(self.phase, Phase::Over)
    }

    fn note_descendant_end(&mut self, ending: Ending) {
        self.result.outlived += u32::from(self.leader.is_none());
        if let (Phase::Killing(_), Ending::Signaled(9)) = (self.phase, ending) {
            self.reaped_after_kill += 1;
        }
        if self
            .limits
            .processes
            .as_ref()
            .is_some_and(|limit| limit.forbids_descendants())
        {
            self.stop(Stop::Procs, false);
        }
    }

    fn wait(&mut self, until: Instant) {
        let mut set = PollSet::<Wakeup, 2>::new();
        // Orders come first, since a tree can send signals without pause.
        if self.server_alive {
            set.add(SERVER, PollFlags::IN, Wakeup::Order);
        }
        set.add(
            self.supervisor.signals.as_fd(),
            PollFlags::IN,
            Wakeup::Signal,
        );
        // We handle one event at a time, so that the caller reaps in between.
        match set.wait(until).first().copied() {
            None => {}
            Some((Wakeup::Signal, _)) => match self.supervisor.signals.next() {
                Some(signal) if asks_to_stop(signal) => self.stop(Stop::Signal, false),
                Some(Signal::CONT) if !self.supervisor.parent_lives() => {
                    self.stop(Stop::SupervisorLost, true)
                }
                _ => {}
            },
            Some((Wakeup::Order, _)) => {
                self.handle_order(Order::receive(SERVER).map(|(order, _)| order))
            }
        }
    }

    fn handle_order(&mut self, order: Option<Order>) {
        match order {
            None => {
                self.server_alive = false;
                self.stop(Stop::SupervisorLost, false);
            }
            Some(Order::Stop { why, now }) => self.stop(why, now),
            Some(Order::CloseInput) => *self.stdin_writer = None,
            Some(Order::Signal(number)) => {
                self.leader.map_or((), |pid| sys::send_signal(pid, number))
            }
            Some(Order::EndDrain) if matches!(self.phase, Phase::Draining) => self.expire(),
            Some(Order::EndDrain | Order::Start(_)) => {}
        }
    }

    fn stop(&mut self, why: Stop, now: bool) {
        self.stopped.get_or_insert(why);
        // A fork bomb would spend its grace forking.
        let now = now || why == Stop::Procs;
        match self.phase {
            Phase::Killing(Scope::Everyone) | Phase::Over => {}
            Phase::Killing(Scope::Holders) => self.kill(Scope::Everyone),
            Phase::Running | Phase::Draining | Phase::Terminating(_) if now => {
                self.kill(Scope::Everyone)
            }
            Phase::Terminating(Scope::Everyone) => {}
            Phase::Running | Phase::Draining => self.terminate(Scope::Everyone),
            Phase::Terminating(Scope::Holders) => {
                // The grace that has begun is not extended.
                let deadline = self.deadline;
                self.terminate(Scope::Everyone);
                self.deadline = deadline;
            }
        }
    }

    /// Moves on from a phase whose deadline has passed.
    fn expire(&mut self) {
        match self.phase {
            Phase::Running => self.stop(Stop::Deadline, false),
            Phase::Draining if self.request.kill_leftovers => self.terminate(Scope::Everyone),
            Phase::Draining => self.terminate(Scope::Holders),
            Phase::Terminating(scope) => self.kill(scope),
            Phase::Killing(scope) => {
                let remaining = self.signal(scope, None);
                // We have children, though `hidepid` may hide them.
                self.result.survivors = Some(remaining.max((scope == Scope::Everyone).into()));
                self.phase = Phase::Over;
            }
            Phase::Over => {}
        }
    }

    fn terminate(&mut self, scope: Scope) {
        if self.request.grace_ms == 0 {
            return self.kill(scope);
        }
        self.enter(Phase::Terminating(scope), self.request.grace_ms);
        self.signal(scope, Some(Signal::TERM));
    }

    fn kill(&mut self, scope: Scope) {
        self.walk_at = Instant::now().plus_ms(WALK_MS);
        if scope == Scope::Everyone {
            let tree = &mut self.supervisor.tree;
            self.limits.stop_checking();
            let victims = if let Some(limit) = &self.limits.processes {
                if let Some(leader) = self.leader {
                    let _ = kill_process_group(leader, Signal::STOP);
                }
                limit.freeze_marked(self.leader);
                // One walk kills all of a frozen tree.
                self.walk_at = Instant::now();
                sweep::freeze(tree, self.leader)
            } else {
                sweep::count_ahead(tree, self.leader)
            };
            self.result.killed = self.result.killed.max(victims);
            self.result.left_running = 0;
        }
        self.enter(Phase::Killing(scope), KILL_WAIT.as_millis() as u64);
        if let Some(leader) = self.leader {
            // One atomic call stops most trees, however fast they fork.
            let _ = kill_process_group(leader, Signal::KILL);
        }
        self.sample();
    }

    fn enter(&mut self, phase: Phase, lasting_ms: u64) {
        let now = Instant::now();
        self.phase = phase;
        self.deadline = now.plus_ms(lasting_ms);
        self.sample_at = now.plus_ms(SAMPLE_MS);
    }

    fn sample(&mut self) {
        let next_ms = match self.phase {
            Phase::Running
            | Phase::Draining
            | Phase::Terminating(Scope::Everyone)
            | Phase::Over => u64::MAX,
            Phase::Terminating(Scope::Holders) => {
                self.signal(Scope::Holders, None);
                SAMPLE_MS
            }
            Phase::Killing(Scope::Everyone) if Instant::now() < self.walk_at => {
                1 + self.supervisor.tree.kill_children() as u64 / 128
            }
            Phase::Killing(scope) => {
                self.signal(scope, Some(Signal::KILL));
                self.walk_at = Instant::now().plus_ms(WALK_MS);
                1
            }
        };
        self.sample_at = Instant::now().plus_ms(next_ms);
    }

    /// Sweeps the tree, and says how many it found. A run is over when no holder is found.
    fn signal(&mut self, scope: Scope, signal: Option<Signal>) -> u32 {
        let sweep = Sweep {
            scope,
            signal,
            leader: self.leader,
            outputs: &self.outputs,
        };
        let count = sweep.run(&mut self.supervisor.tree, &mut self.result);
        if scope == Scope::Holders && count.found == 0 && !count.child_exiting {
            self.phase = Phase::Over;
        }
        count.found
    }
}
