//! Noticing that a file changed while it was being sent.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

/// What tells one content of a file from another, short of reading it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileVersion {
    inode: (u64, u64),
    pub(super) len: u64,
    /// `None` for the files of /proc, which have no length and whose times mean nothing.
    modified: Option<(i64, i64)>,
    /// A writer can put the time of modification back, and can't put this back.
    changed: Option<(i64, i64)>,
    links: u64,
}

impl FileVersion {
    pub(super) fn of(status: &Metadata) -> Self {
        let timed = status.len() > 0;
        Self {
            inode: (status.dev(), status.ino()),
            len: status.len(),
            modified: timed.then(|| (status.mtime(), status.mtime_nsec())),
            changed: timed.then(|| (status.ctime(), status.ctime_nsec())),
            links: status.nlink(),
        }
    }

    pub(super) fn check(self, now: Self) -> io::Result<()> {
        let content = |of: Self| (of.inode, of.len, of.modified);
        // Losing a name, as when a new version is renamed over it, leaves the content as it was.
        if content(self) == content(now) && (self.changed == now.changed || self.links != now.links)
        {
            return Ok(());
        }
        Err(io::Error::other(
            "the file changed while it was being sent; send a copy that nothing writes to",
        ))
    }
}

/// A regular file whose end is an error if it has changed since it was opened.
pub(super) struct UnchangingFile(pub(super) File, pub(super) FileVersion);

impl Read for UnchangingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if count == 0 {
            self.1.check(FileVersion::of(&self.0.metadata()?))?;
        }
        Ok(count)
    }
}
