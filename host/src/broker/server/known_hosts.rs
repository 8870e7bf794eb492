//! Noticing when known_hosts may have stopped trusting a host that it trusted before.
//!
//! Any change could mean that, except for plain lines that are added at the end. ssh adds those for
//! each new host, which should not close the connections to all the others.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use crate::lock;

/// The files that some route depends on.
#[derive(Default)]
pub(super) struct WatchedFiles(HashMap<PathBuf, Weak<WatchedFile>>);

/// Some files, each with the count of its withdrawals when a route began to depend on it.
pub(super) struct Trust(Vec<(Arc<WatchedFile>, u64)>);

struct WatchedFile {
    path: PathBuf,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The inode, the length and the time of the last change, if there is such a file.
    version: Option<(u64, u64, i64, i64)>,
    content: Vec<u8>,
    /// How many changes may have withdrawn some trust.
    withdrawals: u64,
}

impl WatchedFiles {
    pub(super) fn present_trust(&mut self, paths: &[PathBuf]) -> Trust {
        let files = paths.iter().map(|path| self.watch(path));
        let counted = files.map(|file| (Arc::clone(&file), file.withdrawals()));
        Trust(counted.collect())
    }

    fn watch(&mut self, path: &Path) -> Arc<WatchedFile> {
        self.0.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (path, seen) = (path.to_owned(), Mutex::default());
            let file = Arc::new(WatchedFile { path, seen });
            self.0.insert(file.path.clone(), Arc::downgrade(&file));
            file
        })
    }

    pub(super) fn forget_unused(&mut self) {
        self.0.retain(|_, file| file.strong_count() > 0);
    }
}

impl Trust {
    pub(super) fn holds(&self) -> bool {
        (self.0.iter()).all(|(file, withdrawals)| file.withdrawals() == *withdrawals)
    }
}

impl WatchedFile {
    fn withdrawals(&self) -> u64 {
        let mut seen = lock(&self.seen);
        let file = self.path.metadata().ok().filter(|file| file.is_file());
        let version = file.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        if version != seen.version {
            let content = version.map_or(Ok(Vec::new()), |_| std::fs::read(&self.path));
            let is_harmless = |new: &Vec<u8>| only_adds_keys(&seen.content, new);
            seen.withdrawals += u64::from(!content.as_ref().is_ok_and(is_harmless));
            (seen.version, seen.content) = (version, content.unwrap_or_default());
        }
        seen.withdrawals
    }
}

fn only_adds_keys(old: &[u8], new: &[u8]) -> bool {
    let has_marker = |line: &[u8]| line.trim_ascii_start().starts_with(b"@");
    let keeps_last_line = |added: &[u8]| {
        old.is_empty() || old.ends_with(b"\n") || added.is_empty() || added.starts_with(b"\n")
    };
    new.strip_prefix(old).is_some_and(|added| {
        keeps_last_line(added) && !added.split(|&byte| byte == b'\n').any(has_marker)
    })
}

#[test]
fn only_new_plain_lines_withdraw_no_trust() {
    for (old, new, is_harmless) in [
        ("", "a key\n", true),
        ("a key\n", "a key\n", true),
        ("a key\n", "a key\nb key user@b\n", true),
        ("a key", "a key\nb key\n", true),
        ("a key", "a keyb key\n", false),
        ("a key\n", "", false),
        ("a key\n", "a other\n", false),
        ("a key\n", "b key\na key\n", false),
        ("a key\n", "a key\n @revoked * key\n", false),
    ] {
        let verdict = only_adds_keys(old.as_bytes(), new.as_bytes());
        assert_eq!(verdict, is_harmless, "{old:?} to {new:?}");
    }
}
