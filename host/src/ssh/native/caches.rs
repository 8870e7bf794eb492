//! What a client has read and learnt, and keeps for its later connections.

use std::sync::{Arc, Mutex};

use super::config::Config;
use super::jump::JumpHosts;
use super::kerberos::Ticket;
use super::keyring::KeyStore;
use super::lessons::{Lessons, Topic};
use super::obstacle::Obstacle;
use super::recent::Recent;
use super::resolved::ResolvedHost;
use super::trust::KnownHosts;

/// What all of a client's connections share.
#[derive(Default)]
pub(crate) struct Caches {
    pub(super) config: Mutex<Option<Arc<Config>>>,
    pub(super) known_hosts: KnownHosts,
    pub(super) keys: KeyStore,
    pub(super) ticket: Recent<(), Ticket>,
    pub(super) lessons: Lessons,
    pub(super) jump_hosts: JumpHosts,
}

impl Caches {
    pub(super) fn learn_from(&self, obstacle: &Obstacle, host: &ResolvedHost) {
        if let (Obstacle::NeedsSsh(reason), true) = (obstacle, host.may_use_ssh) {
            self.lessons
                .learn(Topic::NeedsSsh, &host.identity(), reason);
        }
    }
}
