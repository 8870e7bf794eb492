//! One descendant, as `/proc` shows it.

use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, kill_process, pidfd_send_signal};

use crate::files;
use crate::sys::Streams;
use crate::text::{self, Path, number};

/// The bit in a thread's flags that is set before it closes its files on the way out.
const PF_EXITING: u32 = 0x4;

/// Identifies an open file across processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: (u32, u32),
    inode: u64,
}

impl FileId {
    pub fn of(at: BorrowedFd, path: &CStr) -> Option<Self> {
        // Asking a dead file server would hang.
        let file = files::status(at, path, AtFlags::STATX_DONT_SYNC).ok()?;
        Some(Self {
            device: (file.stx_dev_major, file.stx_dev_minor),
            inode: file.stx_ino,
        })
    }
}

/// A command's stdout and stderr.
#[derive(Default)]
pub struct Outputs {
    stdout: Option<FileId>,
    stderr: Option<FileId>,
}

impl Outputs {
    pub fn of(streams: Streams<BorrowedFd>) -> Self {
        Self {
            stdout: FileId::of(streams.stdout, c""),
            stderr: FileId::of(streams.stderr, c""),
        }
    }

    fn contains(&self, file: FileId) -> bool {
        self.stdout == Some(file) || self.stderr == Some(file)
    }
}

/// What was true of a process a moment ago.
pub struct Process {
    pub pid: Pid,
    /// It is `None` if the parent is outside our PID namespace.
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// It is a child of this process, so its ids can't be reused until we reap it.
    pub is_child: bool,
    /// It is more than a zombie.
    pub alive: bool,
    /// It has begun to exit, or has finished.
    pub exiting: bool,
    /// [`search`](Self::search) found one of the outputs open.
    pub holds: bool,
    /// It has waited for a child of its own.
    pub has_reaped: bool,
    pub name: heapless::Vec<u8, 16>,
    /// The one thread that has this id has begun to exit.
    thread_exiting: bool,
    threaded: bool,
    directory: OwnedFd,
}

impl Process {
    /// `pid` may also be a thread's.
    pub fn inspect(pid: Pid) -> Option<Self> {
        let mut path = Path::new();
        let directory =
            files::open_directory(CWD, path.push(b"/proc/").push_pid(pid).finish()).ok()?;
        let mut line = [core::mem::MaybeUninit::uninit(); 512];
        let stat = files::open(directory.as_fd(), c"stat", OFlags::RDONLY).ok()?;
        let (line, _) = rustix::io::read(stat, &mut line).ok()?;
        // "pid (name) state parent group ...", where the name may hold anything.
        let name_start = line.iter().position(|&byte| byte == b'(')? + 1;
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        let mut fields = line.get(name_end + 2..)?.split(|&byte| byte == b' ');
        let zombie = matches!(fields.next()?, b"Z" | b"X");
        let mut field = |skip| fields.nth(skip).and_then(number);
        let (parent, group, flags) = (field(0)?, field(0)?, field(3)?);
        // Every child takes some page faults, and its parent adds them up when it waits.
        let has_reaped = field(1) != Some(0);
        let threads = field(8)?;
        let (thread_exiting, threaded) = (flags & PF_EXITING != 0, threads > 1);
        Some(Self {
            pid,
            parent: Pid::from_raw(parent as i32),
            group: Pid::from_raw(group as i32),
            is_child: false,
            // A process whose first thread has exited looks like a zombie while its others run.
            alive: !zombie || threaded,
            exiting: thread_exiting && !threaded,
            holds: false,
            has_reaped,
            name: heapless::Vec::from_slice(line.get(name_start..name_end)?).unwrap_or_default(),
            thread_exiting,
            threaded,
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

    pub fn each_thread(&self, visit: &mut dyn FnMut(Pid)) {
        if !self.threaded {
            visit(self.pid);
        } else if let Ok(threads) = files::open_directory(self.directory.as_fd(), c"task") {
            files::each_entry(&threads, &mut |name| {
                text::pid(name.to_bytes()).map_or((), &mut *visit)
            });
        }
    }

    /// Opens an entry of a thread's directory. `name` starts with a slash.
    pub fn open(&self, thread: Pid, name: &[u8]) -> Result<OwnedFd> {
        let mut path = Path::new();
        let path = path.push(b"task/").push_pid(thread).push(name).finish();
        files::open(self.directory.as_fd(), path, OFlags::RDONLY)
    }

    /// Looks for `outputs` among its open files. One that can't be inspected holds none.
    ///
    /// An exiting thread shows no files, so only a thread that is still running after the look is
    /// believed. If there is none, the whole process is exiting.
    pub fn search(&mut self, outputs: &Outputs) {
        let (mut holds, mut exiting) = (false, true);
        self.each_thread(&mut |thread| {
            if !exiting {
                return;
            }
            if let Ok(open) = self.open(thread, b"/fd") {
                files::each_entry(&open, &mut |name| {
                    holds |=
                        FileId::of(open.as_fd(), name).is_some_and(|file| outputs.contains(file));
                });
            }
            exiting = Self::inspect(thread).is_none_or(|thread| thread.thread_exiting);
        });
        (self.holds, self.exiting) = (holds, exiting);
    }
}
