//! A host's connections: one for each identity, replaced when it should no longer be trusted.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use crate::driver::{HostSettings, Link};
use crate::launch::CallerState;
use crate::request::Identity;

#[derive(Default)]
pub(super) struct Links {
    /// On this machine, each with the state of the process that its shim inherits.
    current: HashMap<Identity, (Arc<Link>, Option<CallerState>)>,
    /// Those that have been replaced, and last only as long as their runs.
    replaced: Vec<Weak<Link>>,
}

impl Links {
    pub(super) fn get(&mut self, settings: &Arc<HostSettings>, identity: &Identity) -> Arc<Link> {
        let inherits = settings.launcher.is_local() && !settings.timing.connects_once;
        let caller = inherits.then(CallerState::now);
        match self.current.get(identity) {
            Some((link, state)) if *state == caller && !link.is_too_old() => Arc::clone(link),
            _ => {
                let link = Arc::new(Link::new(Arc::clone(settings), identity.clone()));
                let old = self
                    .current
                    .insert(identity.clone(), (Arc::clone(&link), caller));
                self.replaced.retain(|link| link.strong_count() > 0);
                self.replaced
                    .extend(old.map(|(old, _)| Arc::downgrade(&old)));
                link
            }
        }
    }

    /// Takes an identity's link out of use, unless it has runs.
    pub(super) fn remove_idle(&mut self, identity: &Identity) -> Option<Arc<Link>> {
        self.current
            .get(identity)
            .filter(|(link, _)| link.is_idle())?;
        self.current.remove(identity).map(|(link, _)| link)
    }

    pub(super) fn into_all(self) -> Vec<Arc<Link>> {
        let replaced = self.replaced.iter().filter_map(Weak::upgrade);
        self.current
            .into_values()
            .map(|(link, _)| link)
            .chain(replaced)
            .collect()
    }
}
