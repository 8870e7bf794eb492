//! An inventory's hosts and groups, and the variables that each one inherits.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::host_pattern;
use super::layer::{ConnectionVariables, Layer, Rank, VariableOrigin};
use super::tree::Node;
use crate::targets::error::{Result, TargetError, quoted};
use crate::targets::ranges::{Expander, not_a_host};

/// A host's or a group's place in its table.
pub(super) type Id = usize;

pub(super) const ALL: Id = 0;
pub(super) const UNGROUPED: Id = 1;

#[derive(Default)]
pub(super) struct Graph {
    hosts: Table<Host>,
    groups: Table<Group>,
    expander: Expander,
    /// It is the output of `ansible-inventory --list`, so Ansible has worked out every name and value.
    pub(super) is_listing: bool,
}

#[derive(Default)]
struct Host {
    groups: Vec<Id>,
    layers: Vec<Arc<Layer>>,
}

#[derive(Default)]
struct Group {
    hosts: Vec<Id>,
    children: Vec<Id>,
    parents: Vec<Id>,
    layers: Vec<Arc<Layer>>,
    /// Its place in the order of precedence.
    rank: usize,
    /// Its own and its ancestors'.
    connection: ConnectionVariables,
}

/// Named entries, in the order of their first mention.
#[derive(Default)]
struct Table<T> {
    ids: HashMap<String, Id>,
    names: Vec<String>,
    entries: Vec<T>,
}

impl<T: Default> Table<T> {
    fn find_or_add(&mut self, name: &str) -> Id {
        self.find(name).unwrap_or_else(|| {
            self.ids.insert(name.to_owned(), self.names.len());
            self.names.push(name.to_owned());
            self.entries.push(T::default());
            self.names.len() - 1
        })
    }

    fn find(&self, name: &str) -> Option<Id> {
        self.ids.get(name).copied()
    }
}

/// Building.
impl Graph {
    pub(super) fn new() -> Self {
        let mut graph = Self::default();
        graph.add_group("all");
        graph.add_group("ungrouped");
        graph.add_child(ALL, UNGROUPED);
        graph
    }

    pub(super) fn add_group(&mut self, name: &str) -> Id {
        self.groups.find_or_add(name)
    }

    pub(super) fn add_child(&mut self, parent: Id, child: Id) {
        self.groups.entries[parent].children.push(child);
        self.groups.entries[child].parents.push(parent);
    }

    /// Puts the hosts of a pattern such as `web[01:20]:2222` in `group`, and gives them `variables`.
    pub(super) fn add_hosts(&mut self, group: Id, pattern: &str, variables: &Node) -> Result<()> {
        let (names, port) = host_pattern::expand(pattern, &mut self.expander)?;
        let layer = |source, mapping: &Node| {
            let layer = (!mapping.is_empty()).then(|| Layer::new(source, mapping.clone()));
            layer.transpose()
        };
        let port = port.map(|port| Node::mapping([("ansible_port", Node::typed(port))]));
        let port = layer(
            VariableOrigin::Host,
            &port.transpose()?.unwrap_or(Node::NULL),
        )?;
        let own = layer(VariableOrigin::Host, variables)?;
        for name in names {
            let is_new = self.host(&name).is_none();
            let host = self.add_host(group, &name)?;
            let layers = &mut self.hosts.entries[host].layers;
            // Ansible takes a port from a pattern only where the host is first mentioned.
            layers.extend(port.clone().filter(|_| is_new));
            match self.groups.find(&name) {
                None => layers.extend(own.clone()),
                // Ansible gives the variables to a group of the same name, if there is one by now.
                Some(namesake) => {
                    let layers = &mut self.groups.entries[namesake].layers;
                    layers.extend(layer(VariableOrigin::Group, variables)?);
                }
            }
        }
        Ok(())
    }

    /// Puts the host of exactly this name in `group`.
    pub(super) fn add_host(&mut self, group: Id, name: &str) -> Result<Id> {
        // Names are printed as they are.
        if !(1..=255).contains(&name.len()) || name.contains(char::is_control) {
            let why = "a name has 1 to 255 bytes, and no control character";
            return Err(not_a_host(name, why));
        }
        let host = self.hosts.find_or_add(name);
        self.hosts.entries[host].groups.push(group);
        self.groups.entries[group].hosts.push(host);
        Ok(host)
    }

    /// Gives variables to a group or to a host, as the layer's source says.
    pub(super) fn add_layer(&mut self, owner: Id, layer: Arc<Layer>) {
        match layer.source {
            VariableOrigin::Group | VariableOrigin::AllVars(_) | VariableOrigin::GroupVars(_) => {
                &mut self.groups.entries[owner].layers
            }
            VariableOrigin::Host | VariableOrigin::HostVars(_) => {
                &mut self.hosts.entries[owner].layers
            }
        }
        .push(layer);
    }

    /// Completes `all` and `ungrouped`, ranks the groups and hands their variables down.
    pub(super) fn finish(&mut self) -> Result<()> {
        for group in UNGROUPED..self.groups.names.len() {
            if self.groups.entries[group].parents.is_empty() {
                self.add_child(ALL, group);
            }
        }
        self.gather_ungrouped();
        let parents_first = self.parents_first()?;
        self.rank_groups(&parents_first);
        let groups = &mut self.groups.entries;
        for id in parents_first {
            let group = &groups[id];
            let mut connection = ConnectionVariables::default();
            for &parent in &group.parents {
                connection.inherit(&groups[parent].connection);
            }
            ranked(&group.layers, group.rank).for_each(|(rank, it)| connection.add_layer(rank, it));
            groups[id].connection = connection;
        }
        Ok(())
    }

    fn gather_ungrouped(&mut self) {
        let ungrouped = &mut self.groups.entries[UNGROUPED].hosts;
        for (id, host) in self.hosts.entries.iter_mut().enumerate() {
            host.groups
                .retain(|group| ![ALL, UNGROUPED].contains(group));
            if host.groups.is_empty() {
                host.groups.push(UNGROUPED);
                ungrouped.push(id);
            }
        }
        ungrouped.retain(|&host| self.hosts.entries[host].groups == [UNGROUPED]);
    }

    /// Every group, each after all of its parents.
    fn parents_first(&self) -> Result<Vec<Id>> {
        let groups = &self.groups.entries;
        let mut parents_left: Vec<_> = groups.iter().map(|group| group.parents.len()).collect();
        let mut ready = VecDeque::from_iter((parents_left[ALL] == 0).then_some(ALL));
        let mut order = Vec::new();
        while let Some(group) = ready.pop_front() {
            order.push(group);
            for &child in &groups[group].children {
                parents_left[child] -= 1;
                ready.extend((parents_left[child] == 0).then_some(child));
            }
        }
        match parents_left.iter().position(|&parents| parents > 0) {
            Some(stuck) => Err(TargetError::new(format!(
                "the group {} is in or below a loop of children; break the loop",
                quoted(&self.groups.names[stuck])
            ))),
            None => Ok(order),
        }
    }

    fn rank_groups(&mut self, parents_first: &[Id]) {
        let Table { names, entries, .. } = &mut self.groups;
        let mut depths = vec![0_usize; names.len()];
        for &group in parents_first {
            let below_parents = entries[group].parents.iter().map(|&it| depths[it] + 1);
            depths[group] = below_parents.max().unwrap_or(0);
        }
        let mut weakest_first = parents_first.to_vec();
        weakest_first.sort_by_cached_key(|&group| {
            let mut latest_first = entries[group].layers.iter().rev();
            let priority = latest_first.find_map(|layer| layer.group_priority);
            (depths[group], priority.unwrap_or(1), &names[group])
        });
        for (rank, group) in weakest_first.into_iter().enumerate() {
            entries[group].rank = rank;
        }
    }
}

/// Asking.
impl Graph {
    pub(super) fn host_names(&self) -> &[String] {
        &self.hosts.names
    }

    pub(super) fn group_names(&self) -> &[String] {
        &self.groups.names
    }

    pub(super) fn host(&self, name: &str) -> Option<Id> {
        self.hosts.find(name)
    }

    pub(super) fn group(&self, name: &str) -> Option<Id> {
        self.groups.find(name)
    }

    /// The hosts of `groups` and then those of their children, each once.
    pub(super) fn members(&self, groups: &[Id]) -> Vec<&str> {
        let mut seen = HashSet::new();
        let groups = self.reachable(groups, |group| &group.children);
        let hosts = groups.into_iter().flat_map(|group| &group.hosts);
        let hosts = hosts.filter(|&&host| seen.insert(host));
        hosts.map(|&host| &*self.hosts.names[host]).collect()
    }

    pub(super) fn connection_variables(&self, host: &str) -> Option<ConnectionVariables> {
        let host = &self.hosts.entries[self.host(host)?];
        let mut variables = ConnectionVariables::default();
        for &group in &host.groups {
            variables.inherit(&self.groups.entries[group].connection);
        }
        ranked(&host.layers, 0).for_each(|(rank, layer)| variables.add_layer(rank, layer));
        Some(variables)
    }

    /// All the variables that apply to a host, weakest first.
    pub(super) fn layers(&self, host: &str) -> Vec<&Layer> {
        let Some(host) = self.host(host).map(|host| &self.hosts.entries[host]) else {
            return Vec::new();
        };
        let groups = self.reachable(&host.groups, |group| &group.parents);
        let inherited = groups.iter().flat_map(|it| ranked(&it.layers, it.rank));
        let mut layers: Vec<_> = inherited.chain(ranked(&host.layers, 0)).collect();
        layers.sort_by_key(|&(rank, _)| rank);
        layers.into_iter().map(|(_, layer)| layer).collect()
    }

    /// The groups in `start` and all that `next` leads to from them, nearest first and each once.
    fn reachable(&self, start: &[Id], next: impl Fn(&Group) -> &[Id]) -> Vec<&Group> {
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        let mut queue = VecDeque::from_iter(start);
        while let Some(&id) = queue.pop_front() {
            if seen.insert(id) {
                found.push(&self.groups.entries[id]);
                queue.extend(next(&self.groups.entries[id]));
            }
        }
        found
    }
}

fn ranked(layers: &[Arc<Layer>], group: usize) -> impl Iterator<Item = (Rank, &Layer)> {
    layers.iter().map(move |layer| {
        let source = layer.source;
        (Rank { source, group }, &**layer)
    })
}
