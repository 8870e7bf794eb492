//! The flags that say how hosts are reached.

use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use bsup_host::broker::Broker;
use bsup_host::ssh::{self, Client, Destination};
use bsup_host::targets::Target;
use bsup_host::{Host, SecretString, Shims};
use clap::{Args, ValueEnum};

use super::passwords::{self, Passwords};
use super::units;
use crate::console::note;
use crate::error::{Error, Result};

/// The only argument of a `bsupctl` that is the broker. It is no subcommand, so that it works under
/// any of the program's names.
pub const BROKER_ARGUMENT: &str = "--be-the-broker";

/// The name that results give this machine.
pub const LOCAL: &str = "local";

/// This machine as a target. Its empty address tells it apart from every named host.
pub fn local_target() -> Target {
    Target::new(LOCAL, Destination::default())
}

pub fn is_local(target: &Target) -> bool {
    target.destination.host.is_empty()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum TransportChoice {
    Auto,
    Ssh2,
    Openssh,
}

#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Hash)]
#[command(next_help_heading = "Transport")]
pub struct TransportFlags {
    /// Read this in place of the user's and the system's ssh_config
    #[arg(short = 'F', long, value_name = "FILE", value_parser = crate::input::stdin::or_file())]
    pub ssh_config: Option<PathBuf>,

    /// libssh2, the system's ssh, or libssh2 where it can honour a host's settings [default: auto]
    #[arg(long)]
    pub transport: Option<TransportChoice>,

    /// Reach each host through this command, such as 'docker exec -i {host}', and not by SSH
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["ssh_config", "transport"])]
    pub via: Option<String>,

    /// The time allowed to connect and log in [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub connect_timeout: Option<Duration>,

    /// Each end takes the connection for lost after this much silence [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub lease: Option<Duration>,

    /// How long to go on logging in again when a connection is lost; 0 for never [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub reconnect_timeout: Option<Duration>,

    /// Keep connections open for later calls, this long after their last use; 0 for not at all
    /// [default: $BSUP_PERSIST, or 0]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub persist: Option<Duration>,

    /// Log in again, even if the broker has kept a connection to the host.
    #[arg(skip)]
    pub logs_in_anew: bool,

    /// Run the shim that is installed at this path on the target, and place none
    #[arg(long, value_name = "PATH")]
    pub shim_path: Option<PathBuf>,

    /// A folder of shims for other CPUs
    #[arg(long, value_name = "DIR", conflicts_with = "shim_path")]
    pub shim_dir: Option<PathBuf>,

    /// Lines for `ssh -o`, which only `bsupctl ssh` takes.
    #[arg(skip)]
    pub ssh_options: Vec<String>,
}

/// Makes a [`Host`] of each target. They share ssh_config, known_hosts and secrets.
pub struct Connector {
    flags: TransportFlags,
    via: Option<Vec<String>>,
    client: Client,
    shims: Option<Shims>,
    sudo_password: Option<SecretString>,
    persistence: Option<(Broker, Duration)>,
}

impl TransportFlags {
    /// What `--persist` or its variable asks for, if either is given.
    pub fn persist(&self) -> Result<Option<Duration>> {
        let variable = std::env::var_os("BSUP_PERSIST").filter(|text| !text.is_empty());
        match (self.persist, variable) {
            (None, Some(text)) => units::duration(&text.to_string_lossy())
                .map(Some)
                .map_err(|why| Error::Usage(format!("BSUP_PERSIST is {text:?}; {why}"))),
            (flag, _) => Ok(flag),
        }
    }

    fn persistence(&self) -> Result<Option<(Broker, Duration)>> {
        let Some(keep_for) = self.persist()?.filter(|it| !it.is_zero()) else {
            return Ok(None);
        };
        let program = std::env::current_exe().map_err(|error| {
            Error::Local(format!("can't find this program, for --persist: {error}"))
        })?;
        let broker = Broker::started_by(program, [BROKER_ARGUMENT]);
        broker.check().map_err(Error::usage)?;
        Ok(Some(match self.logs_in_anew {
            true => (broker.without_reuse(), keep_for),
            false => (broker, keep_for),
        }))
    }

    pub fn connector(&self, passwords: &Passwords) -> Result<Connector> {
        let words = |via: &String| {
            let words = shlex::split(via).filter(|words| !words.is_empty());
            words.ok_or_else(|| Error::usage("--via needs a command, with its quotes closed"))
        };
        let mut client = Client::default();
        // Offer a prompt only if there is a terminal, because a client with one spends a round trip on
        // the server's list of methods.
        if std::fs::File::open("/dev/tty").is_ok() {
            client = client.prompt(|question| passwords::ask(question).ok());
        }
        client = client.transport(match self.transport {
            None | Some(TransportChoice::Auto) => ssh::Transport::Auto,
            Some(TransportChoice::Ssh2) => ssh::Transport::Ssh2,
            Some(TransportChoice::Openssh) => ssh::Transport::OpenSsh,
        });
        if let Some(path) = &self.ssh_config {
            client = client.config_file(path);
        }
        client = self.ssh_options.iter().fold(client, Client::option);
        if let Some(password) = &passwords.login {
            client = client.password(password.clone());
        }
        let shims = self.shim_dir.as_ref().map(Shims::with_folder).transpose();
        Ok(Connector {
            flags: self.clone(),
            via: self.via.as_ref().map(words).transpose()?,
            client,
            shims: shims.map_err(Error::usage)?,
            sudo_password: passwords.sudo.clone(),
            persistence: self.persistence()?,
        })
    }

    pub fn uses_ssh(&self, targets: &[Target]) -> bool {
        self.via.is_none() && !targets.iter().all(is_local)
    }

    /// Refuses flags that say how to reach other hosts, where the work is only for this machine.
    pub fn check_used(&self, targets: &[Target]) -> Result<()> {
        let flags = [
            ("--via", self.via.is_some()),
            ("--ssh-config", self.ssh_config.is_some()),
            ("--transport", self.transport.is_some()),
            ("--reconnect-timeout", self.reconnect_timeout.is_some()),
        ];
        match flags.iter().find(|(_, given)| *given) {
            Some((flag, _)) if targets.iter().all(is_local) => Err(Error::Usage(format!(
                "{flag} is for reaching other hosts, and the target is this machine; name a host, or leave it out"
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a `--via` that would not reach each target where its name says.
    pub fn check_reaches(&self, targets: &[Target]) -> Result<()> {
        let Some(via) = &self.via else { return Ok(()) };
        if targets.len() > 1 && !via.contains("{host}") {
            return Err(Error::usage(
                "--via would reach one place for every host; put {host} in it",
            ));
        }
        let names_a_login = |target: &&Target| {
            let named = target.name.parse::<Destination>();
            named.is_ok_and(|named| named.user.is_some() || named.port.is_some())
        };
        match targets.iter().find(names_a_login) {
            Some(Target { name, .. }) => Err(Error::Usage(format!(
                "--via would leave out the user or port of {name}; write them in its command, and name only the host"
            ))),
            None => Ok(()),
        }
    }
}

impl Connector {
    pub fn flags(&self) -> &TransportFlags {
        &self.flags
    }

    /// The client that reaches `target`, if SSH does.
    pub fn ssh(&self, target: &Target) -> Option<&Client> {
        self.flags
            .uses_ssh(std::slice::from_ref(target))
            .then_some(&self.client)
    }

    pub fn host(&self, target: &Target) -> Host {
        let Target {
            name, destination, ..
        } = target;
        let mut host = match &self.via {
            _ if is_local(target) => Host::local(),
            Some(words) => Host::via(
                words
                    .iter()
                    .map(|it| it.replace("{host}", &destination.host)),
            ),
            None => Host::ssh_with(&self.client, destination.clone()),
        };
        if let Some(timeout) = self.flags.connect_timeout {
            host = host.connect_timeout(timeout);
        }
        if let Some(lease) = self.flags.lease {
            host = host.lease(lease);
        }
        if let Some(timeout) = self.flags.reconnect_timeout {
            host = host.reconnect_timeout(timeout);
        }
        let first_time = Once::new();
        host = host.on_reconnect(move |cause| {
            first_time.call_once(|| note(&format!("{cause}; reconnecting")));
        });
        if let Some(path) = &self.flags.shim_path {
            host = host.shim_path(path);
        }
        if let Some(shims) = &self.shims {
            host = host.shims(shims.clone());
        }
        if let Some(password) = &self.sudo_password {
            host = host.sudo_password(password.clone());
        }
        if let Some((broker, keep_for)) = &self.persistence {
            host = host.persist(broker, *keep_for);
        }
        host.named(name)
    }
}
