//! A host that libssh2 can reach, as far as can be told without connecting.

use serde::{Deserialize, Serialize};

use super::config::{HostConfig, Proxy};
use super::kerberos::Ticket;
use super::keyring::Keyring;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResolvedHost {
    pub(super) config: HostConfig,
    /// A broker reads the keys for itself.
    #[serde(skip)]
    pub(super) keyring: Keyring,
    pub(super) ticket: Ticket,
    /// The system's ssh can take over, if it has a way in that we lack.
    pub(super) may_use_ssh: bool,
    pub(super) is_jump_host: bool,
    pub(super) jump_host: Option<Box<ResolvedHost>>,
}

impl ResolvedHost {
    /// Text that differs between any two hosts that are reached or logged in to differently.
    pub(super) fn identity(&self) -> String {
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

    /// The one host on the way that this machine connects to itself.
    pub(super) fn first_hop(&self) -> &Self {
        self.jump_host.as_deref().map_or(self, Self::first_hop)
    }
}
