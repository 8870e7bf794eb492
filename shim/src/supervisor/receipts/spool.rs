//! A file with the last of one output stream, which others can follow while it is written.
//!
//! Its header holds the offsets of the first byte that it has and of its end. The bytes follow as a
//! ring, each at its offset modulo the ring's length.

use core::ops::Range;

use bsup::{KEPT_OUTPUT, RunId, Stream};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result, pread, pwrite};

use super::{Store, job_prefix, prune};
use crate::sys::locks;
use crate::text::Path;

const HEADER: u64 = 16;

pub struct Spool {
    file: OwnedFd,
    /// The offsets of the bytes that it has.
    pub held: Range<u64>,
    /// How many bytes it has been given.
    written: u64,
}

impl Store {
    /// Makes an empty spool that goes on from `offset`.
    pub fn create_spool(&mut self, id: RunId, stream: Stream, offset: u64) -> Result<Spool> {
        let flags = OFlags::CREATE | OFlags::TRUNC | OFlags::WRONLY;
        let file = self.open_file(&mut name(id, stream), flags)?;
        // This keeps it from being pruned while its run goes on.
        locks::try_lock(file.as_fd(), 0..1)?;
        self.unbooked += prune::BLOCK;
        Ok(Spool {
            file,
            held: offset..offset,
            written: 0,
        })
    }

    pub fn open_spool(&self, id: RunId, stream: Stream) -> Option<Spool> {
        let file = self.open_file(&mut name(id, stream), OFlags::RDONLY).ok()?;
        Some(Spool {
            held: read_header(&file)?,
            file,
            written: 0,
        })
    }

    pub fn remove_spool(&self, id: RunId, stream: Stream) {
        self.remove(&mut name(id, stream));
    }

    /// Appends some of `bytes`, at least one, in place of the oldest if the ring is full.
    #[inline(never)]
    pub fn append(&mut self, spool: &mut Spool, bytes: &[u8]) -> Result<()> {
        let (at, room) = position(spool.held.end);
        let bytes = &bytes[..bytes.len().min(room)];
        let first = (spool.held.end + bytes.len() as u64).saturating_sub(KEPT_OUTPUT);
        if first > spool.held.start {
            // A reader looks at the header again after reading, and so notices this.
            spool.held.start = first;
            spool.write_header()?;
        }
        let count = pwrite(&spool.file, bytes, at)? as u64;
        self.unbooked += count.min(KEPT_OUTPUT.saturating_sub(spool.written));
        spool.written += count;
        spool.held.end += count;
        spool
            .write_header()
            .and(if count > 0 { Ok(()) } else { Err(Errno::NOSPC) })
    }
}

impl Spool {
    fn write_header(&self) -> Result<()> {
        let header = [self.held.start, self.held.end].map(u64::to_le_bytes);
        pwrite(&self.file, header.as_flattened(), 0).map(drop)
    }

    /// Reads bytes from `offset`, which it must hold. `None` means that they have been overwritten
    /// meanwhile, and an empty slice that the file was cut short.
    pub fn read<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let (at, room) = position(offset);
        let len = buffer
            .len()
            .min(room)
            .min((self.held.end - offset) as usize);
        let count = pread(&self.file, &mut buffer[..len], at).unwrap_or(0);
        (read_header(&self.file)?.start <= offset).then_some(&buffer[..count])
    }
}

fn read_header(file: &OwnedFd) -> Option<Range<u64>> {
    let mut header = [[0; 8]; 2];
    let count = pread(file, header.as_flattened_mut(), 0).ok()?;
    let [start, end] = header.map(u64::from_le_bytes);
    let sound = count == HEADER as usize && end < 1 << 62 && end.checked_sub(start)? <= KEPT_OUTPUT;
    sound.then_some(start..end)
}

/// Where an offset of the stream is in the file, and how much fits before the ring wraps.
fn position(offset: u64) -> (u64, usize) {
    let in_ring = offset % KEPT_OUTPUT;
    (HEADER + in_ring, (KEPT_OUTPUT - in_ring) as usize)
}

fn name(id: RunId, stream: Stream) -> Path {
    let mut name = job_prefix(b"out-", &id.job);
    name.push_number(id.number)
        .push(b"-")
        .push_number(stream as u8 + 1);
    name
}
