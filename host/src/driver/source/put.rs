//! A put's input, less the holes in it and the content that the target has already.

use std::fs::File;
use std::io;

use bytes::Bytes;

use super::pieces::{Pieces, extents, has_holes, header};
use super::{Content, InputSource, OpenInput};
use crate::request::Encoded;

/// From this length on, content is worth a round trip to ask whether it need be sent.
const LARGE: u64 = 1 << 20;

/// The content of a large put, to be hashed.
#[cfg_attr(not(feature = "sync"), allow(dead_code))]
pub(crate) struct LargeContent {
    pub(crate) source: LargeSource,
    pub(crate) len: u64,
}

#[cfg_attr(not(feature = "sync"), allow(dead_code))]
pub(crate) enum LargeSource {
    Memory(Bytes),
    /// It has a position of its own.
    File(File),
}

impl InputSource {
    pub(in crate::driver) fn is_large_in_memory(&self) -> bool {
        matches!(self, Self::Bytes(bytes) | Self::Copied(bytes, _) if bytes.len() as u64 >= LARGE)
    }
}

impl OpenInput {
    /// Its content, if that is large and can be read twice. `input` is what it was opened from.
    pub(in crate::driver) fn large_content(&self, input: InputSource) -> Option<LargeContent> {
        let len = self.len().filter(|&len| len >= LARGE)?;
        let source = match (&self.content, input.open().ok()?.content) {
            (Content::Whole(bytes), _) => LargeSource::Memory(bytes.clone()),
            (Content::File(first), Content::File(again)) if first.1.check(again.1).is_ok() => {
                LargeSource::File(again.0)
            }
            _ => return None,
        };
        Some(LargeContent { source, len })
    }

    fn len(&self) -> Option<u64> {
        match &self.content {
            Content::Whole(bytes) => Some(bytes.len() as u64),
            Content::File(file) => Some(file.1.len),
            _ => None,
        }
    }

    /// Makes this the input of `put`, and tells that what form it takes.
    pub(in crate::driver) fn for_put(self, put: &mut Encoded) -> io::Result<Self> {
        let is_kept = put.fields.kept_version.is_some();
        let pieces = match (&self.content, self.len()) {
            (Content::File(file), Some(len)) if has_holes(&file.0, &file.0.metadata()?) => {
                extents(&file.0, len)?
            }
            (_, Some(len)) if is_kept => vec![0..len, len..len],
            _ => return Ok(self),
        };
        let headers = Vec::from_iter(pieces.iter().flat_map(header));
        (put.fields.in_pieces, put.framing_len) = (true, headers.len() as u64);
        let content = match self.content {
            Content::File(file) if !is_kept => {
                let len = pieces.iter().map(|it| it.end - it.start).sum::<u64>();
                Content::Pieces(Pieces::new(file, pieces), len + put.framing_len)
            }
            _ => Content::Whole(headers.into()),
        };
        Ok(Self { content, ..self })
    }
}
