//! Gathering hosts from several sources, less exclusions and repeats.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::pattern::{Expander, items};
use super::{Inventory, Result, Target, TargetError, fold, host_file, quoted};
use crate::ssh::Destination;

/// Hosts in the order in which they were first named.
#[derive(Debug, Default)]
pub struct Selection {
    inventory: Option<Inventory>,
    named: Vec<Destination>,
    named_expander: Expander,
    /// With hosts in lower case, and whether each was written out, rather than part of a group.
    excluded: HashMap<Destination, bool>,
    excluded_expander: Expander,
}

impl Selection {
    /// A selection of no hosts.
    pub fn new() -> Self {
        Self::default()
    }

    /// A selection of no hosts, whose names will be looked up in `inventory`.
    pub fn from_inventory(inventory: Inventory) -> Self {
        Self {
            inventory: Some(inventory),
            ..Self::default()
        }
    }

    /// Adds a list such as `web[01-20],deploy@db1:2222`. An empty one is an error.
    pub fn add_list(&mut self, list: &str) -> Result<()> {
        let hosts = self.named_expander.expand(list)?;
        self.add(hosts, || {
            "the list of hosts is empty; is a variable unset?".into()
        })
    }

    /// Adds the hosts of a file kept for pssh, pdsh or clush. One with no hosts is an error.
    pub fn add_host_file(&mut self, path: &Path) -> Result<()> {
        let hosts = host_file::read(path, &mut self.named_expander)?;
        self.add(hosts, || {
            format!("{}: it names no host; write one a line", path.display())
        })
    }

    /// Adds a group of the inventory, with its children. `all` is every host.
    pub fn add_group(&mut self, group: &str) -> Result<()> {
        let Some(inventory) = &self.inventory else {
            return Err(TargetError::new(
                "groups come from an inventory; pass --inventory",
            ));
        };
        let hosts = inventory
            .members(group)
            .ok_or_else(|| inventory.no_such_group(group))?;
        self.add(hosts, || {
            format!("the group {} has no hosts; choose another", quoted(group))
        })
    }

    fn add(&mut self, mut hosts: Vec<Destination>, if_empty: impl Fn() -> String) -> Result<()> {
        if hosts.is_empty() {
            return Err(TargetError(if_empty()));
        }
        self.named.append(&mut hosts);
        Ok(())
    }

    /// Leaves out the hosts of a list, which may name the inventory's groups too.
    ///
    /// `web01` leaves out every login there; `deploy@web01:22` leaves out that one.
    pub fn exclude_list(&mut self, list: &str) -> Result<()> {
        for item in items(list) {
            let written = self.excluded_expander.expand(item)?;
            let group = self.inventory.as_ref().and_then(|it| it.members(item));
            let is_written = group.is_none();
            for mut host in written.into_iter().chain(group.into_iter().flatten()) {
                host.host = host.host.to_lowercase();
                *self.excluded.entry(host).or_default() |= is_written;
            }
        }
        Ok(())
    }

    /// The chosen hosts, each once.
    pub fn targets(&self) -> Result<Vec<Target>> {
        let mut seen = HashMap::new();
        let mut targets = Vec::new();
        for named in &self.named {
            if self.excludes(named) {
                continue;
            }
            match seen.insert((named.host.to_lowercase(), &named.user, named.port), named) {
                None => targets.push(self.target(named)?),
                // To Ansible they are two hosts, and in results they would be one.
                Some(twin) if twin != named && self.inventory.is_some() => {
                    return Err(TargetError(format!(
                        "{twin} and {named} differ only in letter case; rename one, or choose one at a time"
                    )));
                }
                Some(_) => {}
            }
        }
        Ok(targets)
    }

    /// One host, `[user@]host[:port]`, whether or not it was chosen. An excluded one is an error.
    pub fn look_up(&self, name: &str) -> Result<Target> {
        let named = name.trim().parse().map_err(TargetError::new)?;
        if self.excludes(&named) {
            return Err(TargetError(format!(
                "{named} is excluded; choose another host"
            )));
        }
        self.target(&named)
    }

    fn target(&self, named: &Destination) -> Result<Target> {
        let destination = match &self.inventory {
            Some(inventory) => inventory.resolve(named)?,
            None => named.clone(),
        };
        let name = named.to_string();
        Ok(Target { name, destination })
    }

    fn excludes(&self, named: &Destination) -> bool {
        !self.exclusions_of(named).is_empty()
    }

    /// The exclusions that cover `named`, by its name or by its address in the inventory.
    fn exclusions_of(&self, named: &Destination) -> Vec<&Destination> {
        let mut found = Vec::new();
        if self.excluded.is_empty() {
            return found;
        }
        // A host that can't be resolved can still be left out.
        let resolved = self
            .inventory
            .as_ref()
            .and_then(|it| it.resolve(named).ok());
        let login = resolved.as_ref().unwrap_or(named);
        for host in [Some(named), resolved.as_ref()].into_iter().flatten() {
            let mut key = Destination {
                host: host.host.to_lowercase(),
                ..Destination::default()
            };
            for user in [None, login.user.clone()] {
                key.user = user;
                for port in [None, login.port] {
                    key.port = port;
                    found.extend(self.excluded.get_key_value(&key).map(|(key, _)| key));
                }
            }
        }
        found
    }

    /// What the user should know about the selection: things they wrote that had no effect.
    pub fn notes(&self) -> Vec<String> {
        let (mut used, mut chosen) = (HashSet::new(), Vec::new());
        for named in &self.named {
            let exclusions = self.exclusions_of(named);
            chosen.extend(exclusions.is_empty().then_some(named));
            used.extend(exclusions);
        }
        let inventory = self.inventory.as_ref();
        let mut notes = inventory.map_or(Vec::new(), |it| it.notes(&chosen));
        let unused = self.excluded.iter();
        let unused = unused.filter(|&(host, &written)| written && !used.contains(host));
        let unused: Vec<_> = unused.map(|(host, _)| host.to_string()).collect();
        if !unused.is_empty() {
            notes.push(format!(
                "excluding {} left nothing out; check the spelling",
                fold(unused.iter().map(String::as_str))
            ));
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(list: &str, excluded: &str) -> (String, Vec<String>) {
        let mut selection = Selection::new();
        selection.exclude_list(excluded).unwrap();
        selection.add_list(list).unwrap();
        let targets = selection.targets().unwrap();
        let names: Vec<_> = targets.into_iter().map(|target| target.name).collect();
        (names.join(" "), selection.notes())
    }

    #[test]
    fn a_host_named_twice_is_chosen_once_in_its_first_place() {
        assert_eq!(select("b,a[1-2],B,a1,b:2222", "").0, "b a1 a2 b:2222");
    }

    #[test]
    fn an_exclusion_is_as_narrow_as_it_is_written() {
        let list = "a,me@a:22,b:1,b:2,me@c,you@c";
        assert_eq!(select(list, "A,b:1,you@c"), ("b:2 me@c".into(), vec![]));
    }

    #[test]
    fn an_exclusion_that_matches_nothing_is_noted() {
        let (names, notes) = select("web[01-02]", "web1");
        assert_eq!(names, "web01 web02");
        assert!(notes[0].contains("excluding web1 left nothing out"));
        let (names, notes) = select("a,b", "me@a,b:22");
        assert_eq!(names, "a b");
        assert!(notes[0].contains("excluding b:22,me@a left nothing out"));
    }
}
