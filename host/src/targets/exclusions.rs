//! The hosts that a selection leaves out.

use std::collections::{HashMap, HashSet};

use super::error::Result;
use super::list::ListReader;
use crate::ssh::Destination;

#[derive(Debug, Default)]
pub(super) struct Exclusions {
    pub(super) lists: ListReader,
    /// Each with whether the user wrote it, rather than a group that holds it.
    logins: HashMap<Destination, bool>,
}

impl Exclusions {
    /// Adds a list, which may name the inventory's groups too.
    pub(super) fn add(&mut self, list: &str) -> Result<()> {
        let inventory = self.lists.inventory.clone();
        for item in self.lists.items(list) {
            let members = inventory.as_ref().and_then(|it| it.members(item));
            let is_written = members.is_none();
            let mut hosts = Vec::new();
            if is_written || self.is_in_inventory(item) {
                self.lists.read_item(item, &mut hosts)?;
            }
            hosts.extend(members.into_iter().flatten().map(|host| Destination {
                host: host.to_owned(),
                ..Destination::default()
            }));
            for mut host in hosts {
                // An inventory's `db` and `DB` are two hosts. Any other name has no letter case.
                if !self.is_in_inventory(&host.host) {
                    host.host = host.host.to_lowercase();
                }
                *self.logins.entry(host).or_default() |= is_written;
            }
        }
        Ok(())
    }

    pub(super) fn covers(&self, named: &Destination) -> bool {
        !self.covering(named).is_empty()
    }

    /// The exclusions that the user wrote and that cover none of `hosts`.
    pub(super) fn unused<'a>(&self, hosts: impl Iterator<Item = &'a Destination>) -> Vec<String> {
        let used: HashSet<_> = hosts.flat_map(|named| self.covering(named)).collect();
        let logins = self.logins.iter();
        let unused = logins.filter(|&(login, &is_written)| is_written && !used.contains(login));
        unused.map(|(login, _)| login.to_string()).collect()
    }

    fn is_in_inventory(&self, host: &str) -> bool {
        let inventory = self.lists.inventory.as_ref();
        inventory.is_some_and(|inventory| inventory.has_host(host))
    }

    /// The exclusions that cover `named`: by its name, or by an address that is no other host's name.
    fn covering(&self, named: &Destination) -> Vec<&Destination> {
        let mut found = Vec::new();
        if self.logins.is_empty() {
            return found;
        }
        // A host that can't be resolved can still be left out.
        let inventory = self.lists.inventory.as_ref();
        let resolved = inventory.and_then(|it| it.resolve(named).ok());
        let login = resolved.as_ref().unwrap_or(named);
        let others = [named, login].map(|it| it.host.to_lowercase()).into_iter();
        let others = others.filter(|host| !self.is_in_inventory(host));
        for host in others.chain([named.host.clone()]) {
            let mut key = Destination {
                host,
                ..Destination::default()
            };
            for user in [None, login.user.clone()] {
                key.user = user;
                for port in [None, login.port] {
                    key.port = port;
                    found.extend(self.logins.get_key_value(&key).map(|(key, _)| key));
                }
            }
        }
        found
    }
}
