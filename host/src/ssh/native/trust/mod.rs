//! Whether to trust a host's key, with the verdicts of OpenSSH.

mod index;

use std::fs::{DirBuilder, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::blob::{self, Blob, CERTIFICATE};
use super::config::{Checking, HostConfig, List};
use super::files::{self, Cache};
use super::obstacle::Obstacle;
use crate::ssh::failures::HOW_TO_ACCEPT;
use crate::{ErrorKind, Failure};
use index::{Hashed, Index, KnownKey, Marker};

const MAX_FILE: u64 = 256 << 20;
/// Up to this many hashed names, trying them all costs less than a millisecond.
const FEW_HASHED: usize = 1000;

#[derive(Default)]
pub(super) struct KnownHosts(Cache<RwLock<Index>>);

/// What the known_hosts files say about one host.
pub(super) struct Records<'a> {
    store: &'a KnownHosts,
    config: &'a HostConfig,
    /// The host's name in the files.
    name: String,
    files: Vec<(&'a Path, Arc<RwLock<Index>>)>,
    entries: Vec<(&'a Path, KnownKey)>,
    /// Hashed names are not yet among the entries.
    partial: bool,
    /// How much of the file that takes new keys had been read.
    seen: usize,
}

/// How many of the hashed names in known_hosts are tried before the key exchange.
#[derive(Clone, Copy)]
pub(super) enum Search {
    /// If there are many, they are left until the server's key narrows them down.
    Quick,
    Complete,
}

/// How far a host is trusted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trusted {
    Fully,
    /// Its key is wrong and checking is off. Like ssh, send it no password.
    WithoutPasswords,
}

enum Verdict {
    Known,
    Unknown,
    /// With the place of the line that says so.
    Changed(String),
    Revoked(String),
}

fn read(index: &RwLock<Index>) -> RwLockReadGuard<'_, Index> {
    index.read().unwrap_or_else(PoisonError::into_inner)
}

impl KnownHosts {
    /// Fails if only ssh can judge the host: an authority vouches for it, or none of its recorded
    /// keys is of a type that libssh2 knows.
    pub(super) fn check_usable(&self, config: &HostConfig) -> Result<(), Obstacle> {
        let records = self.load(config, 0)?;
        let mut files = records.files.iter();
        let hashed = match files.any(|(_, index)| read(index).has_unsupported_keys) {
            true => Hashed::All,
            false => Hashed::None,
        };
        let own = records.lookup(&records.name, hashed);
        let bare = records.bare_name().map(|name| records.lookup(name, hashed));
        let bare = bare.unwrap_or_default();
        if own
            .iter()
            .chain(&bare)
            .any(|(_, entry)| entry.marker == Marker::Authority)
        {
            let reason = "known_hosts has a @cert-authority for the host";
            return Err(Obstacle::NeedsSsh(reason.into()));
        }
        let entries = if own.is_empty() { &bare } else { &own };
        let plain = entries.iter().filter(|(_, it)| it.marker == Marker::Plain);
        match plain
            .map(|(_, it)| &it.key)
            .max_by_key(|key| key.is_supported())
        {
            Some(key) if !key.is_supported() => Err(Obstacle::NeedsSsh(format!(
                "the host's key in known_hosts is of a type that libssh2 lacks, {:?}",
                key.kind()
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn records<'a>(
        &'a self,
        config: &'a HostConfig,
        search: Search,
    ) -> Result<Records<'a>, Failure> {
        match search {
            Search::Quick => self.load(config, FEW_HASHED),
            Search::Complete => self.load(config, usize::MAX),
        }
    }

    fn load<'a>(
        &'a self,
        config: &'a HostConfig,
        max_hashed: usize,
    ) -> Result<Records<'a>, Failure> {
        let trust = &config.trust;
        let mut records = Records {
            store: self,
            config,
            name: match (&trust.alias, config.port) {
                (Some(alias), _) => alias.clone(),
                (None, 22) => config.host.clone(),
                (None, port) => format!("[{}]:{port}", config.host),
            },
            files: Vec::new(),
            entries: Vec::new(),
            partial: false,
            seen: 0,
        };
        let parse = |file: &File| Ok(RwLock::new(Index::parse(&files::read(file, MAX_FILE)?)));
        let mut hashed_names = 0;
        for path in trust.user_files.iter().chain(&trust.global_files) {
            if let Some(index) = self.0.get(path, parse)? {
                hashed_names += read(&index).hashed_names();
                if trust.user_files.first() == Some(path) {
                    records.seen = read(&index).len();
                }
                records.files.push((path, index));
            }
        }
        records.partial = hashed_names > max_hashed;
        let hashed = if records.partial {
            Hashed::None
        } else {
            Hashed::All
        };
        records.entries = records.lookup(&records.name, hashed);
        Ok(records)
    }
}

impl<'a> Records<'a> {
    fn lookup(&self, name: &str, hashed: Hashed) -> Vec<(&'a Path, KnownKey)> {
        let in_file = |&(path, ref index): &(&'a Path, Arc<RwLock<Index>>)| {
            let entries = read(index).lookup(name, hashed);
            entries.into_iter().map(move |entry| (path, entry))
        };
        self.files.iter().flat_map(in_file).collect()
    }

    fn has(&self, marker: Marker) -> bool {
        self.entries.iter().any(|(_, entry)| entry.marker == marker)
    }

    /// ssh also accepts a key that is listed without a port, if the port has no entry of its own.
    fn bare_name(&self) -> Option<&str> {
        let config = self.config;
        (config.trust.alias.is_none() && config.port != 22).then_some(&config.host)
    }

    /// The host key algorithms to ask for, those of recorded keys first.
    pub(super) fn algorithms(&self) -> List {
        let algorithms = &self.config.algorithms;
        let mut list = algorithms.host_keys.clone();
        // A revoked key may be the authority behind a certificate, so we need to learn of any.
        list.retain(|name| !name.ends_with(CERTIFICATE) || self.has(Marker::Revoked));
        if !algorithms.host_keys_ordered {
            list.sort_by_key(|name| {
                let kind = blob::key_type(name.trim_end_matches(CERTIFICATE));
                !self
                    .entries
                    .iter()
                    .any(|(_, entry)| entry.marker == Marker::Plain && entry.key.kind() == kind)
            });
        }
        list
    }

    /// Judges the key that the server proved to have, and records it if it is new and welcome.
    ///
    /// `None` means that a quick search missed the type of key that is on record, so that the server
    /// was never asked for it.
    pub(super) fn verify(mut self, key: &Blob) -> Result<Option<Trusted>, Obstacle> {
        if key.is_certificate() {
            return Err(Obstacle::NeedsSsh("the host has a certificate".into()));
        }
        if key.is_rsa_below(self.config.min_rsa_bits) {
            let bits = self.config.min_rsa_bits;
            return Err(refusal(format!(
                "the host's RSA key is shorter than the {bits} bits of RequiredRSASize; give the \
                 server a stronger key"
            )));
        }
        if self.partial {
            let with_key = self.lookup(&self.name, Hashed::WithKey(key));
            if let Verdict::Known = judge(&with_key, key) {
                return Ok(Some(Trusted::Fully));
            }
            let asked = self.algorithms();
            self.entries = self.lookup(&self.name, Hashed::All);
            let changed = matches!(judge(&self.entries, key), Verdict::Changed(_));
            let same_type = |(_, entry): &(_, KnownKey)| entry.key.kind() == key.kind();
            if changed && asked != self.algorithms() && !self.entries.iter().any(same_type) {
                return Ok(None);
            }
        }
        let checking = self.config.trust.checking;
        let mut verdict = judge(&self.entries, key);
        if let (Verdict::Unknown, Some(name)) = (&verdict, self.bare_name())
            && let bare @ (Verdict::Known | Verdict::Revoked(_)) =
                judge(&self.lookup(name, Hashed::WithKey(key)), key)
        {
            verdict = bare;
        }
        if let (Verdict::Unknown, Some(path)) = (&verdict, self.config.trust.user_files.first())
            && checking != Checking::Strict
        {
            verdict = self.learn(path, key).unwrap_or_else(|error| {
                tracing::warn!("can't add {}'s key to {path:?}: {error}", self.name);
                Verdict::Known
            });
        }
        let (name, shown) = (&self.name, key.fingerprint());
        match verdict {
            Verdict::Known => Ok(Some(Trusted::Fully)),
            Verdict::Unknown if checking == Checking::Off => Ok(Some(Trusted::Fully)),
            _ if checking == Checking::Off => Ok(Some(Trusted::WithoutPasswords)),
            Verdict::Unknown => Err(refusal(format!(
                "the host key of {name} is not known: {shown}; {HOW_TO_ACCEPT}"
            ))),
            Verdict::Changed(place) => Err(refusal(format!(
                "the host key of {name} has changed: it is now {shown}, unlike {place}; someone \
                 may be intercepting the connection. If the change is genuine, remove the old \
                 key with `ssh-keygen -R '{name}'` and accept the new one"
            ))),
            Verdict::Revoked(place) => Err(refusal(format!(
                "the host key of {name}, {shown}, is revoked by {place}; the server needs a new key"
            ))),
        }
    }

    /// Appends the key, unless another connection has recorded one for this host meanwhile.
    fn learn(&self, path: &Path, key: &Blob) -> io::Result<Verdict> {
        if let Some(folder) = path.parent().filter(|folder| folder.ends_with(".ssh")) {
            let _ = DirBuilder::new().mode(0o700).create(folder);
        }
        let mut options = File::options();
        let options = options.read(true).append(true).create(true);
        let mut file = options.mode(0o644).open(path)?;
        // Where there are no locks, one appending write still keeps the line whole.
        let _ = file.lock();
        let length = file.metadata()?.len();
        let last_seen = length.min(self.seen as u64).saturating_sub(1);
        file.seek(SeekFrom::Start(last_seen))?;
        let tail = files::read(&file, MAX_FILE)?;
        let recent = Index::parse(&tail).lookup(&self.name, Hashed::All);
        if !recent.is_empty() {
            let records = self.store.records(self.config, Search::Complete);
            match judge(&records.map_err(io::Error::other)?.entries, key) {
                Verdict::Unknown => {}
                verdict => return Ok(verdict),
            }
        }
        let mut name = self.name.clone();
        if self.config.trust.hash {
            let mut salt = [0; 20];
            openssl::rand::rand_bytes(&mut salt)?;
            name = index::hash_name(&name, &salt);
        }
        let unended = tail.last().is_some_and(|&byte| byte != b'\n');
        let start = if unended { "\n" } else { "" };
        let line = format!("{start}{name} {} {}\n", key.kind(), key.base64());
        self.store.0.append(path, &file, line.as_bytes(), |index| {
            let mut index = index.write().unwrap_or_else(PoisonError::into_inner);
            index.extend(&line);
        })?;
        tracing::info!("added {} for {} to {path:?}", key.fingerprint(), self.name);
        Ok(Verdict::Known)
    }
}

fn refusal(message: String) -> Obstacle {
    Failure::new(ErrorKind::HostKey, message).into()
}

fn judge(entries: &[(&Path, KnownKey)], key: &Blob) -> Verdict {
    let marked = |marker| {
        entries
            .iter()
            .filter(move |(_, entry)| entry.marker == marker)
    };
    let place = |(path, entry): &(&Path, KnownKey)| format!("line {} of {path:?}", entry.line);
    if let Some(found) = marked(Marker::Revoked).find(|(_, entry)| entry.key.plain() == *key) {
        return Verdict::Revoked(place(found));
    }
    if marked(Marker::Plain).any(|(_, entry)| entry.key == *key) {
        return Verdict::Known;
    }
    let other = marked(Marker::Plain).min_by_key(|(_, entry)| entry.key.kind() != key.kind());
    other.map_or(Verdict::Unknown, |found| Verdict::Changed(place(found)))
}

/// Parses `bytes` as known_hosts, and counts the entries for `name`.
#[cfg(any(test, feature = "fuzzing"))]
pub(super) fn count_entries(bytes: &[u8], name: &str) -> usize {
    Index::parse(bytes).lookup(name, Hashed::All).len()
}
