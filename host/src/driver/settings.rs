//! How a host is reached, and how patient we are with it.

use std::sync::Arc;
use std::time::Duration;

use crate::launch::{Launcher, Route};
use crate::report::Failure;

type Observer = dyn Fn(&Failure) + Send + Sync;

#[derive(Clone)]
pub(crate) struct HostSettings {
    pub(crate) name: String,
    pub(crate) launcher: Launcher,
    pub(crate) timing: Timing,
    /// Is told why a connection is being opened again under its runs.
    pub(crate) on_reconnect: Option<Arc<Observer>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) lease: Option<Duration>,
    pub(crate) reconnect_timeout: Duration,
    pub(crate) slot_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_age: Duration,
    /// The shim lasts as long as its first connection. No other takes its place, and it keeps no
    /// receipts.
    pub(crate) connects_once: bool,
}

impl HostSettings {
    pub(crate) fn new(name: String, route: Route) -> Self {
        let remote = !route.is_local();
        let timing = Timing {
            lease: remote.then_some(Duration::from_secs(60)),
            reconnect_timeout: Duration::from_secs(if remote { 5 * 60 } else { 0 }),
            slot_timeout: Duration::from_secs(10 * 60),
            idle_timeout: Duration::from_secs(5 * 60),
            max_age: Duration::from_secs(60 * 60),
            connects_once: false,
        };
        Self {
            name,
            launcher: Launcher::new(route),
            timing,
            on_reconnect: None,
        }
    }

    /// Whether runs outlast their connection by default.
    pub(crate) fn runs_go_on(&self) -> bool {
        !self.launcher.is_local() && !self.timing.connects_once
    }

    /// How long we try to come back to runs after losing their connection.
    pub(crate) fn return_within(&self) -> Duration {
        match self.runs_go_on() {
            true => self.timing.reconnect_timeout,
            false => Duration::ZERO,
        }
    }
}
