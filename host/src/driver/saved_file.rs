//! A local file that receives a run's stdout, and appears only when that is whole.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

use super::sink::{Ending, Sink};
use crate::report::{ErrorKind, Failure};

const PREFIX: &str = ".bsup-get-";
const DESCRIPTORS: &str = "/proc/self/fd";

pub(crate) struct SavedFile {
    path: PathBuf,
    file: File,
    /// Only where the file system has no nameless files, which even a SIGKILL can't leave behind.
    name: Option<TempPath>,
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    let reason = format!(
        "can't write {path:?} on this machine: {error}; check its folder and the free space"
    );
    Failure::new(ErrorKind::File, reason)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl SavedFile {
    pub(crate) fn create(path: &Path) -> Result<Self, Failure> {
        let create = || {
            let (file, name) = match nameless_file(folder_of(path)) {
                Some(file) => (file, None),
                None => {
                    let (file, name) =
                        NamedTempFile::with_prefix_in(PREFIX, folder_of(path))?.into_parts();
                    (file, Some(name))
                }
            };
            Ok(Self {
                path: path.into(),
                file,
                name,
            })
        };
        create().map_err(|error| unwritable(path, &error))
    }

    fn commit(self, mode: Option<u32>) -> Result<(), Failure> {
        // The target chooses the mode, so it gets no say over set-id bits or others' writing.
        let permissions = Permissions::from_mode(mode.map_or(0o600, |mode| mode & 0o755));
        let commit = || {
            self.file.set_permissions(permissions)?;
            let name = match self.name {
                Some(name) => name,
                // A link can't replace a file, so a rename follows.
                None => give_name(&self.file, folder_of(&self.path))?,
            };
            Ok(name.persist(&self.path)?)
        };
        commit().map_err(|error| unwritable(&self.path, &error))
    }
}

impl Sink for SavedFile {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let written = self.file.write_all(bytes);
        written.map_err(|error| unwritable(&self.path, &error))
    }

    fn finish(self: Box<Self>, ending: &mut Ending) -> Result<(), Failure> {
        match (ending.report.work_succeeded(), ending.whole) {
            (true, true) => self.commit(ending.file_mode),
            (true, false) if !ending.report.ok() || ending.report.stdout_dropped > 0 => {
                ending.report.error = None;
                let reason = format!(
                    "{:?} was not written, because some of the output was lost",
                    self.path
                );
                Err(Failure::new(ErrorKind::File, reason))
            }
            _ => Ok(()),
        }
    }
}

/// A file that [`give_name`] will work on.
fn nameless_file(folder: &Path) -> Option<File> {
    #[cfg(target_os = "linux")]
    if Path::new(DESCRIPTORS).exists() {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        return Some(
            rustix::fs::openat(CWD, folder, flags, Mode::from(0o600))
                .ok()?
                .into(),
        );
    }
    None
}

fn give_name(file: &File, folder: &Path) -> io::Result<TempPath> {
    let source = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
    let link = |name: &Path| {
        Ok(rustix::fs::linkat(
            CWD,
            &source,
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    };
    let linked = tempfile::Builder::new()
        .prefix(PREFIX)
        .make_in(folder, link);
    linked.map(NamedTempFile::into_temp_path)
}
