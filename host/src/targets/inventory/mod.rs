//! Ansible inventories: groups, and each host's address, port, user and key.

mod ini;
mod settings;
#[cfg(test)]
mod tests;
mod tree;
mod vars_folders;
mod yaml;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::pattern::Expander;
use super::{Result, TargetError, quoted, text_file};
use crate::ssh::Destination;
use settings::Settings;

const USE_ANSIBLE: &str = "pass the output of `ansible-inventory --list` instead";

/// How a file or a value that ansible-vault encrypted begins.
const VAULT: &str = "$ANSIBLE_VAULT";

/// The place of the group `all`, which every inventory has.
const ALL: usize = 0;

/// An Ansible inventory in INI, in YAML, or in the JSON of `ansible-inventory --list`.
#[derive(Debug, Default)]
pub struct Inventory {
    path: PathBuf,
    hosts: Table<Member>,
    groups: Table<Group>,
    expander: Expander,
}

#[derive(Debug, Default)]
struct Member {
    groups: Vec<usize>,
    settings: Settings,
}

#[derive(Debug, Default)]
struct Group {
    hosts: Vec<usize>,
    children: Vec<usize>,
    settings: Settings,
}

/// Named entries, in the order of their first mention.
#[derive(Debug, Default)]
struct Table<T> {
    places: HashMap<String, usize>,
    names: Vec<String>,
    entries: Vec<T>,
}

impl<T: Default> Table<T> {
    fn mention(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.names.len());
            self.names.push(name.to_owned());
            self.entries.push(T::default());
            self.names.len() - 1
        })
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }
}

impl Inventory {
    /// Reads the file, and the `group_vars` and `host_vars` folders beside it.
    pub fn read(path: &Path) -> Result<Self> {
        let mut inventory = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        inventory.groups.mention("all");
        inventory.read_file().map_err(|error| error.in_file(path))?;
        inventory.gather_ungrouped();
        vars_folders::read(&mut inventory)?;
        inventory.inherit().map_err(|error| error.in_file(path))?;
        Ok(inventory)
    }

    fn read_file(&mut self) -> Result<()> {
        if self.path.is_dir() {
            return Err(TargetError(format!(
                "it is a folder; name a file, or {USE_ANSIBLE}"
            )));
        }
        let text = text_file::read(&self.path)?;
        if text.starts_with("#!") || text.starts_with(VAULT) {
            return Err(TargetError(format!(
                "it is a script or a vault; {USE_ANSIBLE}"
            )));
        }
        let mut lines = text
            .lines()
            .map(|line| line.split('#').next().unwrap_or(line).trim());
        let first = lines
            .find(|line| !line.is_empty() && !line.starts_with(';'))
            .unwrap_or("");
        let structured = first.starts_with(['{', '-', '%'])
            || first
                .split_whitespace()
                .next()
                .is_some_and(|word| word.ends_with(':'));
        if structured {
            yaml::read(self, &text)
        } else {
            ini::read(self, &text)
        }
    }

    /// Puts the hosts of `pattern` in `group`, and gives them `settings`.
    fn add_hosts(&mut self, group: usize, pattern: &str, settings: &Settings) -> Result<()> {
        for named in self.expander.expand(pattern)? {
            let place = self.hosts.mention(&named.host);
            let host = &mut self.hosts.entries[place];
            host.settings.set_login(&named);
            host.settings.absorb(settings);
            host.groups.push(group);
            self.groups.entries[group].hosts.push(place);
        }
        Ok(())
    }

    fn add_child(&mut self, parent: usize, name: &str) -> usize {
        let child = self.groups.mention(name);
        self.groups.entries[parent].children.push(child);
        child
    }

    fn gather_ungrouped(&mut self) {
        let ungrouped = self.groups.mention("ungrouped");
        self.groups.entries[ungrouped].hosts.clear();
        for (place, host) in self.hosts.entries.iter_mut().enumerate() {
            host.groups
                .retain(|group| ![ALL, ungrouped].contains(group));
            if host.groups.is_empty() {
                host.groups.push(ungrouped);
                self.groups.entries[ungrouped].hosts.push(place);
            }
        }
    }

    /// Hands each group's settings down to its children and hosts, parents first.
    fn inherit(&mut self) -> Result<()> {
        let Table {
            names,
            entries: groups,
            ..
        } = &mut self.groups;
        groups[ALL].children = (1..names.len()).collect();
        let mut unvisited_parents = vec![0; names.len()];
        for &child in groups.iter().flat_map(|group| &group.children) {
            unvisited_parents[child] += 1;
        }
        let mut depths = vec![0; names.len()];
        let mut inherited = vec![Settings::default(); names.len()];
        let mut ready = VecDeque::from_iter((unvisited_parents[ALL] == 0).then_some(ALL));
        while let Some(place) = ready.pop_front() {
            let Group {
                children, settings, ..
            } = &mut groups[place];
            settings.rank_as_group(depths[place], &names[place]);
            settings.absorb(&inherited[place]);
            for &child in children.iter() {
                inherited[child].absorb(settings);
                depths[child] = depths[child].max(depths[place] + 1);
                unvisited_parents[child] -= 1;
                ready.extend((unvisited_parents[child] == 0).then_some(child));
            }
        }
        if let Some(stuck) = unvisited_parents.iter().position(|&parents| parents > 0) {
            let name = quoted(&names[stuck]);
            let why = "is in or below a loop of children; break the loop";
            return Err(TargetError(format!("the group {name} {why}")));
        }
        for host in &mut self.hosts.entries {
            for &group in &host.groups {
                host.settings.absorb(&groups[group].settings);
            }
        }
        Ok(())
    }

    /// The hosts of a group and then those of its children, or `None` if there is no such group.
    pub(super) fn members(&self, group: &str) -> Option<Vec<Destination>> {
        let named = |host: &String| Destination {
            host: host.clone(),
            ..Destination::default()
        };
        let group = self.groups.find(group)?;
        if group == ALL {
            return Some(self.hosts.names.iter().map(named).collect());
        }
        let mut members = Vec::new();
        let mut seen = HashSet::from([group]);
        let mut queue = VecDeque::from([group]);
        while let Some(place) = queue.pop_front() {
            let Group {
                hosts, children, ..
            } = &self.groups.entries[place];
            members.extend(hosts.iter().map(|&host| named(&self.hosts.names[host])));
            queue.extend(children.iter().filter(|&&child| seen.insert(child)));
        }
        Some(members)
    }

    pub(super) fn no_such_group(&self, group: &str) -> TargetError {
        let known = &self.groups.names;
        let more = if known.len() > 30 { ", ..." } else { "" };
        let known = known[..known.len().min(30)].join(", ");
        let known = known.escape_debug();
        let message = format!(
            "it has no group {}; choose from {known}{more}",
            quoted(group)
        );
        TargetError(message).in_file(&self.path)
    }

    /// Where to log in for `named`, whose own user and port come before the inventory's.
    pub(super) fn resolve(&self, named: &Destination) -> Result<Destination> {
        let name = &named.host;
        let resolved = match self.hosts.find(name) {
            Some(place) => self.hosts.entries[place].settings.destination(named),
            None if self.groups.find(name).is_some() => {
                Err(format!("is a group; select it with --group {name}"))
            }
            None => Err("is not in it; add it, or leave the inventory out".into()),
        };
        resolved.map_err(|why| TargetError(format!("{name} {why}")).in_file(&self.path))
    }

    /// What Ansible would use for some of the `chosen` hosts, and we don't. Each kind is told once.
    pub(super) fn notes(&self, chosen: &[&Destination]) -> Vec<String> {
        let places = chosen.iter().filter_map(|it| self.hosts.find(&it.host));
        let notes = [
            Settings::ssh_note,
            Settings::become_note,
            Settings::vault_note,
        ]
        .map(|note| {
            places.clone().find_map(|place| {
                let why = note(&self.hosts.entries[place].settings)?;
                let about_host = TargetError(format!("{} {why}", self.hosts.names[place]));
                Some(about_host.in_file(&self.path).0)
            })
        });
        notes.into_iter().flatten().collect()
    }
}
