//! Gathering a put's content, and finding out whether the file has it already.

use core::mem::MaybeUninit;

use bsup::replace::{DescriptorPath, OldFile, Place, open_during, regular};
use bsup::{Request, Step};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{CWD, OFlags, SeekFrom, fsync, ftruncate, seek};
use rustix::io::{Errno, pread};

use super::BUFFER;
use crate::failure::{During, Failure};
use crate::files;
use crate::sys::stdin;

/// Opens the regular file that is at `place` now.
#[inline(never)]
pub fn reopen(place: &Place, flags: OFlags) -> Result<(OwnedFd, OldFile), Failure> {
    let old = place.old_file()?.ok_or((Step::Open, Errno::NOENT))?;
    let path = DescriptorPath::of(old.handle.as_fd());
    Ok((open_during(Step::Open, CWD, path.get(), flags)?, old))
}

/// Writes the content to the empty file `to`, and gives its length. That is `None` if the file at
/// `place` has the content and the chosen access already.
#[inline(never)]
pub fn receive(place: &Place, request: &Request, to: &OwnedFd) -> Result<Option<u64>, Failure> {
    let mut len = None;
    if request.kept_version.is_none() {
        len = Some(gather(stdin(), to.as_fd(), request)?);
    }
    if let Ok((old, _)) = reopen(place, OFlags::RDONLY) {
        let status = regular(old.as_fd())?;
        let fits = |chosen: Option<u32>, actual| chosen.unwrap_or(actual) == actual;
        let has_access = fits(request.uid, status.stx_uid)
            && fits(request.gid, status.stx_gid)
            && fits(request.mode, u32::from(status.stx_mode) & 0o7777);
        let version = Request::version_of(status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec);
        let is_kept = request.kept_version == Some(version);
        if has_access && (is_kept || len == Some(status.stx_size) && is_same([&old, to])) {
            // Whoever wrote it may not have made it durable.
            return fsync(&old).during(Step::Sync).map(|()| None);
        } else if is_kept {
            return gather(old.as_fd(), to.as_fd(), request).map(Some);
        }
    }
    len.ok_or((Step::Replace, Errno::STALE)).map(Some)
}

/// Writes the content that `from` has to `to`, and gives its length.
#[inline(never)]
fn gather(from: BorrowedFd, to: BorrowedFd, request: &Request) -> Result<u64, Failure> {
    if !request.in_pieces {
        return copy(from, to, u64::MAX);
    }
    let (mut header, mut end) = ([[0; 8]; 2], 0);
    while files::fill(stdin(), header.as_flattened_mut()).during(Step::Copy)? > 0 {
        let [offset, len] = header.map(u64::from_le_bytes);
        // The old file has holes to skip too. The input has none, and can't seek.
        let _ = seek(from, SeekFrom::Start(offset));
        seek(to, SeekFrom::Start(offset)).during(Step::Copy)?;
        end = offset + copy(from, to, len)?;
    }
    ftruncate(to, end).during(Step::Copy).map(|()| end)
}

/// Whether two files of one length hold the same bytes.
#[inline(never)]
fn is_same(files: [&OwnedFd; 2]) -> bool {
    let (mut buffer, mut offset) = ([[0; 8]; BUFFER / 8], 0);
    let (ones, others) = buffer.split_at_mut(BUFFER / 16);
    loop {
        // A hole that both have may be too long to read.
        offset = next_data(files[0], offset).min(next_data(files[1], offset));
        if offset == u64::MAX {
            return true;
        }
        let count = pread(files[0], ones.as_flattened_mut(), offset).unwrap_or(0);
        // What a short read leaves of the last round is the same in both.
        if count == 0
            || pread(files[1], others.as_flattened_mut(), offset) != Ok(count)
            || (0..ones.len())
                .any(|at| u64::from_ne_bytes(ones[at]) != u64::from_ne_bytes(others[at]))
        {
            return false;
        }
        offset += count as u64;
    }
}

/// Where the file next has data, from `offset` on.
#[inline(never)]
fn next_data(file: &OwnedFd, offset: u64) -> u64 {
    match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => u64::MAX,
        found => found.unwrap_or(offset),
    }
}

/// Copies at most `most` bytes, and returns how many there were.
#[inline(never)]
pub fn copy(from: BorrowedFd, to: BorrowedFd, most: u64) -> Result<u64, Failure> {
    let (mut buffer, mut len) = ([MaybeUninit::uninit(); BUFFER], 0);
    loop {
        let room = &mut buffer[..(most - len).min(BUFFER as u64) as usize];
        let (bytes @ [_, ..], _) = rustix::io::read(from, room).during(Step::Copy)? else {
            return Ok(len);
        };
        files::write_all(to, bytes).during(Step::Copy)?;
        len += bytes.len() as u64;
    }
}
