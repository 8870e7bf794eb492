//! Which hosts a request is for, and how they are reached.

use std::collections::HashMap;
use std::sync::Arc;

use bsup_host::targets::{Selection, Target};

use crate::error::Result;
use crate::flags::connect::{Connector, LOCAL, TransportFlags, is_local, local_target};
use crate::flags::passwords::{PasswordFlags, Passwords};
use crate::flags::route;
use crate::request::{Defaults, Keys};
use crate::targets::TargetFlags;

pub struct HostRoute {
    /// The number of the host's queue.
    pub machine: usize,
    pub target: Target,
    /// The number of the connector.
    pub transport: usize,
    pub connector: Arc<Connector>,
    /// What its results say of it.
    pub recorded: route::RecordedRoute,
}

pub struct Routes {
    flags: TargetFlags,
    default_targets: Vec<Target>,
    default_transport: Defaults<TransportFlags>,
    /// Knows the inventory and the exclusions.
    selection: Selection,
    passwords: Passwords,
    connectors: HashMap<TransportFlags, (usize, Arc<Connector>)>,
    machines: HashMap<(String, String), usize>,
}

impl Routes {
    pub fn new(
        flags: TargetFlags,
        transport: Defaults<TransportFlags>,
        passwords: &PasswordFlags,
    ) -> Result<Self> {
        let (selection, default_targets) = flags.select_if_given()?;
        flags.check_retried_routes(&default_targets, &transport)?;
        transport.check_reaches(&default_targets)?;
        let passwords = passwords.obtain()?;
        let connector = Arc::new(transport.connector(&passwords)?);
        let connectors = HashMap::from([((*transport).clone(), (0, connector))]);
        Ok(Self {
            flags,
            default_targets,
            default_transport: transport,
            selection,
            passwords,
            connectors,
            machines: HashMap::new(),
        })
    }

    /// What the history keeps of the command line's route.
    pub fn default_route(&self) -> route::RecordedRoute {
        route::for_history(self.flags.inventory().as_deref(), &self.default_transport)
    }

    /// Takes the keys that choose and reach hosts out of a request.
    pub fn of(&mut self, keys: &mut Keys) -> std::result::Result<Vec<HostRoute>, String> {
        if keys.is_null("host") {
            return Err(
                "host: it is null; name one, or leave the key out to mean every target".into(),
            );
        }
        let only_local = matches!(&self.default_targets[..], [target] if is_local(target));
        let targets = match (keys.text("host")?, keys.switch("local")?) {
            (Some(_), true) => return Err("choose host or local".into()),
            (None, true) => vec![local_target()],
            (Some(name), _) if name == LOCAL && only_local => vec![local_target()],
            (Some(name), _) => vec![self.selection.look_up(&name).map_err(|it| it.to_string())?],
            (None, _) if self.default_targets.is_empty() => {
                return Err(
                    r#"it has no host; add "host" or "local":true, or start batch with targets"#
                        .into(),
                );
            }
            (None, _) => self.default_targets.clone(),
        };
        let transport = self.default_transport.with_keys(keys)?;
        if !self.connectors.contains_key(&transport) {
            let connector = transport
                .connector(&self.passwords)
                .map_err(|it| it.to_string())?;
            let numbered = (self.connectors.len(), connector.into());
            self.connectors.insert(transport.clone(), numbered);
        }
        transport
            .check_reaches(&targets)
            .map_err(|it| it.to_string())?;
        let (number, connector) = &self.connectors[&transport];
        let route = |target: Target| {
            let mut key = (target.name.clone(), target.destination.to_string());
            // Letter case tells no two addresses apart, but it may tell a wrapper's hosts apart.
            if self.default_transport.via.is_none() {
                key = (key.0.to_lowercase(), key.1.to_lowercase());
            }
            let count = self.machines.len();
            HostRoute {
                machine: *self.machines.entry(key).or_insert(count),
                recorded: self.flags.route_of(&target, &transport),
                target,
                transport: *number,
                connector: Arc::clone(connector),
            }
        };
        Ok(targets.into_iter().map(route).collect())
    }
}
