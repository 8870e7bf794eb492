//! Ansible's host patterns, such as `web:&eu:!web03`, as a limit on a selection.

use std::collections::HashSet;
use std::path::Path;

use regex_lite::{Regex, RegexBuilder};

use super::catalog::Catalog;
use super::error::{Result, TargetError, quoted};
use super::list::split_outside_brackets;
use super::{address, text_file};
use crate::ssh::Destination;

#[derive(Debug)]
pub(super) struct Limit {
    pub(super) written: String,
    /// In the order in which they apply, whatever order they were written in.
    terms: Vec<Term>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    Add,
    Intersect,
    Remove,
}

#[derive(Debug)]
struct Term {
    operation: Operation,
    /// The term without its operator.
    written: String,
    names: Names,
    positions: Option<Positions>,
}

#[derive(Debug)]
enum Names {
    /// The host of this name, even if a group has it too.
    Host(String),
    /// The group of this name, or else the host.
    GroupOrHost(String),
    /// Every group and host that matches.
    Matching(Regex),
}

#[derive(Clone, Copy, Debug)]
enum Positions {
    /// Counted from the end if it is negative.
    One(isize),
    /// Both ends are included.
    Span(usize, usize),
}

impl Limit {
    pub(super) fn parse(pattern: &str, inventory: Option<&dyn Catalog>) -> Result<Self> {
        let is_host = |name| inventory.is_some_and(|it| it.has_host(name));
        let words: Vec<_> = if pattern.contains(',') && !is_host(pattern) {
            pattern.split(',').collect()
        } else if is_host(pattern) || address::split_port(pattern).is_some() {
            vec![pattern]
        } else {
            split_outside_brackets(pattern, |c| c == ':' || c.is_whitespace()).collect()
        };
        let mut terms = Vec::new();
        for word in words {
            let text = match word.trim().strip_prefix('@').map(Path::new) {
                Some(path) => text_file::read(path).map_err(|error| error.in_file(path))?,
                None => word.to_owned(),
            };
            for term in text.lines().map(str::trim).filter(|it| !it.is_empty()) {
                terms.push(Term::parse(term, inventory)?);
            }
        }
        if terms.is_empty() {
            return Err(TargetError::new("the limit is empty; is a variable unset?"));
        }
        terms.sort_by_key(|term| term.operation);
        if terms[0].operation != Operation::Add {
            terms.insert(0, Term::parse("all", inventory)?);
        }
        let written = pattern.to_owned();
        Ok(Self { written, terms })
    }
}

impl Term {
    fn parse(word: &str, inventory: Option<&dyn Catalog>) -> Result<Self> {
        let term = |operation, written: &str, names, positions| Self {
            operation,
            written: written.to_owned(),
            names,
            positions,
        };
        if inventory.is_some_and(|it| it.has_host(word)) {
            return Ok(term(Operation::Add, word, Names::Host(word.into()), None));
        }
        let (operation, text) = match word.split_at_checked(1) {
            Some(("&", text)) => (Operation::Intersect, text),
            Some(("!", text)) => (Operation::Remove, text),
            _ => (Operation::Add, word),
        };
        let invalid = |why| TargetError::new(format!("{} in the limit {why}", quoted(word)));
        if text.is_empty() {
            return Err(invalid("names nothing; is a variable unset?".into()));
        }
        // Only an inventory's names have letter case.
        let ignores_case = inventory.is_none();
        let matching = |expression: &str| {
            let mut builder = RegexBuilder::new(&format!("^(?:{expression})"));
            let built = builder.case_insensitive(ignores_case).build();
            built.map(Names::Matching).map_err(|error| {
                invalid(format!("is not a regular expression that we read: {error}"))
            })
        };
        if let Some(expression) = text.strip_prefix('~') {
            return Ok(term(operation, text, matching(expression)?, None));
        }
        let (name, positions) = split_positions(text).unzip();
        let names = match name.unwrap_or(text) {
            name if name.contains(['*', '?', '[']) => matching(&wildcard_expression(name))?,
            name if ignores_case => Names::GroupOrHost(name.to_lowercase()),
            name => Names::GroupOrHost(name.to_owned()),
        };
        Ok(term(operation, text, names, positions))
    }
}

/// Splits `web[0]`, `web[-1]`, `web[1:3]` or `web[2:]`.
fn split_positions(term: &str) -> Option<(&str, Positions)> {
    let (name, inside) = term.strip_suffix(']')?.rsplit_once('[')?;
    let positions = match (inside.parse(), inside.split_once([':', '-'])) {
        (Ok(only), _) => Positions::One(only),
        (_, Some((first, ""))) => Positions::Span(first.parse().ok()?, usize::MAX),
        (_, Some((first, last))) => Positions::Span(first.parse().ok()?, last.parse().ok()?),
        _ => return None,
    };
    (!name.is_empty()).then_some((name, positions))
}

/// The regular expression for a pattern with `*`, `?`, `[abc]` and `[!abc]`.
fn wildcard_expression(pattern: &str) -> String {
    let mut expression = String::new();
    let mut rest = pattern;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match (c, rest.split_once(']')) {
            ('*', _) => expression += ".*",
            ('?', _) => expression += ".",
            ('[', Some((class, after))) if !["", "!"].contains(&class) => {
                let (start, class) = class
                    .strip_prefix('!')
                    .map_or(("[", class), |it| ("[^", it));
                let ends: Vec<_> = class.split('-').map(regex_lite::escape).collect();
                expression += &format!("{start}{}]", ends.join("-"));
                rest = after;
            }
            _ => expression += &regex_lite::escape(c.encode_utf8(&mut [0; 4])),
        }
    }
    expression + "$"
}

/// The hosts that all of a selection's limits match.
#[derive(Debug, Default)]
pub(super) struct Matches {
    /// `None` if there is no limit.
    hosts: Option<HashSet<String>>,
    ignores_case: bool,
    /// Terms that name no host and no group.
    pub(super) unmatched: Vec<String>,
}

impl Matches {
    pub(super) fn contains(&self, host: &str) -> bool {
        self.hosts
            .as_ref()
            .is_none_or(|it| match self.ignores_case {
                true => it.contains(&host.to_lowercase()),
                false => it.contains(host),
            })
    }
}

/// The hosts and groups that a pattern can name.
pub(super) enum Scope<'a> {
    Inventory(&'a dyn Catalog),
    /// Hosts in lower case, whose only group is `all`.
    List {
        in_order: Vec<String>,
        known: HashSet<String>,
    },
}

impl<'a> Scope<'a> {
    pub(super) fn of_list(named: impl IntoIterator<Item = &'a Destination>) -> Self {
        let mut known = HashSet::new();
        let hosts = named.into_iter().map(|named| named.host.to_lowercase());
        let in_order = hosts.filter(|host| known.insert(host.clone())).collect();
        Self::List { in_order, known }
    }

    pub(super) fn matches(&self, limits: &[Limit]) -> Result<Matches> {
        let mut matches = Matches {
            ignores_case: matches!(self, Self::List { .. }),
            ..Matches::default()
        };
        for limit in limits {
            let mut hosts = HashSet::new();
            for term in &limit.terms {
                let found = self.find(term);
                if found.is_none() {
                    matches.unmatched.push(term.written.clone());
                }
                let found = term.pick(found.unwrap_or_default())?;
                match term.operation {
                    Operation::Add => hosts.extend(found),
                    Operation::Intersect => hosts = &hosts & &HashSet::from_iter(found),
                    Operation::Remove => found.iter().for_each(|host| _ = hosts.remove(host)),
                }
            }
            hosts.retain(|host| matches.contains(host));
            matches.hosts = Some(hosts.into_iter().map(str::to_owned).collect());
        }
        Ok(matches)
    }

    /// The hosts that `term` names, or `None` if it names no host and no group.
    fn find<'s>(&'s self, term: &'s Term) -> Option<Vec<&'s str>> {
        let (groups, hosts): (Vec<&str>, Vec<&str>) = match &term.names {
            Names::Host(name) => (vec![], vec![name]),
            Names::GroupOrHost(name) => {
                let is_group = self.members(name).is_some();
                // Ansible looks among the hosts too if the name has a dot.
                let is_host = self.has_host(name) && (!is_group || name.contains('.'));
                let only_if = |is_it: bool| Vec::from_iter(is_it.then_some(name.as_str()));
                (only_if(is_group), only_if(is_host))
            }
            Names::Matching(expression) => {
                let matching = |names: &'s [String]| {
                    let names = names.iter().map(String::as_str);
                    names.filter(|name| expression.is_match(name)).collect()
                };
                match self {
                    Self::Inventory(it) => (matching(it.groups()), matching(it.hosts())),
                    Self::List { in_order, .. } => (vec![], matching(in_order)),
                }
            }
        };
        if groups.is_empty() && hosts.is_empty() {
            return None;
        }
        let mut found = match self {
            Self::Inventory(it) if term.positions.is_none() => it.members_of_any(&groups),
            // Ansible counts positions group by group, with any repeats.
            _ => groups
                .iter()
                .filter_map(|group| self.members(group))
                .flatten()
                .collect(),
        };
        found.extend(hosts);
        Some(found)
    }

    fn has_host(&self, name: &str) -> bool {
        match self {
            Self::Inventory(inventory) => inventory.has_host(name),
            Self::List { known, .. } => known.contains(name),
        }
    }

    fn members(&self, group: &str) -> Option<Vec<&str>> {
        match self {
            Self::Inventory(inventory) => inventory.members(group),
            Self::List { in_order, .. } => {
                (group == "all").then(|| in_order.iter().map(String::as_str).collect())
            }
        }
    }
}

impl Term {
    /// Those of `hosts` that are at the term's positions.
    fn pick<'a>(&self, hosts: Vec<&'a str>) -> Result<Vec<&'a str>> {
        let position = match self.positions.filter(|_| !hosts.is_empty()) {
            None => return Ok(hosts),
            Some(Positions::Span(first, last)) => {
                let up_to_last = hosts.into_iter().take(last.saturating_add(1));
                return Ok(up_to_last.skip(first).collect());
            }
            Some(Positions::One(from_end @ ..0)) => hosts.len().checked_add_signed(from_end),
            Some(Positions::One(position)) => Some(position.unsigned_abs()),
        };
        match position.and_then(|position| hosts.get(position)) {
            Some(&host) => Ok(vec![host]),
            None => Err(TargetError::new(format!(
                "{} in the limit has only {} hosts to pick from; count from 0",
                quoted(&self.written),
                hosts.len()
            ))),
        }
    }
}
