//! `--outdir`: each host's exact bytes, in two files.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bsup_host::OutputStream;
use rustix::fs::{Access, Mode, OFlags};

use crate::error::{Error, Result};

/// Makes a folder for results, and finds out before anything runs whether it can be written.
pub fn prepare(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| Ok(rustix::fs::access(folder, Access::WRITE_OK)?))
        .map_err(|error| {
            Error::Usage(format!(
                "can't write in {}: {error}; choose another",
                folder.display()
            ))
        })
}

/// After the first error nothing more is written, and [`close`](Self::close) returns it.
pub struct HostFiles([(PathBuf, io::Result<File>); 2]);

impl HostFiles {
    fn paths(folder: &Path, host: &str) -> [PathBuf; 2] {
        ["stdout", "stderr"].map(|stream| folder.join(format!("{host}.{stream}")))
    }

    /// Finds out, before anything runs, whether something is in the way.
    pub fn check(folder: &Path, host: &str) -> Result<()> {
        for path in Self::paths(folder, host) {
            let in_the_way = path.symlink_metadata().is_ok_and(|old| {
                old.is_dir()
                    || old.is_symlink()
                    || rustix::fs::access(&path, Access::WRITE_OK).is_err()
            });
            if in_the_way {
                return Err(Error::Usage(format!(
                    "{} is not a file that can be replaced; remove it, or choose another --outdir",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    pub fn create(folder: &Path, host: &str) -> Self {
        Self(Self::paths(folder, host).map(|path| {
            // A link that someone left in a shared folder must not lead out of it.
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW;
            let file = rustix::fs::open(&path, flags | OFlags::CLOEXEC, Mode::from(0o666));
            (path, file.map(File::from).map_err(Into::into))
        }))
    }

    pub fn write(&mut self, stream: OutputStream, bytes: &[u8]) {
        let (_, state) = &mut self.0[stream as usize];
        if let Ok(file) = state
            && let Err(error) = file.write_all(bytes)
        {
            *state = Err(error);
        }
    }

    pub fn close(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(path, state)| {
            let lost = |error| format!("{} is incomplete: {error}", path.display());
            state.map(drop).map_err(|error| Error::Local(lost(error)))
        })
    }
}
