//! Ansible's YAML format, and the JSON of `ansible-inventory --list`, which lists what YAML nests.

use super::graph::{Graph, Id};
use super::layer::{Layer, USE_ANSIBLE, VariableOrigin};
use super::tree::{Node, Value};
use crate::targets::error::{Result, quoted};

pub(super) fn read(graph: &mut Graph, document: &Node) -> Result<()> {
    let entries = document.entries()?;
    let meta = entries.iter().find(|(key, _)| key.text() == Some("_meta"));
    graph.is_listing = meta.is_some();
    for (name, body) in &entries {
        match name.name()? {
            "_meta" => {}
            "plugin" if body.text().is_some() => {
                return Err(name.error(format!("it configures a plugin; {USE_ANSIBLE}")));
            }
            name => _ = read_group(graph, name, body)?,
        }
    }
    for (key, hosts) in meta.map_or(Ok(Vec::new()), |(_, meta)| meta.entries())? {
        if key.text() == Some("hostvars") {
            for (name, variables) in hosts.entries()? {
                if let Some(host) = graph.host(name.name()?) {
                    graph.add_layer(host, Layer::new(VariableOrigin::Host, variables.clone())?);
                }
            }
        }
    }
    Ok(())
}

fn read_group(graph: &mut Graph, name: &str, body: &Node) -> Result<Id> {
    let group = graph.add_group(name);
    if matches!(body.value, Value::List(_)) {
        return read_hosts(graph, group, body).map(|()| group);
    }
    for (key, value) in body.entries()? {
        match key.name()? {
            "hosts" => read_hosts(graph, group, value)?,
            "vars" => graph.add_layer(group, Layer::new(VariableOrigin::Group, value.clone())?),
            "children" => {
                for (name, body) in named(value)? {
                    let child = read_group(graph, name.name()?, body.unwrap_or(&Node::NULL))?;
                    graph.add_child(group, child);
                }
            }
            other => {
                let why = "is not hosts, children or vars; check its indentation";
                return Err(key.error(format!("{} {why}", quoted(other))));
            }
        }
    }
    Ok(group)
}

fn read_hosts(graph: &mut Graph, group: Id, hosts: &Node) -> Result<()> {
    for (key, variables) in named(hosts)? {
        let name = key.name()?;
        // This fails with the line of the variables, which the steps below would hide.
        variables.map(Node::entries).transpose()?;
        let added = match variables {
            // Ansible has already taken the ranges and ports out of the names that it lists.
            None if graph.is_listing => graph.add_host(group, name).map(drop),
            _ => graph.add_hosts(group, name, variables.unwrap_or(&Node::NULL)),
        };
        added.map_err(|error| key.locate(error))?;
    }
    Ok(())
}

/// Names, given as one alone, as a list, or as a mapping that has a body for each.
fn named(node: &Node) -> Result<Vec<(&Node, Option<&Node>)>> {
    Ok(match &node.value {
        Value::Text(_) | Value::Plain(_) => vec![(node, None)],
        Value::List(names) => names.iter().map(|name| (name, None)).collect(),
        Value::Typed(_) | Value::Map(_) => {
            let entries = node.entries()?.into_iter();
            entries.map(|(name, body)| (name, Some(body))).collect()
        }
    })
}
