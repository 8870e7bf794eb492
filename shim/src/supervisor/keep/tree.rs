//! Finding and signalling the descendants of this process.

use bsup::Step;
use rustix::fd::OwnedFd;
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, getpgid, getpgrp, getpid, getppid, kill_process, kill_process_group,
    test_kill_process,
};

use super::process::{Outputs, Process};
use crate::failure::{During, Failure};
use crate::files;
use crate::sys::{self, MappedVec};
use crate::text;

/// One walk sees this many processes. Killing repeats until none is left.
const CAPACITY: usize = 1 << 17;

/// The second look at our children takes quadratic time, so a walk of more processes omits it.
const SECOND_LOOK_BELOW: usize = 2048;

/// What a walk does besides its visits.
pub struct WalkOptions<'a> {
    /// It stops after this many processes.
    pub most: usize,
    /// It also stops once it has heard of more than this many, visited or not.
    pub most_found: usize,
    /// Each process gets SIGSTOP before its children are noted, so that it makes no more.
    pub freeze: bool,
    /// Each process is searched for these.
    pub outputs: Option<&'a Outputs>,
    /// A child that can't be inspected gets this signal in place of a visit.
    pub signal_for_hidden: Option<Signal>,
}

impl WalkOptions<'_> {
    pub const EVERYONE: Self = Self {
        most: CAPACITY,
        most_found: CAPACITY,
        freeze: false,
        outputs: None,
        signal_for_hidden: None,
    };
}

/// A process that a walk has heard of, and may not have inspected yet.
#[derive(Clone, Copy)]
struct Found {
    pid: Pid,
    /// The process among whose children it was listed.
    parent: Pid,
}

pub struct Tree {
    own_pid: Pid,
    found: MappedVec<Found>,
    /// This process's list of children, held open so that killing needs no new descriptor. Without
    /// such lists in the kernel, all of `/proc` is read.
    children: Option<OwnedFd>,
    /// `hidepid` keeps undumpable processes, and other accounts', from view.
    pub has_blind_spots: bool,
}

impl Tree {
    pub fn new() -> Result<Self, Failure> {
        // The /proc of another PID namespace would name other processes than ours.
        let mut link = [core::mem::MaybeUninit::uninit(); 16];
        let (own_id, _) =
            rustix::fs::readlinkat_raw(CWD, c"/proc/self", &mut link).during(Step::Proc)?;
        let own_pid = getpid();
        if text::pid(own_id) != Some(own_pid) {
            return Err((Step::Proc, Errno::SRCH));
        }
        // Without statx, no descendant would be seen to hold the output.
        files::status(CWD, c"/proc", AtFlags::empty()).during(Step::Proc)?;
        let children = files::open(CWD, c"/proc/thread-self/children", OFlags::RDONLY).ok();
        // Our parent is undumpable. If `hidepid` hides it, a scan would miss such descendants too.
        let has_blind_spots = getppid().and_then(Process::inspect).is_none();
        if has_blind_spots && children.is_none() {
            return Err((Step::Proc, Errno::PERM));
        }
        let found = MappedVec::new(CAPACITY).during(Step::Fork)?;
        Ok(Self {
            found,
            own_pid,
            children,
            has_blind_spots,
        })
    }

    /// Visits each descendant, parents first.
    pub fn walk(&mut self, visit: &mut dyn FnMut(&Process)) {
        self.walk_with(WalkOptions::EVERYONE, visit);
    }

    /// A [`walk`](Self::walk) with more to do. Returns how many children could not be inspected.
    ///
    /// A process is searched, then its children are noted, and then it is visited. So we miss no
    /// child that inherited an output which its parent has since closed, nor one that a visit orphans.
    pub fn walk_with(&mut self, options: WalkOptions, visit: &mut dyn FnMut(&Process)) -> u32 {
        let own = self.own_pid;
        let mut unseen = 0;
        self.found.clear();
        let mut next = 0;
        // A process whose parent exits during the walk becomes our child, so there is a second look.
        for second_look in [false, true] {
            self.note_own_children(second_look);
            while next < options.most
                && self.found.len() <= options.most_found
                && let Some(&Found { pid, parent }) = self.found.get(next)
            {
                next += 1;
                let Some(mut process) = Process::inspect(pid) else {
                    // `hidepid` hides it, or there is no descriptor to look with.
                    unseen += u32::from(parent == own);
                    if let (Some(signal), true) = (options.signal_for_hidden, parent == own) {
                        let _ = kill_process(pid, signal);
                    }
                    continue;
                };
                process.is_child = process.parent == Some(own);
                // With any other parent, the id has been reused.
                if process.parent == Some(parent) || self.is_in_tree(process.parent) {
                    if options.freeze {
                        process.signal(Signal::STOP);
                    }
                    if let Some(outputs) = options.outputs {
                        process.search(outputs);
                    }
                    if self.children.is_some() {
                        self.note_children(&process);
                    }
                    visit(&process);
                }
            }
        }
        unseen
    }

    /// A number of descendants that have certainly existed at one moment. It may stop counting at
    /// any number above `enough`.
    ///
    /// A zombie holds an id, so it counts. An orphan that waits only for us to reap it does not.
    pub fn count(&mut self, leader: Option<Pid>, enough: usize) -> usize {
        let mut most_found = enough;
        loop {
            let mut saw_a_parent = false;
            let options = WalkOptions {
                most_found,
                ..WalkOptions::EVERYONE
            };
            self.walk_with(options, &mut |process| saw_a_parent |= process.has_reaped);
            // A walk takes time, so it can list both a process that ended and its successor, or list
            // one twice as it changes parents. Those that are still there were all there together.
            let is_there = |pid| {
                test_kill_process(pid) != Err(Errno::SRCH)
                    && (Some(pid) == leader || !sys::has_ended(WaitId::Pid(pid)))
            };
            let is_new = |index, pid| !self.last_found().take(index).any(|earlier| earlier == pid);
            let listed = self.last_found().enumerate();
            let present = listed.filter(|&(index, pid)| is_there(pid) && is_new(index, pid));
            let count = present.take(enough.saturating_add(1)).count();
            if count > enough || self.found.len() <= most_found {
                return count.max(if saw_a_parent { 2 } else { 0 });
            }
            most_found = most_found.saturating_mul(2);
        }
    }

    /// The processes that the last walk heard of. Some may have ended since.
    pub fn last_found(&self) -> impl Iterator<Item = Pid> {
        self.found.iter().map(|found| found.pid)
    }

    /// Kills each child and its group, and counts them. Their orphans become our children in turn.
    ///
    /// It looks at no process, so it is far quicker than a walk. Until we reap a child, neither its
    /// id nor its group's can be reused.
    pub fn kill_children(&mut self) -> usize {
        let (own, own_group) = (self.own_pid, getpgrp());
        // A signal to a group visits every member, so one for each member would take quadratic time.
        let mut killed_groups = [None; 64];
        self.found.clear();
        self.note_own_children(false);
        for &Found { pid: child, .. } in self.found.iter().filter(|found| found.parent == own) {
            let _ = kill_process(child, Signal::KILL);
            // Killing the group catches a chain that forks and exits faster than we can list it.
            if let Some(group) = getpgid(Some(child))
                .ok()
                .filter(|&group| group != own_group)
                && killed_groups[group.as_raw_pid() as usize % 64].replace(group) != Some(group)
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
        self.found.len()
    }

    fn note_own_children(&mut self, only_new: bool) {
        match self.children.take() {
            None => self.scan_proc(),
            Some(list) => {
                if self.found.len() < SECOND_LOOK_BELOW {
                    self.note_list(&list, self.own_pid, only_new);
                }
                self.children = Some(list);
            }
        }
    }

    fn has_found(&self, pid: Pid) -> bool {
        self.found.iter().any(|found| found.pid == pid)
    }

    /// Whether `pid` is this process, or a descendant that the walk has found.
    fn is_in_tree(&self, pid: Option<Pid>) -> bool {
        pid.is_some_and(|pid| pid == self.own_pid || self.has_found(pid))
    }

    /// Notes each process in one of the kernel's lists of children, where a space ends each id.
    fn note_list(&mut self, list: &OwnedFd, parent: Pid, only_new: bool) {
        let mut buffer = [core::mem::MaybeUninit::uninit(); 4096];
        let (mut id, mut offset) = (0, 0);
        while let Ok((bytes @ [_, ..], _)) = rustix::io::pread(list, &mut buffer, offset) {
            offset += bytes.len() as u64;
            for &byte in &*bytes {
                if byte.is_ascii_digit() {
                    id = id * 10 + i32::from(byte - b'0');
                } else if let Some(pid) = Pid::from_raw(core::mem::take(&mut id))
                    && !(only_new && self.has_found(pid))
                {
                    let _ = self.found.push(Found { pid, parent });
                }
            }
        }
    }

    fn note_children(&mut self, process: &Process) {
        process.each_thread(&mut |thread| {
            if let Ok(list) = process.open(thread, b"/children") {
                self.note_list(&list, process.pid, false);
            }
        });
    }

    /// Notes every process whose parent is known. Ids wrap around, so one pass may miss some.
    fn scan_proc(&mut self) {
        for _pass in 0..8 {
            let before = self.found.len();
            let Ok(all) = files::open_directory(CWD, c"/proc") else {
                return;
            };
            files::each_entry(&all, &mut |name| {
                if let Some(pid) = text::pid(name.to_bytes())
                    && !self.has_found(pid)
                    && let Some(parent) = Process::inspect(pid).and_then(|process| process.parent)
                    && self.is_in_tree(Some(parent))
                {
                    let _ = self.found.push(Found { pid, parent });
                }
            });
            if self.found.len() == before {
                return;
            }
        }
    }
}
