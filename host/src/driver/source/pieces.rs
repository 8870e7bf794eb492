//! Reading a sparse file as pieces, which leave out its holes.

use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::unchanging::{FileVersion, UnchangingFile};

/// Every host at work may hold many files of this size at once.
pub(super) const SMALL_FILE: u64 = 64 * 1024;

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
pub(super) fn extents(file: &File, len: u64) -> io::Result<Vec<Range<u64>>> {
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

pub(super) fn header(piece: &Range<u64>) -> [u8; 16] {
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

impl Pieces {
    pub(super) fn new(file: UnchangingFile, extents: Vec<Range<u64>>) -> Self {
        Self {
            file,
            header: Cursor::default(),
            unread: 0..0,
            later: extents.into_iter(),
        }
    }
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
