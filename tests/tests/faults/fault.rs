//! The kinds of fault, and causing one.

use std::fs::{self, File};
use std::io::Write;

use bsup_tests::{Fault as NetworkFault, Process, Relay, World};
use fastrand::Rng;
use rustix::process::{Gid, Pid, Resource, Rlimit, Signal, Uid, getrlimit, kill_process, prlimit};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

use crate::trial::{DISK, TAG};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Client,
    Broker,
    Ssh,
    Sshd,
    Sudo,
    Server,
    Guard,
    Keeper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Controller,
    Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill(Victim),
    Stop(Victim),
    /// The open connections are closed.
    Cut,
    /// They are closed, and so are new ones.
    Outage,
    /// The open connections deliver nothing, and new ones work.
    Stall,
    /// No connection delivers anything.
    Silence,
    /// Bytes arrive one at a time.
    Split,
    FullDisk,
    NoDescriptors(Side),
    NoProcesses(Side),
}

/// What a fault can be aimed at.
pub struct Stack<'a> {
    pub world: &'a World,
    pub relay: &'a Relay,
    pub listener: Pid,
    pub client: Pid,
}

impl Fault {
    pub const ALL: [Self; 26] = [
        Self::Kill(Victim::Client),
        Self::Kill(Victim::Broker),
        Self::Kill(Victim::Ssh),
        Self::Kill(Victim::Sshd),
        Self::Kill(Victim::Sudo),
        Self::Kill(Victim::Server),
        Self::Kill(Victim::Guard),
        Self::Kill(Victim::Keeper),
        Self::Stop(Victim::Client),
        Self::Stop(Victim::Broker),
        Self::Stop(Victim::Ssh),
        Self::Stop(Victim::Sshd),
        Self::Stop(Victim::Sudo),
        Self::Stop(Victim::Server),
        Self::Stop(Victim::Guard),
        Self::Stop(Victim::Keeper),
        Self::Cut,
        Self::Outage,
        Self::Stall,
        Self::Silence,
        Self::Split,
        Self::FullDisk,
        Self::NoDescriptors(Side::Controller),
        Self::NoDescriptors(Side::Target),
        Self::NoProcesses(Side::Controller),
        Self::NoProcesses(Side::Target),
    ];

    /// Its index in [`ALL`](Self::ALL).
    pub fn place(self) -> usize {
        Self::ALL.iter().position(|&it| it == self).unwrap()
    }

    pub fn victim(self) -> Option<Victim> {
        match self {
            Self::Kill(victim) | Self::Stop(victim) => Some(victim),
            _ => None,
        }
    }

    /// It hits a process that supervises one run, and so may cost that run.
    pub fn costs_a_run(self) -> bool {
        matches!(self.victim(), Some(Victim::Guard | Victim::Keeper))
    }

    /// It leaves the connection alone.
    pub fn spares_the_connection(self) -> bool {
        self == Self::Split || self.costs_a_run()
    }

    /// It can make a command, or sudo, fail for reasons of its own.
    pub fn is_shortage(self) -> bool {
        matches!(
            self,
            Self::FullDisk | Self::NoDescriptors(_) | Self::NoProcesses(_)
        )
    }

    /// Returns false if there is nothing to aim it at just now.
    pub fn cause(self, stack: &Stack, rng: &mut Rng) -> bool {
        match self {
            Self::Kill(victim) => return stack.signal(victim, Signal::KILL, rng),
            Self::Stop(victim) => return stack.signal(victim, Signal::STOP, rng),
            Self::NoDescriptors(side) => return stack.exhaust(side, Resource::Nofile, rng),
            Self::NoProcesses(side) => return stack.exhaust(side, Resource::Nproc, rng),
            Self::Cut | Self::Outage | Self::Stall | Self::Silence
                if stack.relay.connections() == 0 =>
            {
                return false;
            }
            Self::Cut => stack.relay.cause(NetworkFault::Cut),
            Self::Outage => stack.relay.cause(NetworkFault::Outage),
            Self::Stall => stack.relay.cause(NetworkFault::Stall),
            Self::Silence => stack.relay.cause(NetworkFault::Silence),
            Self::Split => stack.relay.split(),
            Self::FullDisk => fill_disk(rng.u64(..10).saturating_sub(4) * 4096),
        }
        true
    }
}

fn is_broker(process: &Process) -> bool {
    process.command_line.ends_with("--be-the-broker")
}

/// Mends a [`Fault::FullDisk`].
pub fn free_disk() {
    let _ = fs::remove_file(format!("{DISK}/filler"));
}

fn fill_disk(spared: u64) {
    let mut filler = File::create(format!("{DISK}/filler")).unwrap();
    let block = vec![0; 1 << 20];
    while filler.write_all(&block).is_ok() {}
    let len = filler.metadata().unwrap().len();
    filler.set_len(len.saturating_sub(spared)).unwrap();
}

impl Stack<'_> {
    /// Every living process but sshd's listener.
    pub fn processes(&self) -> Vec<Process> {
        let mut all = Process::all();
        all.retain(|process| process.pid != self.listener && process.state != 'Z');
        all
    }

    fn role(&self, process: &Process, all: &[Process]) -> Option<Victim> {
        match process.name.as_str() {
            _ if process.pid == self.client => Some(Victim::Client),
            _ if is_broker(process) => Some(Victim::Broker),
            "ssh" => Some(Victim::Ssh),
            "sshd" | "sshd-session" => Some(Victim::Sshd),
            "sudo" => Some(Victim::Sudo),
            "bsup" => {
                let parent = all.iter().find(|other| Some(other.pid) == process.parent)?;
                match (parent.name == "bsup").then(|| self.role(parent, all)) {
                    None => Some(Victim::Server),
                    Some(Some(Victim::Server)) => Some(Victim::Guard),
                    Some(Some(Victim::Guard)) => Some(Victim::Keeper),
                    // A put, a get, or a command that has yet to be executed.
                    Some(_) => None,
                }
            }
            _ => None,
        }
    }

    fn signal(&self, victim: Victim, signal: Signal, rng: &mut Rng) -> bool {
        let all = self.processes();
        let fitting = all
            .iter()
            .filter(|process| self.role(process, &all) == Some(victim));
        let chosen = rng.choice(fitting.collect::<Vec<_>>());
        chosen.is_some_and(|process| {
            self.world
                .as_root(|| kill_process(process.pid, signal).is_ok())
        })
    }

    /// Brings the network back, and lets every stopped process go on.
    pub fn mend(&self) {
        self.relay.resume();
        self.signal_all(Signal::CONT);
    }

    pub fn signal_all(&self, signal: Signal) {
        let send = |process: Process| _ = kill_process(process.pid, signal);
        self.world
            .as_root(|| self.processes().into_iter().for_each(send));
    }

    /// Lowers a soft limit of one side's processes to about what they hold. Jobs inherit it.
    fn exhaust(&self, side: Side, resource: Resource, rng: &mut Rng) -> bool {
        let mut chosen = self.processes();
        chosen.retain(|process| match side {
            Side::Controller => process.pid == self.client || is_broker(process),
            Side::Target => {
                process.pid != self.client
                    && !is_broker(process)
                    && process.name != "ssh"
                    && !process.command_line.contains(TAG)
            }
        });
        let spare = rng.usize(..8).saturating_sub(2);
        let lower = |process: &Process| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.pid)).ok()?;
            let id = |key| {
                status
                    .split_once(key)?
                    .1
                    .split_whitespace()
                    .next()?
                    .parse()
                    .ok()
            };
            let held = fs::read_dir(format!("/proc/{}/fd", process.pid))
                .ok()?
                .count();
            let limit = Rlimit {
                current: Some(if resource == Resource::Nofile {
                    held + spare
                } else {
                    1
                } as u64),
                ..getrlimit(resource)
            };
            // In a container root may not change another account's limits, and that account may.
            let (uid, gid) = (Uid::from_raw(id("Uid:")?), Gid::from_raw(id("Gid:")?));
            set_thread_res_gid(gid, gid, Gid::ROOT).unwrap();
            set_thread_res_uid(uid, uid, Uid::ROOT).unwrap();
            prlimit(Some(process.pid), resource, limit).ok()?;
            (resource == Resource::Nofile || !uid.is_root()).then_some(())
        };
        chosen
            .iter()
            .filter_map(|process| self.world.as_root(|| lower(process)))
            .count()
            > 0
    }
}
