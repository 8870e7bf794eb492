//! Lists of hosts, as users type them: `web[01-20], deploy@db1:2222`.

use std::sync::Arc;

use super::catalog::Catalog;
use super::error::{Advice, Result, TargetError};
use super::ranges::{Expander, Part, not_a_host, split_item};
use crate::ssh::Destination;

/// Reads lists. A name of the inventory is taken whole, whatever it holds.
#[derive(Debug, Default)]
pub(super) struct ListReader {
    pub(super) inventory: Option<Arc<dyn Catalog>>,
    expander: Expander,
}

impl ListReader {
    /// The hosts of a list whose items are separated by commas or white space.
    pub(super) fn read(&mut self, list: &str) -> Result<Vec<Destination>> {
        let mut hosts = Vec::new();
        for item in self.items(list) {
            self.read_item(item, &mut hosts)?;
        }
        Ok(hosts)
    }

    pub(super) fn items<'a>(&self, list: &'a str) -> Vec<&'a str> {
        if is_one_word(list) || self.inventory_login(list.trim()).is_some() {
            return vec![list.trim()];
        }
        let mut items = Vec::new();
        for piece in split_outside_brackets(list, |c| c == ',').map(str::trim) {
            match self.is_name_with_spaces(piece) {
                true => items.push(piece),
                false => items.extend(split_outside_brackets(piece, char::is_whitespace)),
            }
        }
        items
    }

    /// Adds the hosts that one item names to `hosts`.
    pub(super) fn read_item(&mut self, item: &str, hosts: &mut Vec<Destination>) -> Result<()> {
        if let Some(host) = self.inventory_login(item) {
            hosts.push(host);
            return Ok(());
        }
        let foreign = |why, advice| Err(not_a_host(item, why).advise(advice));
        if let Some(group) = item.strip_prefix('@') {
            let advice = Advice::ChooseGroup(group.escape_debug().to_string());
            return foreign("it names a group; choose that from an inventory", advice);
        }
        if item.starts_with('^') {
            let why = "it names a file; give that as a host file";
            return foreign(why, Advice::ReadAsHostFile);
        }
        for name in self.expander.expand(item, &split_item(item)?)? {
            hosts.push(self.read_name(&name)?);
        }
        Ok(())
    }

    /// One `[user@]host[:port]`, with no ranges.
    pub(super) fn read_name(&self, name: &str) -> Result<Destination> {
        match self.inventory_login(name) {
            Some(host) => Ok(host),
            None => name.trim().parse().map_err(TargetError::new),
        }
    }

    /// Whether `piece` names a host or group of the inventory, or is a range that begins with a host.
    fn is_name_with_spaces(&self, piece: &str) -> bool {
        let has_spaces = piece.contains(char::is_whitespace);
        let Some(inventory) = self.inventory.as_ref().filter(|_| has_spaces) else {
            return false;
        };
        let first = split_item(piece).map(|parts| parts.iter().map(Part::first).collect());
        inventory.members(piece).is_some()
            || first.is_ok_and(|name: String| self.inventory_login(&name).is_some())
    }

    /// Reads `text` as a name of the inventory, perhaps with a user before it and a port after it.
    fn inventory_login(&self, text: &str) -> Option<Destination> {
        let inventory = self.inventory.as_ref()?;
        let starts = [0].into_iter().chain(text.rfind('@').map(|at| at + 1));
        let ends = [text.len()].into_iter().chain(text.rfind(':'));
        let mut spans = starts.flat_map(|start| ends.clone().map(move |end| start..end));
        spans.find_map(|span| {
            let host = text.get(span.clone()).filter(|it| inventory.has_host(it))?;
            // The name itself may not be fit for ssh, so a stand-in takes its place in the parser.
            let login = format!("{}host{}", &text[..span.start], &text[span.end..]);
            let mut login: Destination = login.parse().ok()?;
            login.host = host.to_owned();
            Some(login)
        })
    }
}

/// Whether `list` is surely a single item, as most lines of a host file are.
pub(super) fn is_one_word(list: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b',';
    !list.is_empty() && list.bytes().all(is_plain)
}

/// The pieces of `text` that are not empty.
pub(super) fn split_outside_brackets(
    text: &str,
    is_separator: impl Fn(char) -> bool,
) -> impl Iterator<Item = &str> {
    let mut bracketed = false;
    let separates = move |c: char| {
        bracketed = c == '[' || (bracketed && c != ']');
        !bracketed && is_separator(c)
    };
    text.split(separates).filter(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(list: &str) -> Result<String> {
        let hosts = ListReader::default().read(list)?;
        let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        Ok(names.join(" "))
    }

    #[test]
    fn ranges_expand_in_both_spellings() {
        for (list, names) in [
            ("web[08-10,25]", "web08 web09 web10 web25"),
            ("web[08:10]", "web08 web09 web10"),
            ("web[9-11]", "web9 web10 web11"),
            ("web[099-100]", "web099 web100"),
            ("n[1-5/2] m[1:5:2]", "n1 n3 n5 m1 m3 m5"),
            ("r[a:b]n[1-2].x", "ran1.x ran2.x rbn1.x rbn2.x"),
            ("n[:1]", "n0 n1"),
            ("ssh://svc$@n[1-2]:22", "svc$@n1:22 svc$@n2:22"),
            (" a, b ,,c[1, 3] ", "a b c1 c3"),
            ("me@h:[2201-2202]", "me@h:2201 me@h:2202"),
            (
                "[::1]:22,me@[fe80::1%eth0],::2",
                "[::1]:22 me@fe80::1%eth0 ::2",
            ),
        ] {
            assert_eq!(expand(list).unwrap(), names, "{list}");
        }
    }

    #[test]
    fn a_bad_item_is_named_with_its_cause() {
        for (list, cause) in [
            ("web[1-3", "never closed"),
            ("web[3-1]", "backwards"),
            ("web[1-03]", "padded"),
            ("web[]", "a range is written"),
            ("web[1-]", "a range is written"),
            ("web[1-2-3]", "a range is written"),
            ("web[a-9]", "a range is written"),
            ("web[1-9/0]", "step"),
            ("web]", "letters, digits"),
            ("-oProxyCommand=x", "no leading -"),
            ("../x", "letters, digits"),
            ("..", "no leading - or ."),
            ("web:0", "port"),
            ("@web", "a group"),
            ("n[0-18446744073709551615]", "past 1000000"),
            ("a[1-9999]b[1-9999]", "past 1000000"),
        ] {
            let message = expand(list).unwrap_err().to_string();
            assert!(message.contains(cause), "{list}: {message}");
            assert!(message.contains(list), "{list}: {message}");
        }
    }
}
