//! Reading and hashing a file's bytes, at no cost for its holes.

use alloc::boxed::Box;

use blake3::Hasher;
use rustix::fd::BorrowedFd;
use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, pread, pwrite};

use crate::replace::{During, Failure};
use crate::{Digest, Step};

/// The most that is read, or sent, at once.
pub const CHUNK: usize = 128 * 1024;

/// Pieces of a file start at multiples of this.
const BLOCK: usize = 4096;

/// The file is not as it was listed.
pub const CHANGED: Failure = (Step::Changed, Errno::STALE);

pub fn shorten(hash: blake3::Hash) -> Digest {
    *hash.as_bytes().first_chunk().expect("it has 32 bytes")
}

/// A hash that leaves out blocks of zeros, so that it is the same with holes as without. It says
/// nothing of a file's length, which is compared beside it.
#[derive(Default)]
pub struct ContentHash {
    data: Hasher,
    /// Where each gap in the data starts and ends.
    gaps: Option<Box<Hasher>>,
    end: u64,
}

impl ContentHash {
    pub fn add(&mut self, mut offset: u64, mut bytes: &[u8]) {
        let is_zero = |block: &[u8]| {
            let (words, rest) = block.as_chunks::<8>();
            words.iter().all(|&word| u64::from_ne_bytes(word) == 0) && rest.iter().all(|&b| b == 0)
        };
        while !bytes.is_empty() {
            let blocks = bytes.chunks(BLOCK).take_while(|block| !is_zero(block));
            let len: usize = blocks.map(<[u8]>::len).sum();
            if len > 0 {
                if offset != self.end {
                    let new = || Box::new(Hasher::new_derive_key("bsup gaps"));
                    let gaps = self.gaps.get_or_insert_with(new);
                    gaps.update(&self.end.to_le_bytes());
                    gaps.update(&offset.to_le_bytes());
                }
                self.data.update(&bytes[..len]);
                self.end = offset + len as u64;
            }
            offset += (len + BLOCK) as u64;
            bytes = bytes.get(len + BLOCK..).unwrap_or_default();
        }
    }

    pub fn finish(self) -> Digest {
        let data = self.data.finalize();
        shorten(match self.gaps {
            Some(mut gaps) => gaps.update(data.as_bytes()).finalize(),
            None => data,
        })
    }
}

/// The first `len` bytes of a file, in pieces that leave out its holes.
pub struct Pieces<'a> {
    file: BorrowedFd<'a>,
    offset: u64,
    /// Where the next hole is.
    data_end: u64,
    len: u64,
}

impl<'a> Pieces<'a> {
    pub fn new(file: BorrowedFd<'a>, len: u64) -> Self {
        Self {
            file,
            offset: 0,
            // A file of one block is not worth the questions.
            data_end: if len <= BLOCK as u64 { len } else { 0 },
            len,
        }
    }

    /// Reads the next piece into `buffer`, and gives it with its offset.
    pub fn next<'b>(&mut self, buffer: &'b mut [u8]) -> Result<Option<(u64, &'b [u8])>, Failure> {
        if self.offset == self.data_end && self.offset < self.len {
            self.find_data();
        }
        let (offset, left) = (self.offset, self.data_end - self.offset);
        let wanted = left.min(buffer.len() as u64) as usize;
        let mut filled = 0;
        while filled < wanted {
            let read = pread(
                self.file,
                &mut buffer[filled..wanted],
                offset + filled as u64,
            );
            match read.during(Step::Copy)? {
                0 => return Err(CHANGED),
                count => filled += count,
            }
        }
        self.offset += wanted as u64;
        Ok((wanted > 0).then_some((offset, &buffer[..wanted])))
    }

    fn find_data(&mut self) {
        let block = BLOCK as u64;
        let (start, end) = match seek(self.file, SeekFrom::Data(self.offset)) {
            Ok(start) => (
                start,
                seek(self.file, SeekFrom::Hole(start)).unwrap_or(self.len),
            ),
            Err(Errno::NXIO) => {
                (self.offset, self.data_end) = (self.len, self.len);
                return;
            }
            // The file system does not know of holes.
            Err(_) => (self.offset, self.len),
        };
        self.offset = (start - start % block).clamp(self.offset, self.len);
        let end = end.max(self.offset + 1).next_multiple_of(block);
        self.data_end = end.min(self.len);
    }
}

/// Writes the pieces of a new file, and checks that they make the file that was listed.
pub struct PieceWriter<'a> {
    file: BorrowedFd<'a>,
    hash: ContentHash,
    end: u64,
}

impl<'a> PieceWriter<'a> {
    pub fn new(file: BorrowedFd<'a>) -> Self {
        let hash = ContentHash::default();
        Self { file, hash, end: 0 }
    }

    pub fn write(&mut self, offset: u64, mut bytes: &[u8]) -> Result<(), Failure> {
        self.hash.add(offset, bytes);
        self.end = offset;
        while !bytes.is_empty() {
            let count = pwrite(self.file, bytes, self.end).during(Step::Copy)?;
            bytes = &bytes[count..];
            self.end += count as u64;
        }
        Ok(())
    }

    pub fn finish(self, len: u64, hash: Digest) -> Result<(), Failure> {
        if self.end < len {
            rustix::fs::ftruncate(self.file, len).during(Step::Copy)?;
        }
        (self.hash.finish() == hash).then_some(()).ok_or(CHANGED)
    }
}
