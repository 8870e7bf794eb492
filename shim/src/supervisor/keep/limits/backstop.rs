//! A bound from the kernel, far above the limit on processes, in case a fork bomb outruns us.
//!
//! It is the soft `RLIMIT_NPROC`, which counts every thread of the account. So that threads and other
//! runs don't use it up, it starts above the number on the whole machine and rises ahead of that.

use rustix::io::Result;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::sys;

/// How far the bound starts above the machine's threads and the run's limit together. The time to
/// stop a bomb that reaches the bound grows with the square of this.
const HEADROOM: u64 = 2048;

/// The bound is not raised until the machine has gained this many threads.
const SMALL_GROWTH: u32 = 256;

#[derive(Clone, Copy)]
pub struct Backstop {
    /// The account's own limit, which the bound never passes.
    inherited: Rlimit,
    first_threads: u32,
    first_bound: u64,
    bound: u64,
}

impl Backstop {
    /// `None` means that the account's own limit is as low already.
    pub fn new(limit: u32, machine_threads: u32) -> Option<Self> {
        let bound = u64::from(machine_threads) + u64::from(limit) + HEADROOM;
        let inherited = getrlimit(Resource::Nproc);
        let is_lower = inherited.current.is_none_or(|own| bound < own);
        is_lower.then_some(Self {
            inherited,
            first_threads: machine_threads,
            first_bound: bound,
            bound,
        })
    }

    /// Binds the calling process, which is the command's, and so its descendants.
    pub fn apply(self) -> Result<()> {
        setrlimit(Resource::Nproc, self.in_place_of(self.inherited))
    }

    /// Raises the bound on the run's `processes`, if the machine has gained many threads.
    pub fn follow(&mut self, machine_threads: u32, processes: impl Iterator<Item = Pid>) {
        let growth = machine_threads.saturating_sub(self.first_threads);
        if growth < SMALL_GROWTH {
            return;
        }
        // A walk takes longer with each thread, and more are made meanwhile, so the headroom grows.
        let wanted = self.first_bound + 3 * u64::from(growth);
        let wanted = wanted.min(self.inherited.current.unwrap_or(u64::MAX));
        self.bound = self.bound.max(wanted);
        // A process that has set a limit of its own keeps that.
        let is_outdated = |soft| (self.first_bound..self.bound).contains(&soft);
        for pid in processes {
            if let Ok(old) = sys::limit_of(pid, Resource::Nproc)
                && old.current.is_some_and(is_outdated)
            {
                let _ = prlimit(Some(pid), Resource::Nproc, self.in_place_of(old));
            }
        }
    }

    fn in_place_of(&self, old: Rlimit) -> Rlimit {
        let current = Some(self.bound);
        Rlimit { current, ..old }
    }
}
