//! Variables that were written in one place, and which of two values wins.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use super::tree::{Node, VAULT};
use crate::targets::catalog::Variables;
use crate::targets::error::{Result, TargetError};

pub(super) const USE_ANSIBLE: &str = "pass the output of `ansible-inventory --list` instead";

/// The most that one host's variables may weigh, as [`Node::size`] counts.
const MAX_SIZE: usize = 4_000_000;

/// Where variables were written, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum VariableOrigin {
    Group,
    /// `group_vars/all`.
    AllVars(Folder),
    GroupVars(Folder),
    Host,
    HostVars(Folder),
}

/// Where `group_vars` and `host_vars` are, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Folder {
    BesideInventory,
    Working,
}

/// Ansible's order of precedence. The greater wins, and of two equals the later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) source: VariableOrigin,
    /// The group's place among all groups by depth, priority and name. For a host it is 0.
    pub(super) group: usize,
}

/// Variables that were written in one place. Every host that they apply to shares them.
pub(super) struct Layer {
    pub(super) source: VariableOrigin,
    mapping: Node,
    /// Those that say how to connect, which every chosen host needs.
    connection: Vec<(Arc<str>, Option<Arc<str>>)>,
    pub(super) group_priority: Option<i64>,
}

impl Layer {
    pub(super) fn new(source: VariableOrigin, mapping: Node) -> Result<Arc<Self>> {
        let (mut connection, mut group_priority) = (Vec::new(), None);
        for (name, value) in mapping.entries()? {
            match name.text() {
                Some(name) if is_priority(source, name) => {
                    let number = value.as_word().and_then(|word| word.trim().parse().ok());
                    let invalid = || value.error(format!("{name} is no number; write one"));
                    group_priority = Some(number.ok_or_else(invalid)?);
                }
                Some(name) if is_about_connection(name) => {
                    connection.push((name.into(), value.as_word()));
                }
                _ => {}
            }
        }
        Ok(Arc::new(Self {
            source,
            mapping,
            connection,
            group_priority,
        }))
    }

    /// Stands for an encrypted file of variables, whose path it keeps under the name [`VAULT`].
    pub(super) fn vault(source: VariableOrigin, path: &Path) -> Arc<Self> {
        Arc::new(Self {
            source,
            mapping: Node::NULL,
            connection: vec![(VAULT.into(), Some(path.to_string_lossy().into()))],
            group_priority: None,
        })
    }
}

/// In `group_vars` the name has no effect, and is an ordinary variable.
fn is_priority(source: VariableOrigin, name: &str) -> bool {
    source == VariableOrigin::Group && name == "ansible_group_priority"
}

fn is_about_connection(name: &str) -> bool {
    let plugins = ["ansible_ssh_", "ansible_paramiko_", "ansible_libssh_"];
    let mut prefixes = plugins.into_iter().chain(["ansible_", "bsup_"]);
    let setting = prefixes.find_map(|prefix| name.strip_prefix(prefix));
    let known = "args become common_args connection executable extra_args host ignore_ssh_args \
                 ignore_vault port private_key_file proxy_command user";
    setting.is_some_and(|setting| known.split(' ').any(|it| it == setting))
}

/// The winning value of each variable that says how to connect. A null wins like any other value.
#[derive(Clone, Default)]
pub(super) struct ConnectionVariables(Vec<Winner>);

#[derive(Clone)]
struct Winner {
    name: Arc<str>,
    rank: Rank,
    value: Option<Arc<str>>,
}

impl ConnectionVariables {
    pub(super) fn add_layer(&mut self, rank: Rank, layer: &Layer) {
        for (name, value) in layer.connection.iter().cloned() {
            self.offer(Winner { name, rank, value });
        }
    }

    pub(super) fn inherit(&mut self, other: &Self) {
        other.0.iter().for_each(|it| self.offer(it.clone()));
    }

    fn offer(&mut self, new: Winner) {
        match self.0.iter_mut().find(|old| old.name == new.name) {
            Some(old) if old.rank > new.rank => {}
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }

    /// The value of the variable whose name is `prefix` and then `setting`, unless it is null.
    pub(super) fn get(&self, prefix: &str, setting: &str) -> Option<&str> {
        let is_it = |it: &&Winner| it.name.strip_prefix(prefix) == Some(setting);
        self.0.iter().find(is_it)?.value.as_deref()
    }
}

/// The variables of `layers`, which come weakest first. An error is the rest of a sentence.
pub(super) fn combine(layers: &[&Layer], merges_mappings: bool) -> Result<Variables> {
    let sizes = layers.iter().map(|layer| layer.mapping.size());
    if sizes.fold(0, usize::saturating_add) > MAX_SIZE {
        return Err(TargetError::new(format!(
            "has variables that hold over {MAX_SIZE} values, aliases included; simplify them"
        )));
    }
    let mut variables = Variables::new();
    for layer in layers {
        let mut stronger = layer.mapping.to_object()?;
        stronger.retain(|name, _| !is_priority(layer.source, name));
        overlay(&mut variables, stronger, merges_mappings);
    }
    Ok(variables)
}

fn overlay(variables: &mut Variables, stronger: Variables, merges_mappings: bool) {
    for (name, value) in stronger {
        match (variables.get_mut(&name), value) {
            (Some(Json::Object(old)), Json::Object(new)) if merges_mappings => {
                overlay(old, new, true);
            }
            (_, value) => _ = variables.insert(name, value),
        }
    }
}
