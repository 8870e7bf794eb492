//! Remembering the hash of each file for as long as nothing can have changed it.
//!
//! A hash is filed under a fingerprint of its file's device, inode, length and two times. No program
//! can set the time of the last change, so any later write gives another fingerprint, unless it
//! falls in the same tick of the file system's clock. A file that is so fresh is not remembered.

use alloc::ffi::CString;
use alloc::vec;
use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{CWD, OFlags};
use rustix::io::{Errno, fcntl_dupfd_cloexec, pread, read, write};

use super::content::{CHANGED, CHUNK, ContentHash, Pieces, shorten};
use super::folder::{hashed_name, open_file, status_of};
use crate::Digest;
use crate::platform::Statx;
use crate::replace::{self, During, Failure, Place};

/// A fingerprint, and then the hash of that file.
type Record = [u8; 32];

/// More than a tick of Linux's clock for files, in milliseconds.
const TICK: i64 = 12;

/// The same where times have no fraction. FAT counts in steps of two seconds.
const COARSE_TICK: i64 = 2000 + TICK;

/// The name, in the cache of shims, of a file about the tree at `path`. That cache's own tidying
/// removes it, since it has the prefix of a shim.
pub fn file_name_for(purpose: &str, path: &[u8]) -> CString {
    hashed_name(&[b"bsup-shim-", purpose.as_bytes(), b"-"].concat(), &[path])
}

pub(super) fn fingerprint(of: &Statx) -> Digest {
    let (changed, modified) = (of.stx_ctime, of.stx_mtime);
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let fields = [
        pair(of.stx_dev_major, of.stx_dev_minor),
        of.stx_ino,
        of.stx_size,
        changed.tv_sec as u64,
        modified.tv_sec as u64,
        pair(changed.tv_nsec, modified.tv_nsec),
    ];
    shorten(blake3::hash(fields.map(u64::to_le_bytes).as_flattened()))
}

/// When a write to the file is sure to change its fingerprint.
fn settles_at(status: &Statx) -> i64 {
    let (seconds, nanoseconds) = (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec);
    let tick = if nanoseconds == 0 { COARSE_TICK } else { TICK };
    (seconds.saturating_mul(1000)).saturating_add(i64::from(nanoseconds / 1_000_000) + tick)
}

fn record(status: &Statx, hash: Digest) -> Record {
    let mut record = [0; 32];
    record.copy_from_slice([fingerprint(status), hash].as_flattened());
    record
}

/// The hashes of one tree's files.
pub struct Hashes {
    /// Milliseconds since 1970.
    clock: fn() -> u64,
    /// What earlier runs knew, in order.
    known: Vec<Record>,
    /// What is true of the tree now.
    current: Vec<Record>,
    /// Files that we wrote, each with the time at which it may join those.
    written: Vec<(i64, Record)>,
    has_read_files: bool,
    pub(super) buffer: Vec<u8>,
}

impl Hashes {
    /// Knows no hash yet. `clock` gives the milliseconds since 1970.
    pub fn new(clock: fn() -> u64) -> Self {
        Self {
            clock,
            known: Vec::new(),
            current: Vec::new(),
            written: Vec::new(),
            has_read_files: false,
            buffer: vec![0; CHUNK],
        }
    }

    /// Adds what was [saved](Self::save) under `name`, unless there is any doubt of it.
    pub fn load(&mut self, cache: BorrowedFd, name: &CStr) {
        let read = || {
            let (file, status) = open_file(cache, name, OFlags::NOFOLLOW).ok()?;
            let count = usize::try_from(status.stx_size / 32).ok()?;
            let mut records =
                vec![[0; 32]; Some(count).filter(|&it| it <= super::MAX_ENTRIES + 1)?];
            let mut unread = records.as_flattened_mut();
            while !unread.is_empty() {
                let count = read(&file, &mut *unread).ok().filter(|&count| count > 0)?;
                unread = &mut unread[count..];
            }
            (records.pop()? == seal(&records)?).then_some(records)
        };
        match read() {
            Some(records) if self.known.is_empty() => self.known = records,
            Some(records) => {
                self.known.extend(records);
                self.known.sort_unstable();
            }
            None => {}
        }
    }

    /// Keeps the hashes that this run has used. A failure only costs the next run some time.
    pub fn save(mut self, cache: BorrowedFd, name: &CStr) {
        let now = (self.clock)() as i64;
        let settled = self.written.iter().filter(|(at, _)| *at <= now);
        self.current.extend(settled.map(|(_, record)| record));
        self.current.sort_unstable();
        self.current.dedup();
        let Some(seal) = seal(&self.current).filter(|_| self.current != self.known) else {
            return;
        };
        self.current.push(seal);
        let draft_name = &file_name_for("draft", name.to_bytes());
        let place = Place {
            folder: cache,
            name,
            draft_name,
        };
        let write_all = |file: OwnedFd| {
            let mut unwritten = self.current.as_flattened();
            while !unwritten.is_empty() {
                unwritten = &unwritten[write(&file, unwritten)?..];
            }
            Ok(())
        };
        if place.create_named().and_then(write_all).is_err() || place.rename().is_err() {
            place.discard();
        }
    }

    /// Whether any file had to be read, and so may be newer than the last run that ended well.
    pub(super) fn has_read_files(&self) -> bool {
        self.has_read_files
    }

    /// The hash of the file that has `status`. If it `may_grow`, that is of its bytes up to the
    /// length in `status`.
    pub(super) fn of(
        &mut self,
        (folder, name, flags): (BorrowedFd, &CStr, OFlags),
        status: &Statx,
        may_grow: bool,
    ) -> Result<Digest, Failure> {
        self.look_up_or_read(&|| Ok(open_file(folder, name, flags)?.0), status, may_grow)
    }

    /// The hash of an open file that has `status`. This moves the file's position.
    pub fn of_file(&mut self, file: BorrowedFd, status: &Statx) -> Result<Digest, Failure> {
        let open = || fcntl_dupfd_cloexec(file, 0).during(crate::Step::Open);
        self.look_up_or_read(&open, status, false)
    }

    /// The hash that a file with these bytes has.
    pub fn of_bytes(bytes: &[u8]) -> Digest {
        let mut hash = ContentHash::default();
        hash.add(0, bytes);
        hash.finish()
    }

    /// How many milliseconds must pass until a write to the file is sure to change its times.
    pub fn time_to_settle(&self, status: &Statx) -> i64 {
        (settles_at(status).saturating_sub((self.clock)() as i64)).clamp(0, COARSE_TICK)
    }

    fn look_up_or_read(
        &mut self,
        open: &dyn Fn() -> Result<OwnedFd, Failure>,
        status: &Statx,
        may_grow: bool,
    ) -> Result<Digest, Failure> {
        let key = fingerprint(status);
        let key_of = |record: &Record| u128::from_be_bytes(record.as_chunks().0[0]);
        if let Ok(at) = self
            .known
            .binary_search_by_key(&u128::from_be_bytes(key), key_of)
        {
            self.current.push(self.known[at]);
            return Ok(self.known[at].as_chunks().0[1]);
        }
        self.has_read_files = true;
        let is_settled = self.time_to_settle(status) == 0;
        let file = open()?;
        let (mut pieces, mut hash) = (
            Pieces::new(file.as_fd(), status.stx_size),
            ContentHash::default(),
        );
        while let Some((offset, bytes)) = pieces.next(&mut self.buffer)? {
            hash.add(offset, bytes);
        }
        let hash = hash.finish();
        // The files of /proc claim to be empty.
        let has_more = status.stx_size == 0 && pread(&file, &mut [0][..], 0) != Ok(0);
        let after = status_of(&file).during(crate::Step::Open)?;
        match (fingerprint(&after) == key, has_more) {
            (true, true) => return Err((crate::Step::NotRegular, Errno::NODATA)),
            (true, false) if is_settled => self.current.push(record(status, hash)),
            (false, _) if !may_grow || after.stx_size < status.stx_size => return Err(CHANGED),
            _ => {}
        }
        Ok(hash)
    }

    /// Notes the hash of a file that we have just written or given its attributes.
    pub(super) fn note_written(&mut self, status: &Statx, hash: Digest) {
        if status.stx_ctime.tv_nsec != 0 {
            self.written
                .push((settles_at(status), record(status, hash)));
        }
    }
}

/// A checksum that holds only in this boot, since a crash can keep a file's times and lose its data.
fn seal(records: &[Record]) -> Option<Record> {
    let boot = replace::open(CWD, c"/proc/sys/kernel/random/boot_id", OFlags::RDONLY).ok()?;
    let mut key = [0; 32];
    read(boot, &mut key[..]).ok()?;
    Some(blake3::keyed_hash(&key, records.as_flattened()).into())
}
