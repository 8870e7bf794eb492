//! Looking at the world's processes, and waiting for things to happen.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, kill_process, pidfd_open, prlimit,
};

/// How long a test waits for something that should happen, on however busy a machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Returns once `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    let held = holds_within(PATIENCE, condition);
    assert!(
        held,
        "gave up waiting for {what}; processes: {:#?}",
        Process::all()
    );
}

pub(crate) fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(1) + start.elapsed() / 20);
    }
    true
}

/// Runs a program that must succeed, and returns what it printed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stderr}",
        output.status
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A process in the world, as it was when it was listed.
#[derive(Clone, PartialEq, Eq)]
pub struct Process {
    /// Its id.
    pub pid: Pid,
    /// Its parent's id, if the parent is in the world.
    pub parent: Option<Pid>,
    /// Its state, as `ps` shows it: `S` sleeps, `T` is stopped, `Z` awaits its parent.
    pub state: char,
    /// The kernel's short name for it.
    pub name: String,
    /// Its arguments, joined by spaces.
    pub command_line: String,
}

/// What a process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Open descriptors.
    pub descriptors: usize,
    /// Threads.
    pub threads: usize,
    /// Resident memory, counted page by page.
    pub resident_kib: usize,
    /// How many times its first thread has left the CPU.
    pub context_switches: usize,
}

impl Process {
    /// Every process in the world but its init and the caller.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let ids =
            entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let others = ids.filter(|&pid| !pid.is_init() && pid != rustix::process::getpid());
        others.filter_map(Self::with_id).collect()
    }

    /// The process with this id, if there is one.
    pub fn with_id(pid: Pid) -> Option<Self> {
        let read = |file| {
            Some(
                String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?)
                    .into_owned(),
            )
        };
        let stat = read("stat")?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        Some(Self {
            pid,
            state: fields.next()?.parse().ok()?,
            parent: Pid::from_raw(fields.next()?.parse().ok()?),
            name: name.into(),
            command_line: read("cmdline")?.trim_end_matches('\0').replace('\0', " "),
        })
    }

    /// The test's own process.
    pub fn current() -> Self {
        Self::with_id(rustix::process::getpid()).unwrap()
    }

    /// The processes whose whole command line is this, such as `sleep 100`.
    pub fn running(command_line: &str) -> Vec<Self> {
        let mut all = Self::all();
        all.retain(|process| process.command_line == command_line);
        all
    }

    /// The living processes with this short name. The shim's are all called `bsup`.
    pub fn named(name: &str) -> Vec<Self> {
        let mut all = Self::all();
        all.retain(|process| process.name == name && process.state != 'Z');
        all
    }

    /// Waits for a process whose whole command line is this.
    #[track_caller]
    pub fn wait_for(command_line: &str) -> Self {
        let mut found = None;
        wait_until(command_line, || {
            found = Self::running(command_line).pop();
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait_gone(&self) {
        let Ok(handle) = pidfd_open(self.pid, PidfdFlags::empty()) else {
            assert_eq!(Self::with_id(self.pid), None, "can't watch it");
            return;
        };
        let limit = Timespec::try_from(PATIENCE).unwrap();
        let wait = || poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&limit));
        assert_eq!(
            rustix::io::retry_on_intr(wait),
            Ok(1),
            "{self:?} is still there"
        );
    }

    /// Sends it a signal. Another account's process needs [`World::as_root`](crate::World::as_root).
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).unwrap();
    }

    /// Does `work` while the process can open no descriptor numbered `limit` or higher.
    pub fn with_descriptor_limit<T>(&self, limit: u64, work: impl FnOnce() -> T) -> T {
        let set = |limit| prlimit(Some(self.pid), Resource::Nofile, limit).unwrap();
        let usual = set(Rlimit {
            current: Some(limit),
            ..getrlimit(Resource::Nofile)
        });
        let result = work();
        set(usual);
        result
    }

    /// What it holds now, unless it has gone.
    ///
    /// The shim's processes need [`World::as_root`](crate::World::as_root).
    pub fn usage(&self) -> Option<Usage> {
        let path = |file: &str| format!("/proc/{}/{file}", self.pid);
        let number = |file: &str, key: &str| -> Option<usize> {
            let text = fs::read_to_string(path(file)).ok()?;
            let line = text.lines().find_map(|line| line.strip_prefix(key))?;
            line.trim_end_matches("kB").trim().parse().ok()
        };
        Some(Usage {
            // An undumpable process's `fd` is closed to all but the machine's own root.
            descriptors: fs::read_dir(path("fdinfo")).ok()?.count(),
            threads: number("status", "Threads:")?,
            resident_kib: number("smaps_rollup", "Rss:")?,
            context_switches: number("status", "voluntary_ctxt_switches:")?
                + number("status", "nonvoluntary_ctxt_switches:")?,
        })
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            pid,
            state,
            name,
            command_line,
            ..
        } = self;
        write!(
            f,
            "{pid} (child of {}, {state}) {name}: {command_line:.100}",
            Pid::as_raw(self.parent)
        )
    }
}
