//! The flags that describe one run. A request's keys override them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bsup_host::{Capture, Command, Host, Identity, Pty};
use clap::{Args, ValueEnum};

use super::units;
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
pub enum Leftovers {
    Keep,
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum OnDisconnect {
    Stop,
    Finish,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Run")]
pub struct RunFlags {
    /// Stop the command and all its descendants this long after it starts: 250ms, 1.5s, 2m
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub timeout: Option<Duration>,

    /// The time between SIGTERM and SIGKILL [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub grace: Option<Duration>,

    /// How long descendants may hold the output once the command has ended [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub drain: Option<Duration>,

    /// What happens to descendants that let go of the output [default: keep]
    #[arg(long, value_name = "WHAT")]
    pub leftovers: Option<Leftovers>,

    /// What the target does if the controller is lost [default: stop]
    #[arg(long, value_name = "WHAT")]
    pub on_disconnect: Option<OnDisconnect>,

    /// The working directory
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,

    /// Set a variable, or let one through from the identity's environment on the target
    #[arg(long, value_name = "K[=V]")]
    pub env: Vec<OsString>,

    /// Start from an empty environment
    #[arg(long)]
    pub env_clear: bool,

    /// Start from the identity's whole environment on the target
    #[arg(long)]
    pub env_inherit: bool,

    /// Put the command's streams on pseudo-terminals
    #[arg(long)]
    pub pty: bool,

    /// Stop the run when one of its processes has used this much CPU time
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub cpu_time: Option<Duration>,

    /// Stop the run when it would have more processes than this
    #[arg(long, value_name = "N", value_parser = units::count::<u32>)]
    pub max_procs: Option<u32>,

    /// Confine the command to this directory; needs root, or --sudo or --as
    #[arg(long, value_name = "DIR")]
    pub chroot: Option<PathBuf>,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct CaptureFlags {
    /// Stop the run past this much stdout: 512, 64KiB, 1MB [default: 16MiB if held in memory]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub max_stdout: Option<u64>,

    /// The same for stderr
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub max_stderr: Option<u64>,

    /// Keep only the start of each stream
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub head: Option<u64>,

    /// Keep only the end of each stream
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub tail: Option<u64>,

    /// Send stderr into stdout, in true order
    #[arg(long)]
    pub merge: bool,
}

#[derive(Args, Clone, Debug, Default)]
pub struct Options {
    #[command(flatten)]
    pub identity: IdentityFlags,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub capture: CaptureFlags,
}

impl Options {
    /// A command for this machine, which [`Command::host`] can move to any other.
    pub fn program(&self, program: &OsStr, args: &[OsString]) -> Result<Command> {
        let mut command = Host::local().command(program, self.run.timeout);
        command.args(args).identity(self.identity.identity());
        self.run.apply(&mut command)?;
        self.capture.apply(&mut command)?;
        Ok(command)
    }

    pub fn shell(&self, text: &OsStr) -> Result<Command> {
        let [shell, arguments @ ..] = shell_words(text)?;
        self.program(&shell, &arguments)
    }

    /// The options of a health check: the same identity and surroundings, and none of the limits.
    pub fn for_check(&self) -> Self {
        let RunFlags {
            cwd,
            env,
            env_clear,
            env_inherit,
            chroot,
            ..
        } = self.run.clone();
        let (grace, rest) = (Some(Duration::from_secs(1)), RunFlags::default());
        let run = RunFlags {
            cwd,
            env,
            env_clear,
            env_inherit,
            chroot,
            grace,
            ..rest
        };
        Self {
            identity: self.identity.clone(),
            run,
            capture: CaptureFlags::default(),
        }
    }
}

impl RunFlags {
    fn apply(&self, command: &mut Command) -> Result<()> {
        match (self.env_clear, self.env_inherit) {
            (true, true) => return Err(Error::usage("choose --env-clear or --env-inherit")),
            (true, false) => _ = command.env_clear(),
            (false, true) => _ = command.env_inherit(),
            (false, false) => {}
        }
        for variable in &self.env {
            let mut parts = variable
                .as_bytes()
                .splitn(2, |&byte| byte == b'=')
                .map(OsStr::from_bytes);
            match (parts.next().filter(|name| !name.is_empty()), parts.next()) {
                (Some(name), Some(value)) => command.env(name, value),
                (Some(name), None) => command.env_pass(name),
                (None, _) => return Err(Error::usage("a variable has no name; write K=V or K")),
            };
        }
        self.grace.map(|grace| command.grace(grace));
        self.drain.map(|drain| command.drain(drain));
        self.cwd
            .as_ref()
            .map(|directory| command.current_dir(directory));
        self.chroot
            .as_ref()
            .map(|directory| command.chroot(directory));
        self.cpu_time.map(|limit| command.cpu_time(limit));
        self.max_procs.map(|limit| command.max_procs(limit));
        if let Some(Leftovers::Kill) = self.leftovers {
            command.leftovers(bsup_host::Leftovers::Kill);
        }
        if let Some(OnDisconnect::Finish) = self.on_disconnect {
            command.on_disconnect(bsup_host::OnDisconnect::Finish);
        }
        if self.pty {
            command.pty(Pty::InputAndOutput);
        }
        Ok(())
    }
}

impl CaptureFlags {
    fn apply(&self, command: &mut Command) -> Result<()> {
        let policy = |stream: &str, limit: Option<u64>| {
            let (head, tail) = (self.head.map(Capture::head), self.tail.map(Capture::tail));
            let mut chosen = [limit.map(Capture::limit), head, tail]
                .into_iter()
                .flatten();
            match (chosen.next(), chosen.next()) {
                (only, None) => Ok(only),
                _ => Err(Error::Usage(format!(
                    "{stream} has two policies; choose one of --max-{stream}, --head and --tail"
                ))),
            }
        };
        if self.merge && self.max_stderr.is_some() {
            return Err(Error::usage(
                "with --merge there is no stderr to limit; use --max-stdout",
            ));
        }
        policy("stdout", self.max_stdout)?.map(|capture| command.stdout(capture));
        let stderr = policy("stderr", self.max_stderr)?.filter(|_| !self.merge);
        stderr.map(|capture| command.stderr(capture));
        command.merge_stderr(self.merge);
        Ok(())
    }
}

/// The words that have `/bin/sh` run `text`.
pub fn shell_words(text: &OsStr) -> Result<[OsString; 3]> {
    // The shell would succeed at nothing, and an unset variable would pass for work done.
    if text.as_bytes().trim_ascii().is_empty() {
        return Err(Error::usage(
            "the shell text is empty; is a variable unset?",
        ));
    }
    Ok(["/bin/sh".into(), "-c".into(), text.into()])
}
