//! Bytes that wait to be read: in memory up to a budget for the whole process, and past it in one
//! nameless file in TMPDIR.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::lock::lock;

const BLOCK_BYTES: usize = 64 << 10;
const MEMORY_BUDGET: usize = 32 << 20;

static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);
static OVERFLOW: Mutex<Option<Overflow>> = Mutex::new(None);

/// A stream of bytes that can be read at any offset. Its start can be discarded to free space.
#[derive(Default)]
pub struct Spool {
    /// Each is full, but for the last of a spool that is [closed](Self::close).
    blocks: VecDeque<Block>,
    discarded_blocks: u64,
    /// The bytes that have yet to fill a block.
    tail: Vec<u8>,
    len: u64,
}

impl Spool {
    /// How many bytes were appended, counting those that have been discarded.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// After an error the spool holds only a prefix of `bytes`, and can still be read.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.tail.len() == BLOCK_BYTES {
                self.close()?;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.tail.len()));
            self.tail.extend_from_slice(piece);
            self.len += piece.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Makes a block of the tail, so that it counts against the memory budget or goes to disk. Nothing
    /// may be appended afterwards.
    pub fn close(&mut self) -> io::Result<()> {
        if !self.tail.is_empty() {
            self.blocks.push_back(Block::take(&mut self.tail)?);
        }
        Ok(())
    }

    /// Frees the blocks that end at or before `offset`.
    pub fn discard_before(&mut self, offset: u64) {
        while self.discarded_blocks < offset / BLOCK_BYTES as u64
            && self.blocks.pop_front().is_some()
        {
            self.discarded_blocks += 1;
        }
    }

    /// Reads some of the bytes at `offset`, which must not have been discarded.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let index = (offset / BLOCK_BYTES as u64 - self.discarded_blocks) as usize;
        let start = (offset % BLOCK_BYTES as u64) as usize;
        let count = buffer.len().min(BLOCK_BYTES - start);
        let count = (count as u64).min(self.len - offset) as usize;
        let buffer = &mut buffer[..count];
        match self.blocks.get(index) {
            _ if count == 0 => {}
            Some(Block::Memory(bytes)) => buffer.copy_from_slice(&bytes[start..][..count]),
            Some(Block::Disk(file, at)) => file.read_exact_at(buffer, at + start as u64)?,
            None => buffer.copy_from_slice(&self.tail[start..][..count]),
        }
        Ok(count)
    }

    /// All of the bytes, in pieces.
    pub fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let piece = |start: u64| self.to_vec(start..self.len.min(start + BLOCK_BYTES as u64));
        (0..self.len).step_by(BLOCK_BYTES).map(piece)
    }

    pub fn to_vec(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; (range.end - range.start) as usize], 0);
        while filled < bytes.len() {
            match self.read_at(&mut bytes[filled..], range.start + filled as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(bytes)
    }
}

enum Block {
    Memory(Vec<u8>),
    /// The overflow file, and the block's offset in it.
    Disk(Arc<File>, u64),
}

impl Block {
    /// Empties `bytes` into a block, unless there is no room for one.
    fn take(bytes: &mut Vec<u8>) -> io::Result<Self> {
        let within_budget = |used| Some(used + bytes.len()).filter(|&sum| sum <= MEMORY_BUDGET);
        if IN_MEMORY
            .fetch_update(Relaxed, Relaxed, within_budget)
            .is_ok()
        {
            bytes.shrink_to_fit();
            return Ok(Self::Memory(std::mem::take(bytes)));
        }
        let block = Self::on_disk(bytes).map_err(|error| {
            let folder = std::env::temp_dir();
            io::Error::other(format!(
                "can't keep it in {}: {error}; set TMPDIR to a folder with more room",
                folder.display()
            ))
        })?;
        *bytes = Vec::new();
        Ok(block)
    }

    fn on_disk(bytes: &[u8]) -> io::Result<Self> {
        let (file, offset) = match &mut *lock(&OVERFLOW) {
            Some(overflow) => overflow.reserve(),
            unopened => unopened.insert(Overflow::create()?).reserve(),
        }?;
        let block = Self::Disk(Arc::clone(&file), offset);
        file.write_all_at(bytes, offset).map(|()| block)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self {
            Self::Memory(bytes) => _ = IN_MEMORY.fetch_sub(bytes.len(), Relaxed),
            Self::Disk(_, offset) => {
                if let Some(overflow) = &mut *lock(&OVERFLOW) {
                    overflow.free.push(*offset);
                }
            }
        }
    }
}

/// The one file that all spools share, so that a thousand hosts need no more descriptors than one.
struct Overflow {
    file: Arc<File>,
    size: u64,
    /// Half of the space that was free, so that an endless stream leaves room for other programs.
    max_size: u64,
    /// The offsets of blocks that can be used again.
    free: Vec<u64>,
}

impl Overflow {
    fn create() -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        let space = rustix::fs::fstatvfs(&file)?;
        Ok(Self {
            file: file.into(),
            size: 0,
            // A file system with no set size, such as ramfs, reports no blocks at all.
            max_size: match space.f_blocks {
                0 => 1 << 30,
                _ => space.f_bavail.saturating_mul(space.f_frsize) / 2,
            },
            free: Vec::new(),
        })
    }

    fn reserve(&mut self) -> io::Result<(Arc<File>, u64)> {
        if self.free.is_empty() && self.size < self.max_size {
            self.free.push(self.size);
            self.size += BLOCK_BYTES as u64;
        }
        let full = || io::Error::other("it would take more than half of the free space");
        Ok((Arc::clone(&self.file), self.free.pop().ok_or_else(full)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_exactly_from_memory_the_disk_and_the_tail() {
        let pattern: Vec<u8> = (0..=250).collect();
        let bytes = pattern.repeat(MEMORY_BUDGET / 250);
        let mut spool = Spool::default();
        bytes
            .chunks(100_003)
            .for_each(|it| spool.append(it).unwrap());
        assert!(matches!(spool.blocks.back(), Some(Block::Disk(..))));
        assert!(spool.to_vec(0..spool.len()).unwrap() == bytes);

        let (offset, mut last) = (bytes.len() - 3, [0; 9]);
        spool.close().unwrap();
        spool.discard_before(offset as u64);
        assert_eq!(spool.blocks.len(), 1);
        assert_eq!(spool.read_at(&mut last, offset as u64).unwrap(), 3);
        assert_eq!(last[..3], bytes[offset..]);
    }
}
