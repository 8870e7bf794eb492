//! Reading the user's files once for many hosts, and again when they change.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::{ErrorKind, Failure, lock};

/// Reads what is left of a file, and refuses more than `limit` bytes.
pub(super) fn read(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    // With room for all of it, no copy of a private key is left behind by growth.
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let message = format!("it is larger than {} MiB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// A text file's content, without its byte-order mark.
pub(super) fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// Passes over a file that ssh would pass over, but not one that merely can't be read just now.
pub(super) fn optional<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Failure> {
    use io::ErrorKind::{IsADirectory, NotADirectory, NotFound, PermissionDenied};
    match result.as_ref().map_err(io::Error::kind) {
        Err(NotFound | NotADirectory | IsADirectory | PermissionDenied) => Ok(None),
        _ => result.map(Some).map_err(|error| unreadable(path, &error)),
    }
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let message = format!("can't read {path:?}: {error}; check the path and the file");
    Failure::new(ErrorKind::Config, message)
}

/// What tells one version of a file from the next.
#[derive(PartialEq)]
struct FileVersion(u64, u64, i64, i64);

impl From<&Metadata> for FileVersion {
    fn from(file: &Metadata) -> Self {
        Self(file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    }
}

/// Parsed files, by path.
pub(super) struct Cache<T>(Mutex<HashMap<PathBuf, (FileVersion, Arc<T>)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cache<T> {
    pub(super) fn get(
        &self,
        path: &Path,
        parse: impl FnOnce(&File) -> io::Result<T>,
    ) -> Result<Option<Arc<T>>, Failure> {
        let load = || {
            let mut files = lock(&self.0);
            let stamp = FileVersion::from(&path.metadata()?);
            if let Some((_, parsed)) = files.get(path).filter(|(known, _)| *known == stamp) {
                return Ok(Arc::clone(parsed));
            }
            let parsed = Arc::new(parse(&File::open(path)?)?);
            files.insert(path.to_owned(), (stamp, Arc::clone(&parsed)));
            Ok(parsed)
        };
        optional(path, load())
    }

    /// Appends `bytes` to the file at `path`, and lets `amend` spare it another parse.
    pub(super) fn append(
        &self,
        path: &Path,
        mut file: &File,
        bytes: &[u8],
        amend: impl FnOnce(&T),
    ) -> io::Result<()> {
        let mut files = lock(&self.0);
        let before = file.metadata()?;
        io::Write::write_all(&mut file, bytes)?;
        let after = file.metadata()?;
        if let Some((stamp, parsed)) = files.get_mut(path)
            && *stamp == FileVersion::from(&before)
            && after.len() == before.len() + bytes.len() as u64
        {
            amend(parsed);
            *stamp = FileVersion::from(&after);
        }
        Ok(())
    }
}
