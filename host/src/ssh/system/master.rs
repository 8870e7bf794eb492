//! An ssh that lets a host's other identities use its connection.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use crate::transport::{Carrier, Sharing, runtime_folder};

/// Keeps ssh from being a master, whatever ssh_config says.
pub(super) const NO_MASTER: &str = "-oControlMaster=no";

/// It runs the first identity's shim, and exits with the last that it carries.
pub(in crate::ssh) struct Master {
    control_path: String,
    process: Weak<Carrier>,
}

/// What an ssh is to be started with, for its part in sharing a connection.
pub(super) struct Role {
    pub(super) options: Vec<String>,
    pub(super) sharing: Sharing,
}

impl Master {
    /// `None` if there is no safe place for its socket.
    pub(super) fn new() -> Option<(Self, Role)> {
        let name = format!("{:016x}", RandomState::new().hash_one(()));
        let socket = runtime_folder::prepare().ok()?.join(name);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
        let socket = socket.to_str().filter(|it| it.chars().all(is_plain))?;
        let control_path = format!("-oControlPath={socket}");
        let process = Carrier::new(socket.into());
        let options = ["-oControlMaster=yes", "-oControlPersist=no", &control_path];
        let master = Self {
            control_path: control_path.clone(),
            process: Arc::downgrade(&process),
        };
        let role = Role {
            options: options.map(Into::into).into(),
            sharing: Sharing::Carries(process),
        };
        Some((master, role))
    }

    /// `None` once the master has gone.
    pub(super) fn rider(&self) -> Option<Role> {
        // If the master turns it away, ssh would log in by itself. This proxy makes it fail instead.
        let options = [NO_MASTER, "-oProxyCommand=false", &self.control_path];
        Some(Role {
            options: options.map(Into::into).into(),
            sharing: Sharing::Rides(self.process.upgrade()?),
        })
    }
}

impl Role {
    /// It carries nobody, and uses a master of the user's own unless it `avoids_master`.
    pub(super) fn alone(avoids_master: bool) -> Self {
        let options = [NO_MASTER].into_iter();
        let options = options.chain(avoids_master.then_some("-oControlPath=none"));
        Self {
            options: options.map(Into::into).collect(),
            sharing: Sharing::Alone,
        }
    }
}
