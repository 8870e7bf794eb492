//! A chosen host.

use std::sync::Arc;

use super::catalog::{Catalog, Variables};
use super::error::Result;
use super::file_name::file_name;
use crate::ssh::Destination;

/// A chosen host.
#[derive(Clone, Debug)]
pub struct Target {
    /// What results call it. It holds no control character. An inventory's name may hold spaces
    /// and slashes, so name files with [`file_name`](Self::file_name).
    pub name: String,
    /// Where to log in.
    pub destination: Destination,
    entry: Option<InventoryEntry>,
}

/// Where a target's variables are. All targets share the one inventory.
#[derive(Clone, Debug)]
struct InventoryEntry {
    inventory: Arc<dyn Catalog>,
    host: String,
}

impl PartialEq for Target {
    /// Targets are equal if their names and destinations are.
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.destination) == (&other.name, &other.destination)
    }
}

impl Eq for Target {}

impl Target {
    /// A host that comes from no inventory.
    pub fn new(name: impl Into<String>, destination: Destination) -> Self {
        Self {
            name: name.into(),
            destination,
            entry: None,
        }
    }

    pub(super) fn from_inventory(
        inventory: &Arc<dyn Catalog>,
        named: &Destination,
    ) -> Result<Self> {
        Ok(Self {
            name: named.to_string(),
            destination: inventory.resolve(named)?,
            entry: Some(InventoryEntry {
                inventory: Arc::clone(inventory),
                host: named.host.clone(),
            }),
        })
    }

    /// The host's variables, as `ansible-inventory --host` prints them. Without an inventory there
    /// are none. They are worked out at each call, so keep them only while you need them.
    ///
    /// A template is left as it was written, and an encrypted value is an object with the one key
    /// `__ansible_vault`. It is an error if they hold more than 4,000,000 values.
    pub fn variables(&self) -> Result<Variables> {
        match &self.entry {
            Some(InventoryEntry { inventory, host }) => inventory.variables(host),
            None => Ok(Variables::new()),
        }
    }

    /// A name for a file or folder that belongs to this host. See [`file_name`].
    pub fn file_name(&self) -> String {
        file_name(&self.name)
    }
}
