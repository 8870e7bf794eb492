//! A run's final frame.

use crate::Malformed;
use crate::tagged::{number_value, numbered, tagged};

numbered! {
    /// Why the shim stopped a run.
    Stop {
        /// The deadline passed.
        Deadline = 0,
        /// Stdout passed its limit.
        Stdout = 1,
        /// Stderr passed its limit.
        Stderr = 2,
        /// A process passed the limit on CPU time.
        Cpu = 3,
        /// The run passed its limit on processes.
        Procs = 4,
        /// The controller asked.
        Cancel = 5,
        /// The shim got SIGTERM, SIGINT or SIGQUIT.
        Signal = 6,
        /// The controller was silent for longer than the lease.
        Lease = 7,
        /// The connection ended, and no controller came back in time.
        Disconnect = 8,
        /// One of the shim's processes was killed or stopped.
        SupervisorLost = 9,
        /// The machine has restarted since the run began.
        Reboot = 10,
    }
}

numbered! {
    /// What the shim was doing when a system call failed.
    Step {
        /// Taking in the request, or finding memory for it.
        Request = 0,
        /// Making the command's pipes or terminals.
        Streams = 1,
        /// Making a process.
        Fork = 2,
        /// Becoming a subreaper.
        Subreaper = 3,
        /// Finding this PID namespace's processes in `/proc`.
        Proc = 4,
        /// Setting up the limit on processes.
        ProcessLimit = 5,
        /// Changing the root directory.
        Chroot = 6,
        /// Changing account.
        Account = 7,
        /// Changing the working directory.
        Directory = 8,
        /// Executing the program.
        Execute = 9,
        /// Opening or creating the file of a put or get.
        Open = 10,
        /// Finding that file to be other than a regular file.
        NotRegular = 11,
        /// Copying its bytes.
        Copy = 12,
        /// Setting its owner and mode.
        Attributes = 13,
        /// Renaming it into place.
        Replace = 14,
        /// Making the rename durable.
        Sync = 15,
        /// Reading the request, which has a field that this shim does not know. The error number
        /// is its tag.
        UnknownField = 16,
        /// Claiming a named job's run, which another request has claimed.
        Claim = 17,
        /// Finding a required variable.
        Variable = 18,
        /// Creating a file in the folder of a put.
        Create = 19,
        /// Giving that file its owner.
        Owner = 20,
        /// Finding that the file of a get was cut or rewritten while it was read.
        Changed = 21,
        /// Finding the home that `~/` stands for.
        Home = 22,
        /// Deleting a file or a folder in a sync.
        Remove = 23,
    }
}

numbered! {
    /// Why the target can't say how a run ended.
    Doubt {
        /// It has no receipt, and no proof that the run never started.
        NoReceipt = 0,
        /// The receipt is damaged, or of another version.
        Unreadable = 1,
        /// The run started, and its shim was killed before it could record a result.
        ShimLost = 2,
        /// The shim that followed it was told to end, and the run goes on.
        StillRunning = 3,
        /// The shim had no descriptor or memory with which to open the receipt.
        Shortage = 4,
    }
}

numbered! {
    /// What a put did to its file.
    FileChange {
        /// Nothing.
        Untouched = 0,
        /// It made a new file.
        Created = 1,
        /// It replaced an old one.
        Replaced = 2,
        /// It began to overwrite the file in place, and did not finish.
        Torn = 3,
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The command exited by itself with this code.
    Exited(u8),
    /// A signal that the shim did not send ended it.
    Signaled(u8),
    /// The shim stopped it.
    Stopped(Stop),
    /// A step failed with this Linux error number.
    Failed(Step, u16),
    /// The run before it was not ok, or the shim was closing before its turn came.
    #[default]
    Skipped,
    /// It may have run, and the target can't say.
    Unknown(Doubt),
}

/// On the wire, the low byte is the kind of ending, the next is its detail, and the rest an error
/// number.
impl TryFrom<u64> for Ending {
    type Error = Malformed;

    fn try_from(number: u64) -> Result<Self, Malformed> {
        let errno = u16::try_from(number >> 16).map_err(|_| Malformed)?;
        Ok(match (number as u8, (number >> 8) as u8, errno) {
            (0, 0, 0) => Self::Skipped,
            (1, code, 0) => Self::Exited(code),
            (2, signal @ 1..=127, 0) => Self::Signaled(signal),
            (3, stop, 0) => Self::Stopped(u64::from(stop).try_into()?),
            (4, step, errno) => Self::Failed(u64::from(step).try_into()?, errno),
            (5, doubt, 0) => Self::Unknown(u64::from(doubt).try_into()?),
            _ => return Err(Malformed),
        })
    }
}

number_value!(Ending, |ending| {
    let (kind, detail, errno) = match ending {
        Ending::Skipped => (0, 0, 0),
        Ending::Exited(code) => (1, code, 0),
        Ending::Signaled(signal) => (2, signal, 0),
        Ending::Stopped(stop) => (3, stop as u8, 0),
        Ending::Failed(step, errno) => (4, step as u8, errno),
        Ending::Unknown(doubt) => (5, doubt as u8, 0),
    };
    kind | u64::from(detail) << 8 | u64::from(errno) << 16
});

/// The names of some stopped descendants, each followed by a NUL.
pub type Names = heapless::Vec<u8, 96>;

tagged! {
    /// The result of a run.
    Finished {
        /// How it ended.
        1 ending: Ending,
        /// Descendants were stopped unasked, because they held the output past the drain.
        2 evicted: bool,
        /// When it started, in milliseconds since 1970.
        3 started_at_ms: Option<u64>,
        /// Microseconds from its start to its end.
        4 wall_us: u64,
        /// Microseconds of CPU time, over the processes that were waited for.
        5 cpu_us: u64,
        /// The largest resident size among them.
        6 max_rss_kib: u64,
        /// Descendants that the shim stopped.
        7 killed: u32,
        /// Descendants that it left running on purpose.
        8 left_running: u32,
        /// Processes that it could not kill, where it can tell.
        9 survivors: Option<u32>,
        /// The lengths of stdout and of stderr, after their policies.
        10 lengths: [u64; 2],
        /// Bytes of each that its policy dropped.
        11 dropped: [u64; 2],
        /// Bytes of input that the command read.
        12 input_read: u64,
        /// For a get, the file's permission bits.
        13 file_mode: u32,
        /// For a put, what became of the file, where the shim can tell.
        14 file: Option<FileChange>,
        /// Who was evicted.
        15 names: Names,
        /// This result comes from a receipt.
        16 followed: bool,
        /// The run has an id, and its receipt could not be written.
        17 unrecorded: bool,
        /// Descendants that were reaped after the command itself: those still running when it
        /// ended, and those that it never waited for.
        18 outlived: u32,
    }
}

impl Finished {
    /// The result of a run that had no process.
    #[inline(never)]
    pub fn unstarted(ending: Ending) -> Self {
        Self {
            ending,
            survivors: Some(0),
            ..Self::default()
        }
    }

    /// Exit code 0, with nothing killed unasked and nothing that would not die.
    pub fn ok(&self) -> bool {
        self.ending == Ending::Exited(0) && !self.evicted && self.survivors.unwrap_or(0) == 0
    }
}
