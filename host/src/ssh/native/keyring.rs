//! The keys to offer a host, in the order that ssh would offer them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::agent::Agent;
use super::blob::Blob;
use super::config::{HostConfig, LoginConfig};
use super::files::Cache;
use super::key_file::{KeyFile, Unusable};
use super::recent::Recent;
use crate::Failure;
use crate::ssh::deadline::Deadline;

#[derive(Default)]
pub(super) struct KeyStore {
    files: Cache<KeyFile>,
    /// For an agent's keys, those that are restricted to some hosts.
    restricted: Recent<Vec<Blob>, Vec<Blob>>,
}

#[derive(Clone)]
pub(super) struct Candidate {
    /// The key or certificate to offer, unless it takes a passphrase to tell.
    pub(super) public: Option<Blob>,
    pub(super) holder: Holder,
}

/// Who can sign for a candidate.
#[derive(Clone)]
pub(super) enum Holder {
    /// The agent at this path, which knows the key as this blob.
    Agent(PathBuf, Blob),
    File(PathBuf, Arc<KeyFile>),
}

#[derive(Clone, Default)]
pub(super) struct Keyring {
    pub(super) candidates: Vec<Candidate>,
    /// Why keys were left out, for the message if no other works.
    pub(super) notes: Vec<String>,
    /// A key that was left out and that ssh may be able to use.
    pub(super) needs_ssh: Option<String>,
}

impl KeyStore {
    fn get(&self, path: &Path, suffix: &str) -> Result<Option<Arc<KeyFile>>, Failure> {
        let mut path = path.as_os_str().to_owned();
        path.push(suffix);
        self.files.get(Path::new(&path), KeyFile::read)
    }

    fn public(&self, path: &Path, suffix: &str) -> Result<Option<Blob>, Failure> {
        Ok(self.get(path, suffix)?.and_then(|file| file.public.clone()))
    }

    fn restricted_keys(&self, held: &[Candidate], deadline: &Deadline) -> Vec<Blob> {
        let Some(Holder::Agent(path, _)) = held.first().map(|key| &key.holder) else {
            return Vec::new();
        };
        let mut keys: Vec<_> = held.iter().filter_map(|key| key.public.clone()).collect();
        self.restricted.get(keys.clone(), || {
            let unrestricted = Agent(path).unrestricted_keys(deadline);
            keys.retain(|key| unrestricted.as_ref().is_ok_and(|all| !all.contains(key)));
            keys
        })
    }

    pub(super) fn keyring(
        &self,
        config: &HostConfig,
        deadline: &Deadline,
    ) -> Result<Keyring, Failure> {
        let login = &config.login;
        let mut ring = Keyring::default();
        if !login.methods.contains(&"publickey") {
            return Ok(ring);
        }
        // For each identity file, its private key, and its public key and certificate.
        let mut identities = Vec::new();
        for path in &login.identity_files {
            let file = self.get(path, "")?;
            let public = match file.as_ref().and_then(|file| file.public.clone()) {
                Some(public) => Some(public),
                None => self.public(path, ".pub")?,
            };
            if public.as_ref().is_some_and(|key| !key.is_supported()) {
                ring.needs_ssh = Some(format!("{path:?} {}", Unusable::OnlySsh));
            }
            let mut named = Vec::from_iter(public.clone());
            if login.certificate_files.is_empty() {
                named.extend(self.public(path, "-cert.pub")?);
            }
            let mut private = None;
            match file.map(|file| (file.defect(), file)) {
                Some((None, file)) => {
                    let holder = Holder::File(path.clone(), file);
                    private = Some(Candidate { public, holder });
                }
                Some((Some(defect), _)) => ring.note(path, defect),
                None if login.identities_named => ring.notes.push(format!("can't read {path:?}")),
                None => {}
            }
            identities.push((private, named));
        }

        let held = ring.agent_keys(login, deadline);
        let restricted = self.restricted_keys(&held, deadline);
        let certified = |certificate: &Blob| {
            let key = certificate.is_certificate().then(|| certificate.plain())?;
            let files = identities.iter().flat_map(|(private, _)| private);
            let signs = |it: &&Candidate| it.public.as_ref().is_some_and(|own| own.plain() == key);
            Some(Candidate {
                public: Some(certificate.clone()),
                holder: held.iter().chain(files).find(signs)?.holder.clone(),
            })
        };
        let mut in_order = Vec::new();
        for path in &login.certificate_files {
            in_order.extend(self.public(path, "")?.as_ref().and_then(certified));
        }
        let (first, others): (Vec<_>, Vec<_>) = held.iter().cloned().partition(|key| {
            let mut named = identities.iter().flat_map(|(_, named)| named);
            named.any(|named| Some(named) == key.public.as_ref())
        });
        in_order.extend(first);
        in_order.extend(others.into_iter().filter(|_| !login.identities_only));
        for (private, named) in &identities {
            in_order.extend(private.clone());
            in_order.extend(named.iter().filter_map(certified));
        }
        for candidate in in_order {
            let same = |other: &Candidate| other.public == candidate.public;
            let is_rsa = |key: &Blob| key.plain().kind() == "ssh-rsa";
            if config.algorithms.wants_sha1 && candidate.public.as_ref().is_some_and(is_rsa) {
                ring.needs_ssh = Some("PubkeyAcceptedAlgorithms has ssh-rsa".into());
            }
            let is_restricted =
                matches!(&candidate.holder, Holder::Agent(_, key) if restricted.contains(key));
            match &candidate.public {
                Some(key) if is_restricted => {
                    let key = key.fingerprint();
                    ring.leave_to_ssh(format!("the agent's key {key} is restricted to some hosts"));
                }
                Some(key) if !key.is_supported() => {
                    ring.leave_to_ssh(format!("only ssh can use {}", key.fingerprint()));
                }
                Some(_) if ring.candidates.iter().any(same) => {}
                _ => ring.candidates.push(candidate),
            }
        }
        Ok(ring)
    }
}

impl Keyring {
    pub(super) fn note(&mut self, path: &Path, defect: Unusable) {
        let note = format!("{path:?} {defect}");
        match defect {
            Unusable::OnlySsh => self.leave_to_ssh(note),
            _ => self.notes.push(note),
        }
    }

    fn leave_to_ssh(&mut self, note: String) {
        self.needs_ssh = Some(note.clone());
        self.notes.push(note);
    }

    fn agent_keys(&mut self, login: &LoginConfig, deadline: &Deadline) -> Vec<Candidate> {
        let Some(path) = &login.agent else {
            return Vec::new();
        };
        let keys = Agent(path).keys(deadline).unwrap_or_else(|error| {
            let note = format!("the agent at {path:?} gave no keys: {error}");
            self.notes.push(note);
            Vec::new()
        });
        let candidate = |key: Blob| Candidate {
            public: Some(key.clone()),
            holder: Holder::Agent(path.clone(), key),
        };
        keys.into_iter().map(candidate).collect()
    }
}
