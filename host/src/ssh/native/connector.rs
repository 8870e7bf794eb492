//! From a destination to a host that libssh2 can reach, or to the reason that only ssh can.
//!
//! sshd penalises a connection that is given up, and more so once a key was offered. So all that
//! can be decided on this machine is decided before connecting, and the rest is remembered.

use std::path::Path;
use std::sync::Arc;

use super::caches::Caches;
use super::config::{Config, Hop, HostConfig, Proxy};
use super::delegated::Delegate;
use super::dial::dial;
use super::establish::{Establisher, FirstHop};
use super::kerberos::{self, Ticket};
use super::lessons::Topic;
use super::obstacle::Obstacle;
use super::resolved::ResolvedHost;
use crate::ssh::deadline::Deadline;
use crate::ssh::description::{ASKED_FOR, Description, Transport};
use crate::ssh::destination::Destination;
use crate::ssh::login_slot::{Opened, Reuse};
use crate::ssh::secrets::Secrets;
use crate::ssh::system::{self, Installation};
use crate::transport::Fingerprint;
use crate::wait::blocking;
use crate::{ErrorKind, Failure, lock};

/// More hops than this are a loop.
const MAX_HOPS: usize = 16;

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

    /// Gives `line` to a login shell. With a `broker`, the connection is in that process.
    pub(in crate::ssh) async fn open(
        &self,
        destination: &Destination,
        line: &str,
        reuse: Reuse<'_>,
        broker: Option<&dyn Delegate>,
    ) -> Result<Opened, Obstacle> {
        let host = self.resolve(destination)?;
        let reason = self.reason(&host.config);
        tracing::info!("{destination}: using ssh2, because {reason}");
        let establisher = Establisher {
            caches: self.caches,
            secrets: self.secrets,
            deadline: self.deadline,
            reach_first_hop: &|| Box::pin(self.reach(&host.first_hop().config)),
        };
        match broker.map(|broker| blocking(establisher.open_by(broker, &host, line))) {
            Some(Ok(opened)) => return opened,
            Some(Err(error)) => tracing::info!(%error, "logging in without the broker"),
            None => {}
        }
        establisher.open(&host, line, reuse).await
    }

    async fn reach(&self, config: &HostConfig) -> Result<FirstHop, Failure> {
        let Proxy::Command(command) = &config.proxy else {
            let sooner = self.deadline.within(config.connect_timeout);
            return dial(config, &sooner).await.map(FirstHop::Tcp);
        };
        let secrets = self.secrets.in_batch_mode(config.login.batch);
        let proxy = system::start_proxy(command, self.installation, secrets, self.deadline);
        proxy.map(FirstHop::ProxyCommand)
    }

    /// The fingerprint of every hop to a host, whichever transport would carry it.
    pub(in crate::ssh) fn fingerprint(
        &self,
        destination: &Destination,
    ) -> Result<Fingerprint, Obstacle> {
        let (files, mut fingerprint) = (self.config_files()?, Fingerprint::default());
        let mut add = |destination: &Destination, hop: Hop| {
            let added = files.add_hop(&mut fingerprint, destination, hop, self.deadline);
            added.map_err(Obstacle::NeedsSsh)
        };
        let mut proxy = add(destination, Hop::Target)?;
        // A loop of jump hosts is an error when the host is reached.
        for _ in 0..MAX_HOPS {
            if let Proxy::Jump { last, before } = &proxy {
                let through = before.as_ref();
                proxy = add(last, Hop::JumpHost { through })?;
            }
        }
        Ok(fingerprint)
    }

    pub(in crate::ssh) fn names_no_master(&self) -> bool {
        self.config_files().is_ok_and(|it| it.names_no_master())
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
            may_use_ssh: self.may_use_ssh(),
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
}
