//! The settings of a launch, and what it yields.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use secrecy::SecretString;

use super::shims::Shims;
use super::startup::Greeting;
use crate::broker::{Broker, Loan};
use crate::report::{ErrorKind, Failure};
use crate::ssh::{self, LoginSlot, LoginTimes};
use crate::transport::Pipe;

/// How the target is reached.
#[derive(Clone)]
pub(crate) enum Route {
    Local,
    InDaemon,
    Ssh(ssh::Client, ssh::Destination),
    Via(Vec<OsString>),
}

impl Route {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local | Self::InDaemon)
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local | Self::InDaemon => f.write_str("local"),
            Self::Ssh(_, destination) => destination.fmt(f),
            Self::Via(words) => f.write_str(&words.join(" ".as_ref()).to_string_lossy()),
        }
    }
}

#[derive(Clone)]
pub(crate) enum ShimSource {
    /// It runs from memory on this machine. Elsewhere it is placed on first use, and cached.
    Placed,
    /// It is cached in a file, even on this machine.
    Cached,
    /// This command starts it.
    Started(Vec<OsString>),
}

type ExplainStart = dyn Fn(&str) -> Failure + Send + Sync;

#[derive(Clone)]
pub(crate) struct Launcher {
    pub(super) route: Route,
    pub(crate) shim: ShimSource,
    pub(crate) shims: Shims,
    pub(crate) sudo_password: Option<SecretString>,
    pub(crate) connect_timeout: Duration,
    pub(crate) elevate_timeout: Duration,
    /// Makes the failure of a shim's command that printed something and ended, in place of ours.
    pub(crate) explain_start: Option<Arc<ExplainStart>>,
    pub(crate) persistence: Option<Persistence>,
    /// The login that this host's identities share.
    pub(crate) login: Arc<LoginSlot>,
}

/// Where idle shims go, and for how long.
#[derive(Clone)]
pub(crate) struct Persistence {
    pub(crate) broker: Broker,
    pub(crate) keep_for: Duration,
}

/// What one launch may use, and how patient it is.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// It joins no login that was made before this time.
    pub(crate) oldest_login: SystemTime,
    /// Without this, it only adds a channel to a libssh2 login that is open.
    pub(crate) may_log_in: bool,
    pub(crate) may_use_broker: bool,
    /// When a lost connection is being replaced, no stage may take longer than this.
    pub(crate) hurry: Option<Duration>,
}

/// A pipe to a shim that has started.
pub(crate) struct Launched {
    pub(crate) pipe: Box<dyn Pipe>,
    pub(crate) greeting: Greeting,
    /// `took` is the time from nothing to this shim.
    pub(crate) login: LoginTimes,
    /// For a shim that has had a controller before: when that last heard from it.
    pub(crate) idle_since: Option<SystemTime>,
    pub(crate) loan: Option<Loan>,
}

pub(crate) fn cancelled() -> Failure {
    Failure::new(ErrorKind::Cancelled, "the caller closed the connection")
}

impl Launcher {
    /// Has the next login be a real one, even where an SSH master or a broker listens.
    pub(crate) fn avoid_master(&mut self) {
        self.persistence = None;
        if let Route::Ssh(client, _) = &mut self.route {
            client.avoid_master();
        }
    }

    pub(crate) fn new(route: Route) -> Self {
        Self {
            route,
            shim: ShimSource::Placed,
            shims: Shims::default(),
            sudo_password: None,
            connect_timeout: Duration::from_secs(15),
            elevate_timeout: Duration::from_secs(20),
            explain_start: None,
            persistence: None,
            login: Arc::default(),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.route.is_local()
    }

    /// Where commands run, for reports.
    pub(crate) fn destination(&self) -> String {
        self.route.to_string()
    }
}
