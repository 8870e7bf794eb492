//! A request: its numbers, which open a slot, and its text, which follows.

use core::ffi::CStr;

use crate::tagged::{number_value, numbered, tagged};
use crate::{MAX_TAIL, MAX_TEXT, Malformed, ShimId, Slot};

numbered! {
    /// What a run does.
    #[derive(Default)]
    Action {
        /// Executes the program that the first argument names.
        #[default]
        Execute = 0,
        /// Atomically replaces the file that the first argument names with the input.
        Put = 1,
        /// Writes the file that the first argument names to stdout.
        Get = 2,
        /// Sends the kept output and the result of the run with this id, once it has them.
        Follow = 3,
        /// As `Follow`, after cancelling that run.
        Stop = 4,
        /// Writes receipts to stdout: each as it is stored, with no result only while it lives.
        List = 5,
    }
}

numbered! {
    /// How much of the shim's own environment the command gets.
    #[derive(Default)]
    Environment {
        /// `PATH`, `HOME`, `USER`, `LOGNAME`, `SHELL`, `LANG`, `LC_*`, `TMPDIR` and `TERM`.
        #[default]
        Basic = 0,
        /// Nothing.
        Empty = 1,
        /// Everything.
        Inherited = 2,
    }
}

/// How much of an output stream is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keep {
    /// Everything.
    #[default]
    All,
    /// This many bytes. One more stops the run.
    Limit(u64),
    /// The first bytes. The rest are dropped.
    Head(u64),
    /// The last bytes, sent when the run ends.
    Tail(u64),
}

impl Keep {
    /// The most that the stream will carry.
    pub fn most(self) -> u64 {
        match self {
            Self::All => u64::MAX,
            Self::Limit(bytes) | Self::Head(bytes) | Self::Tail(bytes) => bytes,
        }
    }
}

/// On the wire, the two low bits are the policy and the rest are its bytes.
impl TryFrom<u64> for Keep {
    type Error = Malformed;

    fn try_from(number: u64) -> Result<Self, Malformed> {
        match (number & 3, number >> 2) {
            (0, 0) => Ok(Self::All),
            (1, bytes) => Ok(Self::Limit(bytes)),
            (2, bytes) => Ok(Self::Head(bytes)),
            (3, bytes @ ..=MAX_TAIL) => Ok(Self::Tail(bytes)),
            _ => Err(Malformed),
        }
    }
}

number_value!(Keep, |keep| {
    let bytes = keep.most().min(u64::MAX >> 2) << 2;
    match keep {
        Keep::All => 0,
        Keep::Limit(_) => bytes | 1,
        Keep::Head(_) => bytes | 2,
        Keep::Tail(_) => bytes | 3,
    }
});

/// A hash of a job's name.
pub type JobId = [u8; 16];

/// A hash of all that a request would do.
pub type Digest = [u8; 16];

tagged! {
    /// What a run is known by on its target, across connections and controllers.
    #[derive(Copy)]
    RunId {
        /// Its job.
        1 job: JobId,
        /// Its number within the job.
        2 number: u64,
    }
}

tagged! {
    /// All of a request but its text.
    #[derive(Copy)]
    Request {
        /// What to do.
        1 action: Action,
        /// How many bytes of text follow.
        2 text_len: u32,
        /// Tells this request from the controller's others, when it is sent again.
        3 ticket: u64,
        /// The shim that the request was first sent to, if this is not the first time.
        4 first_sent_to: Option<ShimId>,
        /// How much of stdout and of stderr the controller has already.
        5 received: [u64; 2],
        /// With an id, the run is claimed before it starts, and has a receipt.
        6 id: Option<RunId>,
        /// The job is named: its receipt is made durable, its output is kept, and a request with
        /// another digest is refused.
        7 digest: Option<Digest>,
        /// The controller wants no output, and will leave once the run is held.
        8 detached: bool,
        /// How long the run goes on with no controller.
        9 unattended_ms: u64,
        /// A run that must finish first.
        10 after: Option<Slot>,
        /// Skip this run unless the one in `after` was ok.
        11 after_success: bool,
        /// The deadline, counted from the command's start.
        12 timeout_ms: Option<u64>,
        /// The time between SIGTERM and SIGKILL.
        13 grace_ms: u64,
        /// How long descendants may hold the output after the command has ended.
        14 drain_ms: u64,
        /// Stop every descendant when the command ends.
        15 kill_leftovers: bool,
        /// The environment that the text adds to.
        16 environment: Environment,
        /// What to send of stdout.
        17 stdout: Keep,
        /// What to send of stderr.
        18 stderr: Keep,
        /// Stderr is the same pipe as stdout.
        19 merge: bool,
        /// Stdin is a pseudo-terminal.
        20 pty_input: bool,
        /// Stdout and stderr are pseudo-terminals.
        21 pty_output: bool,
        /// The height of those terminals.
        22 terminal_rows: u16,
        /// Their width.
        23 terminal_columns: u16,
        /// The CPU time that any one process may use.
        24 cpu_ms: Option<u64>,
        /// How many processes may exist at once, the command included.
        25 max_procs: Option<u32>,
        /// The user to become or, for a put, the file's owner.
        26 uid: Option<u32>,
        /// The group to become or, for a put, the file's group.
        27 gid: Option<u32>,
        /// For a put, the file's mode.
        28 mode: Option<u32>,
        /// For a put, the permission bits that a new file gets before the umask, if not 0666.
        29 source_mode: Option<u32>,
        /// For a put, overwrite the file once the input is whole, and do not rename over it.
        30 in_place: bool,
        /// The run that this one was to follow has failed, so it must not start now.
        31 skip: bool,
        /// It changes nothing, so it may start again if it was sent before and left no trace.
        32 repeatable: bool,
        /// For a follow: the shim that the run's own request was sent to, with no answer. If that
        /// left no receipt, the run is recorded as skipped, so that it can never start.
        33 lost_on: Option<ShimId>,
        /// For a list: the only job that is wanted.
        34 only_job: Option<JobId>,
        /// For a put, the input is a series of pieces, with holes between them. Each is an offset
        /// and a length, in eight little-endian bytes apiece, and then that much content. The file
        /// ends where the last piece does.
        35 in_pieces: bool,
        /// For a put, the file has the right content already if this is still its
        /// [version](Self::version_of). The pieces then come without their content.
        36 kept_version: Option<u64>,
    }
}

impl Request {
    /// What tells one state of a file from another, given the time of its last change.
    pub fn version_of(seconds: i64, nanoseconds: u32) -> u64 {
        (seconds as u64) << 32 | u64::from(nanoseconds)
    }

    /// What to send of a stream.
    pub fn keep(&self, stream: crate::Stream) -> Keep {
        [self.stdout, self.stderr][stream as usize]
    }

    pub(crate) fn checked(self) -> Result<Self, Malformed> {
        // To Linux, an id of all ones means "leave it as it is".
        let real_ids = self.uid != Some(u32::MAX) && self.gid != Some(u32::MAX);
        let valid = real_ids && self.text_len as usize <= MAX_TEXT;
        valid.then_some(self).ok_or(Malformed)
    }
}

numbered! {
    /// The first byte of each NUL-terminated string in a request's text. Arguments come last.
    Field {
        /// `NAME=value` to set, or `NAME` to remove.
        Variable = 1,
        /// The name of a variable to let through from the shim's environment.
        Passed = 2,
        /// The working directory.
        Directory = 3,
        /// The directory to make the root.
        Root = 4,
        /// A supplementary group's id, in decimal.
        Group = 5,
        /// A working directory to use if it can be entered.
        PreferredDirectory = 6,
        /// The program, then each argument.
        Argument = 7,
        /// As `Passed`, and the run does not start if the shim lacks the variable.
        Required = 8,
        /// The job's name, for the receipt and the audit line.
        Job = 9,
        /// The receipt's [label](crate::Label).
        Label = 10,
    }
}

/// The strings of a request's text, up to the first that is malformed.
pub fn fields(mut text: &[u8]) -> impl Iterator<Item = (Field, &CStr)> + Clone {
    core::iter::from_fn(move || {
        let (&tag, rest) = text.split_first()?;
        let string = CStr::from_bytes_until_nul(rest).ok()?;
        let field = Field::try_from(u64::from(tag)).ok()?;
        text = rest.get(string.count_bytes() + 1..)?;
        Some((field, string))
    })
}
