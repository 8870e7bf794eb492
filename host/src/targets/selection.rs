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
    /// By host, in lower case.
    excluded: HashMap<String, Vec<Destination>>,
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
            let mut hosts = self.excluded_expander.expand(item)?;
            let group = self
                .inventory
                .as_ref()
                .and_then(|known| known.members(item));
            hosts.extend(group.into_iter().flatten());
            for host in hosts {
                self.excluded
                    .entry(host.host.to_lowercase())
                    .or_default()
                    .push(host);
            }
        }
        Ok(())
    }

    /// The chosen hosts, each once.
    pub fn targets(&self) -> Result<Vec<Target>> {
        let mut seen = HashSet::new();
        let mut targets = Vec::new();
        for named in &self.named {
            if seen.insert((named.host.to_lowercase(), &named.user, named.port)) {
                targets.extend(self.unless_excluded(named)?);
            }
        }
        Ok(targets)
    }

    /// One host, `[user@]host[:port]`, whether or not it was chosen. An excluded one is an error.
    pub fn look_up(&self, name: &str) -> Result<Target> {
        let named = name.trim().parse().map_err(TargetError::new)?;
        let excluded = || TargetError(format!("{name} is excluded; choose another host"));
        self.unless_excluded(&named)?.ok_or_else(excluded)
    }

    fn unless_excluded(&self, named: &Destination) -> Result<Option<Target>> {
        // This comes first, so that a host which can't be resolved can still be left out.
        if self.excludes(&named.host, named) {
            return Ok(None);
        }
        let destination = match &self.inventory {
            Some(inventory) => inventory.resolve(named)?,
            None => named.clone(),
        };
        let excluded = self.excludes(&named.host, &destination)
            || self.excludes(&destination.host, &destination);
        let name = named.to_string();
        Ok((!excluded).then_some(Target { name, destination }))
    }

    fn excludes(&self, host: &str, login: &Destination) -> bool {
        let mut exclusions = self
            .excluded
            .get(&host.to_lowercase())
            .into_iter()
            .flatten();
        exclusions.any(|excluded| {
            (excluded.user.is_none() || excluded.user == login.user)
                && (excluded.port.is_none() || excluded.port == login.port)
        })
    }

    /// What the user should know about the selection: things they wrote that had no effect.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.inventory.as_ref().and_then(Inventory::note));
        if self.inventory.is_none() && !self.excluded.is_empty() {
            let named: HashSet<_> = self.named.iter().map(|it| it.host.to_lowercase()).collect();
            let unmatched = self.excluded.keys().filter(|host| !named.contains(*host));
            let unmatched = fold(unmatched.map(String::as_str));
            if !unmatched.is_empty() {
                notes.push(format!(
                    "excluding {unmatched} left nothing out; check the spelling"
                ));
            }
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
    }
}
