//! A mark that a run's processes inherit, by which they are recognised in one system call.
//!
//! Finding a process in `/proc` takes about as long as forking one, so a walk can't catch up with a
//! fork bomb. Linux gives out ids in order, and testing the latest for the mark is far quicker.
//!
//! The mark is a random, very large value for the soft `RLIMIT_LOCKS`, which Linux has not enforced
//! since 2.4. It is only a shortcut: a process that changes its mark is still found by a walk.

use core::ops::RangeInclusive;

use rustix::io::Result;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, kill_process, setrlimit};

use super::machine::Machine;
use crate::sys;

/// How many of the latest ids are ever tested for a mark.
pub const MOST_IDS: usize = 1 << 15;

/// How often a freeze goes over them at most. It ends once it finds nothing new.
const FREEZING_PASSES: usize = 64;

#[derive(Clone, Copy)]
pub struct Mark(u64);

impl Mark {
    /// `None` means that the account has a limit of its own there, which we leave alone.
    pub fn new() -> Option<Self> {
        let own = rustix::process::getrlimit(Resource::Locks);
        // The top bits are 01, so the value is neither negative nor infinite on any CPU.
        let random = getrandom::u64().ok()? as usize >> 2 | 1 << (usize::BITS - 2);
        own.current.is_none().then_some(Self(random as u64))
    }

    /// Marks the calling process, which is the command's.
    pub fn apply(self) -> Result<()> {
        let (current, maximum) = (Some(self.0), None);
        setrlimit(Resource::Locks, Rlimit { current, maximum })
    }

    fn is_on(self, pid: Pid) -> bool {
        sys::limit_of(pid, Resource::Locks).is_ok_and(|limit| limit.current == Some(self.0))
    }

    /// The marked processes among `ids`, newest first. As in a walk, threads don't count, and nor do
    /// orphans that wait for us to reap them.
    pub fn find(self, ids: RangeInclusive<u32>) -> impl Iterator<Item = Pid> {
        let pids = ids.rev().filter_map(|id| Pid::from_raw(id as i32));
        pids.filter(move |&pid| {
            self.is_on(pid) && sys::is_process(pid) && !sys::has_ended(WaitId::Pid(pid))
        })
    }

    /// Stops the marked processes among the machine's latest with SIGSTOP.
    pub fn freeze_all(self, machine: &Machine, leader: Option<Pid>) {
        let mut frozen = IdSet([0; _]);
        for _ in 0..FREEZING_PASSES {
            let Some(state) = machine.state() else { return };
            let mut found_any = false;
            for id in state.latest_ids(MOST_IDS, leader).rev() {
                if !frozen.contains(id)
                    && Pid::from_raw(id as i32).is_some_and(|pid| self.freeze(pid))
                {
                    frozen.insert(id);
                    found_any = true;
                }
            }
            if !found_any {
                return;
            }
        }
    }

    /// Stops a process if it is marked, and returns whether it is.
    fn freeze(self, pid: Pid) -> bool {
        if !self.is_on(pid) || kill_process(pid, Signal::STOP).is_err() {
            return false;
        }
        // A pidfd would take five times as long. If the id went to a stranger between the test and
        // the signal, we undo the signal instead.
        if !self.is_on(pid) {
            let _ = kill_process(pid, Signal::CONT);
        }
        true
    }
}

/// A set of ids that are less than [`MOST_IDS`] apart.
struct IdSet([u8; MOST_IDS / 8]);

impl IdSet {
    fn contains(&self, id: u32) -> bool {
        self.0[id as usize % MOST_IDS / 8] & 1 << (id % 8) != 0
    }

    fn insert(&mut self, id: u32) {
        self.0[id as usize % MOST_IDS / 8] |= 1 << (id % 8);
    }
}
