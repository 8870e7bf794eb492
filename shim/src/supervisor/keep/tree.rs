//! Finding and signalling the descendants of this process.

use bsup::Step;
use rustix::fd::OwnedFd;
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, getpgid, getpgrp, getpid, getppid, kill_process, kill_process_group,
};

use super::process::{Outputs, Process};
use super::{During, Failure};
use crate::files;
use crate::sys::Mapping;
use crate::text::number;

/// One walk sees this many processes. Killing repeats until none is left.
const CAPACITY: usize = 1 << 17;

/// What a walk does besides its visits.
pub struct Errand<'a> {
    /// It stops after this many processes.
    pub most: usize,
    /// Each process is searched for these.
    pub outputs: Option<&'a Outputs>,
    /// A child that can't be inspected gets this signal in place of a visit.
    pub hidden: Option<Signal>,
}

impl Errand<'_> {
    pub const EVERYONE: Self = Self {
        most: CAPACITY,
        outputs: None,
        hidden: None,
    };
}

pub struct Tree {
    /// The id of each process found, and of its parent.
    queue: Mapping<[u32; 2]>,
    len: usize,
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
        if number(own_id) != Some(own_pid()) {
            return Err((Step::Proc, Errno::SRCH));
        }
        // Without statx, no descendant would be seen to hold the output.
        files::status(CWD, c"/proc", AtFlags::empty()).during(Step::Proc)?;
        let children = files::open(CWD, c"/proc/thread-self/children", OFlags::RDONLY).ok();
        // Our parent is undumpable. If `hidepid` hides it, a scan would miss such descendants too.
        let has_blind_spots = Process::inspect(Pid::as_raw(getppid()) as u32).is_none();
        if has_blind_spots && children.is_none() {
            return Err((Step::Proc, Errno::PERM));
        }
        let queue = Mapping::new(CAPACITY).during(Step::Fork)?;
        Ok(Self {
            queue,
            len: 0,
            children,
            has_blind_spots,
        })
    }

    /// Visits each descendant, parents first.
    pub fn walk(&mut self, visit: &mut dyn FnMut(&Process)) {
        self.walk_for(Errand::EVERYONE, visit);
    }

    /// A [`walk`](Self::walk) with more to do. Returns how many children could not be inspected.
    ///
    /// A process is searched, then its children are noted, and then it is visited. So we miss no
    /// child that inherited an output which its parent has since closed, nor one that a visit orphans.
    pub fn walk_for(&mut self, errand: Errand, visit: &mut dyn FnMut(&Process)) -> u32 {
        let own = own_pid();
        let mut unseen = 0;
        self.len = 0;
        let mut next = 0;
        // A process whose parent exits during the walk becomes our child, so there is a second look.
        for second_look in [false, true] {
            self.note_own_children(own, second_look);
            while let Some(&[pid, parent]) = self.queue[..self.len.min(errand.most)].get(next) {
                next += 1;
                let Some(mut process) = Process::inspect(pid) else {
                    // `hidepid` hides it, or there is no descriptor to look with.
                    unseen += u32::from(parent == own);
                    if let (Some(signal), true) = (errand.hidden, parent == own) {
                        let _ = Pid::from_raw(pid as i32).map(|child| kill_process(child, signal));
                    }
                    continue;
                };
                process.is_child = process.parent == own;
                // With any other parent, the id has been reused.
                if process.is_child || process.parent == parent || self.has(process.parent) {
                    if let Some(outputs) = errand.outputs {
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

    /// Kills each child and its group, and counts them. Their orphans become our children in turn.
    ///
    /// It looks at no process, so it is far quicker than a walk. Until we reap a child, neither its
    /// id nor its group's can be reused.
    pub fn kill_children(&mut self) -> usize {
        let (own, own_group) = (own_pid(), getpgrp());
        // A signal to a group visits every member, so one for each member would take quadratic time.
        let mut killed_groups = [None; 64];
        self.len = 0;
        self.note_own_children(own, false);
        for &[pid, parent] in &self.queue[..self.len] {
            let Some(child) = Pid::from_raw(pid as i32).filter(|_| parent == own) else {
                continue;
            };
            let _ = kill_process(child, Signal::KILL);
            // Catches a chain that forks and exits faster than we can list it.
            if let Some(group) = getpgid(Some(child))
                .ok()
                .filter(|&group| group != own_group)
                && killed_groups[group.as_raw_nonzero().get() as usize % 64].replace(group)
                    != Some(group)
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
        self.len
    }

    fn note_own_children(&mut self, own: u32, only_new: bool) {
        match self.children.take() {
            None => self.scan(own),
            Some(list) => {
                if self.len < 2048 {
                    self.note_list(&list, own, only_new);
                }
                self.children = Some(list);
            }
        }
    }

    fn has(&self, pid: u32) -> bool {
        self.queue[..self.len]
            .iter()
            .any(|[known, _]| *known == pid)
    }

    fn note(&mut self, pid: u32, parent: u32) {
        if let Some(entry) = self.queue.get_mut(self.len) {
            *entry = [pid, parent];
            self.len += 1;
        }
    }

    fn note_list(&mut self, list: &OwnedFd, parent: u32, only_new: bool) {
        let mut buffer = [core::mem::MaybeUninit::uninit(); 4096];
        let (mut child, mut offset) = (0, 0);
        while let Ok((bytes @ [_, ..], _)) = rustix::io::pread(list, &mut buffer, offset) {
            offset += bytes.len() as u64;
            for &byte in &*bytes {
                if byte.is_ascii_digit() {
                    child = child * 10 + u32::from(byte - b'0');
                } else {
                    if !(only_new && self.has(child)) {
                        self.note(child, parent);
                    }
                    child = 0;
                }
            }
        }
    }

    fn note_children(&mut self, process: &Process) {
        process.each_thread(&mut |thread| {
            if let Ok(list) = process.open(thread, b"/children") {
                self.note_list(&list, process.id(), false);
            }
        });
    }

    /// Notes every process whose parent is known. Ids wrap around, so a pass may miss some.
    fn scan(&mut self, own: u32) {
        for _pass in 0..8 {
            let before = self.len;
            let Ok(all) = files::open_directory(CWD, c"/proc") else {
                return;
            };
            files::each_entry(&all, &mut |name| {
                let unknown = number(name.to_bytes()).filter(|&pid| !self.has(pid));
                if let Some((pid, process)) = unknown.zip(unknown.and_then(Process::inspect))
                    && (process.parent == own || self.has(process.parent))
                {
                    self.note(pid, process.parent);
                }
            });
            if self.len == before {
                return;
            }
        }
    }
}

fn own_pid() -> u32 {
    getpid().as_raw_nonzero().get() as u32
}
