//! Running a program. Each option has its field, its encoding and its builder method here.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use bsup::Field;
use serde::{Deserialize, Serialize};

use super::{
    Capture, Encoded, EncodingContext, Environment, Leftovers, Pty, Word, invalid, milliseconds,
};
use crate::report::Failure;

/// A program, and what it runs with. The methods of [`Command`](crate::Command) describe each field.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Program {
    /// The program's name or path, and then its arguments.
    pub argv: Vec<Word>,
    /// The variables to start from.
    pub environment: Option<Environment>,
    /// Changes to them. The last for a name counts.
    pub variables: Vec<(Word, Variable)>,
    /// How much of stdout leaves the target.
    pub stdout: Option<Capture>,
    /// How much of stderr does.
    pub stderr: Option<Capture>,
    /// Stderr is the same pipe as stdout.
    pub merge: bool,
    /// How long descendants may hold the output after the program has ended.
    pub drain: Option<Duration>,
    /// What becomes of descendants.
    pub leftovers: Option<Leftovers>,
    /// Which streams are terminals.
    pub pty: Pty,
    /// Their rows and columns.
    pub terminal_size: Option<(u16, u16)>,
    /// The CPU time that any one process may use.
    pub cpu_time: Option<Duration>,
    /// How many processes may exist at once.
    pub max_procs: Option<u32>,
    /// The directory to make the root.
    pub root: Option<Word>,
    /// The account that a root shim becomes for this program.
    pub drop_to: Option<String>,
}

/// A change to one variable.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variable {
    /// It has this value.
    Set(Word),
    /// It is not set.
    Removed,
    /// It has its value on the target, whatever the [`Environment`].
    Passed,
}

impl Program {
    const DEFAULT_DRAIN: Duration = Duration::from_secs(1);

    /// A program and its arguments.
    pub fn new(argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let argv = argv.into_iter().map(Word::new).collect();
        Self {
            argv,
            ..Self::default()
        }
    }

    /// Finds options that can't be honoured together.
    fn check(&self, limited: bool) -> Result<(), Failure> {
        let reason = if self.argv.is_empty() {
            "there is no program to run"
        } else if self.max_procs == Some(0) {
            "the limit on processes counts the command itself; make it at least 1"
        } else if self.merge && self.stderr.is_some() {
            "stderr is merged into stdout, so it has no policy of its own; give stdout one"
        } else if limited && self.leftovers == Some(Leftovers::Keep) {
            "a leftover would escape the limit on CPU time or processes, so none can be kept"
        } else if self.terminal_size.is_some() && self.pty == Pty::None {
            "there is no terminal to give a size; ask for one"
        } else {
            return Ok(());
        };
        Err(invalid(reason))
    }

    /// `confined` says that the program leaves the shim's account for another.
    pub(super) fn encode(
        &self,
        directory: Option<&OsStr>,
        confined: bool,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        let limited = self.cpu_time.is_some() || self.max_procs.is_some();
        self.check(limited)?;
        encoded.capture(0, self.stdout, context)?;
        encoded.capture(1, self.stderr, context)?;

        let fields = &mut encoded.fields;
        fields.environment = match self.environment {
            Some(Environment::Empty) => bsup::Environment::Empty,
            Some(Environment::Inherited) => bsup::Environment::Inherited,
            // Otherwise the variables would be the caller's or root's, and not those of a login.
            None if !context.local && !confined => bsup::Environment::Inherited,
            None | Some(Environment::Basic) => bsup::Environment::Basic,
        };
        fields.merge = self.merge;
        fields.drain_ms = milliseconds(self.drain.unwrap_or(Self::DEFAULT_DRAIN));
        fields.kill_leftovers = limited || self.leftovers == Some(Leftovers::Kill);
        fields.pty_input = self.pty == Pty::InputAndOutput;
        fields.pty_output = self.pty != Pty::None;
        (fields.terminal_rows, fields.terminal_columns) = self.terminal_size.unwrap_or((24, 80));
        fields.cpu_ms = self.cpu_time.map(milliseconds);
        fields.max_procs = self.max_procs;

        self.encode_variables(encoded)?;
        self.encode_directories(directory, context, encoded)?;
        let mut arguments = self.argv.iter();
        arguments.try_for_each(|argument| encoded.push(Field::Argument, &[argument]))
    }

    /// The change that counts for each name.
    pub(super) fn latest_variables(&self) -> BTreeMap<&Word, &Variable> {
        self.variables
            .iter()
            .map(|(name, change)| (name, change))
            .collect()
    }

    fn encode_variables(&self, encoded: &mut Encoded) -> Result<(), Failure> {
        for (name, change) in self.latest_variables() {
            if name.is_empty() || name.as_bytes().contains(&b'=') {
                let reason = format!("{name:?} can't name a variable; use a name without =");
                return Err(invalid(reason));
            }
            match change {
                Variable::Set(value) => encoded.push(Field::Variable, &[name, "=".as_ref(), value]),
                Variable::Removed => encoded.push(Field::Variable, &[name]),
                Variable::Passed => encoded.push(Field::Passed, &[name]),
            }?;
        }
        Ok(())
    }

    fn encode_directories(
        &self,
        directory: Option<&OsStr>,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        let anchored = |path: &OsStr| context.anchor(Path::new(path));
        match (&self.root, directory) {
            (Some(root), inside) => {
                encoded.push(Field::Root, &[anchored(root).as_ref()])?;
                inside.map_or(Ok(()), |inside| encoded.push(Field::Directory, &[inside]))
            }
            (None, Some(path)) => encoded.push(Field::Directory, &[anchored(path).as_ref()]),
            (None, None) if context.local => {
                encoded.push(Field::PreferredDirectory, &[anchored("".as_ref()).as_ref()])
            }
            (None, None) => Ok(()),
        }
    }
}

/// Arguments and variables are left out, since they may hold secrets.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.argv.first().map_or(OsStr::new(""), |word| word);
        f.debug_tuple("Program")
            .field(&name)
            .finish_non_exhaustive()
    }
}

/// The value is left out, since it may be a secret.
impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Set(_) => "Set(..)",
            Self::Removed => "Removed",
            Self::Passed => "Passed",
        })
    }
}

impl Encoded {
    /// Makes the target refuse to start if it lacks a passed variable that `is_required` names.
    pub(crate) fn require_passed(&mut self, is_required: impl Fn(&OsStr) -> bool) {
        let strings = self.text.split_mut(|&byte| byte == 0);
        // Arguments come last, and there may be a great many.
        for string in strings.take_while(|it| !it.starts_with(&[Field::Argument as u8])) {
            if let [field, name @ ..] = string
                && *field == Field::Passed as u8
                && is_required(OsStr::from_bytes(name))
            {
                *field = Field::Required as u8;
            }
        }
    }
}

/// The builder methods that set a [`Program`]'s fields. `Command` expands this, and supplies
/// `set_program`, which refuses the option if the command is a put or a get.
macro_rules! program_setters {
    () => {
        /// Adds an argument.
        pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
            self.args([argument])
        }

        /// Adds arguments. With the environment they may take 8 MiB, which is more than Linux allows.
        pub fn args(
            &mut self,
            arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        ) -> &mut Self {
            let arguments = arguments.into_iter().map(Word::new);
            self.set_program("an argument", |program| program.argv.extend(arguments))
        }

        /// Sets a variable.
        ///
        /// A remote command also gets its login's environment. One on this machine gets only the
        /// [basic](Self::env_basic) variables, so that the caller's secrets stay with the caller.
        ///
        /// ```
        /// # use bsup_host::{Host, Timeout};
        /// let mut env = Host::local().command("env", Timeout::NONE);
        /// assert_eq!(env.env_clear().env("MODE", "test").run()?.stdout, b"MODE=test\n");
        /// # Ok::<(), bsup_host::Error>(())
        /// ```
        pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
            self.set_variable(name, Variable::Set(Word::new(value)))
        }

        /// Sets variables.
        pub fn envs(
            &mut self,
            variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        ) -> &mut Self {
            for (name, value) in variables {
                self.env(name, value);
            }
            self
        }

        /// Keeps a variable from the command.
        pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
            self.set_variable(name, Variable::Removed)
        }

        /// Lets one more variable through from the identity's environment on the target.
        ///
        /// If the target lacks it and this process has it, the command does not start: the value here
        /// was probably meant, and [`env`](Self::env) sends that.
        pub fn env_pass(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
            self.set_variable(name, Variable::Passed)
        }

        /// Starts from an empty environment, forgetting the variables set so far.
        pub fn env_clear(&mut self) -> &mut Self {
            self.set_program("an environment", |program| {
                program.variables.clear();
                program.environment = Some(Environment::Empty);
            })
        }

        /// Starts from the identity's whole environment on the target.
        pub fn env_inherit(&mut self) -> &mut Self {
            let environment = Some(Environment::Inherited);
            self.set_program("an environment", |program| {
                program.environment = environment
            })
        }

        /// Starts from an allow-list of the identity's variables on the target: `PATH`, `HOME`, `USER`,
        /// `LOGNAME`, `SHELL`, `LANG`, `LC_*`, `TMPDIR` and `TERM`.
        pub fn env_basic(&mut self) -> &mut Self {
            let environment = Some(Environment::Basic);
            self.set_program("an environment", |program| {
                program.environment = environment
            })
        }

        /// How much of stderr leaves the target.
        pub fn stderr(&mut self, capture: Capture) -> &mut Self {
            self.set_program("stderr", |program| program.stderr = Some(capture))
        }

        /// Makes stderr the same pipe as stdout, so that the two keep their true order.
        pub fn merge_stderr(&mut self, merge: bool) -> &mut Self {
            self.set_program("stderr", |program| program.merge = merge)
        }

        /// How long descendants may hold the output after the command has ended. The default is 1 s,
        /// and the time that a slow reader holds them up is not counted.
        pub fn drain(&mut self, drain: Duration) -> &mut Self {
            self.set_program("a drain", |program| program.drain = Some(drain))
        }

        /// What becomes of descendants when the command ends by itself.
        ///
        /// ```
        /// # use bsup_host::{Host, Leftovers, Timeout};
        /// let mut command = Host::local().command("sh", Timeout::NONE);
        /// command.args(["-c", "sleep 9 >/dev/null 2>&1 &"]).leftovers(Leftovers::Kill);
        /// assert_eq!(command.run()?.killed, Some(1));
        /// # Ok::<(), bsup_host::Error>(())
        /// ```
        pub fn leftovers(&mut self, leftovers: Leftovers) -> &mut Self {
            self.set_program("leftovers", |program| program.leftovers = Some(leftovers))
        }

        /// Puts the command's streams on pseudo-terminals, so that it does not buffer its output.
        pub fn pty(&mut self, pty: Pty) -> &mut Self {
            self.set_program("a terminal", |program| program.pty = pty)
        }

        /// The size of the command's [terminals](Self::pty). The default is 24 rows of 80 columns.
        pub fn terminal_size(&mut self, rows: u16, columns: u16) -> &mut Self {
            let size = Some((rows, columns));
            self.set_program("a terminal", |program| program.terminal_size = size)
        }

        /// Stops the run when any one of its processes has used more CPU time than this.
        ///
        /// Nothing would hold a leftover to the limit, so this implies [`Leftovers::Kill`].
        pub fn cpu_time(&mut self, limit: Duration) -> &mut Self {
            self.set_program("a limit on CPU time", |program| {
                program.cpu_time = Some(limit)
            })
        }

        /// Kills the run, with no grace, once it has more processes at once than this, the command
        /// included.
        ///
        /// Threads and other runs don't count, and below the limit the command runs as it would
        /// without one. The count follows the forks by a few milliseconds, so it can miss a shorter
        /// excess. It implies [`Leftovers::Kill`].
        pub fn max_procs(&mut self, limit: u32) -> &mut Self {
            self.set_program("a limit on processes", |program| {
                program.max_procs = Some(limit)
            })
        }

        /// Confines the command to a directory, which needs a root shim.
        ///
        /// With [`Identity::Account`], root's shim changes the root and then becomes that account,
        /// for good. Only then is it a jail: a command that stays root can leave.
        pub fn chroot(&mut self, directory: impl Into<PathBuf>) -> &mut Self {
            let root = Some(Word::new(directory.into()));
            self.set_program("a chroot", |program| program.root = root)
        }

        /// Has the shim, which must be root, become this account for good, without sudo.
        ///
        /// The command can then neither signal its supervisors nor gain privilege.
        pub fn drop_to(&mut self, account: impl Into<String>) -> &mut Self {
            let account = Some(account.into());
            self.set_program("an account to drop to", |program| program.drop_to = account)
        }
    };
}
pub(crate) use program_setters;
