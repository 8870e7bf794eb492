//! Filling in one host's values, so that each stays one piece of text.
//!
//! ```
//! use bsup_host::request::{Program, Request};
//! use bsup_host::template::Values;
//! use bsup_host::{Host, Timeout};
//!
//! let values = Values::new("web01", Default::default(), [("note", "it's $(fine)")]);
//! let program = Program::new(["sh", "-c", "echo '{{ host }}: {{ note }}'"]);
//! let request = values.request(&Request::new(program, Timeout::NONE))?;
//! assert_eq!(Host::local().request(request).run()?.stdout, b"web01: it's $(fine)\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It needs the `templates` feature.

mod shell;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use serde_json::Value as Json;

use crate::request::{Action, Identity, Request, Variable, Word};
use crate::targets::Variables;
use shell::MARK;
use shell::commands::{Reading, reading_of_input, readings};

/// Why a template could not be filled in. The message names the variable where there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

type Result<T> = std::result::Result<T, TemplateError>;

/// One host's variables. A template that uses one which has no value is an error.
#[derive(Clone)]
pub struct Values(Value);

/// Only the host's name is shown, since the other values may be secrets.
impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.0.get_attr("host").unwrap_or_default();
        f.debug_struct("Values")
            .field("host", &host)
            .finish_non_exhaustive()
    }
}

impl Values {
    /// The host's name, as `host` and `inventory_hostname`, and its `inventory` variables, which
    /// the `given` ones override.
    ///
    /// An inventory's value that is encrypted, or is a template itself, is an error where it is used.
    pub fn new<K: Into<String>, V: Into<String>>(
        host: &str,
        inventory: Variables,
        given: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let listed = inventory.into_iter().map(|(name, value)| {
            let value = match why_unusable(&value) {
                Some(why) => refusal(format!("{name} {why}; give its value another way")).into(),
                None => Value::from(Serde(value)),
            };
            (name, value)
        });
        let given = (given.into_iter()).map(|(name, text)| (name.into(), Value::from(text.into())));
        let names = ["host", "inventory_hostname"].map(|name| (name.into(), Value::from(host)));
        let all: std::collections::BTreeMap<_, _> = listed.chain(given).chain(names).collect();
        Self(Value::from_pairs(all))
    }

    /// A word or a path.
    pub fn text(&self, template: &str) -> Result<String> {
        static TEXT: LazyLock<Environment> = LazyLock::new(|| environment(Purpose::Text));
        self.render(&TEXT, template)
    }

    /// A file's content. As in Ansible, `{# #}` is a comment, and a block's tag takes the newline
    /// after it.
    pub fn file(&self, template: &str) -> Result<String> {
        static FILE: LazyLock<Environment> = LazyLock::new(|| environment(Purpose::File));
        self.render(&FILE, template)
    }

    /// Text for a POSIX shell. The values become shell variables at its start, and are referred to
    /// as each place's quoting needs. A value that the shell would still read as syntax is refused.
    pub fn shell(&self, template: &str) -> Result<String> {
        shell::fill(&self.marked(template)?).map_err(TemplateError)
    }

    /// As [`text`](Self::text), for a word that need not be UTF-8 unless it is a template.
    pub fn word(&self, template: &OsStr) -> Result<OsString> {
        self.word_for(Reading::Text, template)
    }

    /// The input of `request`, which is [shell text](Self::shell) if a shell will run it.
    pub fn input(&self, request: &Request, template: &str) -> Result<String> {
        let reading = match &request.action {
            Action::Execute(program) => reading_of_input(&as_text(&program.argv)),
            _ => Reading::Text,
        };
        self.text_for(reading, template)
    }

    /// A request with its words, the values of its variables, its paths and its accounts filled in.
    /// The word after a shell's `-c` is [shell text](Self::shell).
    pub fn request(&self, template: &Request) -> Result<Request> {
        let mut request = template.clone();
        let mut words = Vec::from_iter(&mut request.directory);
        let mut names = Vec::new();
        if let Identity::Account(name) = &mut request.identity {
            names.push(name);
        }
        match &mut request.action {
            Action::Execute(program) => {
                // The program's name may be a value, and it decides how the other words are read.
                if let Some(name) = program.argv.first_mut() {
                    *name = Word(self.word(name)?);
                }
                let readings = readings(&as_text(&program.argv));
                for (reading, word) in readings.into_iter().zip(&mut program.argv).skip(1) {
                    *word = Word(self.word_for(reading, word)?);
                }
                words.extend(program.variables.iter_mut().filter_map(|it| match it {
                    (_, Variable::Set(value)) => Some(value),
                    _ => None,
                }));
                words.extend(&mut program.root);
                names.extend(&mut program.drop_to);
            }
            Action::Put(put) => {
                words.push(&mut put.path);
                names.extend(&mut put.owner);
            }
            Action::Get(get) => words.push(&mut get.path),
            Action::Sync(sync) => {
                words.extend(
                    [&mut sync.from, &mut sync.to]
                        .into_iter()
                        .chain(&mut sync.base)
                        .chain(&mut sync.exclude),
                );
                names.extend(&mut sync.owner);
            }
            Action::Fetch(fetch) => words.extend(fetch.paths.iter_mut().chain([&mut fetch.to])),
            _ => {}
        }
        for word in words {
            *word = Word(self.word(word)?);
        }
        for name in names {
            *name = self.text(name)?;
        }
        Ok(request)
    }

    fn word_for(&self, reading: Reading, template: &OsStr) -> Result<OsString> {
        if !is_template(&template.to_string_lossy()) {
            return Ok(template.into());
        }
        let not_text = || TemplateError(format!("{template:?} is a template, and is not UTF-8"));
        let template = template.to_str().ok_or_else(not_text)?;
        self.text_for(reading, template).map(OsString::from)
    }

    fn text_for(&self, reading: Reading, template: &str) -> Result<String> {
        match reading {
            Reading::Text => self.text(template),
            Reading::Script => self.shell(template),
            Reading::Reread => shell::fill_plainly(&self.marked(template)?).map_err(TemplateError),
        }
    }

    fn marked(&self, template: &str) -> Result<String> {
        static SHELL: LazyLock<Environment> = LazyLock::new(|| environment(Purpose::Shell));
        match template.contains(MARK) {
            true => Err(TemplateError("shell text can't hold a NUL byte".into())),
            false => self.render(&SHELL, template),
        }
    }

    fn render(&self, environment: &Environment, template: &str) -> Result<String> {
        let rendered = environment.render_str(template, self.0.clone());
        rendered.map_err(|error| {
            let cause = error.detail().map_or(error.kind().to_string(), Into::into);
            let source = error.range().and_then(|range| template.get(range));
            let cause = match (error.kind(), source) {
                (ErrorKind::SyntaxError, _) => format!(
                    "the template is not valid: {cause}; put braces that are meant as text \
                     between {{% raw %}} and {{% endraw %}}"
                ),
                (ErrorKind::InvalidOperation, Some(source)) if !cause.starts_with(source) => {
                    format!("{source}: {cause}")
                }
                _ => cause,
            };
            let line = error.line().filter(|_| template.trim_end().contains('\n'));
            TemplateError(line.map_or(cause.clone(), |line| format!("its line {line}: {cause}")))
        })
    }
}

fn as_text(words: &[Word]) -> Vec<Cow<'_, str>> {
    words.iter().map(|word| word.to_string_lossy()).collect()
}

/// Whether filling `text` in could change it.
pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Text,
    File,
    Shell,
}

fn environment(purpose: Purpose) -> Environment<'static> {
    let mut syntax = SyntaxConfig::builder();
    syntax
        .keep_trailing_newline(true)
        .trim_blocks(purpose == Purpose::File);
    if purpose != Purpose::File {
        // The usual `{#` is part of the shell's `${#name}`.
        syntax.comment_delimiters("{{#", "#}}");
    }
    let mut environment = Environment::new();
    environment.set_syntax(syntax.build().expect("the delimiters differ"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // Only then does an error name the variable that is missing.
    environment.set_debug(true);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(move |out, _, value| {
        let text = value.to_string();
        match (value.kind(), purpose) {
            (ValueKind::None, _) => Err(refusal("it is null; give it a value, or a default")),
            (ValueKind::Seq | ValueKind::Map | ValueKind::Iterable, _) => Err(refusal(
                "it is a list or a mapping; choose one item, or use the join or tojson filter",
            )),
            // This is the missing `else` of `a if b`, which prints nothing.
            (ValueKind::Undefined, _) => Ok(()),
            (_, Purpose::Shell) if text.contains(MARK) => Err(refusal(
                "a value in shell text can't hold a NUL byte, or come from a block that holds others",
            )),
            (_, Purpose::Shell) => Ok(write!(out, "{MARK}{text}{MARK}")?),
            _ => Ok(out.write_str(&text)?),
        }
    });
    environment
}

fn refusal(why: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.into())
}

/// Ansible would decrypt or render these. Using them as they are would give a different value.
fn why_unusable(value: &Json) -> Option<&'static str> {
    match value {
        Json::String(text) if is_template(text) => Some("holds a template in the inventory"),
        Json::Array(items) => items.iter().find_map(why_unusable),
        Json::Object(map) if map.contains_key("__ansible_vault") => {
            Some("is encrypted with Ansible Vault")
        }
        Json::Object(map) => map.values().find_map(why_unusable),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
