//! Reading a YAML list of steps.
//!
//! Every value is kept as the text that was written, and its key decides what it means. So
//! `mode: 0644` is octal, `1.10` keeps its zero, and `no` is a word in `argv` and false for `sudo`.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_json::Value as Json;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

pub const MAX_BYTES: usize = 16 << 20;

/// A step's values are three levels down. The rest is room for an `id`.
const MAX_DEPTH: usize = 16;

/// In these keys `~` is the home folder, and not YAML's null.
const PATHS: [&str; 3] = ["cwd", "from", "to"];

/// A line's number, and what is wrong there.
pub type Problem = (usize, String);

/// One step's keys.
pub struct Item {
    pub line: usize,
    pub keys: serde_json::Map<String, Json>,
    /// The line of each key, also of those within `put` and `get`.
    pub lines: BTreeMap<String, usize>,
}

#[derive(Clone)]
struct Node {
    line: usize,
    /// The node's size in bytes, with every alias written out.
    size: usize,
    depth: usize,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Plain(Rc<str>),
    Quoted(Rc<str>),
    List(Rc<[Node]>),
    /// Keys and values in turn.
    Map(Rc<[Node]>),
}

pub fn read(text: &str) -> Result<Vec<Item>, Problem> {
    // Remove every byte-order mark, since files that were joined with `cat` have one at each seam.
    let text = text.replace('\u{feff}', "");
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '-', '\u{a0}']).len();
    let is_misleading =
        |line: &str| line[..indent(line)].contains('\u{a0}') || line.contains(":\u{a0}");
    if let Some(index) = text.lines().position(is_misleading) {
        let why = "it has a no-break space where YAML needs a plain one; retype it";
        return Err((index + 1, why.into()));
    }
    if text.trim_start().starts_with("```") {
        return Err((
            1,
            "it begins with a Markdown fence; remove the lines of ```".into(),
        ));
    }
    let mut items = Vec::new();
    for document in documents(&text)? {
        match &document.value {
            Value::Plain(text) if text.is_empty() => {}
            Value::List(steps) => {
                for step in steps.iter() {
                    items.push(step.item()?);
                }
            }
            _ => {
                let why = "write a YAML list in which each step begins with \"- \", or one JSON \
                           object a line";
                return Err((document.line, why.into()));
            }
        }
    }
    Ok(items)
}

/// Builds the tree from the parser's events. yaml-rust2's own loader forgets line numbers and how a
/// number was written, and copies every alias.
fn documents(text: &str) -> Result<Vec<Node>, Problem> {
    let mut parser = Parser::new_from_str(text);
    let (mut anchors, mut siblings, mut open) = (HashMap::new(), Vec::<Node>::new(), Vec::new());
    let mut total = 0;
    let new_node = |line, size, depth, value| Node {
        line,
        size,
        depth,
        value,
    };
    loop {
        let (event, mark) = parser.next_token().map_err(|error| {
            let why = "mind the indentation, and write text that holds \": \" under a |";
            (
                error.marker().line(),
                format!("it is not valid YAML: {}; {why}", error.info()),
            )
        })?;
        let line = mark.line();
        let (anchor, node) = match event {
            Event::StreamEnd => return Ok(siblings),
            // YAML would silently take the `!` off `shell: ! grep x`.
            Event::Scalar(.., Some(tag)) if tag.suffix != "str" => {
                return Err((
                    line,
                    "YAML takes a value's leading ! for a tag; quote the value".into(),
                ));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let size = text.len() + 1;
                total += size;
                let value = match (style, tag) {
                    (TScalarStyle::Plain, None) => Value::Plain(text.into()),
                    _ => Value::Quoted(text.into()),
                };
                (anchor, new_node(line, size, 0, value))
            }
            Event::Alias(anchor) => {
                let circular = || (line, "an alias is inside its anchor; move it out".into());
                let node: &Node = anchors.get(&anchor).ok_or_else(circular)?;
                total += node.size;
                (0, node.clone())
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, line, std::mem::take(&mut siblings)));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some((anchor, line, outer)) = open.pop() else {
                    continue;
                };
                let children: Rc<[Node]> = std::mem::replace(&mut siblings, outer).into();
                let size = 1 + children.iter().map(|it| it.size).sum::<usize>();
                let depth = 1 + children.iter().map(|it| it.depth).max().unwrap_or(0);
                let value = match event {
                    Event::MappingEnd => Value::Map(children),
                    _ => Value::List(children),
                };
                (anchor, new_node(line, size, depth, value))
            }
            _ => continue,
        };
        if total > 2 * MAX_BYTES || node.depth > MAX_DEPTH {
            return Err((
                line,
                "it nests too deeply, or its aliases make it too large".into(),
            ));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        siblings.push(node);
    }
}

impl Node {
    fn item(&self) -> Result<Item, Problem> {
        let mut lines = BTreeMap::new();
        let keys = self.keys(&mut lines)?;
        Ok(Item {
            line: self.line,
            keys,
            lines,
        })
    }

    fn keys(
        &self,
        lines: &mut BTreeMap<String, usize>,
    ) -> Result<serde_json::Map<String, Json>, Problem> {
        let mut keys = serde_json::Map::new();
        for (key, (line, node)) in self.entries()? {
            let value = match (key, &node.value) {
                // A forgotten value is null to YAML, and would make a rollback an ordinary step.
                (_, Value::Plain(text)) if text.is_empty() => {
                    Err((line, "it is empty; write a value, or null".into()))
                }
                (_, Value::Plain(text)) if is_null(key, text) => Ok(Json::Null),
                ("id", Value::Plain(text))
                    if text.parse::<u64>().is_ok_and(|it| it.to_string() == **text) =>
                {
                    Ok(text.parse::<u64>().ok().into())
                }
                ("put" | "get" | "sync", Value::Map(_)) => Ok(node.keys(lines)?.into()),
                _ => node.json(),
            };
            keys.insert(
                key.into(),
                value.map_err(|(line, why)| (line, format!("{key}: {why}")))?,
            );
            lines.insert(key.into(), line);
        }
        Ok(keys)
    }

    fn json(&self) -> Result<Json, Problem> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Ok((**text).into()),
            Value::List(items) => items.iter().map(Self::json).collect(),
            Value::Map(_) => {
                let entries = self.entries()?.into_iter();
                entries
                    .map(|(key, (_, node))| Ok((key, node.json()?)))
                    .collect()
            }
        }
    }

    /// Each key with its line and value, after `<<` has been merged in.
    fn entries(&self) -> Result<BTreeMap<&str, (usize, &Self)>, Problem> {
        let Value::Map(nodes) = &self.value else {
            return Err((
                self.line,
                "a step needs keys, as in \"- shell: TEXT\"".into(),
            ));
        };
        let (mut own, mut merged) = (BTreeMap::new(), BTreeMap::new());
        for [key, value] in nodes.as_chunks().0 {
            match &key.value {
                Value::Plain(name) if &**name == "<<" => {
                    let sources = match &value.value {
                        Value::List(sources) => sources,
                        _ => std::slice::from_ref(value),
                    };
                    // The first source that has a key gives its value.
                    for source in sources.iter().rev() {
                        merged.extend(source.entries()?);
                    }
                }
                Value::Plain(name) | Value::Quoted(name) => {
                    if own.insert(&**name, (key.line, value)).is_some() {
                        let why = "keep one, or begin the next step with \"- \"";
                        return Err((key.line, format!("the key {name:?} is given twice; {why}")));
                    }
                }
                _ => return Err((key.line, "quote a value that begins with {{".into())),
            }
        }
        merged.extend(own);
        Ok(merged)
    }
}

fn is_null(key: &str, text: &str) -> bool {
    ["null", "Null", "NULL"].contains(&text) || text == "~" && !PATHS.contains(&key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_as_they_were_written() {
        let text = "\u{feff}---\r\n- &a {id: 7, argv: [no, 1.10, null, ~], cwd: ~, as: ~}\r\n\
                    - <<: *a\r\n  id: 007\r\n  put: {mode: 0644}\r\n  shell: |\r\n    a\r\n    b\r\n";
        let items = read(text).unwrap();
        let mut expected =
            json!({"id": 7, "argv": ["no", "1.10", "null", "~"], "cwd": "~", "as": null});
        assert_eq!(json!(items[0].keys), expected);
        (expected["id"], expected["shell"]) = (json!("007"), json!("a\nb\n"));
        expected["put"] = json!({"mode": "0644"});
        assert_eq!(json!(items[1].keys), expected);
        assert_eq!((items[1].line, items[1].lines["mode"]), (3, 5));
    }

    #[test]
    fn of_several_merged_steps_the_first_wins() {
        let items = read("- &a {as: a}\n- &b {as: b, cwd: b}\n- <<: [*a, *b]\n").unwrap();
        assert_eq!(json!(items[2].keys), json!({"as": "a", "cwd": "b"}));
    }

    #[test]
    fn what_yaml_would_misread_is_refused_with_its_line() {
        let doubled = |n| {
            format!(
                "  - &a{} [*a{n}, *a{n}, *a{n}, *a{n}, *a{n}, *a{n}]\n",
                n + 1
            )
        };
        let bomb = format!(
            "- id:\n  - &a0 x\n{}",
            String::from_iter((0..12).map(doubled))
        );
        for (text, line, words) in [
            ("- id: a\n  shell: ! grep x y\n", 2, "leading !"),
            ("- id: a\n  host: {{ lb }}\n", 2, "host: quote"),
            ("- shell: a\n  shell: b\n", 2, "twice"),
            ("- shell: echo a: b\n", 1, "not valid YAML"),
            ("- id: a\n\u{a0} shell: b\n", 2, "no-break"),
            ("# note\nshell: a\n", 2, "list"),
            ("- shell: a\n- uptime\n", 2, "needs keys"),
            ("- when:\n  shell: a\n", 1, "when: it is empty"),
            ("```yaml\n- shell: a\n```\n", 1, "fence"),
            (&bomb, 12, "too large"),
        ] {
            let (found, why) = read(text).err().expect(text);
            assert!(
                found == line && why.contains(words),
                "{text}: {found}: {why}"
            );
        }
    }
}
