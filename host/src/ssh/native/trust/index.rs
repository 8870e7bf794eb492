//! One known_hosts file, indexed so that its length costs a host next to nothing.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};

use crate::ssh::native::blob::{self, Blob};
use crate::ssh::native::{files, pattern};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Marker {
    Plain,
    Authority,
    Revoked,
}

/// A sound line that applies to the host.
#[derive(Debug)]
pub(super) struct KnownKey {
    pub(super) marker: Marker,
    pub(super) key: Blob,
    pub(super) line: usize,
}

/// Hashed names must be tried one by one, unless the key is there to narrow them down.
#[derive(Clone, Copy)]
pub(super) enum Hashed<'a> {
    All,
    WithKey(&'a Blob),
    None,
}

/// Lines are known by their number, counted from 0.
#[derive(Default)]
pub(super) struct Index {
    text: String,
    starts: Vec<usize>,
    /// The digest of each literal name, with its line.
    by_name: BTreeSet<(u64, usize)>,
    /// The digest of the key on each line with a hashed name.
    hashed: BTreeSet<(u64, usize)>,
    /// Lines with a wildcard or a marker, which every look-up tries.
    general: Vec<usize>,
    /// Some line has a type of key that only ssh knows.
    pub(super) has_unsupported_keys: bool,
}

struct Fields<'a> {
    marker: Marker,
    names: &'a str,
    kind: &'a str,
    key: &'a str,
}

impl Index {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let mut index = Self::default();
        index.extend(&files::text(bytes));
        index
    }

    /// Takes in text that was appended to the file.
    pub(super) fn extend(&mut self, more: &str) {
        let mut start = self.text.len();
        let mut continues = !self.text.is_empty() && !self.text.ends_with('\n');
        self.text.push_str(more);
        for line in more.split_inclusive('\n') {
            if !std::mem::take(&mut continues) {
                self.add(start, line);
            }
            start += line.len();
        }
    }

    fn add(&mut self, start: usize, line: &str) {
        let number = self.starts.len();
        self.starts.push(start);
        let Some(fields) = Fields::split(line) else {
            return;
        };
        self.has_unsupported_keys |= !blob::is_supported(fields.kind);
        if fields.marker != Marker::Plain || fields.names.contains(['*', '?']) {
            self.general.push(number);
        } else if fields.names.starts_with('|') {
            self.hashed.insert((digest(fields.key), number));
        } else {
            let names = fields.names.to_ascii_lowercase();
            let names = names.split(',').map(|name| (digest(name), number));
            self.by_name.extend(names);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn hashed_names(&self) -> usize {
        self.hashed.len()
    }

    /// The entries for `name`. A line that can't be parsed is passed over, as by ssh.
    pub(super) fn lookup(&self, name: &str, hashed: Hashed) -> Vec<KnownKey> {
        let exactly = |text: &str| (digest(text), 0)..=(digest(text), usize::MAX);
        let hashed = match hashed {
            Hashed::All => self.hashed.range(..),
            Hashed::WithKey(key) => self.hashed.range(exactly(&key.base64())),
            Hashed::None => Default::default(),
        };
        let named = self.by_name.range(exactly(&name.to_ascii_lowercase()));
        let indexed = named.chain(hashed).map(|(_, number)| number);
        let entries = indexed.chain(&self.general).filter_map(|&number| {
            let line = self.text[self.starts[number]..].lines().next()?;
            let fields = Fields::split(line).filter(|fields| fields.apply_to(name))?;
            Some(KnownKey {
                marker: fields.marker,
                key: Blob::from_fields(fields.kind, fields.key)?,
                line: number + 1,
            })
        });
        entries.collect()
    }
}

impl<'a> Fields<'a> {
    fn split(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let (marker, names) = match words.next()? {
            "@cert-authority" => (Marker::Authority, words.next()?),
            "@revoked" => (Marker::Revoked, words.next()?),
            word if word.starts_with(['#', '@']) => return None,
            names => (Marker::Plain, names),
        };
        Some(Self {
            marker,
            names,
            kind: words.next()?,
            key: words.next()?,
        })
    }

    fn apply_to(&self, name: &str) -> bool {
        if !self.names.starts_with('|') {
            return pattern::selects_host(self.names, name);
        }
        let salt = self.names.split('|').nth(2);
        let salt = salt.and_then(|salt| BASE64_STANDARD.decode(salt).ok()?.try_into().ok());
        salt.is_some_and(|salt| hash_name(name, &salt) == self.names)
    }
}

/// A name as `HashKnownHosts` writes it.
pub(super) fn hash_name(name: &str, salt: &[u8; 20]) -> String {
    let mac = Hmac::<sha1::Sha1>::new_from_slice(salt).expect("HMAC takes a key of any length");
    let hash = mac.chain_update(name).finalize().into_bytes();
    let [salt, hash] = [&salt[..], &hash].map(|bytes| BASE64_STANDARD.encode(bytes));
    ["|1", &salt, &hash].join("|")
}

fn digest(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
