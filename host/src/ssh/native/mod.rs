//! SSH in this process, through libssh2.

mod agent;
mod dial;
mod dialogue;
mod ffi;
mod jump;
mod key_file;
mod keyring;
mod link;
mod login;
mod pipe;
mod relay;
mod wire;

use ssh2::{ErrorCode, MethodType};

use super::blob::Blob;
use super::config::{Config, List, Route, Settings};
use super::deadline::Deadline;
use super::{Client, Destination, Pace, Setback, Transport, system};
use crate::Failure;
use crate::transport::Pipe;
use link::{Link, broken};
use wire::Wire;

pub(super) use jump::JumpHosts;
pub(super) use keyring::KeyFiles;

/// More hops than this are a loop.
const MAX_HOPS: usize = 16;

/// A host that libssh2 can reach, as far as can be told without connecting.
pub(super) struct Plan {
    pub(super) settings: Settings,
    jump: Option<Box<Plan>>,
}

impl Plan {
    pub(super) fn new(
        client: &Client,
        config: &Config,
        destination: &Destination,
        deadline: &Deadline,
    ) -> Result<Self, Setback> {
        Self::for_hop(client, config, (destination, None), deadline, 0)
    }

    fn for_hop(
        client: &Client,
        config: &Config,
        (destination, through): (&Destination, Option<&String>),
        deadline: &Deadline,
        depth: usize,
    ) -> Result<Self, Setback> {
        let settings = config.resolve(destination, through, Some(deadline));
        if settings.is_err() {
            deadline.check("the command of a Match exec")?;
        }
        let settings = settings.map_err(Setback::NeedsSsh)?;
        let shared = &client.shared;
        if shared.known_hosts.has_authority(&settings)? {
            let reason = "known_hosts has a @cert-authority for the host";
            return Err(Setback::NeedsSsh(reason.into()));
        }
        if client.transport == Transport::Auto {
            let security_key = shared.keys.named_security_key(&settings.login)?;
            if let Some(reason) = security_key.or_else(|| settings.prefers_ssh.clone()) {
                return Err(Setback::NeedsSsh(reason));
            }
        }
        let jump = match &settings.route {
            Route::Jump { last, .. } if depth == MAX_HOPS => {
                let message = format!(
                    "ProxyJump goes round in a loop through {last}; give that host \
                     `ProxyJump none` earlier in ssh_config"
                );
                return Err(Failure::new(crate::ErrorKind::Config, message).into());
            }
            Route::Jump { last, before } => {
                let hop = (last, before.as_ref());
                Some(Self::for_hop(client, config, hop, deadline, depth + 1)?.into())
            }
            Route::Direct | Route::Command(_) => None,
        };
        Ok(Self { settings, jump })
    }

    pub(super) fn open(
        &self,
        client: &Client,
        line: &str,
        deadline: &Deadline,
    ) -> Result<Box<dyn Pipe>, Setback> {
        let link = self.log_in(client, deadline)?;
        let pipe = pipe::ChannelPipe::start(link, line, &self.settings.environment, deadline)?;
        Ok(Box::new(pipe))
    }

    fn log_in(&self, client: &Client, deadline: &Deadline) -> Result<Link, Setback> {
        match self.attempt(client, deadline, Pace::Quick) {
            Err(Setback::Hasty) => self.attempt(client, deadline, Pace::Careful),
            result => result,
        }
    }

    fn attempt(&self, client: &Client, deadline: &Deadline, pace: Pace) -> Result<Link, Setback> {
        let (settings, shared) = (&self.settings, &client.shared);
        let records = shared.known_hosts.records(settings, pace)?;
        // ssh applies ConnectTimeout up to the end of the key exchange.
        let sooner = || deadline.within(settings.connect_timeout);
        let wire = match (&self.jump, &settings.route) {
            (Some(jump), _) => {
                shared
                    .jump_hosts
                    .tunnel(&jump.name(), settings, deadline, || {
                        let link = jump.log_in(client, deadline);
                        link.map_err(|setback| setback.at_jump_host(&jump.settings.host))
                    })?
            }
            (None, Route::Command(command)) => {
                let secrets = client.secrets(deadline, settings.login.batch);
                Wire::over(Box::new(system::proxy(command, secrets, deadline)?))
            }
            (None, _) => Wire::socket(dial::dial(settings, &sooner())?, true),
        };
        let mut link = Link::new(wire)?;
        let key = handshake(&mut link, settings, &records.algorithms(), &sooner())?;
        let login = login::Login {
            // Many new hosts queue for the lock on known_hosts.
            trusted: deadline.paused(|| records.verify(&key))?,
            keyring: shared.keys.keyring(&settings.login, deadline)?,
            secrets: client.secrets(deadline, settings.login.batch),
            may_defer: client.transport == Transport::Auto,
            link: &mut link,
            settings,
            deadline,
        };
        login.run(pace)?;
        Ok(link)
    }

    /// Tells jump hosts apart.
    fn name(&self) -> String {
        let Settings {
            user, host, port, ..
        } = &self.settings;
        let way = match (&self.jump, &self.settings.route) {
            (Some(jump), _) => jump.name(),
            (None, Route::Command(command)) => command.clone(),
            (None, _) => String::new(),
        };
        let (trust, keys) = (&self.settings.trust, &self.settings.login.identity_files);
        format!("{user}@{host}:{port} {way:?} {trust:?} {keys:?}")
    }
}

/// Exchanges keys, and returns the host key that the server has proved to hold.
fn handshake(
    link: &mut Link,
    settings: &Settings,
    host_keys: &List,
    deadline: &Deadline,
) -> Result<Blob, Setback> {
    let algorithms = &settings.algorithms;
    for (kind, names) in [
        (MethodType::Kex, &algorithms.kex),
        (MethodType::HostKey, host_keys),
        (MethodType::CryptCs, &algorithms.ciphers),
        (MethodType::CryptSc, &algorithms.ciphers),
        (MethodType::MacCs, &algorithms.macs),
        (MethodType::MacSc, &algorithms.macs),
    ] {
        let preference = link.session.method_pref(kind, &names.join(","));
        preference.map_err(broken)?;
    }
    link.session.set_compress(settings.compression);
    let awaited = "the server's greeting and key exchange";
    match link.complete(deadline, awaited, ssh2::Session::handshake)? {
        Ok(()) => {}
        Err(error)
            if error.code() == ErrorCode::Session(libssh2_sys::LIBSSH2_ERROR_KEX_FAILURE) =>
        {
            let reason = "libssh2 and the server agree on no algorithms";
            return Err(Setback::NeedsSsh(reason.into()));
        }
        Err(error) => return Err(broken(error.message()).into()),
    }
    let session = &link.session;
    let [kex, cipher] = [MethodType::Kex, MethodType::CryptCs].map(|kind| session.methods(kind));
    tracing::debug!(host = settings.host, kex, cipher, "exchanged keys");
    let (key, _) = session.host_key().ok_or_else(|| broken("no host key"))?;
    Ok(Blob(key.to_vec()))
}
