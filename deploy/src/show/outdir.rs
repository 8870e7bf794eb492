//! `--outdir`: each host's exact bytes, in two files.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bsup_host::OutputStream;
use bsup_host::targets::file_name;
use rustix::fs::{Access, Mode, OFlags};

use crate::error::{Error, Result};
use crate::input::is_same_file;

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

/// A host's two files. Those of an earlier run are kept until a command has started there.
pub struct HostFiles([OutputFile; 2]);

struct OutputFile {
    path: PathBuf,
    state: FileState,
}

enum FileState {
    Old,
    Open(File),
    /// A write failed. Nothing more is written, so that the file has no gap.
    Failed,
}

impl HostFiles {
    pub fn new(folder: &Path, host: &str) -> Self {
        Self(["stdout", "stderr"].map(|stream| OutputFile {
            path: folder.join(format!("{}.{stream}", file_name(host))),
            state: FileState::Old,
        }))
    }

    /// Finds out whether something is in the way, or is one of the `inputs` that are yet to be read.
    pub fn check(&self, inputs: &[Metadata]) -> Result<()> {
        for OutputFile { path, .. } in &self.0 {
            let Ok(old) = path.symlink_metadata() else {
                continue;
            };
            let why = if inputs.iter().any(|input| is_same_file(input, &old)) {
                "is input, and output would overwrite it before it was read; copy it"
            } else if old.is_dir()
                || old.is_symlink()
                || rustix::fs::access(path, Access::WRITE_OK).is_err()
            {
                "is not a file that can be replaced; remove it"
            } else {
                continue;
            };
            return Err(Error::Usage(format!(
                "{} {why}, or choose another --outdir",
                path.display()
            )));
        }
        Ok(())
    }

    /// Empties both files, unless that has been done.
    pub fn replace_old(&mut self) -> io::Result<()> {
        let [stdout, stderr] = self.0.each_mut().map(|file| file.write(&[]));
        stdout.and(stderr)
    }

    pub fn write(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        self.replace_old().and(self.0[stream as usize].write(bytes))
    }
}

impl OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.open_and_write(bytes).map_err(|error| {
            self.state = FileState::Failed;
            io::Error::other(format!("{}: {error}", self.path.display()))
        })
    }

    fn open_and_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let FileState::Old = self.state {
            // A link that someone left in a shared folder must not lead out of it.
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW;
            let file = rustix::fs::open(&self.path, flags | OFlags::CLOEXEC, Mode::from(0o666))?;
            self.state = FileState::Open(file.into());
        }
        match &mut self.state {
            FileState::Open(file) => file.write_all(bytes),
            FileState::Old | FileState::Failed => Ok(()),
        }
    }
}
