//! What a put has done so far, kept where it can be read after the put has been killed.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use bsup::FileChange;
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, unlinkat};
use rustix::io::Errno;

use crate::poll::wait_for;
use crate::sys::{self, CloneMode, Instant, SharedRunState, Streams};

/// Marks the progress as that of a put. Its low bits are then a [`FileChange`].
const IS_PUT: u8 = 0x40;

/// The change holds only if the rename has happened.
const RENAMING: u8 = 0x80;

/// How long a result waits for the removal of a temporary file.
const REMOVAL_MS: u64 = 1000;

/// Notes that the next run is a put.
pub fn expect_put(shared: &SharedRunState) {
    record(shared, FileChange::Untouched);
}

pub(super) fn record(shared: &SharedRunState, change: FileChange) {
    shared.put_progress.store(IS_PUT | change as u8, Relaxed);
}

pub(super) fn record_renaming(shared: &SharedRunState, change: FileChange) {
    let progress = IS_PUT | RENAMING | change as u8;
    shared.put_progress.store(progress, Relaxed);
}

pub(super) fn set_temporary_path(shared: &SharedRunState, folder: &[u8], name: &CStr) {
    let mut cells = shared.temporary_path.iter();
    for part in [folder, name.to_bytes_with_nul()] {
        for (&byte, cell) in part.iter().zip(&mut cells) {
            cell.store(byte, Relaxed);
        }
    }
    shared.has_temporary_path.store(true, Relaxed);
}

pub(super) fn forget_temporary_path(shared: &SharedRunState) {
    shared.has_temporary_path.store(false, Relaxed);
}

/// Has another process remove what a killed put has left, since a dead file system would hold this
/// one for ever. That process writes to the returned pipe whether the file was still there.
pub fn remove_temporary_file(shared: &SharedRunState) -> Option<OwnedFd> {
    shared
        .has_temporary_path
        .swap(false, Relaxed)
        .then_some(())?;
    let mut path = [0; 4096];
    for (byte, cell) in path.iter_mut().zip(&shared.temporary_path) {
        *byte = cell.load(Relaxed);
    }
    let (answer, theirs) = rustix::pipe::pipe().ok()?;
    let remove = |path: [u8; 4096]| {
        let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
        if let removed @ (Ok(()) | Err(Errno::NOENT)) = unlinkat(CWD, path, AtFlags::empty()) {
            let _ = rustix::io::write(sys::stdout(), &[removed.is_ok().into()]);
        }
    };
    let mode = CloneMode::OnlyStreams(Streams::all(theirs.as_fd()));
    sys::fork(mode, path, remove).ok().map(|_| answer)
}

/// Cleans up after a run, and says what became of its file if it was a put.
///
/// If the put was killed at its rename, removing the draft decides: either that succeeds and the
/// rename never can, or the draft has gone because it is now the file.
pub fn settle_put(shared: &SharedRunState) -> Option<FileChange> {
    let progress = shared.put_progress.swap(0, Relaxed);
    let mut draft_was_there = [u8::MAX];
    if let Some(answer) = remove_temporary_file(shared)
        && wait_for(
            answer.as_fd(),
            PollFlags::IN,
            Instant::now().plus_ms(REMOVAL_MS),
        )
    {
        let _ = rustix::io::read(answer, &mut draft_was_there[..]);
    }
    match (progress & (IS_PUT | RENAMING), draft_was_there) {
        (0, _) => None,
        (IS_PUT, _) | (_, [0]) => u64::from(progress & 3).try_into().ok(),
        (_, [1]) => Some(FileChange::Untouched),
        _ => None,
    }
}
