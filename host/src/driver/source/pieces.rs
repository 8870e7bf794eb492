//! A put's input, less the holes in it and the content that the target has already.

use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use bytes::Bytes;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::prepared::SMALL_FILE;
use super::{Content, FileVersion, Input, OpenInput, UnchangingFile};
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

/// Whether the file is worth sending in pieces. Few blocks may also mean compression.
pub(super) fn has_holes(file: &File, status: &Metadata) -> bool {
    let len = status.len();
    if len <= SMALL_FILE || status.blocks().saturating_mul(512) >= len {
        return false;
    }
    let first_hole = seek(file, SeekFrom::Hole(0));
    seek(file, SeekFrom::Start(0)).is_ok() && first_hole.is_ok_and(|at| at < len)
}

/// Where a file has data. The last range is empty, and marks the file's end.
fn extents(file: &File, len: u64) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut end) = (Vec::new(), 0);
    while end < len {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            found => found?.min(len),
        };
        end = seek(file, SeekFrom::Hole(start))?.max(start + 1).min(len);
        extents.push(start..end);
    }
    extents.push(len..len);
    Ok(extents)
}

fn header(piece: &Range<u64>) -> [u8; 16] {
    let (offset, len) = (piece.start, piece.end - piece.start);
    (u128::from(len) << 64 | u128::from(offset)).to_le_bytes()
}

/// Yields each piece's header, and then its content.
pub(super) struct Pieces {
    file: UnchangingFile,
    header: Cursor<Vec<u8>>,
    unread: Range<u64>,
    later: std::vec::IntoIter<Range<u64>>,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let UnchangingFile(file, version) = &self.file;
        let check = || version.check(FileVersion::of(&file.metadata()?));
        if let count @ 1.. = self.header.read(buffer)? {
            return Ok(count);
        }
        if self.unread.is_empty() {
            let Some(piece) = self.later.next() else {
                return check().map(|()| 0);
            };
            (self.header, self.unread) = (Cursor::new(header(&piece).into()), piece);
            return self.header.read(buffer);
        }
        let len = (self.unread.end - self.unread.start).min(buffer.len() as u64) as usize;
        let count = file.read_at(&mut buffer[..len], self.unread.start)?;
        if count == 0 {
            return check().and(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.unread.start += count as u64;
        Ok(count)
    }
}

impl Input {
    pub(in crate::driver) fn is_large_in_memory(&self) -> bool {
        matches!(self, Self::Bytes(bytes) | Self::Copied(bytes, _) if bytes.len() as u64 >= LARGE)
    }
}

impl OpenInput {
    /// Its content, if that is large and can be read twice. `input` is what it was opened from.
    pub(in crate::driver) fn large_content(&self, input: Input) -> Option<LargeContent> {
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
                let reader = Pieces {
                    file,
                    header: Cursor::default(),
                    unread: 0..0,
                    later: pieces.into_iter(),
                };
                Content::Pieces(reader, len + put.framing_len)
            }
            _ => Content::Whole(headers.into()),
        };
        Ok(Self { content, ..self })
    }
}
