//! Where a run's input comes from, and reading it.

mod pieces;
mod prepared;
mod put;
mod unchanging;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::{Bytes, BytesMut};
use futures_lite::future::block_on;

use super::handle::RunHandle;
use super::streams::InputEnd;
use super::tasks::spawn_thread;
use crate::lock::lock;
use crate::report::{ErrorKind, Failure};
use crate::request::invalid;

pub(crate) use put::LargeContent;
#[cfg(feature = "sync")]
pub(crate) use put::LargeSource;
pub(crate) use unchanging::FileVersion;
use unchanging::UnchangingFile;

/// How much is read at once. A file of this size needs no thread.
const CHUNK: usize = 256 * 1024;

/// A command's input, as its builder was given it.
#[derive(Clone)]
pub(crate) enum InputSource {
    Bytes(Bytes),
    /// What a file held, and its permissions.
    Copied(Bytes, u32),
    /// With a cell, every run must find the file as the first did.
    Path(PathBuf, Option<Arc<OnceLock<FileVersion>>>),
    Reader(Arc<Mutex<Option<Box<dyn Read + Send>>>>),
    /// The caller's writes to `ChildStdin`.
    Written,
    /// The shim for the target's CPU.
    Shim,
}

/// An input that has been opened for one run.
pub(super) struct OpenInput {
    content: Content,
    /// The permissions of the file that it comes from.
    pub(super) mode: Option<u32>,
}

enum Content {
    Whole(Bytes),
    File(UnchangingFile),
    /// A sparse file as a put sends it, and the length of that.
    Pieces(pieces::Pieces, u64),
    /// Even opening it may block.
    Stream(Box<dyn FnOnce() -> io::Result<Box<dyn Read>> + Send>),
    /// Somebody else supplies it.
    Elsewhere,
}

impl InputSource {
    pub(super) fn open(self) -> Result<OpenInput, Failure> {
        let content = match self {
            Self::Bytes(bytes) => Content::Whole(bytes),
            Self::Copied(bytes, mode) => {
                let (content, mode) = (Content::Whole(bytes), Some(mode));
                return Ok(OpenInput { content, mode });
            }
            Self::Path(path, first) => return open_file(&path, first.as_deref()),
            Self::Reader(shared) => {
                let used = "the input is a reader that an earlier run used; give this run its own";
                let reader = lock(&shared).take().ok_or_else(|| invalid(used))?;
                Content::Stream(Box::new(|| Ok(reader)))
            }
            Self::Written | Self::Shim => Content::Elsewhere,
        };
        Ok(OpenInput {
            content,
            mode: None,
        })
    }
}

fn open_file(path: &Path, first: Option<&OnceLock<FileVersion>>) -> Result<OpenInput, Failure> {
    let failure = |reason| Failure::new(ErrorKind::Input, reason);
    let unreadable = |error| {
        failure(format!(
            "can't read {path:?}: {error}; check the path and its permissions"
        ))
    };
    let stream = |open| {
        Ok(OpenInput {
            content: Content::Stream(open),
            mode: None,
        })
    };
    if path.metadata().map_err(unreadable)?.file_type().is_fifo() {
        let path = path.to_owned();
        return stream(Box::new(|| Ok(Box::new(File::open(path)?))));
    }
    let file = File::open(path).map_err(unreadable)?;
    let status = file.metadata().map_err(unreadable)?;
    if status.is_dir() {
        return Err(failure(format!("{path:?} is a folder; name a file")));
    } else if !status.is_file() {
        return stream(Box::new(|| Ok(Box::new(file))));
    }
    let version = FileVersion::of(&status);
    let first = first.map_or(version, |first| *first.get_or_init(|| version));
    let content = first.check(version).and_then(|()| {
        let (mut file, mut whole) = (UnchangingFile(file, version), Vec::new());
        // A file of /proc claims to be empty, and may be of any length.
        if !(1..=CHUNK as u64).contains(&version.len) || pieces::has_holes(&file.0, &status) {
            return Ok(Content::File(file));
        }
        file.read_to_end(&mut whole)
            .map(|_| Content::Whole(whole.into()))
    });
    let content = content.map_err(|error| failure(format!("{path:?}: {error}")))?;
    Ok(OpenInput {
        content,
        mode: Some(status.mode() & 0o777),
    })
}

impl OpenInput {
    /// Shows `hash` the whole input, unless it is a stream, which can be read only once.
    pub(super) fn hash(&mut self, hash: &mut hmac_sha256::Hash) -> io::Result<()> {
        match &mut self.content {
            Content::Whole(bytes) => hash.update(bytes),
            Content::File(file) => {
                let mut buffer = vec![0; CHUNK];
                while let count @ 1.. = file.read(&mut buffer)? {
                    hash.update(&buffer[..count]);
                }
                file.0.rewind()?;
            }
            Content::Pieces(..) | Content::Stream(_) | Content::Elsewhere => {}
        }
        Ok(())
    }

    /// Gives the input to the run, on a thread of its own if that may block.
    pub(super) fn feed(self, handle: &RunHandle) {
        let open: Box<dyn FnOnce() -> _ + Send> = match self.content {
            Content::Elsewhere => return,
            Content::Whole(bytes) => {
                let input = &mut handle.run.state().input;
                input.push(bytes);
                input.end = InputEnd::Complete;
                return;
            }
            Content::File(file) => {
                handle.run.state().input.known_len = file.1.len;
                Box::new(|| Ok(Box::new(file) as _))
            }
            Content::Pieces(pieces, len) => {
                handle.run.state().input.known_len = len;
                Box::new(|| Ok(Box::new(pieces) as _))
            }
            Content::Stream(open) => open,
        };
        // A read that never returns must not keep the connection open.
        let weak = handle.downgrade();
        let feed = move || {
            let write = |chunk| {
                block_on(
                    weak.upgrade()
                        .ok_or(io::ErrorKind::BrokenPipe)?
                        .write_chunk(chunk),
                )
            };
            let copied = catch_unwind(AssertUnwindSafe(|| copy(open()?, write)));
            let copied = copied.unwrap_or_else(|_| Err(io::Error::other("its reader panicked")));
            match (weak.upgrade(), copied) {
                (Some(handle), Ok(())) => handle.end_input(),
                (Some(handle), Err(error)) => handle.fail_input(&error),
                (None, _) => {}
            }
        };
        if let Err(error) = spawn_thread("bsup-input", feed) {
            handle.fail_input(&error);
        }
    }
}

fn copy(mut reader: impl Read, write: impl Fn(Bytes) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        // Short reads share one allocation, and long ones are passed on without a copy.
        if buffer.len() < CHUNK / 4 {
            buffer = BytesMut::zeroed(CHUNK);
        }
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => write(buffer.split_to(read?).freeze())?,
        }
    }
}
