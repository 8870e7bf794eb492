//! The limits on CPU time and on processes.
//!
//! The keeper enforces both by looking at the tree from outside. It intercepts no system call and
//! sends no signal below a limit, so a program that stays within them runs as it would without.

mod backstop;
mod cpu;
mod machine;
mod mark;
mod processes;

use bsup::{Request, Stop};
use rustix::process::Pid;

use super::tree::Tree;
use crate::sys::Instant;
use cpu::CpuLimit;
pub use processes::CommandSetup;
use processes::ProcessLimit;

#[derive(Default)]
pub struct Limits {
    cpu: Option<CpuLimit>,
    pub processes: Option<ProcessLimit>,
}

impl Limits {
    pub fn new(request: &Request) -> Self {
        Self {
            cpu: request.cpu_ms.map(CpuLimit::new),
            processes: request.max_procs.map(ProcessLimit::new),
        }
    }

    /// When [`check`](Self::check) is next needed.
    pub fn due(&self) -> Instant {
        let cpu = self.cpu.as_ref().map(|limit| limit.due);
        let processes = self.processes.as_ref().map(|limit| limit.due);
        cpu.into_iter()
            .chain(processes)
            .min()
            .unwrap_or(Instant::NEVER)
    }

    /// Checks each limit that is due, and names the one that the run has passed.
    pub fn check(&mut self, tree: &mut Tree, leader: Option<Pid>) -> Option<Stop> {
        let now = Instant::now();
        let processes = self.processes.as_mut().filter(|limit| limit.due <= now);
        if processes.is_some_and(|limit| limit.check(tree, leader)) {
            return Some(Stop::Procs);
        }
        let cpu = self.cpu.as_mut().filter(|limit| limit.due <= now);
        cpu?.check(tree).then_some(Stop::Cpu)
    }

    /// Makes no more checks, since the tree is being killed.
    pub fn stop_checking(&mut self) {
        self.cpu = None;
        if let Some(limit) = &mut self.processes {
            limit.due = Instant::NEVER;
        }
    }
}
