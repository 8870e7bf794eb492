//! From a destination to a running command, or to the reason that only ssh can get there.
//!
//! sshd penalises a connection that is given up, and more so once a key was offered. So all that
//! can be decided on this machine is decided before connecting, and the rest is remembered.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::config::{Config, Hop, HostConfig, Proxy};
use super::connection::Connection;
use super::dial::dial;
use super::handshake::handshake;
use super::jump::JumpHosts;
use super::kerberos::{self, Ticket};
use super::keyring::{KeyStore, Keyring};
use super::lessons::{Lessons, Topic};
use super::login::Login;
use super::obstacle::Obstacle;
use super::pipe::ChannelPipe;
use super::recent::Recent;
use super::trust::{KnownHosts, Search, Trusted};
use super::wire::Wire;
use crate::ssh::deadline::Deadline;
use crate::ssh::description::{ASKED_FOR, Description, Transport};
use crate::ssh::destination::Destination;
use crate::ssh::secrets::Secrets;
use crate::ssh::system::{self, Installation};
use crate::transport::Pipe;
use crate::{ErrorKind, Failure, lock};

/// More hops than this are a loop.
const MAX_HOPS: usize = 16;

/// What all of a client's connections share.
#[derive(Default)]
pub(in crate::ssh) struct Caches {
    config: Mutex<Option<Arc<Config>>>,
    known_hosts: KnownHosts,
    keys: KeyStore,
    ticket: Recent<(), Ticket>,
    lessons: Lessons,
    jump_hosts: JumpHosts,
}

/// Makes one connection.
pub(in crate::ssh) struct Connector<'a> {
    pub(in crate::ssh) caches: &'a Caches,
    pub(in crate::ssh) installation: &'a Installation,
    pub(in crate::ssh) config_file: Option<&'a Path>,
    pub(in crate::ssh) options: &'a [String],
    pub(in crate::ssh) transport: Transport,
    pub(in crate::ssh) secrets: Secrets<'a>,
    pub(in crate::ssh) deadline: &'a Deadline,
}

/// A host that libssh2 can reach, as far as can be told without connecting.
struct ResolvedHost {
    config: HostConfig,
    keyring: Keyring,
    ticket: Ticket,
    is_jump_host: bool,
    jump_host: Option<Box<ResolvedHost>>,
}

impl ResolvedHost {
    /// Text that differs between any two hosts that are reached or logged in to differently.
    fn identity(&self) -> String {
        let HostConfig {
            user,
            host,
            port,
            trust,
            algorithms,
            ..
        } = &self.config;
        let way = match (&self.jump_host, &self.config.proxy) {
            (Some(jump_host), _) => jump_host.identity(),
            (None, Proxy::Command(command)) => command.clone(),
            (None, _) => String::new(),
        };
        let (keys, methods) = (
            &self.config.login.identity_files,
            &self.config.login.methods,
        );
        format!("{user}@{host}:{port} ({way}) {trust:?} {algorithms:?} {keys:?} {methods:?}")
    }
}

impl Connector<'_> {
    pub(in crate::ssh) fn describe(
        &self,
        destination: &Destination,
    ) -> Result<Description, Obstacle> {
        let config = self.resolve(destination)?.config;
        Ok(Description {
            reason: self.reason(&config),
            host: config.host,
            user: config.user,
            port: config.port,
            proxy: match config.proxy {
                Proxy::None => None,
                Proxy::Command(command) => Some(command),
                Proxy::Jump { last, .. } => Some(last.to_string()),
            },
            identity_files: config.login.identity_files,
            known_hosts_files: [config.trust.user_files, config.trust.global_files].concat(),
            transport: Transport::Ssh2,
        })
    }

    /// Logs in and gives `line` to the login shell.
    pub(in crate::ssh) fn open(
        &self,
        destination: &Destination,
        line: &str,
    ) -> Result<Box<dyn Pipe>, Obstacle> {
        let host = self.resolve(destination)?;
        let reason = self.reason(&host.config);
        tracing::info!("{destination}: using ssh2, because {reason}");
        let connection = self.log_in(&host)?;
        let pipe = ChannelPipe::start(connection, line, &host.config.environment, self.deadline)?;
        Ok(Box::new(pipe))
    }

    /// Why libssh2 is used, and where it falls short of ssh.
    fn reason(&self, config: &HostConfig) -> String {
        let reason = match self.transport {
            Transport::Auto => "it can honour what the host's settings require",
            Transport::Ssh2 | Transport::OpenSsh => ASKED_FOR,
        };
        match config.algorithms.post_quantum_shortfall {
            Some(shortfall) => format!("{reason}, though {shortfall}"),
            None => reason.into(),
        }
    }

    fn resolve(&self, destination: &Destination) -> Result<ResolvedHost, Obstacle> {
        // A file that can't be read is an error on every transport.
        let files = self.config_files()?;
        if self.transport == Transport::OpenSsh {
            return Err(Obstacle::NeedsSsh(ASKED_FOR.into()));
        }
        self.resolve_hop(&files, destination, None, 0)
    }

    fn config_files(&self) -> Result<Arc<Config>, Failure> {
        let mut cached = lock(&self.caches.config);
        if let Some(config) = &*cached {
            return Ok(Arc::clone(config));
        }
        let system_folder = self.installation.system_folder();
        let config = Config::load(self.config_file, self.options, system_folder)?;
        Ok(Arc::clone(cached.insert(config.into())))
    }

    /// `through` stands for `ssh -J`, and `depth` counts the hops from here to the target.
    fn resolve_hop(
        &self,
        files: &Config,
        destination: &Destination,
        through: Option<&String>,
        depth: usize,
    ) -> Result<ResolvedHost, Obstacle> {
        let hop = match depth {
            0 => Hop::Target,
            _ => Hop::JumpHost { through },
        };
        let config = files.resolve(destination, hop, Some(self.deadline));
        if config.is_err() {
            self.deadline.check("the command of a Match exec")?;
        }
        let config = config.map_err(Obstacle::NeedsSsh)?;
        self.caches.known_hosts.check_usable(&config)?;
        let jump_host = match &config.proxy {
            Proxy::Jump { last, .. } if depth == MAX_HOPS => {
                let message = format!(
                    "ProxyJump goes round in a loop through {last}; give that host \
                     `ProxyJump none` earlier in ssh_config"
                );
                return Err(Failure::new(ErrorKind::Config, message).into());
            }
            Proxy::Jump { last, before } => Some(
                self.resolve_hop(files, last, before.as_ref(), depth + 1)?
                    .into(),
            ),
            Proxy::None | Proxy::Command(_) => None,
        };
        let may_use_gssapi =
            self.may_use_ssh() && config.login.methods.contains(&"gssapi-with-mic");
        let host = ResolvedHost {
            keyring: self.caches.keys.keyring(&config, self.deadline)?,
            ticket: match may_use_gssapi {
                true => self.caches.ticket.get((), kerberos::look_for_ticket),
                false => Ticket::Absent,
            },
            is_jump_host: depth > 0,
            config,
            jump_host,
        };
        match self.reason_to_prefer_ssh(&host) {
            Some(reason) => Err(Obstacle::NeedsSsh(reason)),
            None => Ok(host),
        }
    }

    fn may_use_ssh(&self) -> bool {
        self.transport == Transport::Auto && self.installation.program().is_some()
    }

    /// What ssh would do better, for a host that libssh2 could also try.
    fn reason_to_prefer_ssh(&self, host: &ResolvedHost) -> Option<String> {
        if self.transport == Transport::Auto && host.config.ssh_service.is_some() {
            return host.config.ssh_service.clone();
        }
        if !self.may_use_ssh() {
            return None;
        }
        let config = &host.config;
        let reasons = [
            config.algorithms.unmet_policy,
            config.compression.then_some("ssh_config sets Compression"),
            host.keyring.needs_ssh.as_deref(),
            (host.ticket == Ticket::Held).then_some("there is a Kerberos ticket for GSSAPI"),
        ];
        let known = reasons.into_iter().flatten().next().map(Into::into);
        known.or_else(|| {
            let reason = self
                .caches
                .lessons
                .recall(Topic::NeedsSsh, &host.identity())?;
            Some(format!("an earlier connection showed that {reason}"))
        })
    }

    fn log_in(&self, host: &ResolvedHost) -> Result<Connection, Obstacle> {
        let (lessons, identity) = (&self.caches.lessons, host.identity());
        let logged_in = self
            .connect(host, &identity)
            .and_then(|(mut connection, trusted)| {
                let login = Login {
                    connection: &mut connection,
                    config: &host.config,
                    secrets: self.secrets_for(host).for_jump_host(host.is_jump_host),
                    deadline: self.deadline,
                    keyring: host.keyring.clone(),
                    trusted,
                    may_have_ticket: host.ticket != Ticket::Absent,
                    may_use_ssh: self.may_use_ssh(),
                };
                login.run().map(|()| connection)
            });
        if let (Err(Obstacle::NeedsSsh(reason)), true) = (&logged_in, self.may_use_ssh()) {
            lessons.learn(Topic::NeedsSsh, &identity, reason);
        }
        logged_in
    }

    fn secrets_for(&self, host: &ResolvedHost) -> Secrets<'_> {
        self.secrets.in_batch_mode(host.config.login.batch)
    }

    /// Connects, exchanges keys and judges the host's key.
    fn connect(
        &self,
        host: &ResolvedHost,
        identity: &str,
    ) -> Result<(Connection, Trusted), Obstacle> {
        let (config, known_hosts) = (&host.config, &self.caches.known_hosts);
        let (lessons, topic) = (&self.caches.lessons, Topic::SearchAllHashedNames);
        // A ProxyCommand may record the host's key, as FreeIPA's does. So known_hosts is read
        // when ssh reads it: once the proxy is up, and again once the server has shown its key.
        let proxy_may_record = matches!(config.proxy, Proxy::Command(_));
        let mut search = match lessons.recall(topic, identity) {
            Some(_) => Search::Complete,
            None => Search::Quick,
        };
        loop {
            let mut connection = Connection::new(self.wire_to(host)?)?;
            let mut records = known_hosts.records(config, search)?;
            // ssh applies ConnectTimeout up to the end of the key exchange.
            let sooner = self.deadline.within(config.connect_timeout);
            let key = handshake(&mut connection, config, &records.algorithms(), &sooner)?;
            if proxy_may_record {
                known_hosts.check_usable(config)?;
                records = known_hosts.records(config, search)?;
            }
            // Many new hosts queue for the lock on known_hosts.
            if let Some(trusted) = self.deadline.paused(|| records.verify(&key))? {
                return Ok((connection, trusted));
            }
            lessons.learn(
                topic,
                identity,
                "the host's recorded key is of a less usual type",
            );
            search = Search::Complete;
        }
    }

    fn wire_to(&self, host: &ResolvedHost) -> Result<Wire, Obstacle> {
        let (config, deadline) = (&host.config, self.deadline);
        match (&host.jump_host, &config.proxy) {
            (Some(jump_host), _) => {
                let log_in = || {
                    let connection = self.log_in(jump_host);
                    connection.map_err(|obstacle| obstacle.at_jump_host(&jump_host.config.host))
                };
                let jump_hosts = &self.caches.jump_hosts;
                jump_hosts.tunnel(&jump_host.identity(), config, deadline, log_in)
            }
            (None, Proxy::Command(command)) => {
                let secrets = self.secrets_for(host);
                let proxy = system::start_proxy(command, self.installation, secrets, deadline)?;
                Ok(Wire::over(proxy))
            }
            (None, _) => {
                let socket = dial(config, &deadline.within(config.connect_timeout))?;
                Ok(Wire::socket(socket, true))
            }
        }
    }
}
