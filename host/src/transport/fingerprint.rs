//! A digest of all that decides where a connection leads, and on what grounds it is trusted.

use std::fmt::Debug;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Variables that a shell changes between two commands of one script. The working directory is
/// added by itself where it matters.
const VOLATILE: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

pub(crate) type Digest = [u8; 32];

#[derive(Clone, Default)]
pub(crate) struct Fingerprint {
    hash: hmac_sha256::Hash,
    /// These grow whenever ssh meets a new host, so the broker watches how they change.
    pub(crate) known_hosts: Vec<PathBuf>,
    /// It names a file such as `/dev/fd/63`, which another process can't read or watch.
    pub(crate) is_private: bool,
}

impl Fingerprint {
    pub(crate) fn add(&mut self, value: impl Debug) {
        self.hash.update(format!("{value:?}\n"));
    }

    /// Adds a file's present version, or its absence.
    pub(crate) fn add_file(&mut self, path: &Path) {
        let path = self.add_path(path);
        let file = path.metadata().ok().filter(|file| file.is_file());
        self.add(file.map(|it| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec())));
    }

    /// Adds a key file, with the public key and the certificate that ssh looks for beside it.
    pub(crate) fn add_identity_file(&mut self, path: &Path) {
        for suffix in ["", ".pub", "-cert.pub"] {
            let mut path = path.as_os_str().to_owned();
            path.push(suffix);
            self.add_file(path.as_ref());
        }
    }

    pub(crate) fn add_known_hosts(&mut self, path: &Path) {
        let path = self.add_path(path);
        self.known_hosts.push(path);
    }

    fn add_path(&mut self, path: &Path) -> PathBuf {
        let path = std::path::absolute(path).unwrap_or_default();
        let own = ["/dev/fd", "/dev/stdin", "/proc/self", "/proc/thread-self"];
        self.is_private |= own.iter().any(|folder| path.starts_with(folder));
        self.add(&path);
        path
    }

    /// Adds the environment, from which any program may take its destination or its credentials.
    pub(crate) fn add_environment(&mut self) {
        let mut variables = Vec::from_iter(std::env::vars_os());
        variables.retain(|(name, _)| !VOLATILE.iter().any(|volatile| name == volatile));
        variables.sort();
        self.add(variables);
    }

    /// Adds a command that the user wrote, with all that it could depend on.
    pub(crate) fn add_command(&mut self, command: impl Debug) {
        self.add(command);
        self.add(std::env::current_dir().ok());
        self.add_environment();
    }

    pub(crate) fn digest(&self) -> Digest {
        self.hash.finalize()
    }
}
