//! ssh_config's syntax: files become a tree of lines, with `Include` followed.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::controller::Controller;
use super::keywords::{self, Keyword};
use crate::ssh::native::files;
use crate::{ErrorKind, Failure};

const MAX_FILE: u64 = 64 << 20;
/// OpenSSH's own limit on nested `Include`s.
const MAX_DEPTH: usize = 16;
/// Files that include each other several times would otherwise multiply at each level.
const MAX_FILES: usize = 100_000;

pub(super) enum Line {
    Host(Vec<String>),
    Match(Vec<Criterion>),
    /// One included file.
    Include(Vec<Line>),
    Set(&'static Keyword, Vec<String>),
}

pub(super) struct Criterion {
    pub(super) negated: bool,
    pub(super) name: String,
    pub(super) argument: String,
}

/// Reads files, and notes what holds for every host.
pub(super) struct Parser<'a> {
    controller: &'a Controller,
    files: usize,
    /// Some `Match final` asks for a second pass.
    pub(super) final_pass: bool,
    /// The first thing that only ssh itself can judge.
    pub(super) needs_ssh: Option<String>,
    /// A file of the system-wide crypto policy was included.
    pub(super) crypto_policy: bool,
}

impl<'a> Parser<'a> {
    pub(super) fn new(controller: &'a Controller) -> Self {
        Self {
            controller,
            files: 0,
            final_pass: false,
            needs_ssh: None,
            crypto_policy: false,
        }
    }

    /// As [`Self::file`], for one that ssh refuses if others can write it.
    pub(super) fn guarded_file(
        &mut self,
        file: &File,
        path: &Path,
        base: &Path,
        depth: usize,
    ) -> Result<Vec<Line>, Failure> {
        let metadata = file.metadata();
        let metadata = metadata.map_err(|error| files::unreadable(path, &error))?;
        if metadata.is_dir() {
            return Ok(Vec::new());
        }
        let shared = metadata.mode() & 0o002 != 0
            || metadata.mode() & 0o020 != 0 && !self.controller.is_alone_in(metadata.gid());
        if shared || ![0, self.controller.uid].contains(&metadata.uid()) {
            let reason = format!("another account can write to {path:?}");
            self.needs_ssh.get_or_insert(reason);
            return Ok(Vec::new());
        }
        self.file(file, path, base, depth)
    }

    /// Reads a file whose relative `Include`s start from `base`.
    pub(super) fn file(
        &mut self,
        file: &File,
        path: &Path,
        base: &Path,
        depth: usize,
    ) -> Result<Vec<Line>, Failure> {
        let bytes = files::read(file, MAX_FILE).map_err(|error| files::unreadable(path, &error))?;
        let mut lines = Vec::new();
        for line in self.lines(&bytes, path)? {
            match line {
                Line::Set(keyword, patterns) if keyword.name == "Include" => {
                    for pattern in patterns {
                        self.include(&pattern, base, depth + 1, &mut lines)?;
                    }
                }
                line => lines.push(line),
            }
        }
        Ok(lines)
    }

    fn include(
        &mut self,
        pattern: &str,
        base: &Path,
        depth: usize,
        lines: &mut Vec<Line>,
    ) -> Result<(), Failure> {
        let (folder, rest) = match pattern.strip_prefix("~/") {
            Some(rest) => (self.controller.include_home(), rest),
            None => (base.to_owned(), pattern),
        };
        let folder = glob::Pattern::escape(&folder.to_string_lossy());
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let special = ["%", "${", "**", "\\"];
        let plain = !rest.starts_with('~') && !special.iter().any(|text| rest.contains(text));
        let paths = glob::glob_with(&Path::new(&folder).join(rest).to_string_lossy(), options);
        let Some(paths) = paths.ok().filter(|_| plain) else {
            let reason = format!("only ssh can expand Include {pattern:?}");
            self.needs_ssh.get_or_insert(reason);
            return Ok(());
        };
        // ssh sorts whole paths as bytes, so `a-b/config` comes before `a/config`.
        let mut paths: Vec<_> = paths.flatten().collect();
        paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        for path in paths {
            self.files += 1;
            self.crypto_policy |= path.iter().any(|part| part == "crypto-policies");
            if depth > MAX_DEPTH || self.files > MAX_FILES {
                let message = format!(
                    "Include {pattern:?} nests more than {MAX_DEPTH} deep or reads more than \
                     {MAX_FILES} files; check that no file includes itself"
                );
                return Err(Failure::new(ErrorKind::Config, message));
            }
            let file = match File::open(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                opened => opened.map_err(|error| files::unreadable(&path, &error))?,
            };
            lines.push(Line::Include(self.guarded_file(&file, &path, base, depth)?));
        }
        Ok(())
    }

    /// Parses one file's content, without following `Include`.
    pub(super) fn lines(&mut self, bytes: &[u8], path: &Path) -> Result<Vec<Line>, Failure> {
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(files::text(bytes).lines()) {
            let line = line.trim_ascii();
            // ssh would take the lines that follow for more of this one, and say nothing.
            if line.contains('\r') {
                let message = format!(
                    "{path:?} line {number} has a carriage return in it; save the file with LF \
                     line ends"
                );
                return Err(Failure::new(ErrorKind::Config, message));
            }
            match self.line(line) {
                Ok(line) => lines.extend(line),
                Err(why) if self.needs_ssh.is_none() => {
                    self.needs_ssh = Some(format!("{path:?} line {number} {why}"));
                }
                Err(_) => {}
            }
        }
        Ok(lines)
    }

    /// Parses what `ssh -o` would be given, which can only set values.
    pub(super) fn options(&mut self, options: &[String]) -> Vec<Line> {
        let mut lines = Vec::new();
        for option in options {
            let why = match self.line(option.trim_ascii()) {
                Ok(None) => continue,
                Ok(Some(line @ Line::Set(keyword, _))) if keyword.name != "Include" => {
                    lines.push(line);
                    continue;
                }
                Ok(Some(_)) => "can stand only in a file".into(),
                Err(why) => why,
            };
            let reason = format!("the option {option:?} {why}");
            self.needs_ssh.get_or_insert(reason);
        }
        lines
    }

    fn line(&mut self, line: &str) -> Result<Option<Line>, String> {
        if line.is_empty() || line.starts_with('#') {
            return Ok(None);
        }
        let (name, rest) = line.split_at(line.find([' ', '\t', '=']).unwrap_or(line.len()));
        let rest = rest.trim_ascii_start();
        let rest = rest.strip_prefix('=').unwrap_or(rest).trim_ascii_start();
        let words = split(rest).ok_or("has an unclosed quote")?;
        if words.first().is_none_or(String::is_empty) {
            return Err(format!("gives {name:?} no value"));
        }
        if name.eq_ignore_ascii_case("Host") {
            return Ok(Some(Line::Host(words)));
        }
        if name.eq_ignore_ascii_case("Match") {
            return self.criteria(words).map(|all| Some(Line::Match(all)));
        }
        if let Some(keyword) = keywords::find(name) {
            let words = match keyword.name {
                "ProxyCommand" => vec![rest.to_owned()],
                _ if words.len() > 1 && !keyword.takes_several() => {
                    return Err(format!("gives {name} more than one value"));
                }
                _ => words,
            };
            if words.iter().any(|word| word.contains('\u{fffd}')) {
                return Err("is not UTF-8".into());
            }
            return Ok(Some(Line::Set(keyword, words)));
        }
        if !keywords::is_irrelevant(name) {
            return Err(format!("has the unknown keyword {name:?}"));
        }
        Ok(None)
    }

    fn criteria(&mut self, words: Vec<String>) -> Result<Vec<Criterion>, String> {
        let mut words = words.into_iter();
        let mut criteria = Vec::new();
        while let Some(word) = words.next() {
            let bare = word.strip_prefix('!').unwrap_or(&word);
            let (name, attached) = match bare.split_once('=') {
                Some((name, argument)) => (name, Some(argument.to_owned())),
                None => (bare, None),
            };
            let name = name.to_ascii_lowercase();
            self.final_pass |= name == "final";
            let argument = match &*name {
                "all" | "canonical" | "final" => Some(String::new()),
                "exec" | "host" | "localuser" | "originalhost" | "user" => {
                    attached.or_else(|| words.next())
                }
                _ => return Err(format!("matches on {name:?}")),
            };
            criteria.push(Criterion {
                negated: word.starts_with('!'),
                argument: argument.ok_or_else(|| format!("gives Match {name} no value"))?,
                name,
            });
        }
        Ok(criteria)
    }
}

/// Splits as ssh does. Unlike a shell, it keeps a backslash that escapes nothing.
fn split(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut chars = text.chars().peekable();
    loop {
        while chars.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
        if matches!(chars.peek(), None | Some('#')) {
            return Some(words);
        }
        let mut word = String::new();
        let mut quote = None;
        while let Some(c) = chars.next() {
            match (c, quote) {
                ('\\', _) => {
                    let escapes = |c: &char| "'\"\\".contains(*c) || *c == ' ' && quote.is_none();
                    word.push(chars.next_if(escapes).unwrap_or('\\'));
                }
                (' ' | '\t', None) => break,
                ('"' | '\'', None) => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                _ => word.push(c),
            }
        }
        if quote.is_some() {
            return None;
        }
        words.push(word);
    }
}
