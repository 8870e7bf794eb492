//! The flags that describe a run, and the part of a request that each sets.
//!
//! A new option needs its field here, a line that copies it into the request, and a row in
//! `request/tests.rs`. Its JSON key follows from the field: see `request/defaults.rs`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bsup_host::request::{Action, Environment, Program, Put, Variable, Word};
use bsup_host::{Capture, Identity, OnDisconnect, Pty, Request};
use clap::{Args, ValueEnum};

use super::{terminal, units};
use crate::error::{Error, Result};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Identity")]
pub struct IdentityFlags {
    /// Run as root, through sudo
    #[arg(long)]
    pub sudo: bool,

    /// Run as this account, through sudo
    #[arg(long = "as", value_name = "ACCOUNT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub account: Option<String>,
}

impl IdentityFlags {
    pub fn identity(&self) -> Identity {
        match &self.account {
            Some(name) => Identity::account(name),
            None if self.sudo => Identity::Root,
            None => Identity::Operator,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LeftoversChoice {
    Keep,
    Kill,
}

fn on_disconnect(text: &str) -> std::result::Result<OnDisconnect, &'static str> {
    match (text, units::duration(text)) {
        ("stop", _) | (_, Ok(Duration::ZERO)) => Ok(OnDisconnect::Stop),
        ("finish", _) => Ok(OnDisconnect::Finish),
        (_, Ok(time)) => Ok(OnDisconnect::StopAfter(time)),
        _ => Err("write one of stop, finish, or a duration such as 10m"),
    }
}

// The options of any work, a put included.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Run")]
pub struct RunFlags {
    /// Stop the command and all its descendants this long after it starts: 250ms, 1.5s, 2m
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    timeout: Option<Duration>,

    /// The time between SIGTERM and SIGKILL [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    grace: Option<Duration>,

    /// How long a run goes on without its controller [default: to its deadline, or else 1h; stop with --local]
    #[arg(long, value_name = "stop|finish|DURATION", value_parser = on_disconnect)]
    on_disconnect: Option<OnDisconnect>,

    /// The working directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
}

impl RunFlags {
    pub fn request(&self, action: impl Into<Action>, identity: &IdentityFlags) -> Request {
        let mut request = Request::new(action, self.timeout);
        request.identity = identity.identity();
        request.grace = self.grace;
        request.directory = self.cwd.as_ref().map(Word::new);
        request.on_disconnect = self.on_disconnect;
        request
    }

    /// The flags that a health check shares with the work.
    pub fn for_check(&self) -> Self {
        Self {
            cwd: self.cwd.clone(),
            grace: Some(Duration::from_secs(1)),
            ..Self::default()
        }
    }
}

// The options that only a program can have.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Run")]
pub struct ProgramFlags {
    /// How long descendants may hold the output once the command has ended [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    drain: Option<Duration>,

    /// What happens to descendants that let go of the output [default: keep]
    #[arg(long, value_name = "WHAT")]
    leftovers: Option<LeftoversChoice>,

    /// Put the command's streams on pseudo-terminals, with this terminal's type and size
    #[arg(long)]
    pub pty: bool,

    /// Stop the run when one of its processes has used this much CPU time
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    cpu_time: Option<Duration>,

    /// Kill the run once it has more processes than this
    #[arg(long, value_name = "N", value_parser = units::count::<u32>)]
    max_procs: Option<u32>,

    /// Confine the command to this directory; needs root, or --sudo or --as
    #[arg(long, value_name = "DIR")]
    pub chroot: Option<PathBuf>,

    #[command(flatten)]
    environment: EnvironmentFlags,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl ProgramFlags {
    pub fn program(&self, argv: impl IntoIterator<Item: Into<OsString>>) -> Result<Program> {
        let mut program = Program::default();
        program.argv = argv.into_iter().map(|word| Word(word.into())).collect();
        program.drain = self.drain;
        program.leftovers = self.leftovers.map(|choice| match choice {
            LeftoversChoice::Keep => bsup_host::Leftovers::Keep,
            LeftoversChoice::Kill => bsup_host::Leftovers::Kill,
        });
        program.cpu_time = self.cpu_time;
        program.max_procs = self.max_procs;
        program.root = self.chroot.as_ref().map(Word::new);
        if self.pty {
            program.pty = Pty::InputAndOutput;
            program.terminal_size = terminal::size();
            program.variables.push(set("TERM", terminal::name()));
        }
        self.environment.apply(&mut program)?;
        self.capture.apply(&mut program);
        Ok(program)
    }

    /// The flags that a health check shares with the work.
    pub fn for_check(&self) -> Self {
        Self {
            environment: self.environment.clone(),
            chroot: self.chroot.clone(),
            ..Self::default()
        }
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Environment")]
struct EnvironmentFlags {
    /// Set a variable, or let one through from the identity's environment on the target
    #[arg(long, value_name = "K[=V]")]
    env: Vec<OsString>,

    /// Set a variable to the value that it has here
    #[arg(long, value_name = "K")]
    send_env: Vec<OsString>,

    /// Start from an empty environment
    #[arg(long, conflicts_with_all = ["env_basic", "env_inherit"])]
    env_clear: bool,

    /// Start from only PATH, HOME, the locale and the like [default with --local]
    #[arg(long, conflicts_with = "env_inherit")]
    env_basic: bool,

    /// Start from the identity's whole environment on the target [default on other hosts]
    #[arg(long)]
    env_inherit: bool,
}

impl EnvironmentFlags {
    fn apply(&self, program: &mut Program) -> Result<()> {
        program.environment = (self.env_clear.then_some(Environment::Empty))
            .or(self.env_basic.then_some(Environment::Basic))
            .or(self.env_inherit.then_some(Environment::Inherited));
        program
            .variables
            .extend(variables(&self.env, &self.send_env)?);
        Ok(())
    }
}

/// The changes that `--env` and `--send-env` ask for.
pub fn variables(env: &[OsString], send_env: &[OsString]) -> Result<Vec<(Word, Variable)>> {
    let sent = send_env.iter().map(|name| match std::env::var_os(name) {
        Some(value) => Ok(set(name, value)),
        None => Err(Error::Usage(format!(
            "can't send {name:?}: no such variable is exported here; export it, or set it with --env K=V"
        ))),
    });
    let written = env.iter().map(|variable| {
        let mut parts = variable.as_bytes().splitn(2, |&byte| byte == b'=');
        let name = OsStr::from_bytes(parts.next().unwrap_or_default());
        Ok(match parts.next() {
            Some(value) => set(name, OsStr::from_bytes(value)),
            None => (Word::new(name), Variable::Passed),
        })
    });
    sent.chain(written).collect()
}

fn set(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> (Word, Variable) {
    (Word::new(name), Variable::Set(Word::new(value)))
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
struct CaptureFlags {
    /// Stop the run past this much stdout: 512, 64KiB, 1MB
    #[arg(long, value_name = "SIZE", value_parser = units::size, conflicts_with_all = ["head", "tail"])]
    max_stdout: Option<u64>,

    /// The same for stderr
    #[arg(long, value_name = "SIZE", value_parser = units::size, conflicts_with_all = ["head", "tail", "merge"])]
    max_stderr: Option<u64>,

    /// Keep only the start of each stream
    #[arg(long, value_name = "SIZE", value_parser = units::size, conflicts_with = "tail")]
    head: Option<u64>,

    /// Keep only the end of each stream
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    tail: Option<u64>,

    /// Send stderr into stdout, in true order
    #[arg(long)]
    merge: bool,
}

impl CaptureFlags {
    fn apply(&self, program: &mut Program) {
        let part = self
            .head
            .map(Capture::head)
            .or(self.tail.map(Capture::tail));
        program.stdout = self.max_stdout.map(Capture::limit).or(part);
        program.stderr = (self.max_stderr.map(Capture::limit)).or(part.filter(|_| !self.merge));
        program.merge = self.merge;
    }
}

// The options that only a put can have.
#[derive(Args, Clone, Debug)]
pub struct PutFlags {
    /// Its permissions, in octal [default: those of the file that it replaces, or else LOCAL's]
    #[arg(long, value_parser = units::mode)]
    mode: Option<u32>,

    /// Its owner [default: that of the file that it replaces]
    #[arg(long, value_name = "USER[:GROUP]", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    owner: Option<String>,

    /// Overwrite the file once all of the data has arrived, where a rename can't replace it
    #[arg(long)]
    in_place: bool,
}

/// A `remote` that ends in `/` is a folder, in which the file keeps the name of `local`.
pub fn remote_path(local: &Path, remote: &Path) -> Result<PathBuf> {
    if !is_folder(remote) {
        return Ok(remote.into());
    }
    let name = local.file_name().filter(|name| *name != "-");
    Ok(remote.join(name.ok_or_else(|| Error::usage("give the remote file a name"))?))
}

pub fn is_folder(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

impl PutFlags {
    pub fn put_at(&self, remote: &Path) -> Put {
        let mut put = Put::new(remote);
        put.mode = self.mode;
        put.owner = self.owner.clone();
        put.in_place = self.in_place;
        put
    }
}

/// The words that have `/bin/sh` run `text`.
pub fn shell_words(text: &OsStr) -> Result<[OsString; 3]> {
    // The shell exits 0 on empty text, so an unset variable would look like work that was done.
    if text.as_bytes().trim_ascii().is_empty() {
        return Err(Error::usage(
            "the shell text is empty; is a variable unset?",
        ));
    }
    Ok(["/bin/sh".into(), "-c".into(), text.into()])
}
