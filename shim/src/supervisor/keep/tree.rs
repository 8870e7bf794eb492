//! Finding and signalling the descendants of this process.

use bsup::Step;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, getpgid, getpgrp, getpid, getppid, kill_process, kill_process_group,
    pidfd_send_signal,
};

use super::{During, Failure};
use crate::files;
use crate::sys::Mapping;
use crate::text::{Path, number};

/// One walk sees this many processes. Killing repeats until none is left.
const CAPACITY: usize = 1 << 17;

/// The bit in a process's flags that is set before it closes its files on the way out.
const PF_EXITING: u32 = 0x4;

/// Identifies an open file across processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId(u64, u32, u32);

impl FileId {
    pub fn of(at: BorrowedFd, path: &core::ffi::CStr) -> Option<Self> {
        // Asking a dead file server would hang.
        let file = files::status(at, path, AtFlags::STATX_DONT_SYNC).ok()?;
        Some(Self(file.stx_ino, file.stx_dev_major, file.stx_dev_minor))
    }
}

/// A descendant, as `/proc` showed it a moment ago.
pub struct Process {
    pub pid: Pid,
    pub group: Option<Pid>,
    /// It is a child of this process, so its ids can't be reused until we reap it.
    pub is_child: bool,
    /// It is more than a zombie.
    pub alive: bool,
    /// It has begun to exit, or has finished.
    pub exiting: bool,
    pub name: heapless::Vec<u8, 16>,
    parent: u32,
    threads: u32,
    directory: OwnedFd,
}

impl Process {
    fn inspect(pid: u32) -> Option<Self> {
        let mut path = Path::new();
        let directory =
            files::open_directory(CWD, path.push(b"/proc/").push_number(pid).finish()).ok()?;
        let mut line = [core::mem::MaybeUninit::uninit(); 512];
        let stat = files::open(directory.as_fd(), c"stat", OFlags::RDONLY).ok()?;
        let (line, _) = rustix::io::read(stat, &mut line).ok()?;
        // "pid (name) state parent group ...", where the name may hold anything.
        let name_start = line.iter().position(|&byte| byte == b'(')? + 1;
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        let mut fields = line.get(name_end + 2..)?.split(|&byte| byte == b' ');
        let zombie = matches!(fields.next()?, b"Z" | b"X");
        let mut field = |skip| fields.nth(skip).and_then(number);
        let (parent, group, flags, threads) = (field(0)?, field(0)?, field(3)?, field(10)?);
        Some(Self {
            pid: Pid::from_raw(pid as i32)?,
            group: Pid::from_raw(group as i32),
            is_child: false,
            // A process whose first thread has exited looks like a zombie while its others run.
            alive: !zombie || threads > 1,
            exiting: flags & PF_EXITING != 0 && threads <= 1,
            name: heapless::Vec::from_slice(line.get(name_start..name_end)?).unwrap_or_default(),
            parent,
            threads,
            directory,
        })
    }

    pub fn signal(&self, signal: Signal) {
        // Its directory names this very process, even if the id has since been reused (Linux 5.1).
        if self.is_child
            || !matches!(
                pidfd_send_signal(&self.directory, signal),
                Ok(()) | Err(Errno::SRCH)
            )
        {
            let _ = kill_process(self.pid, signal);
        }
    }

    /// Whether it has one of `files` open. One that can't be inspected has not.
    pub fn holds(&self, files: &[Option<FileId>]) -> bool {
        let mut found = false;
        if let Ok(open) = files::open_directory(self.directory.as_fd(), c"fd") {
            files::each_entry(&open, &mut |name| {
                let id = FileId::of(open.as_fd(), name);
                found |= id.is_some() && files.contains(&id);
            });
        }
        found
    }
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
        let children = own_children();
        // The server is undumpable. If `hidepid` hides it, a scan would miss such descendants too.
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

    /// Visits each descendant, parents first. A process's children are noted before it is visited.
    ///
    /// A child that can't be inspected gets the signal `hidden` in place of a visit. Returns
    /// how many there were.
    pub fn walk(&mut self, hidden: Option<Signal>, visit: &mut dyn FnMut(&Process)) -> u32 {
        self.walk_first(CAPACITY, hidden, visit)
    }

    /// A [`walk`](Self::walk) that stops after `most` processes.
    pub fn walk_first(
        &mut self,
        most: usize,
        hidden: Option<Signal>,
        visit: &mut dyn FnMut(&Process),
    ) -> u32 {
        let own = own_pid();
        let mut unseen = 0;
        self.len = 0;
        let mut next = 0;
        // A process whose parent exits during the walk becomes our child, so there is a second look.
        for second_look in [false, true] {
            self.note_own_children(own, second_look);
            while let Some(&[pid, parent]) = self.queue[..self.len.min(most)].get(next) {
                next += 1;
                let Some(mut process) = Process::inspect(pid) else {
                    // `hidepid` hides it, or there is no descriptor to look with.
                    unseen += u32::from(parent == own);
                    if let (Some(signal), true) = (hidden, parent == own) {
                        let _ = Pid::from_raw(pid as i32).map(|child| kill_process(child, signal));
                    }
                    continue;
                };
                process.is_child = process.parent == own;
                // With any other parent, the id has been reused.
                if process.is_child || process.parent == parent || self.has(process.parent) {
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
        let parent = process.pid.as_raw_nonzero().get() as u32;
        let mut read_list = |thread: u32| {
            let mut path = Path::new();
            let path = path
                .push(b"task/")
                .push_number(thread)
                .push(b"/children")
                .finish();
            if let Ok(list) = files::open(process.directory.as_fd(), path, OFlags::RDONLY) {
                self.note_list(&list, parent, false);
            }
        };
        if process.threads <= 1 {
            read_list(parent);
        } else if let Ok(threads) = files::open_directory(process.directory.as_fd(), c"task") {
            files::each_entry(&threads, &mut |name| {
                number(name.to_bytes()).map_or((), &mut read_list)
            });
        }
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

fn own_children() -> Option<OwnedFd> {
    files::open(CWD, c"/proc/thread-self/children", OFlags::RDONLY).ok()
}

fn own_pid() -> u32 {
    getpid().as_raw_nonzero().get() as u32
}
