//! A run's final frame.

use crate::words::{numbered, optional};
use crate::{Malformed, Reader, Words};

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
        /// The shim's input ended, or it got SIGHUP.
        Disconnect = 8,
        /// One of the shim's processes was killed or stopped.
        SupervisorLost = 9,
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
}

/// The names of some stopped descendants, each followed by a NUL.
pub type Names = heapless::Vec<u8, 96>;

/// The result of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finished {
    /// How it ended.
    pub ending: Ending,
    /// Descendants were stopped unasked, because they held the output past the drain.
    pub evicted: bool,
    /// Microseconds from its start to its end.
    pub wall_us: u64,
    /// Microseconds of CPU time, over the processes that were waited for.
    pub cpu_us: u64,
    /// The largest resident size among them.
    pub max_rss_kib: u64,
    /// Descendants that the shim stopped.
    pub killed: u32,
    /// Descendants that it left running on purpose.
    pub left_running: u32,
    /// Processes that it could not kill, where it can tell.
    pub survivors: Option<u32>,
    /// Bytes of stdout and of stderr that were not sent.
    pub dropped: [u64; 2],
    /// Bytes of input that the command read.
    pub input_read: u64,
    /// For a get, the file's permission bits.
    pub file_mode: u32,
    /// Who was evicted.
    pub names: Names,
}

impl Finished {
    /// The result of a run that had no process.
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

    /// Appends the result to a payload, as its last part.
    pub fn write(&self, words: &mut Words) {
        words.put(&match self.ending {
            Ending::Exited(code) => [0, code.into(), 0],
            Ending::Signaled(signal) => [1, signal.into(), 0],
            Ending::Stopped(stop) => [2, stop as u64, 0],
            Ending::Failed(step, errno) => [3, step as u64, errno.into()],
            Ending::Skipped => [4, 0, 0],
        });
        words.put(&[
            self.evicted.into(),
            self.wall_us,
            self.cpu_us,
            self.max_rss_kib,
            self.killed.into(),
            self.left_running.into(),
            optional(self.survivors),
            self.dropped[0],
            self.dropped[1],
            self.input_read,
            self.file_mode.into(),
        ]);
        words.put_bytes(&self.names);
    }

    /// Reads what [`write`](Self::write) wrote.
    pub fn read(words: &mut Reader) -> Result<Self, Malformed> {
        let ending = match (words.word()?, words.value::<u8>()?, words.value()?) {
            (0, code, 0) => Ending::Exited(code),
            (1, signal @ 1..=127, 0) => Ending::Signaled(signal),
            (2, stop, 0) => Ending::Stopped(u64::from(stop).try_into()?),
            (3, step, errno) => Ending::Failed(u64::from(step).try_into()?, errno),
            (4, 0, 0) => Ending::Skipped,
            _ => return Err(Malformed),
        };
        Ok(Self {
            ending,
            evicted: words.flag()?,
            wall_us: words.word()?,
            cpu_us: words.word()?,
            max_rss_kib: words.word()?,
            killed: words.value()?,
            left_running: words.value()?,
            survivors: words.optional()?,
            dropped: [words.word()?, words.word()?],
            input_read: words.word()?,
            file_mode: words.value()?,
            names: Names::from_slice(core::mem::take(&mut words.0)).map_err(|_| Malformed)?,
        })
    }
}
