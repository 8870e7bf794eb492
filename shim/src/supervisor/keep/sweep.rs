//! One pass of a stop over the tree: whom it signals, and what it adds to the result.

use bsup::Finished;
use rustix::process::{Pid, Signal, kill_process_group};

use super::process::{Outputs, Process};
use super::tree::{Tree, WalkOptions};

/// How many processes are counted before they are killed. More would delay the killing.
const COUNTED_AHEAD: usize = 64;

/// How many walks try to freeze a tree. One that we may not signal could grow through all of them.
const FREEZING_WALKS: usize = 8;

/// Whom a stop is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everyone,
    /// Descendants that hold the output of a command that has ended. The rest are left running.
    Holders,
}

pub struct Sweep<'a> {
    pub scope: Scope,
    /// With no signal, the sweep only counts.
    pub signal: Option<Signal>,
    pub leader: Option<Pid>,
    pub outputs: &'a Outputs,
}

#[derive(Default)]
pub struct SweepCount {
    /// Living processes in the scope.
    pub found: u32,
    /// A child of ours is on its way out, and has yet to be reaped.
    pub child_exiting: bool,
}

/// Whether a signal to it counts in `killed`.
fn is_victim(process: &Process, leader: Option<Pid>) -> bool {
    !process.exiting && Some(process.pid) != leader
}

/// Counts victims before a kill. A dying parent may still reap its child, which we then never see.
pub fn count_ahead(tree: &mut Tree, leader: Option<Pid>) -> u32 {
    let mut victims = 0;
    let options = WalkOptions {
        most: COUNTED_AHEAD,
        ..WalkOptions::EVERYONE
    };
    tree.walk_with(options, &mut |process| {
        victims += u32::from(is_victim(process, leader))
    });
    victims
}

/// Stops every process with SIGSTOP before a kill, and counts the victims.
///
/// This is how a fork bomb is caught. A killed process makes room for a new one, and hands its
/// children to us to be found again, while a stopped one does neither.
pub fn freeze(tree: &mut Tree, leader: Option<Pid>) -> u32 {
    let mut victims = 0;
    for _ in 0..FREEZING_WALKS {
        let before = core::mem::take(&mut victims);
        let options = WalkOptions {
            freeze: true,
            ..WalkOptions::EVERYONE
        };
        tree.walk_with(options, &mut |process| {
            victims += u32::from(is_victim(process, leader))
        });
        if victims == before {
            break;
        }
    }
    victims
}

impl Sweep<'_> {
    pub fn run(self, tree: &mut Tree, result: &mut Finished) -> SweepCount {
        let Self { signal, leader, .. } = self;
        let everyone = self.scope == Scope::Everyone;
        let options = WalkOptions {
            outputs: (!everyone).then_some(self.outputs),
            signal_for_hidden: signal.filter(|_| everyone),
            ..WalkOptions::EVERYONE
        };
        let (mut count, mut victims, mut spared) = (SweepCount::default(), 0, 0);
        let names = &mut result.names;
        let names_wanted = names.is_empty() && !everyone;
        let unseen = tree.walk_with(options, &mut |process| {
            if !everyone && process.exiting {
                // It let go of the output by dying, so it is no daemon.
                count.child_exiting |= process.is_child;
            } else if !everyone && !process.holds {
                spared += 1;
            } else if process.alive {
                count.found += 1;
                victims += u32::from(is_victim(process, leader));
                if names_wanted && names.len() + process.name.len() < names.capacity() {
                    let _ = (names.extend_from_slice(&process.name), names.push(0));
                }
                self.send(process);
            }
        });
        if everyone {
            count.found += unseen;
            victims += unseen.saturating_sub(leader.is_some().into());
        } else {
            spared += unseen;
        }
        if let (Some(Signal::TERM), Some(leader)) = (signal, leader) {
            let _ = kill_process_group(leader, Signal::TERM);
            let _ = kill_process_group(leader, Signal::CONT);
        }
        if signal.is_some() {
            result.killed = result.killed.max(victims);
            result.evicted |= !everyone && count.found > 0;
        }
        result.left_running = spared;
        count
    }

    fn send(&self, process: &Process) {
        match self.signal {
            // The command's group gets one SIGTERM at the end, which also reaches a fork in progress.
            Some(Signal::TERM) if self.leader.is_some() && process.group == self.leader => {}
            Some(Signal::TERM) => {
                process.signal(Signal::TERM);
                process.signal(Signal::CONT);
            }
            Some(signal) => process.signal(signal),
            None => {}
        }
    }
}
