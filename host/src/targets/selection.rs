//! Gathering hosts from several sources, less exclusions and repeats.

mod any_host;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::catalog::Catalog;
use super::error::{Advice, Result, TargetError, quoted};
use super::exclusions::Exclusions;
use super::fold::fold;
use super::host_file;
use super::limit::{Limit, Matches, Scope};
use super::list::ListReader;
use super::target::Target;
use crate::ssh::Destination;

/// Hosts in the order in which they were first named.
#[derive(Debug, Default)]
pub struct Selection {
    inventory: Option<Arc<dyn Catalog>>,
    lists: ListReader,
    named: Vec<(Destination, NamedBy)>,
    exclusions: Exclusions,
    limits: Vec<Limit>,
    /// What the limits match. It is worked out on first need, and forgotten at each change.
    matches: OnceLock<Result<Matches>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum NamedBy {
    Name,
    Group,
}

impl Selection {
    /// A selection of no hosts.
    pub fn new() -> Self {
        Self::default()
    }

    /// A selection of no hosts, whose names will be looked up in `inventory`.
    ///
    /// Needs the `inventory` feature.
    #[cfg(feature = "inventory")]
    pub fn from_inventory(inventory: super::inventory::Inventory) -> Self {
        let mut selection = Self::new();
        selection.inventory = Some(Arc::new(inventory));
        selection.lists.inventory = selection.inventory.clone();
        selection.exclusions.lists.inventory = selection.inventory.clone();
        selection
    }

    /// Adds a list such as `web[01-20],deploy@db1:2222`. An empty one is an error.
    pub fn add_list(&mut self, list: &str) -> Result<()> {
        let hosts = self.lists.read(list)?;
        self.add(hosts, NamedBy::Name, || {
            "the list of hosts is empty; is a variable unset?".into()
        })
    }

    /// Adds one host by its [`Target::name`], which is never split and holds no ranges.
    pub fn add_name(&mut self, name: &str) -> Result<()> {
        let host = self.lists.read_name(name)?;
        self.add(vec![host], NamedBy::Name, String::new)
    }

    /// Adds the hosts of a file kept for pssh, pdsh or clush. One with no hosts is an error.
    pub fn add_host_file(&mut self, path: &Path) -> Result<()> {
        let hosts = host_file::read(path, &mut self.lists)?;
        self.add(hosts, NamedBy::Name, || {
            format!("{}: it names no host; write one a line", path.display())
        })
    }

    /// Adds a group of the inventory, with its children. `all` is every host.
    pub fn add_group(&mut self, group: &str) -> Result<()> {
        let Some(inventory) = self.inventory.as_deref() else {
            let error = TargetError::new("groups come from an inventory; give one");
            return Err(error.advise(Advice::ReadAsInventory));
        };
        let members = match group {
            "all" => inventory.hosts().iter().map(String::as_str).collect(),
            _ => (inventory.members(group)).ok_or_else(|| no_such_group(inventory, group))?,
        };
        let hosts = members.into_iter().map(|host| Destination {
            host: host.to_owned(),
            ..Destination::default()
        });
        self.add(hosts.collect(), NamedBy::Group, || {
            format!("the group {} has no hosts; choose another", quoted(group))
        })
    }

    fn add(
        &mut self,
        hosts: Vec<Destination>,
        by: NamedBy,
        if_empty: impl Fn() -> String,
    ) -> Result<()> {
        if hosts.is_empty() {
            return Err(TargetError::new(if_empty()));
        }
        self.named.extend(hosts.into_iter().map(|host| (host, by)));
        self.matches.take();
        Ok(())
    }

    /// Leaves out the hosts of a list, which may name the inventory's groups too.
    ///
    /// `web01` leaves out every login there; `deploy@web01:22` leaves out that one.
    pub fn exclude_list(&mut self, list: &str) -> Result<()> {
        self.exclusions.add(list)
    }

    /// Keeps only the hosts that match a pattern of Ansible's, whenever they were added.
    ///
    /// Terms are joined by `:` or `,`. A term is a host, a group, a wildcard such as `web0*`, or
    /// `~` and a regular expression. `&` before it intersects, `!` leaves out, and `[0]` or `[1:3]`
    /// after it picks by position. `@FILE` stands for the terms in a file, one a line.
    ///
    /// ```
    /// let mut selection = bsup_host::targets::Selection::new();
    /// selection.add_list("web[01-20],db1")?;
    /// selection.limit("web0*:!web03")?;
    /// assert_eq!(selection.targets()?.len(), 8);
    /// # Ok::<(), bsup_host::targets::TargetError>(())
    /// ```
    pub fn limit(&mut self, pattern: &str) -> Result<()> {
        self.limits
            .push(Limit::parse(pattern, self.inventory.as_deref())?);
        self.matches.take();
        Ok(())
    }

    /// The chosen hosts, each once.
    ///
    /// It is an error if the limits match none of the hosts, or if every host that was added by
    /// name is in a group that was added too: such names were meant as a limit.
    pub fn targets(&self) -> Result<Vec<Target>> {
        self.refuse_names_that_add_nothing()?;
        let within_limits = self.within_limits()?;
        if within_limits.is_empty() && !self.named.is_empty() {
            let patterns: Vec<_> = self.limits.iter().map(|it| quoted(&it.written)).collect();
            return Err(TargetError::new(format!(
                "the limit {} leaves no host; check its spelling",
                patterns.join(" with ")
            )));
        }
        let mut seen = HashSet::with_capacity(within_limits.len());
        let mut chosen = Vec::with_capacity(within_limits.len());
        for named in within_limits {
            // Only an inventory's names have letter case.
            let host = match self.inventory {
                Some(_) => named.host.clone(),
                None => named.host.to_lowercase(),
            };
            if seen.insert((host, &named.user, named.port)) && !self.exclusions.covers(named) {
                chosen.push(self.target(named)?);
            }
        }
        Ok(chosen)
    }

    /// One host, `[user@]host[:port]`, whether or not it was chosen. One that is excluded or outside
    /// the limits is an error.
    pub fn look_up(&self, name: &str) -> Result<Target> {
        let named = self.lists.read_name(name)?;
        let refusal = |why| TargetError::new(format!("{named} is {why}; choose another host"));
        if self.exclusions.covers(&named) {
            return Err(refusal("excluded"));
        }
        let target = self.target(&named)?;
        let alone = || Scope::of_list([&named]).matches(&self.limits);
        // Without an inventory, the limits have so far been tried only on the hosts that were added.
        let is_within = self.matches()?.contains(&named.host)
            || (self.inventory.is_none() && alone().is_ok_and(|it| it.contains(&named.host)));
        is_within
            .then_some(target)
            .ok_or_else(|| refusal("outside the limit"))
    }

    /// What the user should know about the selection: things they wrote that had no effect.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(inventory) = &self.inventory {
            let mut chosen = self.within_limits().unwrap_or_default();
            chosen.retain(|named| !self.exclusions.covers(named));
            notes = inventory.notes(&chosen);
        }
        let unused = self.exclusions.unused(self.all_named());
        if !unused.is_empty() {
            notes.push(format!(
                "excluding {} left nothing out; check the spelling",
                fold(unused.iter().map(String::as_str))
            ));
        }
        let unmatched = self.matches().into_iter().flat_map(|it| &it.unmatched);
        notes.extend(unmatched.map(|term| {
            let term = quoted(term);
            format!("{term} in the limit matches no host; check the spelling")
        }));
        notes
    }

    fn all_named(&self) -> impl Iterator<Item = &Destination> {
        self.named.iter().map(|(named, _)| named)
    }

    fn matches(&self) -> Result<&Matches> {
        let matches = self.matches.get_or_init(|| match &self.inventory {
            _ if self.limits.is_empty() => Ok(Matches::default()),
            Some(inventory) => Scope::Inventory(&**inventory).matches(&self.limits),
            None => Scope::of_list(self.all_named()).matches(&self.limits),
        });
        matches.as_ref().map_err(Clone::clone)
    }

    fn within_limits(&self) -> Result<Vec<&Destination>> {
        let matches = self.matches()?;
        let within = self.all_named().filter(|it| matches.contains(&it.host));
        Ok(within.collect())
    }

    fn refuse_names_that_add_nothing(&self) -> Result<()> {
        let hosts = |wanted| {
            let named = self.named.iter().filter(move |(_, by)| *by == wanted);
            named.map(|(named, _)| named.host.as_str())
        };
        if hosts(NamedBy::Name).next().is_none() {
            return Ok(());
        }
        let members: HashSet<_> = hosts(NamedBy::Group).collect();
        if !hosts(NamedBy::Name).all(|host| members.contains(host)) {
            return Ok(());
        }
        let error = TargetError::new(format!(
            "naming {} adds nothing to the chosen groups, and would not narrow them; leave the groups out, or use a limit",
            quoted(&fold(hosts(NamedBy::Name)))
        ));
        Err(error.advise(Advice::Limit))
    }

    fn target(&self, named: &Destination) -> Result<Target> {
        match &self.inventory {
            Some(inventory) => Target::from_inventory(inventory, named),
            None => Ok(Target::new(named.to_string(), named.clone())),
        }
    }
}

fn no_such_group(inventory: &dyn Catalog, group: &str) -> TargetError {
    let known = inventory.groups();
    let more = if known.len() > 30 { ", ..." } else { "" };
    let known = known[..known.len().min(30)].join(", ");
    let message = format!(
        "it has no group {}; choose from {}{more}",
        quoted(group),
        known.escape_debug()
    );
    TargetError::new(message).in_file(inventory.path())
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

    #[test]
    fn a_limit_narrows_a_list_by_its_hosts_in_any_letter_case() {
        let limited = |pattern| {
            let mut selection = Selection::new();
            selection.limit(pattern)?;
            selection.add_list("web[08-11],me@db:2222")?;
            let targets = selection.targets()?;
            Ok::<_, TargetError>(fold(targets.iter().map(|target| target.name.as_str())))
        };
        assert_eq!(limited("web0*").unwrap(), "web[08-09]");
        assert_eq!(limited("db,web*,!WEB1?").unwrap(), "me@db:2222,web[08-09]");
        assert_eq!(limited("all[1:2]").unwrap(), "web[09-10]");
        for (pattern, cause) in [
            ("", "is a variable unset?"),
            ("!", "names nothing"),
            ("wbe*", "leaves no host"),
            ("~web(", "not a regular expression"),
            ("all[9]", "has only 5 hosts"),
        ] {
            let message = limited(pattern).unwrap_err().to_string();
            assert!(message.contains(cause), "{pattern}: {message}");
        }
    }

    #[test]
    fn a_limit_covers_hosts_that_are_looked_up_and_its_typos_are_noted() {
        let mut selection = Selection::new();
        selection.add_list("web1").unwrap();
        selection.limit("web*:!wbe2").unwrap();
        assert!(selection.look_up("web7").is_ok());
        let message = selection.look_up("db").unwrap_err().to_string();
        assert!(message.contains("outside the limit"), "{message}");
        assert!(selection.notes()[0].contains("\"wbe2\" in the limit matches no host"));
    }
}
