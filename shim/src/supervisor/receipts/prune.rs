//! Keeping the folder within its bounds of age and size.

use core::ffi::CStr;

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{AtFlags, OFlags, unlinkat};
use rustix::io::{pread, pwrite};

use super::{Store, is_shortage};
use crate::files;
use crate::sys::{locks, wall_clock_ms};
use crate::text::Path;

const MAX_AGE_MS: u64 = 7 * 24 * 60 * 60 * 1000;
const MAX_BYTES: u64 = 64 << 20;

/// The folder is pruned when this much has been written to it, or this long after the last time.
const PRUNE_AFTER_BYTES: u64 = 8 << 20;
const PRUNE_AFTER_MS: u64 = 60 * 60 * 1000;

/// The least that a file takes on a disk.
pub const BLOCK: u64 = 4096;

/// A shim tells the ledger of what it has written once it is this much, and when it exits.
const BOOKING_STEP: u64 = 1 << 20;

/// Files go in order of rank, highest first. Within a class, the rank is the binary logarithm of the
/// age, which orders them well enough without sorting.
const AGE_RANKS: usize = 32;
const EXPIRED: usize = 2 * AGE_RANKS;

impl Store {
    /// Brings the ledger up to date if `always` or if that is due, and prunes if the ledger says so.
    pub fn book(&mut self, always: bool) {
        if self.unbooked < if always { 1 } else { BOOKING_STEP } {
            return;
        }
        let added = core::mem::take(&mut self.unbooked);
        let Ok(ledger) = self.open_file(Path::new().push(b"ledger"), OFlags::CREATE | OFlags::RDWR)
        else {
            return;
        };
        // Shims that book at the same moment may lose a sum, which only puts the pruning off a little.
        let mut fields = [[0; 8]; 2];
        let _ = pread(&ledger, fields.as_flattened_mut(), 0);
        let ([written, pruned_at], now) = (fields.map(u64::from_le_bytes), wall_clock_ms());
        let written = written.saturating_add(added);
        let due = written >= PRUNE_AFTER_BYTES || now.abs_diff(pruned_at) >= PRUNE_AFTER_MS;
        let fields = if due { [0, now] } else { [written, pruned_at] };
        let _ = pwrite(&ledger, fields.map(u64::to_le_bytes).as_flattened(), 0);
        if due && let Ok(folder) = &self.folder {
            prune(folder, now);
        }
    }
}

fn prune(folder: &OwnedFd, now_ms: u64) {
    let mut bytes_by_rank = [0; EXPIRED + 1];
    each_file(folder, now_ms, &mut |_, rank, bytes| {
        bytes_by_rank[rank] += bytes
    });
    // Every rank above the boundary goes, and as much of the boundary as does not fit.
    let (mut boundary, mut room) = (0, MAX_BYTES - PRUNE_AFTER_BYTES);
    while boundary < EXPIRED && bytes_by_rank[boundary] <= room {
        room -= bytes_by_rank[boundary];
        boundary += 1;
    }
    let mut excess =
        bytes_by_rank[boundary].saturating_sub(if boundary < EXPIRED { room } else { 0 });
    if excess == 0 {
        return;
    }
    // A shim's word must go before any of its receipts does. It is older than all of them.
    for words_only in [true, false] {
        each_file(folder, now_ms, &mut |name, rank, bytes| {
            let is_word = name.to_bytes().starts_with(b"shim-");
            let goes = rank > boundary || rank == boundary && (is_word || excess > 0);
            if goes && is_word == words_only && !is_in_use(folder, name) {
                let _ = unlinkat(folder, name, AtFlags::empty());
                excess = excess.saturating_sub(if rank == boundary { bytes } else { 0 });
            }
        });
    }
}

/// Visits each of our files with its rank and the room that it takes.
fn each_file(folder: &OwnedFd, now_ms: u64, visit: &mut dyn FnMut(&CStr, usize, u64)) {
    let Ok(listing) = files::open_directory(folder.as_fd(), c".") else {
        return;
    };
    files::each_entry(&listing, &mut |name| {
        let kind = name.to_bytes().split(|&byte| byte == b'-').next();
        if matches!(kind, Some(b"run" | b"out" | b"shim"))
            && let Ok(status) = files::status(folder.as_fd(), name, AtFlags::SYMLINK_NOFOLLOW)
        {
            // The receipts of named jobs go last, since they are what stops a repeat.
            let class = if status.stx_mode & 0o100 != 0 {
                0
            } else {
                AGE_RANKS
            };
            let modified = status.stx_mtime;
            let modified_ms = (modified.tv_sec as u64).saturating_mul(1000);
            let age_ms = now_ms.saturating_sub(
                modified_ms.saturating_add(u64::from(modified.tv_nsec / 1_000_000)),
            );
            let rank = if age_ms > MAX_AGE_MS {
                EXPIRED
            } else {
                class + (age_ms | 1).ilog2() as usize
            };
            visit(name, rank, (status.stx_blocks * 512).max(BLOCK));
        }
    });
}

/// In a shortage any file may be.
fn is_in_use(folder: &OwnedFd, name: &CStr) -> bool {
    let file = files::open(folder.as_fd(), name, OFlags::NOFOLLOW | OFlags::NONBLOCK);
    file.and_then(|file| locks::is_locked_by_another(file.as_fd(), 0..1 << 20))
        .unwrap_or_else(is_shortage)
}
