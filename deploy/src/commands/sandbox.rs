//! `sandbox`: running untrusted code in a container, and printing the evidence.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bsup_host::request::{Program, Variable, Word};
use bsup_host::sandbox::{Evidence, Limits, Runtime, Sandbox, Status};
use bsup_host::targets::Target;
use bsup_host::{Canceller, Host, Request, Timeout};
use clap::{ArgGroup, Args, ValueEnum};
use futures_lite::future::block_on;

use super::reach::ReachFlags;
use crate::console::{Console, announce};
use crate::error::{Error, Result};
use crate::flags::options::{shell_words, variables};
use crate::flags::units;
use crate::input::{Input, Readers};
use crate::interrupt;

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
#[command(
    override_usage = "bsupctl sandbox [TARGETS] [OPTIONS] --image IMAGE --dir CODE -- PROGRAM [ARG]...\n       \
                            bsupctl sandbox [TARGETS] [OPTIONS] --image IMAGE --dir CODE -c TEXT"
)]
pub struct SandboxCommand {
    /// The program and its arguments, which no shell reads
    #[arg(group = "what", value_name = "PROGRAM", trailing_var_arg = true)]
    argv: Vec<OsString>,

    /// Text for the image's /bin/sh -c
    #[arg(short = 'c', long, group = "what", value_name = "TEXT")]
    shell: Option<OsString>,

    /// An image that the target already has
    #[arg(long)]
    image: String,

    /// The code: a folder on the target, which is the read-only working directory
    #[arg(long, value_name = "CODE")]
    dir: PathBuf,

    /// A name for the work, which the evidence repeats
    #[arg(long, value_name = "ID")]
    task_id: Option<String>,

    /// Use only this runtime [default: the first that answers]
    #[arg(long)]
    runtime: Option<RuntimeName>,

    /// Join the runtime's bridge network
    #[arg(long)]
    network: bool,

    /// Set a variable in the container
    #[arg(long, value_name = "K=V")]
    env: Vec<OsString>,

    /// Set a variable in the container to the value that it has here
    #[arg(long, value_name = "K")]
    send_env: Vec<OsString>,

    /// The input of every host's command; - is our own [default: our own, unless it is a terminal]
    #[arg(long, value_name = "FILE", value_parser = crate::input::stdin::or_file())]
    stdin: Option<PathBuf>,

    /// Give the command empty input
    #[arg(short, long, conflicts_with = "stdin")]
    no_stdin: bool,

    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    reach: ReachFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeName {
    Docker,
    Podman,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// Kill the command this long after it starts [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    timeout: Option<Duration>,

    /// Memory, with /tmp counted in [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,

    /// Processes and threads at once [default: 256]
    #[arg(long, value_name = "N")]
    pids: Option<u32>,

    /// CPUs' worth of time, such as 1.5 [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<f64>,

    /// How much of the end of each stream to keep [default: 16KiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    tail: Option<u64>,

    /// The ids that the command has in the container, never root's [default: 65534:65534]
    #[arg(long, value_name = "UID:GID", value_parser = ids)]
    user: Option<(u32, u32)>,
}

fn ids(text: &str) -> std::result::Result<(u32, u32), &'static str> {
    let parts = text.trim().split_once(':');
    let ids = parts.and_then(|(uid, gid)| uid.parse().ok().zip(gid.parse().ok()));
    ids.ok_or("write two numbers, such as 1000:1000")
}

impl LimitFlags {
    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.timeout = self.timeout.unwrap_or(limits.timeout);
        limits.memory_bytes = self.memory.unwrap_or(limits.memory_bytes);
        limits.pids = self.pids.unwrap_or(limits.pids);
        limits.cpus = self.cpus.unwrap_or(limits.cpus);
        limits.tail_bytes = self.tail.unwrap_or(limits.tail_bytes);
        (limits.uid, limits.gid) = self.user.unwrap_or((limits.uid, limits.gid));
        limits
    }
}

impl SandboxCommand {
    pub fn run(self) -> Result<u8> {
        let argv = match &self.shell {
            Some(text) => shell_words(text)?.into(),
            None => self.argv.clone(),
        };
        let variables = self.variables()?;
        let targets = self.reach.targets()?;
        let readers = Readers::Hosts(targets.len());
        let input = match &self.stdin {
            Some(path) => Input::open(path, readers)?,
            None if self.no_stdin => Input::Empty,
            None => Input::for_many(readers),
        };
        let (connector, fleet) = self.reach.prepare(&targets)?;
        let first = self.on(&connector.host(&targets[0]), &variables);
        first.check().map_err(Error::usage)?;
        let canceller = Canceller::new();
        interrupt::watch(&canceller, || ())?;

        let (worst, output_failed) = (Cell::new(0), Cell::new(false));
        let run = async |target: &Target| {
            let host = connector.host(target);
            let request = Request::new(Program::new(&argv), Timeout::NONE);
            let mut sandbox = self.on(&host, &variables);
            sandbox.input_like(&input.command(&host, request));
            let evidence = sandbox.cancel_on(&canceller).run_async(&argv).await;
            input.release(host.name());
            worst.set(worst.get().max(evidence.status().exit_code()));
            if !output_failed.get()
                && let Err(error) = print(&evidence)
            {
                output_failed.set(true);
                fleet.halt("the evidence could not be written");
                canceller.kill();
                announce(error);
            }
            evidence.status() == Status::Pass
        };
        block_on(fleet.for_each(&targets, run));
        Ok(match output_failed.get() {
            // Lost output usually exits with 1, but here 1 would read as a verdict on the command.
            true => Status::Unverified.exit_code(),
            false => worst.get(),
        })
    }

    fn variables(&self) -> Result<Vec<(Word, Word)>> {
        let with_value = |(name, variable): (Word, Variable)| match variable {
            Variable::Set(value) => Ok((name, value)),
            _ => Err(Error::Usage(format!(
                "--env {:?} has no value, and the target's variables never enter the container; \
                 write K=V, or use --send-env",
                &*name
            ))),
        };
        let variables = variables(&self.env, &self.send_env)?;
        variables.into_iter().map(with_value).collect()
    }

    fn on(&self, host: &Host, variables: &[(Word, Word)]) -> Sandbox {
        let mut sandbox = host.sandbox(&self.image, &self.dir);
        sandbox
            .identity(self.reach.identity())
            .network(self.network)
            .limits(self.limits.limits())
            .envs(variables.iter().map(|(name, value)| (&**name, &**value)));
        if let Some(id) = &self.task_id {
            sandbox.task_id(id);
        }
        match self.runtime {
            Some(RuntimeName::Docker) => _ = sandbox.runtime(Runtime::Docker),
            Some(RuntimeName::Podman) => _ = sandbox.runtime(Runtime::Podman),
            None => {}
        }
        sandbox
    }
}

fn print(evidence: &Evidence) -> Result<()> {
    let line = serde_json::to_string(evidence).expect("every key is a string") + "\n";
    Console::stdout().write(line)
}
