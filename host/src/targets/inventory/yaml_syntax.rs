//! Parsing YAML into a tree.
//!
//! The library's own loader copies every alias and recurses, so a small file could exhaust it.

use std::collections::HashMap;

use serde_json::Value as Json;
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::tree::{MAX_DEPTH, Node, VAULT_KEY, Value, too_large};
use super::{json, scalar};
use crate::targets::error::{Result, TargetError};

/// The one document of a file. Like Ansible, it tries JSON first.
pub(super) fn parse(text: &str) -> Result<Node> {
    if let Some(document) = json::parse(text) {
        return Ok(document);
    }
    let mut documents = documents(text)?.into_iter().filter(|it| !it.is_null());
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(second.error("a second document begins; remove the --- above")),
        (only, None) => Ok(only.unwrap_or(Node::NULL)),
    }
}

fn documents(text: &str) -> Result<Vec<Node>> {
    let mut parser = Parser::new_from_str(text);
    let mut anchors = HashMap::<usize, Node>::new();
    let mut siblings = Vec::new();
    let mut open = Vec::new();
    loop {
        let (event, mark) = parser.next_token().map_err(|error| {
            let message = format!("it is not valid YAML or JSON: {}; correct it", error.info());
            TargetError::new(message).on_line(error.marker().line())
        })?;
        let line = mark.line();
        let (anchor, node) = match event {
            Event::StreamEnd => return Ok(siblings),
            Event::Scalar(text, style, anchor, tag) => (anchor, leaf(line, text, style, tag)?),
            Event::Alias(anchor) => {
                let circular =
                    || TargetError::new("an alias is inside its anchor; move it out").on_line(line);
                (0, anchors.get(&anchor).ok_or_else(circular)?.clone())
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err(too_large().on_line(line));
                }
                open.push((anchor, line, std::mem::take(&mut siblings)));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some((anchor, line, outer)) = open.pop() else {
                    continue;
                };
                let children = std::mem::replace(&mut siblings, outer).into();
                let kind = match event {
                    Event::MappingEnd => Value::Map,
                    _ => Value::List,
                };
                (anchor, Node::new(Some(line), kind(children))?)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        siblings.push(node);
    }
}

fn leaf(line: usize, text: String, style: TScalarStyle, tag: Option<Tag>) -> Result<Node> {
    let is_plain = match tag.as_ref().map(|tag| tag.suffix.as_str()) {
        Some("vault" | "vault-encrypted") => {
            return Node::mapping([(VAULT_KEY, Node::text_of(&text))]);
        }
        Some("str") => false,
        Some("int" | "float" | "bool" | "null") => true,
        _ => style == TScalarStyle::Plain,
    };
    let value = match is_plain {
        true if scalar::is_yaml_null(&text) => Value::Typed(Json::Null),
        true => Value::Plain(text.into()),
        false => Value::Text(text.into()),
    };
    Node::new(Some(line), value)
}

/// Adds a likely cause to an error in `text`: pasted text may have a space that only looks like one.
pub(super) fn blame_no_break_space(error: TargetError, text: &str) -> TargetError {
    match text.lines().position(|line| line.contains('\u{a0}')) {
        Some(index) => TargetError::new(format!(
            "{error} (line {} has a no-break space, which separates nothing)",
            index + 1
        )),
        None => error,
    }
}
