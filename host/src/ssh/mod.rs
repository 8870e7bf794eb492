//! Reaching a host over SSH, through libssh2 or the system's `ssh`.

mod askpass;
mod blob;
mod config;
mod deadline;
mod describe;
mod destination;
mod files;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod native;
mod pattern;
mod secrets;
mod system;
mod trust;

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::SecretString;

use crate::report::quoted;
use crate::transport::Pipe;
use crate::{ErrorKind, Failure, lock};
use config::Config;
use deadline::Deadline;
use native::Plan;
use secrets::Secrets;

pub use describe::Description;
pub use destination::Destination;

/// Which SSH implementation carries a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// libssh2 where it can honour all that applies to the host, else the system's `ssh`.
    #[default]
    Auto,
    /// libssh2, in this process.
    Ssh2,
    /// The system's `ssh`.
    OpenSsh,
}

/// SSH settings, and what many hosts can share. Clones share it too.
///
/// A client reads ssh_config once, on first use. It reads known_hosts and key files again when
/// they change. It keeps the secrets that it was given, and wipes them when its last clone goes.
///
/// ```
/// use bsup_host::ssh::{Client, Transport};
///
/// let client = Client::default()
///     .config_file("deploy/ssh_config")
///     .transport(Transport::Ssh2);
/// ```
#[derive(Clone, Default)]
pub struct Client {
    config_file: Option<PathBuf>,
    transport: Transport,
    sources: secrets::Sources,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    config: Mutex<Option<Arc<Config>>>,
    known_hosts: trust::KnownHosts,
    keys: native::KeyFiles,
    answers: secrets::Answers,
    jump_hosts: native::JumpHosts,
}

/// Why libssh2 did not get in.
#[derive(Clone)]
enum Setback {
    Failed(Failure),
    /// For this reason, only the system's ssh can go on. No host key has been refused.
    NeedsSsh(String),
    /// A short cut went wrong, so a careful attempt may succeed.
    Hasty,
}

/// Whether a login takes short cuts that are right for nearly every host.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Quick,
    Careful,
}

impl Client {
    /// Reads this file in place of the user's and the system's ssh_config, as `ssh -F` does.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self.afresh()
    }

    /// Chooses the implementation.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self.afresh()
    }

    /// Asks `prompt` for the secrets that a login turns out to need. Without it, nobody is asked.
    ///
    /// It is given the question, which is safe to print, and is called by one thread at a time:
    /// once for each key's passphrase, once for each account's password, and every time for a
    /// one-time code. `None` declines. The time that it takes counts against no timeout.
    pub fn prompt(
        mut self,
        prompt: impl Fn(&str) -> Option<SecretString> + Send + Sync + 'static,
    ) -> Self {
        self.sources.prompt = Some(Arc::new(prompt));
        self.afresh()
    }

    /// Tries this password, once, on any trusted host that accepts none of the keys.
    pub fn password(mut self, password: SecretString) -> Self {
        self.sources.password = Some(password);
        self.afresh()
    }

    /// What was learnt under other settings stays with the clones that have them.
    fn afresh(mut self) -> Self {
        self.shared = Arc::default();
        self
    }

    /// Logs in and gives `line` to the login shell, blocking for no longer than `timeout`.
    pub(crate) fn open(
        &self,
        destination: &Destination,
        line: &str,
        timeout: Duration,
    ) -> Result<Box<dyn Pipe>, Failure> {
        let deadline = Deadline::after(timeout);
        let opened = self.plan(destination, &deadline).and_then(|plan| {
            tracing::info!(
                "{destination}: using ssh2, because {}",
                self.reason_for_ssh2()
            );
            plan.open(self, line, &deadline)
        });
        let reason = match opened {
            Ok(pipe) => return Ok(pipe),
            Err(setback) => self.reason_for_ssh(setback)?,
        };
        tracing::info!("{destination}: using the system's ssh, because {reason}");
        let secrets = self.secrets(&deadline, false);
        let mut options = self.config()?.overrides.clone();
        if self.sources.password.is_some() {
            options.push("-oBatchMode=no");
        } else if !secrets.has_source() {
            options.push("-oNumberOfPasswordPrompts=0");
        }
        let mut ssh = system::ssh(self, destination, &options);
        ssh.arg(line);
        Ok(Box::new(system::start(ssh, &reason, secrets, &deadline)?))
    }

    fn plan(&self, destination: &Destination, deadline: &Deadline) -> Result<Plan, Setback> {
        destination.check().map_err(|why| {
            let message = format!("{:?} is not a host: {why}", destination.to_string());
            Failure::new(ErrorKind::InvalidRequest, message)
        })?;
        if self.transport == Transport::OpenSsh {
            return Err(Setback::NeedsSsh(CHOSEN.into()));
        }
        Plan::new(self, &*self.config()?, destination, deadline)
    }

    fn config(&self) -> Result<Arc<Config>, Failure> {
        let mut config = lock(&self.shared.config);
        Ok(match &*config {
            Some(config) => Arc::clone(config),
            None => Arc::clone(config.insert(Config::load(self.config_file.as_deref())?.into())),
        })
    }

    fn secrets<'a>(&'a self, deadline: &'a Deadline, batch: bool) -> Secrets<'a> {
        Secrets::new(&self.sources, &self.shared.answers, deadline, batch)
    }

    fn reason_for_ssh2(&self) -> &'static str {
        match self.transport {
            Transport::Auto => "it can honour all of the host's settings",
            Transport::Ssh2 | Transport::OpenSsh => CHOSEN,
        }
    }

    /// Why the system's ssh takes over after `setback`, or the failure if it may not.
    fn reason_for_ssh(&self, setback: Setback) -> Result<String, Failure> {
        match setback {
            Setback::NeedsSsh(reason) if self.transport != Transport::Ssh2 => Ok(reason),
            Setback::NeedsSsh(reason) => {
                let message = format!("ssh2 can't be used: {reason}; use --transport auto");
                Err(Failure::new(ErrorKind::Config, message))
            }
            Setback::Failed(failure) => Err(failure),
            Setback::Hasty => unreachable!("only a quick attempt is hasty, and it is repeated"),
        }
    }
}

const CHOSEN: &str = "that transport was asked for";

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("config_file", &self.config_file)
            .field("transport", &self.transport)
            .finish_non_exhaustive()
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Setback {
    fn at_jump_host(mut self, host: &str) -> Self {
        if let Self::Failed(Failure { message, .. }) | Self::NeedsSsh(message) = &mut self {
            message.insert_str(0, &format!("at the jump host {host}, "));
        }
        self
    }
}

/// A command from ssh_config, run by the user's shell as ssh runs it.
fn shell(text: &str) -> Command {
    let program = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let mut command = Command::new(program.unwrap_or("/bin/sh".into()));
    command.args(["-c", text]);
    command
}

fn shell_ended(stderr: &str) -> Failure {
    let message = format!(
        "the login succeeded, and its shell ended without running our command, saying {}; \
         check the account's shell and any ForceCommand",
        quoted(stderr.as_bytes())
    );
    Failure::new(ErrorKind::Login, message)
}
