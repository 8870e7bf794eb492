//! Asking a broker for a shim that is already running.

use std::time::SystemTime;

use super::caller::CallerState;
use super::launcher::{Launched, Launcher, Persistence, Route, ShimSource};
use super::startup::{Connected, Greeting};
use crate::broker::{self, Borrow, LentShim, Loan, ShimNote};
use crate::request::Identity;
use crate::ssh::LoginTimes;
use crate::transport::Fingerprint;

impl Launcher {
    /// `None` if there is no broker to be had. The launch then goes on as if none had been wanted.
    pub(super) fn borrow(
        &self,
        host: &str,
        identity: &Identity,
        oldest: SystemTime,
    ) -> Option<(Loan, Option<LentShim>)> {
        let Persistence { broker, keep_for } = self.persistence.as_ref()?;
        let route = self.fingerprint()?;
        if route.is_private {
            tracing::warn!("{host}: nothing is kept, since its settings name an open descriptor");
            return None;
        }
        let mut shim = Fingerprint::default();
        shim.add(identity);
        match &self.shim {
            ShimSource::Started(command) => shim.add(command),
            placed => {
                shim.add(matches!(placed, ShimSource::Cached));
                (self.shims.0.iter()).for_each(|it| shim.add(&it.sha256));
            }
        }
        let wanted = Borrow {
            route: route.digest(),
            shim: shim.digest(),
            known_hosts: route.known_hosts,
            oldest: if broker.reuses {
                oldest
            } else {
                SystemTime::now()
            },
            host: host.into(),
            identity: identity.to_string(),
        };
        let borrowed = broker.borrow(wanted, *keep_for);
        let warn = |error: &_| tracing::warn!("{host}: connecting without the broker: {error}");
        borrowed.inspect_err(warn).ok()
    }

    /// Whether the broker has a shim for this host. It may also be told to `forget` the host.
    pub(crate) fn is_known_to_broker(&self, forget: bool) -> bool {
        (self.fingerprint()).is_some_and(|route| broker::knows(route.digest(), forget))
    }

    /// `None` if the settings can't be read. Connecting will then say why.
    fn fingerprint(&self) -> Option<Fingerprint> {
        let mut fingerprint = Fingerprint::default();
        match &self.route {
            Route::Ssh(client, destination) => {
                return client.fingerprint(destination, self.connect_timeout).ok();
            }
            Route::Via(wrapper) => fingerprint.add_command(wrapper),
            // A local sudo ends with the terminal that it was started from.
            Route::Local | Route::InDaemon => {
                let session = rustix::process::getsid(None).ok();
                fingerprint.add((CallerState::now(), session));
            }
        }
        Some(fingerprint)
    }
}

impl Launched {
    pub(super) fn lent(LentShim { pipe, note }: LentShim, loan: Loan) -> Self {
        let shim = Connected {
            cpu: note.cpu,
            path: note.path,
            printed: note.printed,
        };
        let greeting = Greeting {
            shim,
            nonce: note.nonce,
            following: Vec::new(),
        };
        Self {
            pipe,
            greeting,
            login: note.login,
            idle_since: Some(note.heard_at),
            loan: Some(loan),
        }
    }
}

/// What [`Launched::lent`] will need.
pub(crate) fn note_for_next_controller(
    shim: &Connected,
    nonce: bsup::Nonce,
    login: LoginTimes,
    heard_at: SystemTime,
) -> ShimNote {
    ShimNote {
        nonce,
        cpu: shim.cpu,
        path: shim.path.clone(),
        printed: shim.printed.clone(),
        login,
        heard_at,
    }
}
