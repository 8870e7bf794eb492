//! The limit on how many processes a run has at once.
//!
//! Linux has no such limit that leaves a correct program alone. A seccomp listener makes `fork`
//! interruptible, ptrace shuts out debuggers, and `RLIMIT_NPROC` and cgroups count threads. So the
//! keeper counts, about a millisecond after any fork that could have passed the limit.

use rustix::io::Result;
use rustix::process::{Pid, getpid};

use super::backstop::Backstop;
use super::machine::{Machine, MachineState};
use super::mark::{MOST_IDS, Mark};
use crate::keep::tree::Tree;
use crate::sys::{self, Instant, Scheduling};

/// How often we look whether any process has been made, which takes one short read.
const LOOK_US: u64 = 1000;

/// How often we walk the tree even so. The last walk may have missed a fork in progress, and some
/// containers make up their `/proc/loadavg`.
const WALK_US: u64 = 10_000;

/// After a walk we make no other for this many times the CPU time that it took.
const REST_PER_WALK: u64 = 4;

/// How many of the latest ids a count tests for the mark, at least.
const FEWEST_IDS: usize = 256;

/// The last walk that counted the run's processes.
struct LastWalk {
    processes: usize,
    /// The machine just before it.
    machine: Option<MachineState>,
    /// The next walk is no sooner than this, and no later than `expires`.
    rest_until: Instant,
    expires: Instant,
}

/// What the command's process does to itself under the limit, before it executes the program.
#[derive(Clone, Copy)]
pub struct CommandSetup {
    /// The scheduling to go back to, since the process inherits the keeper's.
    usual_scheduling: Option<Scheduling>,
    mark: Option<Mark>,
    backstop: Option<Backstop>,
}

impl CommandSetup {
    pub fn apply(self) -> Result<()> {
        // The count enforces the limit without these two.
        let _ = self.mark.map(Mark::apply);
        let _ = self.backstop.map(Backstop::apply);
        self.usual_scheduling.map_or(Ok(()), Scheduling::apply)
    }
}

/// While this exists the keeper has a raised priority, so that it runs ahead of a fork bomb.
pub struct ProcessLimit {
    limit: usize,
    machine: Machine,
    last: LastWalk,
    /// The last count of marked processes.
    marked: usize,
    pub setup: CommandSetup,
    pub due: Instant,
}

impl ProcessLimit {
    #[inline(never)]
    pub fn new(limit: u32) -> Self {
        let machine = Machine::open();
        let (state, now) = (machine.state(), Instant::now());
        Self {
            limit: limit as usize,
            machine,
            last: LastWalk {
                processes: 0,
                machine: state,
                rest_until: now,
                expires: now.plus_us(WALK_US),
            },
            marked: 0,
            setup: CommandSetup {
                usual_scheduling: Scheduling::raise(),
                mark: Mark::new(),
                backstop: state.and_then(|state| Backstop::new(limit, state.threads)),
            },
            due: now.plus_us(LOOK_US),
        }
    }

    /// Whether the run may have no process but the command's own.
    pub fn forbids_descendants(&self) -> bool {
        self.limit == 1
    }

    /// Returns whether the run has passed the limit. It does as little as will tell.
    #[inline(never)]
    pub fn check(&mut self, tree: &mut Tree, leader: Option<Pid>) -> bool {
        let (machine, now) = (self.machine.state(), Instant::now());
        self.due = now.plus_us(LOOK_US);
        // Each new process takes an id, so the ids that were given out bound how many there are.
        let room = self.limit.saturating_sub(self.last.processes);
        let states = machine.zip(self.last.machine);
        let may_have_passed = states.is_none_or(|(now, before)| now.ids_since(before) > room);
        let walk_is_due =
            now >= self.last.expires || may_have_passed && now >= self.last.rest_until;
        if may_have_passed || walk_is_due {
            let marked = machine.map_or(0, |state| self.count_marked(state, leader));
            // The scheduler would repay a walk by making us wait behind every process of a tree that
            // is growing. The marks follow such a tree until it has passed the limit or settled.
            let is_growing = marked > core::mem::replace(&mut self.marked, marked);
            if is_growing {
                self.last.expires = now.plus_us(WALK_US);
            } else if walk_is_due {
                self.walk(tree, leader, machine);
            }
        }
        if let (Some(backstop), Some(machine)) = (&mut self.setup.backstop, machine) {
            backstop.follow(machine.threads, leader.into_iter().chain(tree.last_found()));
        }
        self.marked.max(self.last.processes) > self.limit
    }

    fn walk(&mut self, tree: &mut Tree, leader: Option<Pid>, machine: Option<MachineState>) {
        let own_cpu_us = || sys::cpu_time_us(getpid()).unwrap_or(0);
        let (now, cpu_before_us) = (Instant::now(), own_cpu_us());
        let processes = tree.count(leader, self.limit);
        let rest_us = REST_PER_WALK * own_cpu_us().saturating_sub(cpu_before_us);
        self.last = LastWalk {
            processes,
            machine,
            rest_until: now.plus_us(rest_us),
            expires: now.plus_us(WALK_US.max(10 * rest_us)),
        };
    }

    /// Returns whether the run has passed the limit, by a walk.
    pub fn check_now(&self, tree: &mut Tree, leader: Option<Pid>) -> bool {
        tree.count(leader, self.limit) > self.limit
    }

    /// All that this finds existed together: each had its id when `machine` was read, and still has.
    fn count_marked(&self, machine: MachineState, leader: Option<Pid>) -> usize {
        let most = self.limit.saturating_mul(2).clamp(FEWEST_IDS, MOST_IDS);
        let ids = machine.latest_ids(most, leader);
        self.setup.mark.map_or(0, |mark| {
            mark.find(ids).take(self.limit.saturating_add(1)).count()
        })
    }

    /// Stops the run's newest processes with SIGSTOP.
    pub fn freeze_marked(&self, leader: Option<Pid>) {
        if let Some(mark) = self.setup.mark {
            mark.freeze_all(&self.machine, leader);
        }
    }
}

impl Drop for ProcessLimit {
    fn drop(&mut self) {
        let _ = self.setup.usual_scheduling.map(Scheduling::apply);
    }
}
