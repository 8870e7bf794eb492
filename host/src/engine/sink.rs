//! A local file that receives a run's stdout, and appears only when that is whole.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{ErrorKind, Failure};

pub(crate) struct Sink {
    path: PathBuf,
    file: NamedTempFile,
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    let reason = format!(
        "can't write {path:?} on this machine: {error}; check its folder and the free space"
    );
    Failure::new(ErrorKind::File, reason)
}

impl Sink {
    pub(crate) fn create(path: &Path) -> Result<Self, Failure> {
        let folder = path.parent().unwrap_or(path);
        let file = NamedTempFile::with_prefix_in(".bsup-get-", folder);
        let file = file.map_err(|error| unwritable(path, &error))?;
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.file
            .write_all(bytes)
            .map_err(|error| unwritable(&self.path, &error))
    }

    pub(super) fn commit(self, mode: Option<u32>) -> Result<(), Failure> {
        // The target chooses the mode, so it gets no say over set-id bits or others' writing.
        let permissions = Permissions::from_mode(mode.map_or(0o600, |mode| mode & 0o755));
        let set = self.file.as_file().set_permissions(permissions);
        let committed = set.and_then(|()| Ok(self.file.persist(&self.path)?));
        committed
            .map(drop)
            .map_err(|error| unwritable(&self.path, &error))
    }
}
