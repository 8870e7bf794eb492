//! What a selection needs of an inventory. The trait lets the rest build without that feature.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::path::Path;

use super::error::Result;
use crate::ssh::Destination;

/// A host's inventory variables, by name.
pub type Variables = serde_json::Map<String, serde_json::Value>;

pub(super) trait Catalog: Debug + Send + Sync + RefUnwindSafe {
    /// The file that messages name.
    fn path(&self) -> &Path;

    /// Every host, in the order of its first mention.
    fn hosts(&self) -> &[String];

    /// Every group, likewise.
    fn groups(&self) -> &[String];

    fn has_host(&self, name: &str) -> bool;

    /// The hosts of a group and then those of its children, or `None` if there is no such group.
    fn members(&self, group: &str) -> Option<Vec<&str>>;

    /// The hosts that are in any of `groups`, each once.
    fn members_of_any(&self, groups: &[&str]) -> Vec<&str>;

    /// Where to log in for `named`, whose own user and port come before the inventory's.
    fn resolve(&self, named: &Destination) -> Result<Destination>;

    fn variables(&self, host: &str) -> Result<Variables>;

    /// What Ansible would use for some of the `chosen` hosts, and we don't. Each kind is told once.
    fn notes(&self, chosen: &[&Destination]) -> Vec<String>;
}
