//! Where a run's input comes from.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crate::job::{SharedBytes, Task};

pub(crate) enum Source {
    Bytes(SharedBytes),
    /// A regular file, which never keeps a reader waiting, and how it was when it was opened.
    File(File, Edition),
    /// The caller's writes.
    Piped,
    /// The shim for the target's CPU.
    Shim,
}

impl Default for Source {
    fn default() -> Self {
        Self::Bytes(Arc::new([]))
    }
}

/// What tells one content of a file from another, short of reading it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Edition {
    inode: (u64, u64),
    len: u64,
    modified: (i64, i64),
}

impl Edition {
    pub(crate) fn of(status: &Metadata) -> Self {
        Self {
            inode: (status.dev(), status.ino()),
            // The files of /proc have no length, and their times mean nothing.
            modified: if status.len() > 0 {
                (status.mtime(), status.mtime_nsec())
            } else {
                (0, 0)
            },
            len: status.len(),
        }
    }

    /// Fails unless `now` is the same. A command's input may also have grown, as a log does.
    pub(crate) fn check(self, now: Self, task: Task) -> io::Result<()> {
        let grown = task != Task::Put && now.inode == self.inode && now.len > self.len;
        if now == self || grown {
            return Ok(());
        }
        Err(io::Error::other(
            "the file changed while it was being sent; send a copy that nothing writes to",
        ))
    }
}
