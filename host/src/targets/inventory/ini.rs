//! Ansible's INI format, in which a host's line is words as a shell would split them.

use std::collections::HashSet;

use super::settings::{Settings, Source};
use super::{ALL, Inventory, Result, TargetError, quoted};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Vars,
    Children,
}

pub(super) fn read(inventory: &mut Inventory, text: &str) -> Result<()> {
    let (mut group, mut section) = (ALL, Section::Hosts);
    let mut defined = HashSet::from([ALL, inventory.groups.mention("ungrouped")]);
    let mut references = Vec::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let here = |error: TargetError| error.on_line(number);
        let uncommented = line.split('#').next().unwrap_or(line).trim_end();
        if let Some((name, kind)) = header(uncommented) {
            (group, section) = (inventory.groups.mention(name), kind);
            match section {
                Section::Vars => references.push((group, number)),
                Section::Hosts | Section::Children => _ = defined.insert(group),
            }
            continue;
        }
        match section {
            Section::Hosts => host_line(inventory, group, line).map_err(here)?,
            Section::Children => references.push((inventory.add_child(group, uncommented), number)),
            Section::Vars => {
                let (name, value) = assignment(line).map_err(here)?;
                let settings = &mut inventory.groups.entries[group].settings;
                settings.set(Source::Group, name, &literal(value));
            }
        }
    }
    match references
        .iter()
        .find(|(group, _)| !defined.contains(group))
    {
        Some(&(group, number)) => {
            let name = quoted(&inventory.groups.names[group]);
            let message = format!("no section defines the group {name}; add one");
            Err(TargetError(message).on_line(number))
        }
        None => Ok(()),
    }
}

fn header(line: &str) -> Option<(&str, Section)> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let (name, kind) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let section = match kind.trim() {
        "hosts" => Section::Hosts,
        "vars" => Section::Vars,
        "children" => Section::Children,
        _ => return None,
    };
    Some((name.trim(), section))
}

fn host_line(inventory: &mut Inventory, group: usize, line: &str) -> Result<()> {
    let unclosed = || TargetError::new("a quote is never closed; close it");
    let words = shlex::split(line).ok_or_else(unclosed)?;
    let Some((pattern, variables)) = words.split_first() else {
        return Ok(());
    };
    let mut settings = Settings::default();
    for variable in variables {
        let (name, value) = assignment(variable)?;
        settings.set(Source::Host, name, &literal(value));
    }
    inventory.add_hosts(group, pattern, &settings)
}

fn assignment(text: &str) -> Result<(&str, &str)> {
    let found = text
        .split_once('=')
        .map(|(name, value)| (name.trim(), value.trim()));
    found.ok_or_else(|| {
        TargetError(format!(
            "{} is not a variable; write name=value",
            quoted(text)
        ))
    })
}

/// Ansible reads a value as Python if it can, which drops quotes and a comment, and has `None`.
fn literal(value: &str) -> String {
    let python = value.starts_with(|c: char| c.is_ascii_digit() || "'\"".contains(c));
    match shlex::split(value).as_deref() {
        Some([word]) if python => word.clone(),
        _ if value == "None" => String::new(),
        _ => value.to_owned(),
    }
}
