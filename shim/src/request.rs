//! A request: its numbers, which open a slot, and its text, which follows.

use core::ffi::CStr;

use crate::words::{numbered, optional};
use crate::{MAX_TAIL, MAX_TEXT, Malformed, Reader, Slot, Words};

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

    fn words(self) -> [u64; 2] {
        match self {
            Self::All => [0, 0],
            Self::Limit(bytes) => [1, bytes],
            Self::Head(bytes) => [2, bytes],
            Self::Tail(bytes) => [3, bytes],
        }
    }

    fn read(words: &mut Reader) -> Result<Self, Malformed> {
        match (words.word()?, words.word()?) {
            (0, 0) => Ok(Self::All),
            (1, bytes) => Ok(Self::Limit(bytes)),
            (2, bytes) => Ok(Self::Head(bytes)),
            (3, bytes @ ..=MAX_TAIL) => Ok(Self::Tail(bytes)),
            _ => Err(Malformed),
        }
    }
}

/// All of a request but its text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// What to do.
    pub action: Action,
    /// How many bytes of text follow.
    pub text_len: u32,
    /// A run that must finish first.
    pub after: Option<Slot>,
    /// Skip this run unless the one in `after` was ok.
    pub after_success: bool,
    /// The deadline, counted from the command's start.
    pub timeout_ms: Option<u64>,
    /// The time between SIGTERM and SIGKILL.
    pub grace_ms: u64,
    /// How long descendants may hold the output after the command has ended.
    pub drain_ms: u64,
    /// Stop every descendant when the command ends.
    pub kill_leftovers: bool,
    /// Go on without the controller, if the input is complete.
    pub finish_on_disconnect: bool,
    /// The environment that the text adds to.
    pub environment: Environment,
    /// What to send of stdout and of stderr.
    pub keep: [Keep; 2],
    /// Stderr is the same pipe as stdout.
    pub merge: bool,
    /// Stdin is a pseudo-terminal.
    pub pty_input: bool,
    /// Stdout and stderr are pseudo-terminals.
    pub pty_output: bool,
    /// The CPU time that any one process may use.
    pub cpu_ms: Option<u64>,
    /// How many processes may exist at once, the command included.
    pub max_procs: Option<u32>,
    /// The user to become or, for a put, the file's owner.
    pub uid: Option<u32>,
    /// The group to become or, for a put, the file's group.
    pub gid: Option<u32>,
    /// For a put, the file's mode.
    pub mode: Option<u32>,
}

impl Request {
    /// Appends the request to a payload.
    pub fn write(&self, words: &mut Words) {
        words.put(&[
            self.action as u64,
            self.text_len.into(),
            optional(self.after.map(|slot| slot.index() as u64)),
            self.after_success.into(),
            optional(self.timeout_ms),
            self.grace_ms,
            self.drain_ms,
            self.kill_leftovers.into(),
            self.finish_on_disconnect.into(),
            self.environment as u64,
        ]);
        words.put(self.keep.map(Keep::words).as_flattened());
        words.put(&[
            self.merge.into(),
            self.pty_input.into(),
            self.pty_output.into(),
            optional(self.cpu_ms),
            optional(self.max_procs),
            optional(self.uid),
            optional(self.gid),
            optional(self.mode),
        ]);
    }

    /// Reads what [`write`](Self::write) wrote.
    pub fn read(words: &mut Reader) -> Result<Self, Malformed> {
        let request = Self {
            action: words.value()?,
            text_len: words.value()?,
            after: words.optional()?,
            after_success: words.flag()?,
            timeout_ms: words.optional()?,
            grace_ms: words.word()?,
            drain_ms: words.word()?,
            kill_leftovers: words.flag()?,
            finish_on_disconnect: words.flag()?,
            environment: words.value()?,
            keep: [Keep::read(words)?, Keep::read(words)?],
            merge: words.flag()?,
            pty_input: words.flag()?,
            pty_output: words.flag()?,
            cpu_ms: words.optional()?,
            max_procs: words.optional()?,
            uid: words.optional()?,
            gid: words.optional()?,
            mode: words.optional()?,
        };
        // To Linux, an id of all ones means "leave it as it is".
        let real_ids = request.uid != Some(u32::MAX) && request.gid != Some(u32::MAX);
        let valid = real_ids && request.text_len as usize <= MAX_TEXT;
        valid.then_some(request).ok_or(Malformed)
    }
}

numbered! {
    /// The first byte of each NUL-terminated string in a request's text. Tags 7 and 8 come last.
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
        /// After the file of a put: the permission bits of its source, in decimal.
        SourceMode = 8,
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
