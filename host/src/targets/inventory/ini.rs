//! Ansible's INI format.

use std::collections::HashMap;

use super::graph::{Graph, Id, UNGROUPED};
use super::layer::{Layer, VariableOrigin};
use super::python;
use super::tree::Node;
use crate::targets::error::{Result, TargetError, quoted};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Vars,
    Children,
}

/// A group that has been named, but has no section of hosts or children yet.
struct Undefined {
    line: usize,
    parents: Vec<Id>,
}

struct Reader<'a> {
    graph: &'a mut Graph,
    group: Id,
    section: Section,
    undefined: HashMap<&'a str, Undefined>,
}

pub(super) fn read<'a>(graph: &'a mut Graph, text: &'a str) -> Result<()> {
    let mut reader = Reader {
        graph,
        group: UNGROUPED,
        section: Section::Hosts,
        undefined: HashMap::new(),
    };
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            let read = reader.line(line, number);
            read.map_err(|error| error.on_line(number))?;
        }
    }
    match reader.undefined.iter().min_by_key(|(_, group)| group.line) {
        Some((name, group)) => {
            let message = format!("no section defines the group {}; add one", quoted(name));
            Err(TargetError::new(message).on_line(group.line))
        }
        None => Ok(()),
    }
}

impl<'a> Reader<'a> {
    fn line(&mut self, line: &'a str, number: usize) -> Result<()> {
        if let Some((name, section)) = header(line)? {
            self.begin_section(name, section, number);
            return Ok(());
        }
        match self.section {
            Section::Hosts => {
                let unclosed = || TargetError::new("a quote is never closed; close it");
                let words = python::split_words(line).ok_or_else(unclosed)?;
                let Some((pattern, assignments)) = words.split_first() else {
                    return Ok(());
                };
                if pattern.ends_with(':') {
                    let why = "ends in a colon; add a port, or write the whole file as YAML";
                    return Err(TargetError::new(format!("{} {why}", quoted(pattern))));
                }
                let variables = variables(assignments.iter().map(|word| assignment(word)))?;
                self.graph.add_hosts(self.group, pattern, &variables)?;
            }
            Section::Vars => {
                let trimmed = assignment(line).map(|(name, value)| (name.trim(), value.trim()));
                let layer = Layer::new(VariableOrigin::Group, variables([trimmed])?)?;
                self.graph.add_layer(self.group, layer);
            }
            Section::Children => {
                let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
                if !is_comment(rest) {
                    let why = "is not a group; write one name a line";
                    return Err(TargetError::new(format!("{} {why}", quoted(line))));
                }
                let parent = self.group;
                match self.graph.group(name) {
                    Some(child) => self.graph.add_child(parent, child),
                    None => self.await_definition(name, number).parents.push(parent),
                }
            }
        }
        Ok(())
    }

    fn begin_section(&mut self, name: &'a str, section: Section, number: usize) {
        if section == Section::Vars && self.graph.group(name).is_none() {
            self.await_definition(name, number);
        }
        (self.group, self.section) = (self.graph.add_group(name), section);
        if section != Section::Vars {
            let awaited = self.undefined.remove(name);
            for parent in awaited.into_iter().flat_map(|group| group.parents) {
                self.graph.add_child(parent, self.group);
            }
        }
    }

    fn await_definition(&mut self, name: &'a str, line: usize) -> &mut Undefined {
        let parents = Vec::new();
        let entry = self.undefined.entry(name);
        entry.or_insert(Undefined { line, parents })
    }
}

/// The group and the kind of a line such as `[web:vars]`. A host's line may begin with `[` too.
fn header(line: &str) -> Result<Option<(&str, Section)>> {
    let bracketed = line.strip_prefix('[').and_then(|it| it.split_once(']'));
    let Some((inside, _)) = bracketed.filter(|(_, rest)| is_comment(rest)) else {
        return Ok(None);
    };
    let (name, kind) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let section = match kind {
        _ if name.is_empty() || name.contains(char::is_whitespace) => None,
        "hosts" => Some(Section::Hosts),
        "vars" => Some(Section::Vars),
        "children" => Some(Section::Children),
        _ => None,
    };
    let why = "is not a section; write [group], [group:vars] or [group:children], with no spaces";
    let section = section.ok_or_else(|| TargetError::new(format!("{} {why}", quoted(line))))?;
    Ok(Some((name, section)))
}

/// Whether the rest of a line is empty or a comment.
fn is_comment(rest: &str) -> bool {
    rest.trim_start().chars().next().is_none_or(|c| c == '#')
}

fn assignment(text: &str) -> Result<(&str, &str)> {
    let why = "is not a variable; write name=value";
    let invalid = || TargetError::new(format!("{} {why}", quoted(text)));
    text.split_once('=').ok_or_else(invalid)
}

/// A value is a Python literal if it can be, and text if not.
fn variables<'a>(
    assignments: impl IntoIterator<Item = Result<(&'a str, &'a str)>>,
) -> Result<Node> {
    let assignments = assignments.into_iter().collect::<Result<Vec<_>>>()?;
    let value = |text| python::literal(text).unwrap_or_else(|| Node::text_of(text));
    Node::mapping(
        assignments
            .into_iter()
            .map(|(name, text)| (name, value(text))),
    )
}
