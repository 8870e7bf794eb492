//! Where a run's input comes from, and opening it.

use std::fs::{File, Metadata};
use std::future::poll_fn;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures_lite::future::block_on;

use super::Run;
use super::job::Input;
use crate::{ErrorKind, Failure, lock};
use bytes::Bytes;

pub(super) enum Source {
    Bytes(Bytes),
    /// A regular file, which never keeps a reader waiting, and how it was when it was opened.
    File(File, Edition),
    /// The caller's writes, or those of a thread that reads for the run.
    Piped,
    /// The shim for the target's CPU.
    Shim,
}

/// What tells one content of a file from another, short of reading it.
#[derive(Clone, Copy)]
pub(crate) struct Edition {
    inode: (u64, u64),
    len: u64,
    /// `None` for the files of /proc, which have no length and whose times mean nothing.
    modified: Option<(i64, i64)>,
    pub(super) permissions: u32,
}

impl Edition {
    pub(super) fn of(status: &Metadata) -> Self {
        Self {
            inode: (status.dev(), status.ino()),
            len: status.len(),
            modified: (status.len() > 0).then(|| (status.mtime(), status.mtime_nsec())),
            permissions: status.mode() & 0o777,
        }
    }

    /// Fails unless the content is still the same.
    pub(super) fn check(self, now: Self) -> io::Result<()> {
        let content = |of: Self| (of.inode, of.len, of.modified);
        let changed =
            "the file changed while it was being sent; send a copy that nothing writes to";
        (content(self) == content(now))
            .then_some(())
            .ok_or_else(|| io::Error::other(changed))
    }
}

impl Source {
    pub(super) fn open(run: &Arc<Run>) -> Result<Self, Failure> {
        match &run.input {
            None if run.state().live => Ok(Self::Piped),
            None => Ok(Self::Bytes(Bytes::new())),
            Some(Input::Bytes(bytes)) => Ok(Self::Bytes(bytes.clone())),
            Some(Input::Shim) => Ok(Self::Shim),
            Some(Input::Reader(shared)) => {
                let used = "the input is a reader that an earlier run used; give this run its own";
                let reader = lock(shared).take();
                let reader = reader.ok_or_else(|| Failure::new(ErrorKind::InvalidRequest, used))?;
                Ok(Self::fed_by(run, || Ok(reader)))
            }
            Some(Input::Path(path, first)) => Self::file(run, path, first.as_deref()),
        }
    }

    fn file(
        run: &Arc<Run>,
        path: &Path,
        first: Option<&OnceLock<Edition>>,
    ) -> Result<Self, Failure> {
        let failure = |reason| Failure::new(ErrorKind::Input, reason);
        let unreadable = |error| {
            failure(format!(
                "can't read {path:?}: {error}; check the path and its permissions"
            ))
        };
        // Even opening a FIFO waits, for a writer.
        if path.metadata().map_err(unreadable)?.file_type().is_fifo() {
            let path = path.to_owned();
            return Ok(Self::fed_by(run, || File::open(path)));
        }
        let file = File::open(path).map_err(unreadable)?;
        match file.metadata().map_err(unreadable)? {
            status if status.is_dir() => Err(unreadable(io::ErrorKind::IsADirectory.into())),
            status if status.is_file() => {
                let now = Edition::of(&status);
                let first = first.map_or(now, |first| *first.get_or_init(|| now));
                first
                    .check(now)
                    .map_err(|error| failure(format!("{path:?}: {error}")))?;
                Ok(Self::File(file, now))
            }
            _ => Ok(Self::fed_by(run, || Ok(file))),
        }
    }

    /// Reads on a thread of its own, since that may block.
    fn fed_by<R: Read>(
        run: &Arc<Run>,
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> Self {
        let fed = Arc::clone(run);
        let feed = move || {
            let copied = catch_unwind(AssertUnwindSafe(|| copy(open()?, &fed)));
            match copied.unwrap_or_else(|_| Err(io::Error::other("its reader panicked"))) {
                Ok(()) => fed.end_input(),
                Err(error) => fed.fail_input(&error),
            }
        };
        if let Err(error) = std::thread::Builder::new()
            .name("bsup-input".into())
            .spawn(feed)
        {
            run.fail_input(&error);
        }
        Self::Piped
    }
}

fn copy(mut reader: impl Read, run: &Run) -> io::Result<()> {
    let mut buffer = vec![0; 256 * 1024];
    loop {
        let mut bytes = match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => &buffer[..read?],
        };
        while !bytes.is_empty() {
            bytes = &bytes[block_on(poll_fn(|context| run.poll_write(context, bytes)))?..];
        }
    }
}
