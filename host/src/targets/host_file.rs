//! Host files, as pssh, pdsh and clush read them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::pattern::Expander;
use super::{Result, TargetError, quoted, text_file};
use crate::ssh::Destination;

const MAX_INCLUDE_DEPTH: usize = 16;

pub(super) fn read(path: &Path, expander: &mut Expander) -> Result<Vec<Destination>> {
    let mut reader = Reader {
        expander,
        hosts: Vec::new(),
        seen: HashSet::new(),
    };
    reader.file(path, 0)?;
    Ok(reader.hosts)
}

struct Reader<'a> {
    expander: &'a mut Expander,
    hosts: Vec<Destination>,
    seen: HashSet<PathBuf>,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, depth: usize) -> Result<()> {
        if path
            .canonicalize()
            .is_ok_and(|real| !self.seen.insert(real))
        {
            return Ok(());
        }
        let text = text_file::read(path).map_err(|error| error.in_file(path))?;
        let mut second_words = HashMap::<&str, HashSet<&str>>::new();
        for (first, second) in text.lines().filter_map(|line| two_words(uncommented(line))) {
            second_words.entry(second).or_default().insert(first);
        }
        for (index, line) in text.lines().enumerate() {
            let read = match included(line) {
                Some(_) if depth == MAX_INCLUDE_DEPTH => Err(TargetError(format!(
                    "includes nest deeper than {MAX_INCLUDE_DEPTH} files; flatten them"
                ))),
                Some(name) => self.file(&path.parent().unwrap_or(path).join(name), depth + 1),
                None => self.line(uncommented(line), |word| second_words[word].len() > 1),
            };
            read.map_err(|error| error.on_line(index + 1).in_file(path))?;
        }
        Ok(())
    }

    fn line(&mut self, line: &str, follows_many_hosts: impl Fn(&str) -> bool) -> Result<()> {
        if line.starts_with('[') && line.ends_with(']') && !line.contains([':', '-']) {
            let why = "looks like an Ansible group; pass this file with --inventory";
            return Err(TargetError(format!("{} {why}", quoted(line))));
        }
        let mut hosts = self.expander.expand(line)?;
        // pssh reads two words as a host and a user; pdsh and clush read them as two hosts.
        if let Some((first, second)) = two_words(line) {
            let stem = |word: &str| word.replace(|c: char| c.is_ascii_digit(), "");
            if stem(first) != stem(second) {
                if hosts[0].port.is_none() && !follows_many_hosts(second) {
                    return Err(TargetError(format!(
                        "can't tell whether {second} is a user or a second host; \
                         write {second}@{first} or {first},{second}"
                    )));
                }
                hosts = vec![
                    format!("{second}@{first}")
                        .parse()
                        .map_err(TargetError::new)?,
                ];
            }
        }
        self.hosts.append(&mut hosts);
        Ok(())
    }
}

fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or(line).trim()
}

/// The file of pdsh's `#include FILE`.
fn included(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    match (words.next(), words.next(), words.next()) {
        (Some("#include"), name, None) => name,
        _ => None,
    }
}

/// The words of a line that could be `host[:port] user`.
fn two_words(line: &str) -> Option<(&str, &str)> {
    let (first, second) = line.split_once(char::is_whitespace)?;
    let second = second.trim_start();
    let user_like = !second.contains(|c: char| c.is_whitespace() || "@:[],".contains(c));
    let one_host = !first.contains(['@', ',']) && first.rfind('[').unwrap_or(0) == 0;
    (user_like && one_host).then_some((first, second))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_files(files: &[(&str, &[u8])]) -> Result<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        let hosts = read(&folder.path().join(files[0].0), &mut Expander::default())?;
        let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        Ok(names.join(" "))
    }

    #[test]
    fn files_read_as_their_tools_read_them() {
        for (text, names) in [
            ("\u{feff}a \r\n\r\n # no\r\n\tb # c\r\n", "a b"),
            ("a\rb", "a b"),
            ("me@a:2222\nb:22 deploy\n", "me@a:2222 deploy@b:22"),
            ("web1 deploy\ndb deploy\n", "deploy@web1 deploy@db"),
            (
                "n1 n2\na b c\nn[3-4] db\nx, y\n",
                "n1 n2 a b c n3 n4 db x y",
            ),
            ("#include the rest later\n[::1]\n", "::1"),
        ] {
            assert_eq!(read_files(&[("hosts", text.as_bytes())]).unwrap(), names);
        }
    }

    #[test]
    fn an_included_file_is_read_once() {
        let files: [(_, &[u8]); 2] = [("a", b"x\n#include b\nz"), ("b", b"y\n#include a")];
        assert_eq!(read_files(&files).unwrap(), "x y z");
    }

    #[test]
    fn a_bad_line_is_named_by_file_and_number() {
        for (bytes, cause) in [
            (&b"a\n\nb;c\n"[..], "hosts: line 3: \"b;c\" is not a host"),
            (b"alpha beta\n", "write beta@alpha or alpha,beta"),
            (b"[web]\na\n", "--inventory"),
            (b"\xff\xfea\0", "save it as UTF-8"),
            (b"#include gone\n", "gone: can't read it"),
            (b"#include a\x1bc\n", r"a\u{1b}c: can't read it"),
        ] {
            let message = read_files(&[("hosts", bytes)]).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
