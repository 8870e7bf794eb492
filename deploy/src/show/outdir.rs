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
    pub fn create(folder: &Path, host: &str) -> Self {
        Self(["stdout", "stderr"].map(|stream| {
            let path = folder.join(format!("{host}.{stream}"));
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
