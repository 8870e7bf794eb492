//! A run's life, from the command's start until its tree is empty or left on purpose.

use core::sync::atomic::Ordering::Relaxed;

use bsup::{Ending, Finished, KILL_WAIT, Request, Step, Stop};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process_group};

use super::forks::ForkGate;
use super::launch::Workspace;
use super::tree::FileId;
use super::{During, Failure, Post, SERVER, asks_to_stop, failed};
use crate::orders::{self, Descriptors, Notice, Order};
use crate::sys::{self, Instant, PollSet, SignalQueue};

/// How often to wake a server that the command may have stopped.
const ROUSE_MS: u64 = 1000;

/// How often to look at what no event reports: CPU time, and holders that are not our children.
const SAMPLE_MS: u64 = 10;

/// How often killing looks below our children, for a deep tree or a parent that won't die.
const WALK_MS: u64 = 100;

/// How many processes are counted before they are killed. More would delay the killing.
const COUNTED_AHEAD: usize = 64;

/// Whom a stop is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Everyone,
    /// Descendants that hold the output of a command that has ended.
    Holders,
}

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

#[derive(Clone, Copy)]
enum Source {
    Signals,
    Server,
    Forks,
}

pub struct Watch<'a> {
    post: &'a mut Post,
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
    outputs: [Option<FileId>; 2],
    input: &'a mut Option<OwnedFd>,
    forks: Option<ForkGate>,
    server_alive: bool,
    /// Descendants that were reaped after our SIGKILL.
    slain: u32,
    result: Finished,
}

impl<'a> Watch<'a> {
    fn new(post: &'a mut Post, request: &'a Request, input: &'a mut Option<OwnedFd>) -> Self {
        Self {
            post,
            request,
            phase: Phase::Running,
            deadline: Instant::now().plus_ms(request.timeout_ms.unwrap_or(u64::MAX)),
            sample_at: Instant::NEVER,
            walk_at: Instant::NEVER,
            leader: None,
            stopped: None,
            outputs: [None; 2],
            input,
            forks: None,
            server_alive: true,
            slain: 0,
            result: Finished::unstarted(Ending::Skipped),
        }
    }

    /// Starts a command and watches it. `fds` are the first four of [`Order::Start`].
    pub fn launch(
        post: &'a mut Post,
        request: &'a Request,
        workspace: &mut Workspace,
        fds: Descriptors,
        input: &'a mut Option<OwnedFd>,
    ) -> Finished {
        let mut watch = Self::new(post, request, input);
        if let Err(failure) = watch.try_launch(workspace, fds) {
            watch.result.ending = failed(failure);
        }
        watch.result
    }

    fn try_launch(
        &mut self,
        workspace: &mut Workspace,
        mut fds: Descriptors,
    ) -> Result<(), Failure> {
        self.outputs = [2, 3].map(|index| FileId::of(fds.get(index)?.as_fd(), c""));
        let limited = self.request.cpu_ms.is_some() || self.request.max_procs.is_some();
        if limited && self.post.tree.has_blind_spots {
            return Err((Step::Proc, Errno::PERM));
        }
        if let Some(limit) = self.request.max_procs {
            let (ours, courier) = orders::sockets().during(Step::ProcessLimit)?;
            self.forks = Some(ForkGate::new(ours, limit));
            let _ = fds.push(courier);
        }
        let (request, board, inherited) = (
            self.request,
            self.post.place.board,
            self.post.place.settings.environment,
        );
        workspace.launch(request, board, inherited, fds, &mut |leader| {
            board
                .leader
                .store(leader.as_raw_nonzero().get() as u32, Relaxed);
            self.leader = Some(leader);
            if request.cpu_ms.is_some() {
                self.sample_at = Instant::now().plus_ms(SAMPLE_MS);
            }
            self.run();
        })
    }

    /// Ends whatever a lost keeper has left to the guard.
    pub fn take_over(post: &mut Post) -> Finished {
        let (request, mut input) = (Request::default(), None);
        let mut watch = Watch::new(post, &request, &mut input);
        watch.stop(Stop::SupervisorLost, true);
        watch.run();
        watch.result
    }

    fn run(&mut self) {
        let mut rouse_at = Instant::now().plus_ms(ROUSE_MS);
        // Reaping comes before the clock, so that a command that has ended is not called late.
        while self.reap() {
            let now = Instant::now();
            if now >= rouse_at {
                self.post.rouse_server();
                rouse_at = now.plus_ms(ROUSE_MS);
            }
            if now >= self.deadline {
                self.expire();
            } else if now >= self.sample_at {
                self.sample();
            } else {
                self.wait(self.deadline.min(self.sample_at).min(rouse_at));
            }
        }
        self.result.killed = self.result.killed.max(self.slain);
        self.result.file_mode = self.post.place.board.file_mode.load(Relaxed);
        let failure = self.post.place.board.failure.load(Relaxed);
        if let (1.., Ok(step)) = (failure, Step::try_from(u64::from(failure >> 16))) {
            self.result.ending = Ending::Failed(step, failure as u16);
        } else if let Some(why) = self.stopped {
            self.result.ending = Ending::Stopped(why);
        }
    }

    /// Collects children that have ended. Returns whether the run goes on.
    fn reap(&mut self) -> bool {
        loop {
            let child = match sys::reap(WaitOptions::NOHANG) {
                Ok(Some(child)) => child,
                Ok(None) => break,
                Err(_) => return false,
            };
            self.result.cpu_us += child.cpu_us;
            self.result.max_rss_kib = self.result.max_rss_kib.max(child.max_rss_kib);
            // Only a tracer is told of a stop unasked, and a command can make its parent one.
            let Some(ending) = child.ending() else {
                continue;
            };
            if self.leader == Some(child.pid) {
                self.leader = None;
                self.post.place.board.leader.store(0, Relaxed);
                self.result.ending = ending;
            } else if let (Phase::Killing(_), Ending::Signaled(9)) = (self.phase, ending) {
                self.slain += 1;
            }
        }
        if let (Phase::Running, None) = (self.phase, self.leader) {
            self.phase = Phase::Draining;
            Notice::Draining.send(SERVER);
        }
        !matches!(self.phase, Phase::Over)
    }

    fn wait(&mut self, until: Instant) {
        let mut set = PollSet::<Source, 3>::new();
        set.add(self.post.signals.as_fd(), PollFlags::IN, Source::Signals);
        if self.server_alive {
            set.add(SERVER, PollFlags::IN, Source::Server);
        }
        if let Some(forks) = &self.forks {
            set.add(forks.fd(), PollFlags::IN, Source::Forks);
        }
        // One event at a time, with reaping in between.
        match set.wait(until).next() {
            None => {}
            Some((Source::Signals, _)) => match self.post.signals.next() {
                Some(signal) if asks_to_stop(signal) => self.stop(Stop::Signal, false),
                Some(Signal::CONT) if getppid() != self.post.place.parent => {
                    self.stop(Stop::SupervisorLost, true)
                }
                _ => {}
            },
            Some((Source::Server, _)) => self.obey(Order::receive(SERVER, &mut Descriptors::new())),
            Some((Source::Forks, events)) => {
                let gate = self
                    .forks
                    .as_mut()
                    .filter(|_| events.contains(PollFlags::IN));
                match gate.and_then(|gate| gate.serve(&mut self.post.tree, self.post.place.board)) {
                    None => self.forks = None,
                    Some(false) => self.stop(Stop::Procs, false),
                    Some(true) => {
                        self.sample_at = self.sample_at.min(Instant::now().plus_ms(SAMPLE_MS))
                    }
                }
            }
        }
    }

    fn obey(&mut self, order: Option<Order>) {
        match order {
            None => {
                self.server_alive = false;
                self.stop(Stop::SupervisorLost, false);
            }
            Some(Order::Stop { why, now }) => self.stop(why, now),
            Some(Order::CloseInput) => *self.input = None,
            Some(Order::Signal(number)) => {
                self.leader.map_or((), |pid| SignalQueue::send(pid, number))
            }
            Some(Order::EndDrain) if matches!(self.phase, Phase::Draining) => self.expire(),
            Some(Order::EndDrain | Order::Start(_)) => {}
        }
    }

    fn stop(&mut self, why: Stop, now: bool) {
        self.stopped.get_or_insert(why);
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

    /// The phase has had its time.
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
        self.enter(Phase::Killing(scope), KILL_WAIT.as_millis() as u64);
        self.walk_at = Instant::now().plus_ms(WALK_MS);
        if scope == Scope::Everyone {
            // A dying parent may still reap its child, which we would then never count.
            let (leader, mut others) = (self.leader, 0);
            self.post
                .tree
                .walk_first(COUNTED_AHEAD, None, &mut |process| {
                    others += u32::from(process.alive && Some(process.pid) != leader)
                });
            self.result.killed = self.result.killed.max(others);
        }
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
            Phase::Running | Phase::Draining => self.check_limits(),
            Phase::Terminating(Scope::Everyone) | Phase::Over => u64::MAX,
            Phase::Terminating(Scope::Holders) => {
                self.signal(Scope::Holders, None);
                SAMPLE_MS
            }
            Phase::Killing(Scope::Everyone) if Instant::now() < self.walk_at => {
                1 + self.post.tree.kill_children() as u64 / 128
            }
            Phase::Killing(scope) => {
                self.signal(scope, Some(Signal::KILL));
                self.walk_at = Instant::now().plus_ms(WALK_MS);
                1
            }
        };
        self.sample_at = Instant::now().plus_ms(next_ms);
    }

    /// Enforces the limits that need a look. Returns the milliseconds until the next.
    fn check_limits(&mut self) -> u64 {
        let gate = self.forks.as_mut().filter(|gate| gate.needs_audit());
        if gate.is_some_and(|gate| !gate.audit(&mut self.post.tree)) {
            self.stop(Stop::Procs, false);
            return 1;
        }
        let Some(limit_ms) = self.request.cpu_ms else {
            return u64::MAX;
        };
        let mut most_us = 0;
        self.post.tree.walk(None, &mut |process| {
            most_us = most_us.max(sys::cpu_time(process.pid).unwrap_or(0))
        });
        let Some(left_ms) = limit_ms.checked_sub(most_us.div_ceil(1000)) else {
            self.stop(Stop::Cpu, false);
            return 1;
        };
        // Not even 256 busy threads could use up what is left any sooner.
        (left_ms / 256).max(SAMPLE_MS)
    }

    /// Sends a signal, if any, to the living processes in `scope`, and counts them.
    ///
    /// A run is over when no holder is found, and those outside the scope are left running.
    fn signal(&mut self, scope: Scope, signal: Option<Signal>) -> u32 {
        let (leader, outputs, result) = (self.leader, self.outputs, &mut self.result);
        let everyone = scope == Scope::Everyone;
        let (mut found, mut others, mut spared) = (0, 0, 0);
        let mut unreaped = false;
        let names_wanted = result.names.is_empty() && !everyone;

        let unseen = self
            .post
            .tree
            .walk(signal.filter(|_| everyone), &mut |process| {
                // It let go of the output by dying, so it is no daemon, and ours to reap if a child.
                if !everyone && process.exiting {
                    unreaped |= process.is_child;
                    return;
                }
                if !process.alive {
                    return;
                }
                if !everyone && !process.holds(&outputs) {
                    spared += 1;
                    return;
                }
                found += 1;
                others += u32::from(Some(process.pid) != leader);
                if names_wanted && result.names.len() + process.name.len() < result.names.capacity()
                {
                    let _ = (
                        result.names.extend_from_slice(&process.name),
                        result.names.push(0),
                    );
                }
                match signal {
                    // The command's group gets one SIGTERM below, which also reaches a fork in progress.
                    Some(Signal::TERM) if leader.is_some() && process.group == leader => {}
                    Some(Signal::TERM) => {
                        process.signal(Signal::TERM);
                        process.signal(Signal::CONT);
                    }
                    Some(signal) => process.signal(signal),
                    None => {}
                }
            });
        if everyone {
            found += unseen;
            others += unseen.saturating_sub(leader.is_some().into());
        } else {
            spared += unseen;
        }
        if let (Some(Signal::TERM), Some(leader)) = (signal, leader) {
            let _ = kill_process_group(leader, Signal::TERM);
            let _ = kill_process_group(leader, Signal::CONT);
        }
        if signal.is_some() {
            result.killed = result.killed.max(others);
            result.evicted |= !everyone && found > 0;
        }
        result.left_running = spared;
        if !everyone && found == 0 && !unreaped {
            self.phase = Phase::Over;
        }
        found
    }
}
