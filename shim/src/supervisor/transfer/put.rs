//! Writing a run's input to a file, once all of it has arrived.

use core::ffi::CStr;

use bsup::replace::{Access, Place, open_during};
use bsup::{FileChange, Request, Step};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{CWD, FallocateFlags, Mode, OFlags, SeekFrom, fallocate, fsync, ftruncate, seek};
use rustix::io::Errno;

use super::content::{copy, receive, reopen};
use super::progress;
use crate::failure::{During, Failure};
use crate::files;
use crate::sys::{SharedRunState, block_signals};
use crate::text::Path;

#[inline(never)]
pub fn put(path: &CStr, request: &Request, shared: &SharedRunState) -> Result<(), Failure> {
    let bytes = path.to_bytes_with_nul();
    let name_at = bytes.iter().rposition(|&byte| byte == b'/');
    let (parent, name) = bytes.split_at(name_at.map_or(0, |at| at + 1));
    let name = CStr::from_bytes_until_nul(name).unwrap_or_default();
    let (mut folder, mut draft_name) = (Path::new(), Path::new());
    let folder = folder.push(parent).push(b".").finish();
    let folder = open_during(Step::Create, CWD, folder, OFlags::PATH)?;
    let mut unique = [0; 8];
    getrandom::fill(&mut unique).or(Err((Step::Create, Errno::NOSYS)))?;
    let place = &Place {
        folder: folder.as_fd(),
        name: if name.is_empty() { c"." } else { name },
        draft_name: draft_name.push(b".bsup-put-").push_hex(&unique).finish(),
    };
    let umask = rustix::process::umask(Mode::empty()).bits();
    let access = Access {
        uid: request.uid,
        gid: request.gid,
        mode: request.mode,
        default_mode: request.source_mode.unwrap_or(0o666) & 0o777 & !umask,
    };
    progress::set_temporary_path(shared, parent, place.draft_name);
    let written = match request.in_place && place.old_file()?.is_some() {
        true => overwrite(place, &access, request, shared),
        false => replace(place, &access, request, shared),
    };
    place.discard();
    progress::forget_temporary_path(shared);
    written
}

#[inline(never)]
fn replace(
    place: &Place,
    access: &Access,
    request: &Request,
    shared: &SharedRunState,
) -> Result<(), Failure> {
    let draft = place.begin(access)?;
    if receive(place, request, &draft.file)?.is_none() {
        return place.sync_folder(&draft);
    }
    let change = place.prepare(&draft, access)?;
    // From here on, a request to stop leaves the grace to finish in.
    block_signals();
    progress::record_renaming(shared, change);
    let renamed = place.rename();
    progress::record(shared, renamed.map_or(FileChange::Untouched, |()| change));
    renamed.and_then(|()| place.sync_folder(&draft))
}

/// Keeps the file itself, and so its other names, its mounts and its attributes.
#[inline(never)]
fn overwrite(
    place: &Place,
    access: &Access,
    request: &Request,
    shared: &SharedRunState,
) -> Result<(), Failure> {
    let open = || reopen(place, OFlags::WRONLY);
    // The first opening refuses early. The second finds whichever file has the name by then.
    open()?;
    let held = holding_file(place).ok_or((Step::Create, Errno::ACCESS))?;
    let Some(len) = receive(place, request, &held)? else {
        return Ok(());
    };
    seek(&held, SeekFrom::Start(0)).during(Step::Copy)?;
    let (file, old) = open()?;
    let file = file.as_fd();
    if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) =
        fallocate(file, FallocateFlags::KEEP_SIZE, 0, len)
    {
        return Err((Step::Copy, errno));
    }
    block_signals();
    // Access that was chosen comes first, so that the new content is never more open than that.
    if access.uid.or(access.gid).or(access.mode).is_some() {
        access.set_owner(file, None)?;
        access.set_mode(file, Some(&old))?;
    }
    progress::record(shared, FileChange::Torn);
    copy(held.as_fd(), file, u64::MAX)?;
    ftruncate(file, len).during(Step::Copy)?;
    // Writing has cleared any set-id bits. Only the file's owner can put them back, as is right.
    let _ = access.set_mode(file, Some(&old));
    progress::record(shared, FileChange::Replaced);
    fsync(file).during(Step::Sync)
}

/// A file with no name, to hold the input until it is whole. The file's own folder may be closed.
fn holding_file(place: &Place) -> Option<OwnedFd> {
    let create_in = |path| {
        let folder = files::open(place.folder, path, OFlags::PATH).ok()?;
        let folder = folder.as_fd();
        let there = Place { folder, ..*place };
        there.create_named().ok().inspect(|_| there.discard())
    };
    [c".", c"/var/tmp", c"/tmp", c"/dev/shm"]
        .iter()
        .find_map(|path| create_in(*path))
}
