//! Inputs that are made from others before their run.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::pieces::SMALL_FILE;
use super::{Content, InputSource};
use crate::lock::lock;

impl InputSource {
    /// The content and permissions that a small file has now. `None` for any other input.
    pub(crate) fn read_if_small(&self) -> Option<Self> {
        let Self::Path(path, _) = self else {
            return None;
        };
        let status = path.metadata().ok()?;
        if !status.is_file() || status.len() > SMALL_FILE {
            return None;
        }
        let open = self.clone().open().ok()?;
        match open.content {
            Content::Whole(bytes) => Some(Self::Copied(bytes, open.mode?)),
            _ => None,
        }
    }

    /// `prefix` and then this input, for one run.
    pub(crate) fn after(self, prefix: Bytes) -> Self {
        match self {
            Self::Bytes(bytes) if bytes.is_empty() => Self::Bytes(prefix),
            Self::Bytes(bytes) | Self::Copied(bytes, _) => {
                Self::Bytes([prefix, bytes].concat().into())
            }
            input => {
                let reader = Cursor::new(prefix).chain(Unopened(Some(input), None));
                Self::Reader(Arc::new(Mutex::new(Some(Box::new(reader)))))
            }
        }
    }
}

/// An input that is opened by its first read, which is in its run's turn.
struct Unopened(Option<InputSource>, Option<Box<dyn Read + Send>>);

impl Read for Unopened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(input) = self.0.take() {
            self.1 = Some(reader_of(input)?);
        }
        self.1.as_mut().map_or(Ok(0), |reader| reader.read(buffer))
    }
}

fn reader_of(input: InputSource) -> io::Result<Box<dyn Read + Send>> {
    let used = || io::Error::other("an earlier run has used its reader");
    match input {
        InputSource::Reader(shared) => lock(&shared).take().ok_or_else(used),
        InputSource::Path(path, _) if !path.is_file() => Ok(Box::new(File::open(path)?)),
        input => match input.open().map_err(io::Error::other)?.content {
            Content::Whole(bytes) => Ok(Box::new(Cursor::new(bytes))),
            Content::File(file) => Ok(Box::new(file)),
            Content::Pieces(..) | Content::Stream(_) | Content::Elsewhere => {
                Err(io::Error::other("it is no longer a regular file"))
            }
        },
    }
}
