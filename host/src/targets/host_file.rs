//! Host files, as pssh, pdsh and clush read them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::error::{Advice, Result, TargetError, quoted};
use super::list::{ListReader, is_one_word};
use super::text_file;
use crate::ssh::Destination;

const MAX_INCLUDE_DEPTH: usize = 16;

/// Words that head a column of hosts, in any letter case.
const TITLES: &str = "address addresses fqdn host host_name hostname hostnames hosts ip ip_address \
                      ips machines name names nodes servers";

/// Words that head such a column if they have a capital, and are a likely name for a host if not.
const CAPITAL_TITLES: &str = "computer computername instance machine node server target";

const ONE_A_LINE: &str = "keep only the hosts, one a line";

pub(super) fn read(path: &Path, lists: &mut ListReader) -> Result<Vec<Destination>> {
    let mut reader = Reader {
        lists,
        hosts: Vec::new(),
        seen: HashSet::new(),
    };
    reader.file(path, 0)?;
    Ok(reader.hosts)
}

struct Reader<'a> {
    lists: &'a mut ListReader,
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
        self.refuse_title(&text)
            .map_err(|error| error.in_file(path))?;
        let shared = self.words_after_several_hosts(&text);
        for (line, number) in text.lines().zip(1..) {
            let read = match included(line) {
                Some(_) if depth == MAX_INCLUDE_DEPTH => Err(TargetError::new(format!(
                    "includes nest deeper than {MAX_INCLUDE_DEPTH} files; flatten them"
                ))),
                Some(name) => self.file(&path.parent().unwrap_or(path).join(name), depth + 1),
                None => self.line(uncommented(line), &shared),
            };
            read.map_err(|error| error.on_line(number).in_file(path))?;
        }
        Ok(())
    }

    /// Refuses a first line that heads the lines below it, as in a spreadsheet.
    fn refuse_title(&self, text: &str) -> Result<()> {
        let lines = text.lines().map(uncommented).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty());
        let (Some((first, number)), Some(_)) = (lines.next(), lines.next()) else {
            return Ok(());
        };
        let inventory = self.lists.inventory.as_ref();
        let mut words = first.split([' ', '\t', ',', ';', '"']);
        match words.find(|word| is_title(word) && !inventory.is_some_and(|it| it.has_host(word))) {
            Some(title) => Err(TargetError::new(format!(
                "{title:?} looks like the title of a column; {ONE_A_LINE}, or move it down if it is one"
            ))
            .on_line(number)),
            None => Ok(()),
        }
    }

    /// A word that follows different hosts on different lines describes them, and is no host.
    fn words_after_several_hosts<'t>(&self, text: &'t str) -> HashSet<&'t str> {
        let (mut first_seen_after, mut shared) = (HashMap::new(), HashSet::new());
        for line in text.lines().filter(|line| !is_one_word(line)) {
            if let [first, rest @ ..] = &self.lists.items(uncommented(line))[..] {
                for &word in rest {
                    if *first_seen_after.entry(word).or_insert(*first) != *first {
                        shared.insert(word);
                    }
                }
            }
        }
        shared
    }

    fn line(&mut self, line: &str, shared: &HashSet<&str>) -> Result<()> {
        let items = self.lists.items(line);
        let is_group = line.starts_with('[') && line.ends_with(']') && !line.contains([':', '-']);
        if is_group || line.contains(" ansible_") || line == "all:" {
            let why = "looks like Ansible's; give this file as an inventory";
            let error = TargetError::new(format!("{} {why}", quoted(line)));
            return Err(error.advise(Advice::ReadAsInventory));
        }
        let start = self.hosts.len();
        for item in &items {
            self.lists.read_item(item, &mut self.hosts)?;
        }
        let [first, rest @ ..] = &items[..] else {
            return Ok(());
        };
        if let Some(port) = rest.iter().find(|it| is_number(it) && !is_number(first)) {
            return Err(TargetError::new(format!(
                "{port} looks like a port; write {}:{port}, or {ONE_A_LINE}",
                first.escape_debug()
            )));
        }
        match rest {
            // pssh reads two words as a host and a user; pdsh and clush read them as two hosts.
            [second] if !line.contains(',') && could_be_host_and_user(first, second) => {
                if self.hosts[start].port.is_none() && !shared.contains(second) {
                    return Err(TargetError::new(format!(
                        "can't tell whether {second} is a user or a second host; \
                         write {second}@{}, or one host a line",
                        first.escape_debug()
                    )));
                }
                let login = self.lists.read_name(&format!("{second}@{first}"))?;
                self.hosts.splice(start.., [login]);
            }
            [] => {}
            _ => refuse_row_of_table(&items, shared)?,
        }
        Ok(())
    }
}

/// Refuses a line whose items describe one host.
fn refuse_row_of_table(items: &[&str], shared: &HashSet<&str>) -> Result<()> {
    let addresses = items.iter().filter(|item| is_address(item)).count();
    let is_full_name_of = |long: &str, short: &str| {
        long.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    let is_alias = |it: &&str| is_full_name_of(it, items[0]) || is_full_name_of(items[0], it);
    let sign = if (1..items.len()).contains(&addresses) {
        "it has a name beside an address".into()
    } else if items.iter().any(is_alias) {
        "it has two names for one host".into()
    } else if let Some(word) = items[1..].iter().find(|item| shared.contains(*item)) {
        format!("{} follows several hosts", quoted(word))
    } else {
        return Ok(());
    };
    Err(TargetError::new(format!(
        "it looks like a row of a table, since {sign}; {ONE_A_LINE}"
    )))
}

fn is_title(word: &str) -> bool {
    let is_among = |words: &str| words.split(' ').any(|it| it.eq_ignore_ascii_case(word));
    is_among(TITLES) || (word.starts_with(char::is_uppercase) && is_among(CAPITAL_TITLES))
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `item` is an IP address, with or without a user, a port or IPv4 ranges.
fn is_address(item: &str) -> bool {
    let place = item.rsplit('@').next().unwrap_or(item);
    (place.contains('.') && !place.contains(char::is_alphabetic))
        || (item.parse::<Destination>()).is_ok_and(|it| it.host.parse::<IpAddr>().is_ok())
}

/// Two words that differ only in their digits are two hosts.
fn could_be_host_and_user(first: &str, second: &str) -> bool {
    let stem = |word: &str| word.replace(|c: char| c.is_ascii_digit(), "");
    let is_one_host = !first.contains('@') && first.rfind('[').unwrap_or(0) == 0;
    let is_user = !second.contains(['@', ':', '[', ']']) && !is_address(second);
    is_one_host && is_user && stem(first) != stem(second)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read_files(files: &[(&str, &[u8])]) -> Result<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        let hosts = read(&folder.path().join(files[0].0), &mut ListReader::default())?;
        let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        Ok(names.join(" "))
    }

    #[test]
    fn files_read_as_their_tools_read_them() {
        for (text, names) in [
            ("\u{feff}a \r\n\r\n # no\r\n\tb # c\r\n", "a b"),
            ("a\rb", "a b"),
            ("server\nhost\n", "server host"),
            ("101 102\n", "101 102"),
            ("10.0.0.1,10.0.0.2\nweb\n", "10.0.0.1 10.0.0.2 web"),
            ("10.0.0.1 me\n10.0.0.2 me\n", "me@10.0.0.1 me@10.0.0.2"),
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
    fn a_table_is_refused_with_its_cause() {
        for (text, cause) in [
            (
                "Host,IP\nweb01,10.0.0.1\n",
                "line 1: \"Host\" looks like the title",
            ),
            (
                "# export\nHostname\nweb01\n",
                "line 2: \"Hostname\" looks like the title",
            ),
            (
                "Server\tOwner\nweb01\tops\n",
                "\"Server\" looks like the title",
            ),
            (
                "IP Address;Name\n10.0.0.1;a\n",
                "\"IP\" looks like the title",
            ),
            ("web01,10.0.0.1\n", "a name beside an address"),
            (
                "web01 10.0.0.1\nweb02 10.0.0.1\n",
                "a name beside an address",
            ),
            ("10.0.0.1 web01 www\n", "a name beside an address"),
            ("web01,fd00::1\n", "a name beside an address"),
            ("web01,web01.example.com\n", "two names for one host"),
            ("web01 22\nweb02 22\n", "write web01:22"),
            ("web01,2222\n", "write web01:2222"),
            ("web[1-\t3] 22\n", r"write web[1-\t3]:22"),
            ("web01 deploy 22\n", "write web01:22"),
            ("web01,prod\nweb02,prod\n", "\"prod\" follows several hosts"),
            (
                "web01 eu1 new\nweb02 eu1 old\n",
                "\"eu1\" follows several hosts",
            ),
            ("web01 ansible_host=10.0.0.1\n", "as an inventory"),
        ] {
            let message = read_files(&[("hosts", text.as_bytes())]).unwrap_err();
            assert!(message.to_string().contains(cause), "{text}: {message}");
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
            (b"alpha beta\n", "write beta@alpha, or one host a line"),
            (b"[web]\na\n", "as an inventory"),
            (b"\xff\xfea\0", "save it as UTF-8"),
            (b"#include gone\n", "gone: can't read it"),
            (b"#include a\x1bc\n", r"a\u{1b}c: can't read it"),
        ] {
            let message = read_files(&[("hosts", bytes)]).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
