//! Ansible's YAML format, and the JSON of `ansible-inventory --list`, which lists what YAML nests.

use super::settings::{Settings, Source};
use super::tree::{self, Node, Value};
use super::{Inventory, Result, USE_ANSIBLE, quoted};

pub(super) fn read(inventory: &mut Inventory, text: &str) -> Result<()> {
    for document in tree::parse(text)? {
        let mut meta = Vec::new();
        for (name, body) in document.entries()? {
            match name.name()? {
                "_meta" => meta = body.entries()?,
                "plugin" if matches!(body.value, Value::Text(_)) => {
                    return Err(name.error(format!("it configures a plugin; {USE_ANSIBLE}")));
                }
                name => {
                    let group = inventory.groups.mention(name);
                    read_group(inventory, group, body)?;
                }
            }
        }
        for (_, hosts) in meta
            .iter()
            .filter(|(key, _)| key.text() == Some("hostvars"))
        {
            for (name, variables) in hosts.entries()? {
                if let Some(place) = inventory.hosts.find(name.name()?) {
                    let settings = &mut inventory.hosts.entries[place].settings;
                    read_variables(settings, Source::Host, variables)?;
                }
            }
        }
    }
    Ok(())
}

fn read_group(inventory: &mut Inventory, group: usize, body: &Node) -> Result<()> {
    if matches!(body.value, Value::List(_)) {
        return read_hosts(inventory, group, body);
    }
    for (key, value) in body.entries()? {
        match key.name()? {
            "hosts" => read_hosts(inventory, group, value)?,
            "vars" => {
                let settings = &mut inventory.groups.entries[group].settings;
                read_variables(settings, Source::Group, value)?;
            }
            "children" => {
                for (name, body) in named(value)? {
                    let child = inventory.add_child(group, name.name()?);
                    body.map_or(Ok(()), |body| read_group(inventory, child, body))?;
                }
            }
            other => {
                let why = "is not hosts, children or vars; check its indentation";
                return Err(key.error(format!("{} {why}", quoted(other))));
            }
        }
    }
    Ok(())
}

fn read_hosts(inventory: &mut Inventory, group: usize, hosts: &Node) -> Result<()> {
    for (pattern, variables) in named(hosts)? {
        let mut settings = Settings::default();
        if let Some(variables) = variables {
            read_variables(&mut settings, Source::Host, variables)?;
        }
        let added = inventory.add_hosts(group, pattern.name()?, &settings);
        added.map_err(|error| error.on_line(pattern.line))?;
    }
    Ok(())
}

/// Names, given as one alone, as a list, or as a mapping that has a body for each.
fn named(node: &Node) -> Result<Vec<(&Node, Option<&Node>)>> {
    Ok(match &node.value {
        Value::Text(_) => vec![(node, None)],
        Value::List(names) => names.iter().map(|name| (name, None)).collect(),
        Value::Null | Value::Map(_) => {
            let entries = node.entries()?.into_iter();
            entries.map(|(name, body)| (name, Some(body))).collect()
        }
    })
}

pub(super) fn read_variables(settings: &mut Settings, source: Source, node: &Node) -> Result<()> {
    for (name, value) in node.entries()? {
        if let Some(name) = name.text() {
            // YAML reads a template that lacks its quotes as a mapping.
            settings.set(source, name, value.text().unwrap_or("{{ ... }}"));
        }
    }
    Ok(())
}
