//! Values as a tree that keeps their order and lines, and in which an alias shares its anchor.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::scalar;
use crate::targets::catalog::Variables;
use crate::targets::error::{Result, TargetError};

pub(super) const MAX_DEPTH: usize = 200;
const MAX_SIZE: usize = 50_000_000;

/// How a file or a value that ansible-vault encrypted begins.
pub(super) const VAULT: &str = "$ANSIBLE_VAULT";

/// The keys under which `ansible-inventory` writes an encrypted string, and one that is no template.
pub(super) const VAULT_KEY: &str = "__ansible_vault";
const UNSAFE_KEY: &str = "__ansible_unsafe";

#[derive(Clone)]
pub(super) struct Node {
    pub(super) value: Value,
    line: Option<usize>,
    size: usize,
    depth: usize,
}

#[derive(Clone)]
pub(super) enum Value {
    /// A null, a boolean or a number.
    Typed(Json),
    Text(Arc<str>),
    /// An unquoted YAML scalar. As a name it is text; as a value it may be `Typed`.
    Plain(Arc<str>),
    List(Arc<[Node]>),
    /// Keys and values in turn.
    Map(Arc<[Node]>),
}

impl Node {
    pub(super) const NULL: Self = Self {
        value: Value::Typed(Json::Null),
        line: None,
        size: 1,
        depth: 1,
    };

    pub(super) fn new(line: Option<usize>, value: Value) -> Result<Self> {
        let mut node = Self::leaf(value);
        node.line = line;
        if let Value::List(children) | Value::Map(children) = &node.value {
            for child in children.iter() {
                node.size = node.size.saturating_add(child.size);
                node.depth = node.depth.max(child.depth + 1);
            }
        }
        match node.size > MAX_SIZE || node.depth > MAX_DEPTH {
            true => Err(node.locate(too_large())),
            false => Ok(node),
        }
    }

    fn leaf(value: Value) -> Self {
        let bytes = match &value {
            Value::Text(text) | Value::Plain(text) => text.len(),
            _ => 0,
        };
        Self {
            value,
            line: None,
            size: 1 + bytes / size_of::<Json>(),
            depth: 1,
        }
    }

    pub(super) fn text_of(text: &str) -> Self {
        Self::leaf(Value::Text(text.into()))
    }

    pub(super) fn typed(value: impl Into<Json>) -> Self {
        Self::leaf(Value::Typed(value.into()))
    }

    pub(super) fn mapping<'a>(pairs: impl IntoIterator<Item = (&'a str, Self)>) -> Result<Self> {
        let pairs = pairs.into_iter();
        let nodes = pairs.flat_map(|(name, value)| [Self::text_of(name), value]);
        Self::new(None, Value::Map(nodes.collect()))
    }

    /// How many values this would hold with its aliases written out. Long text counts as several.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Typed(Json::Null))
    }

    /// Whether it is null, or empty text, an empty list or an empty mapping.
    pub(super) fn is_empty(&self) -> bool {
        match &self.value {
            Value::Typed(json) => json.is_null(),
            Value::Text(text) | Value::Plain(text) => text.is_empty(),
            Value::List(children) | Value::Map(children) => children.is_empty(),
        }
    }

    /// Adds the node's line to `error`, if it is known.
    pub(super) fn locate(&self, error: TargetError) -> TargetError {
        match self.line {
            Some(line) => error.on_line(line),
            None => error,
        }
    }

    pub(super) fn error(&self, message: impl ToString) -> TargetError {
        self.locate(TargetError::new(message))
    }

    /// The text of a string or an unquoted scalar, as it was written.
    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Plain(text) => Some(text),
            _ => self.only_entry(UNSAFE_KEY)?.text(),
        }
    }

    pub(super) fn name(&self) -> Result<&str> {
        self.text()
            .ok_or_else(|| self.error("expected a name here; put it in quotes"))
    }

    fn only_entry(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Map(pair) if pair.len() == 2 && pair[0].text() == Some(key) => Some(&pair[1]),
            _ => None,
        }
    }

    /// The value as Ansible would put it on ssh's command line, or `None` for a null.
    pub(super) fn as_word(&self) -> Option<Arc<str>> {
        let json = match (&self.value, self.text()) {
            (Value::Typed(json), _) => json.clone(),
            (Value::Plain(word), _) => scalar::yaml(word),
            (_, Some(text)) => text.into(),
            _ if self.only_entry(VAULT_KEY).is_some() => VAULT.into(),
            // YAML reads a template that lacks its quotes as a mapping.
            _ => "{{ ... }}".into(),
        };
        Some(match json {
            Json::Null => return None,
            Json::Bool(true) => "True".into(),
            Json::Bool(false) => "False".into(),
            Json::String(text) => text.into(),
            number => number.to_string().into(),
        })
    }

    /// A mapping's entries, after those that `<<` merges in. A repeated key keeps its first place
    /// and takes its last value.
    pub(super) fn entries(&self) -> Result<Vec<(&Self, &Self)>> {
        let pairs = match &self.value {
            Value::Map(pairs) => pairs.chunks_exact(2),
            _ if self.is_empty() => return Ok(Vec::new()),
            _ => return Err(self.error("expected `name: value` lines here; is a colon missing?")),
        };
        let (mut merged, mut own) = (Vec::new(), Vec::new());
        for pair in pairs {
            match (&pair[0].value, &pair[1].value) {
                (Value::Plain(key), Value::List(maps)) if &**key == "<<" => {
                    for map in maps.iter().rev() {
                        merged.extend(map.entries()?);
                    }
                }
                (Value::Plain(key), _) if &**key == "<<" => merged.extend(pair[1].entries()?),
                _ => own.push((&pair[0], &pair[1])),
            }
        }
        let (mut entries, mut places) = (Vec::new(), HashMap::new());
        for (key, value) in merged.into_iter().chain(own) {
            let end = entries.len();
            match key.text().map(|key| *places.entry(key).or_insert(end)) {
                Some(place) if place < end => entries[place] = (key, value),
                _ => entries.push((key, value)),
            }
        }
        Ok(entries)
    }

    pub(super) fn to_object(&self) -> Result<Variables> {
        let entries = self.entries()?.into_iter().map(|(key, value)| {
            let key = match key.to_json()? {
                Json::String(key) => key,
                other => other.to_string(),
            };
            Ok((key, value.to_json()?))
        });
        entries.collect()
    }

    fn to_json(&self) -> Result<Json> {
        match (&self.value, self.text()) {
            (Value::Typed(json), _) => Ok(json.clone()),
            (Value::Plain(word), _) => Ok(scalar::yaml(word)),
            (_, Some(text)) => Ok(text.into()),
            (Value::List(items), _) => items.iter().map(Self::to_json).collect(),
            _ => self.to_object().map(Json::Object),
        }
    }
}

pub(super) fn too_large() -> TargetError {
    TargetError::new(format!(
        "it nests deeper than {MAX_DEPTH} levels or holds over {MAX_SIZE} values, aliases included; simplify it"
    ))
}
