//! YAML and JSON as a tree that keeps order and line numbers, and leaves scalars as written.
//!
//! The library's own loader copies every alias and recurses, so a small file could exhaust it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::{Result, TargetError, VAULT};

const MAX_DEPTH: usize = 200;
const MAX_NODES: usize = 50_000_000;

#[derive(Clone)]
pub(super) struct Node {
    pub(super) line: usize,
    pub(super) value: Value,
    /// How many nodes this would hold, and how deep, with its aliases written out.
    size: usize,
    depth: usize,
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Keys and values in turn.
    Map(Rc<[Node]>),
}

impl Node {
    fn new(line: usize, value: Value) -> Result<Self> {
        let children = match &value {
            Value::List(children) | Value::Map(children) => &children[..],
            Value::Null | Value::Text(_) => &[],
        };
        let size = children
            .iter()
            .map(|child| child.size)
            .fold(1, usize::saturating_add);
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if size > MAX_NODES || depth > MAX_DEPTH {
            return Err(too_large(line));
        }
        Ok(Self {
            line,
            value,
            size,
            depth,
        })
    }

    pub(super) fn error(&self, message: impl ToString) -> TargetError {
        TargetError::new(message).on_line(self.line)
    }

    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Null => Some(""),
            Value::Text(text) => Some(text),
            // How ansible-inventory writes a string that came from a plugin, and an encrypted one.
            Value::Map(pair) => match &pair[..] {
                [key, value] if key.text() == Some("__ansible_unsafe") => value.text(),
                [key, _] if key.text() == Some("__ansible_vault") => Some(VAULT),
                _ => None,
            },
            Value::List(_) => None,
        }
    }

    pub(super) fn name(&self) -> Result<&str> {
        self.text()
            .ok_or_else(|| self.error("expected a name here; put it in quotes"))
    }

    /// A mapping's entries. Of two with one key the later counts, and those of `<<` come first.
    pub(super) fn entries(&self) -> Result<Vec<(&Node, &Node)>> {
        let pairs = match &self.value {
            Value::Null => return Ok(Vec::new()),
            Value::Map(pairs) => pairs.chunks_exact(2),
            _ => return Err(self.error("expected `name: value` lines here; is a colon missing?")),
        };
        let (mut merged, mut own) = (Vec::new(), Vec::new());
        for pair in pairs {
            match (pair[0].text(), &pair[1].value) {
                (Some("<<"), Value::List(maps)) => {
                    for map in maps.iter().rev() {
                        merged.extend(map.entries()?);
                    }
                }
                (Some("<<"), _) => merged.extend(pair[1].entries()?),
                _ => own.push((&pair[0], &pair[1])),
            }
        }
        let mut seen = HashSet::new();
        let latest_first = merged.into_iter().chain(own).rev();
        let unique = latest_first.filter(|(key, _)| key.text().is_none_or(|key| seen.insert(key)));
        let mut entries: Vec<_> = unique.collect();
        entries.reverse();
        Ok(entries)
    }
}

fn too_large(line: usize) -> TargetError {
    let limits = format!("deeper than {MAX_DEPTH} levels or holds over {MAX_NODES} values");
    TargetError(format!("it nests {limits}, aliases included; simplify it")).on_line(line)
}

/// The documents of a file.
pub(super) fn parse(text: &str) -> Result<Vec<Node>> {
    let mut parser = Parser::new_from_str(text);
    let mut anchors = HashMap::<usize, Node>::new();
    let mut siblings = Vec::new();
    let mut open = Vec::new();
    loop {
        let (event, mark) = parser.next_token().map_err(|error| {
            let message = format!("it is not valid YAML or JSON: {}; correct it", error.info());
            TargetError(message).on_line(error.marker().line())
        })?;
        let line = mark.line();
        let (anchor, node) = match event {
            Event::StreamEnd => return Ok(siblings),
            Event::Scalar(text, style, anchor, _) => {
                let null = ["", "~", "null", "Null", "NULL"].contains(&text.as_str());
                let null = null && style == TScalarStyle::Plain;
                let value = if null {
                    Value::Null
                } else {
                    Value::Text(text.into())
                };
                (anchor, Node::new(line, value)?)
            }
            Event::Alias(anchor) => {
                let circular =
                    || TargetError::new("an alias is inside its anchor; move it out").on_line(line);
                (0, anchors.get(&anchor).ok_or_else(circular)?.clone())
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err(too_large(line));
                }
                open.push((anchor, line, std::mem::take(&mut siblings)));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some((anchor, line, outer)) = open.pop() else {
                    continue;
                };
                let children = std::mem::replace(&mut siblings, outer).into();
                let kind = if event == Event::MappingEnd {
                    Value::Map
                } else {
                    Value::List
                };
                (anchor, Node::new(line, kind(children))?)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        siblings.push(node);
    }
}
