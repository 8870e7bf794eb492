//! `sandbox`: running untrusted code in a container, and printing the evidence.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use bsup_host::sandbox::{self, Evidence, Limits, Runtime, Status};
use bsup_host::{Canceller, Host};
use clap::{ArgGroup, Args, ValueEnum};

use crate::error::{Error, Result};
use crate::flags::connect::{PasswordFlags, TransportFlags};
use crate::flags::options::{IdentityFlags, shell_words};
use crate::flags::pace::Fanout;
use crate::flags::targets::TargetFlags;
use crate::flags::units;
use crate::interrupt;
use crate::show::Console;

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
#[command(
    override_usage = "bsupctl sandbox [TARGETS] [OPTIONS] --image IMAGE --dir CODE -- PROGRAM [ARG]...\n       \
                            bsupctl sandbox [TARGETS] [OPTIONS] --image IMAGE --dir CODE -c TEXT"
)]
pub struct Sandbox {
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

    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    transport: TransportFlags,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    passwords: PasswordFlags,
    #[command(flatten)]
    fanout: Fanout,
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

impl Sandbox {
    pub fn run(self) -> Result<u8> {
        let argv = match &self.shell {
            Some(text) => shell_words(text)?.into(),
            None => self.argv.clone(),
        };
        self.on(&Host::local()).check().map_err(Error::usage)?;
        let targets = self.targets.select_or_local(&self.transport)?;
        self.transport.check_reaches(&targets)?;
        let connector = self.transport.connector(&self.passwords.obtain()?)?;
        let canceller = Canceller::new();
        interrupt::watch(&canceller, || ())?;

        let waiting = Mutex::new(targets.iter());
        let next = || waiting.lock().ok()?.next();
        let run = |target| {
            self.on(&connector.host(target))
                .cancel_on(&canceller)
                .run(&argv)
        };
        let (finished, results) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            for _ in 0..self.fanout.fitted(targets.len()).get() {
                let finished = finished.clone();
                scope.spawn(move || {
                    std::iter::from_fn(next).try_for_each(|it| finished.send(run(it)).ok())
                });
            }
            drop(finished);
            let worst = results
                .iter()
                .try_fold(0, |worst, evidence| Ok(print(&evidence)?.max(worst)));
            worst.or_else(|error: Error| {
                canceller.kill();
                error.announce();
                // The usual code for this, 1, would read as a verdict on the command.
                Ok(Status::Unverified.exit_code())
            })
        })
    }

    fn on(&self, host: &Host) -> sandbox::Sandbox {
        let mut sandbox = host.sandbox(&self.image, &self.dir);
        sandbox
            .identity(self.identity.identity())
            .network(self.network)
            .limits(self.limits.limits());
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

/// Prints the record, and gives its exit code.
fn print(evidence: &Evidence) -> Result<u8> {
    let line = serde_json::to_string(evidence).expect("every key is a string") + "\n";
    Console::stdout().write(line)?;
    Ok(evidence.status().exit_code())
}
