//! The history's private folder, and keeping it within its bounds.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_AGE: Duration = DAY.saturating_mul(30);
const MAX_BYTES: u64 = 64 << 20;

/// The least that a file takes on a disk.
const BLOCK: u64 = 4096;

/// The folder is pruned after this many blocks have been written, and once a day.
const PRUNE_AFTER_BLOCKS: u64 = 1024;

/// A history file's state, which its name's suffix records. It starts as `Plain`, and is renamed once
/// at most.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Plain,
    /// A line could not be written, so a missing one proves nothing.
    Cut,
    /// Every host was ok, so nobody needs to attach or retry. Such files are pruned first.
    Settled,
}

impl Mark {
    fn suffix(self) -> &'static str {
        match self {
            Self::Plain => ".jsonl",
            Self::Cut => ".cut.jsonl",
            Self::Settled => ".ok.jsonl",
        }
    }
}

pub struct Folder(PathBuf);

impl Folder {
    /// The folder, if it exists and only this account can use it. We run a recorded `--via`, so nobody
    /// else may be able to write one.
    pub fn open() -> Option<Self> {
        let path = location()?;
        let status = path.symlink_metadata().ok()?;
        (status.is_dir() && is_ours(&path) && status.mode() & 0o077 == 0).then_some(Self(path))
    }

    pub fn open_or_create() -> Option<Self> {
        Self::open().or_else(|| {
            let path = location()?;
            // Under sudo, HOME may be another account's, which could not use folders made by root.
            path.ancestors()
                .find(|it| it.exists())
                .filter(|it| is_ours(it))?;
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(0o700).create(path).ok()?;
            Self::open()
        })
    }

    fn path(&self, id: &str, mark: Mark) -> PathBuf {
        self.0.join(format!("{id}{}", mark.suffix()))
    }

    pub fn create(&self, id: &str) -> io::Result<File> {
        let file = appending()
            .create_new(true)
            .open(self.path(id, Mark::Plain))?;
        // Readers take an unlocked file for a dead controller's. If locking fails, the file is marked
        // as cut so that they conclude nothing from it.
        (file.lock()).inspect_err(|_| self.mark(id, Mark::Cut))?;
        Ok(file)
    }

    /// Opens an invocation's file, even while it is being renamed.
    pub fn find(&self, id: &str, options: &OpenOptions) -> Option<File> {
        let marks = [Mark::Plain, Mark::Cut, Mark::Settled];
        (marks.into_iter()).find_map(|mark| options.open(self.path(id, mark)).ok())
    }

    pub fn is_cut(&self, id: &str) -> bool {
        self.path(id, Mark::Cut).exists()
    }

    pub fn mark(&self, id: &str, mark: Mark) {
        let plain = self.path(id, Mark::Plain);
        // Removing a file works even where the disk is too full for a new name.
        if fs::rename(&plain, self.path(id, mark)).is_err() && mark == Mark::Cut {
            _ = fs::remove_file(plain);
        }
    }

    fn files(&self) -> impl Iterator<Item = (String, fs::DirEntry)> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let named =
            entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)));
        named.filter(|(name, _)| name.ends_with(Mark::Plain.suffix()))
    }

    pub fn ids(&self) -> BTreeSet<String> {
        let id = |name: String| Some(name.split_once('.')?.0.to_owned());
        self.files().filter_map(|(name, _)| id(name)).collect()
    }

    /// Counts a file of `bytes` towards the next pruning, and prunes if that is due.
    ///
    /// The ledger has a byte for each block, so that controllers add to it without a lock.
    pub fn book(&self, bytes: u64) {
        let Ok(mut ledger) = appending().create(true).open(self.0.join("ledger")) else {
            return self.prune();
        };
        let (blocks, now) = (bytes.div_ceil(BLOCK), SystemTime::now());
        let is_due = |status: fs::Metadata| {
            status.len() + blocks >= PRUNE_AFTER_BLOCKS
                || status.modified().ok().map(day_of) != Some(day_of(now))
        };
        if ledger.metadata().is_ok_and(is_due) {
            _ = ledger.set_len(0);
            self.prune();
        } else {
            _ = ledger.write_all(&vec![b'.'; blocks as usize]);
        }
    }

    fn prune(&self) {
        let describe = |(name, entry): (String, fs::DirEntry)| {
            let status = entry.metadata().ok()?;
            let age = status.modified().ok()?.elapsed().unwrap_or_default();
            let size = status.len().next_multiple_of(BLOCK).max(BLOCK);
            Some((name.ends_with(Mark::Settled.suffix()), age, size, name))
        };
        // Files to keep sort first: unsettled before settled, and then the newest.
        let files: BTreeSet<_> = self.files().filter_map(describe).collect();
        let mut total = PRUNE_AFTER_BLOCKS * BLOCK;
        for (_, age, size, name) in files {
            total += if age > MAX_AGE { 0 } else { size };
            let path = self.0.join(name);
            if (age > MAX_AGE || total > MAX_BYTES)
                && !File::open(&path).is_ok_and(|it| is_in_use(&it))
            {
                _ = fs::remove_file(path);
            }
        }
    }
}

/// Whether the controller that writes `file` is still there, as far as can be told.
pub fn is_in_use(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock))
}

pub fn appending() -> OpenOptions {
    File::options().append(true).mode(0o600).clone()
}

fn location() -> Option<PathBuf> {
    let absolute = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|it| it.is_absolute())
    };
    let home = || Some(absolute("HOME")?.join(".local/state"));
    Some(
        absolute("XDG_STATE_HOME")
            .or_else(home)?
            .join("bsupctl/jobs"),
    )
}

fn is_ours(path: &Path) -> bool {
    let us = rustix::process::geteuid().as_raw();
    path.metadata().is_ok_and(|status| status.uid() == us)
}

fn day_of(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_secs() / DAY.as_secs()
}
