//! Ansible inventories, read as ansible-core reads them.

mod config;
mod connection;
mod graph;
mod host_pattern;
mod ini;
mod json;
mod layer;
mod python;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod vars_folders;
mod yaml;
mod yaml_syntax;

use std::fmt;
use std::path::{Path, PathBuf};

use super::catalog::{Catalog, Variables};
use super::error::{Advice, Result, TargetError};
use super::text_file;
use crate::ssh::Destination;
use config::Config;
use connection::Connection;
use graph::Graph;
use layer::USE_ANSIBLE;
use tree::VAULT;

/// An Ansible inventory in INI, in YAML, or in the JSON of `ansible-inventory --list`.
///
/// Needs the `inventory` feature.
pub struct Inventory {
    path: PathBuf,
    graph: Graph,
    config: Config,
}

impl Inventory {
    /// Reads the file, the `group_vars` and `host_vars` folders beside it and in the working
    /// directory, and the defaults for logins in `ansible.cfg` and Ansible's environment variables.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, Config::find()?)
    }

    fn read_with(path: &Path, config: Config) -> Result<Self> {
        let mut graph = Graph::new();
        read_file(&mut graph, path).map_err(|error| error.in_file(path))?;
        vars_folders::read(&mut graph, path, config.working_folder.as_deref())?;
        graph.finish().map_err(|error| error.in_file(path))?;
        let path = path.to_owned();
        Ok(Self {
            path,
            graph,
            config,
        })
    }

    fn connection(&self, host: &str) -> Option<Connection<'_>> {
        Some(Connection {
            variables: self.graph.connection_variables(host)?,
            config: &self.config,
        })
    }

    /// Completes an error that is the rest of a sentence about `host`.
    fn about(&self, host: &str, error: TargetError) -> TargetError {
        error.after(format_args!("{host} ")).in_file(&self.path)
    }
}

fn read_file(graph: &mut Graph, path: &Path) -> Result<()> {
    if path.is_dir() {
        let message = format!("it is a folder; name a file, or {USE_ANSIBLE}");
        return Err(TargetError::new(message));
    }
    let text = text_file::read(path)?;
    if text.starts_with("#!") || text.starts_with(VAULT) {
        let message = format!("it is a script or a vault; {USE_ANSIBLE}");
        return Err(TargetError::new(message));
    }
    if text.starts_with("```") || text.starts_with("//") {
        let why = "it begins with a Markdown fence or a // comment; remove that";
        return Err(TargetError::new(why));
    }
    match is_yaml(&text) {
        true => yaml_syntax::parse(&text).and_then(|document| yaml::read(graph, &document)),
        false => ini::read(graph, &text),
    }
    .map_err(|error| yaml_syntax::blame_no_break_space(error, &text))
}

/// Judges by the first line that says anything, since a pipe has no name to judge by.
fn is_yaml(text: &str) -> bool {
    let lines = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or(line));
    let mut lines = lines.map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(';'));
    let first = first.unwrap_or_default();
    let before_variables = first.split_whitespace().take_while(|it| !it.contains('='));
    let is_key = |word: &str| word.ends_with(':') && !word.ends_with("::");
    first.starts_with(['{', '-', '%']) || before_variables.into_iter().any(is_key)
}

impl fmt::Debug for Inventory {
    /// Variables may hold passwords, so they are left out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inventory")
            .field("path", &self.path)
            .field("hosts", &self.hosts().len())
            .finish_non_exhaustive()
    }
}

impl Catalog for Inventory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn hosts(&self) -> &[String] {
        self.graph.host_names()
    }

    fn groups(&self) -> &[String] {
        self.graph.group_names()
    }

    fn has_host(&self, name: &str) -> bool {
        self.graph.host(name).is_some()
    }

    fn members(&self, group: &str) -> Option<Vec<&str>> {
        Some(self.graph.members(&[self.graph.group(group)?]))
    }

    fn members_of_any(&self, groups: &[&str]) -> Vec<&str> {
        let groups = groups.iter().filter_map(|group| self.graph.group(group));
        self.graph.members(&groups.collect::<Vec<_>>())
    }

    fn resolve(&self, named: &Destination) -> Result<Destination> {
        let name = &named.host;
        let resolved = match self.connection(name) {
            Some(connection) => connection.destination(named),
            None if self.graph.group(name).is_some() => {
                let error = TargetError::new("is a group; choose it as one");
                Err(error.advise(Advice::ChooseGroup(name.clone())))
            }
            None => Err(TargetError::new(
                "is not in it; add it, or leave the inventory out",
            )),
        };
        resolved.map_err(|error| self.about(name, error))
    }

    fn variables(&self, host: &str) -> Result<Variables> {
        layer::combine(&self.graph.layers(host), self.config.merges_mappings)
            .map_err(|error| self.about(host, error))
    }

    fn notes(&self, chosen: &[&Destination]) -> Vec<String> {
        let mut notes = [None, None];
        for Destination { host, .. } in chosen {
            let found = self.connection(host).map(|it| it.notes());
            for (note, found) in notes.iter_mut().zip(found.unwrap_or_default()) {
                if let (None, Some(found)) = (&note, found) {
                    *note = Some(self.about(host, TargetError::new(found)).to_string());
                }
            }
        }
        notes.into_iter().flatten().collect()
    }
}
