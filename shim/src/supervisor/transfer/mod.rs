//! Put and get. Each runs in a process of its own, which a keeper watches like a command.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use bsup::{Action, Field, Request, Step};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Statx, Uid, XattrFlags, fchmod, fchown, fsetxattr,
    fsync, lgetxattr, linkat, renameat, unlinkat,
};
use rustix::io::Errno;

use crate::failure::{During, Failure};
use crate::files;
use crate::request_text::RequestText;
use crate::sys::{SharedRunState, stdin, stdout};
use crate::text::Path;

/// Does the transfer. The standard streams are the run's, and the working directory is set.
pub fn run(request: &Request, text: RequestText, shared: &SharedRunState) -> Result<(), Failure> {
    let path = text
        .first(Field::Argument)
        .ok_or((Step::Request, Errno::INVAL))?;
    if request.action == Action::Get {
        return get(path, shared);
    }
    put(path, request, request.source_mode.unwrap_or(0o666), shared)
}

fn get(path: &CStr, shared: &SharedRunState) -> Result<(), Failure> {
    // Opening a FIFO would wait for a writer.
    let file = files::open(CWD, path, OFlags::NONBLOCK).during(Step::Open)?;
    let status = files::status(file.as_fd(), c"", AtFlags::empty()).during(Step::Open)?;
    shared
        .file_mode
        .store(u32::from(regular(status)?.stx_mode) & 0o777, Relaxed);
    copy(file.as_fd(), stdout())
}

/// Writes the input beside `path`, and renames it into place once it has all arrived.
fn put(
    path: &CStr,
    request: &Request,
    source_mode: u32,
    shared: &SharedRunState,
) -> Result<(), Failure> {
    let old = match files::status(CWD, path, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => None,
        found => Some(regular(found.during(Step::Open)?)?),
    };
    let bytes = path.to_bytes();
    let parent = &bytes[..bytes
        .iter()
        .rposition(|&b| b == b'/')
        .map_or(0, |at| at + 1)];
    let (mut folder, mut scratch) = (Path::new(), Path::new());
    let folder = folder.push(parent).push(b".").finish();
    let unique = getrandom::u32().map_err(|_| (Step::Open, Errno::NOSYS))?;
    let scratch = scratch
        .push(parent)
        .push(b".bsup-put-")
        .push_number(unique)
        .finish();
    // Backwards, so that a kill part-way leaves the first byte zero and nothing to remove.
    for (cell, &byte) in shared
        .temporary_path
        .iter()
        .zip(scratch.to_bytes_with_nul())
        .rev()
    {
        cell.store(byte, Relaxed);
    }

    // A file with no name leaves nothing behind even if the machine loses power.
    let unnamed = files::open(CWD, folder, OFlags::TMPFILE | OFlags::WRONLY);
    let needs_name = unnamed.is_ok();
    let create = |_| files::open(CWD, scratch, OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY);
    let file = unnamed.or_else(create).during(Step::Open)?;
    copy(stdin(), file.as_fd())?;
    set_attributes(&file, request, source_mode, path, old).during(Step::Attributes)?;
    fsync(&file).during(Step::Copy)?;
    if needs_name {
        let mut link = Path::new();
        let link = link
            .push(b"/proc/self/fd/")
            .push_number(file.as_raw_fd() as u32)
            .finish();
        linkat(CWD, link, CWD, scratch, AtFlags::SYMLINK_FOLLOW).during(Step::Replace)?;
    }
    renameat(CWD, scratch, CWD, path).during(Step::Replace)?;
    match files::open_directory(CWD, folder).and_then(fsync) {
        // The folder can be written and not read, or its file system syncs no folders.
        Err(Errno::ACCESS | Errno::INVAL) => rustix::fs::syncfs(&file),
        synced => synced,
    }
    .during(Step::Sync)
}

/// Removes what a put that was cut short has left.
pub fn remove_temporary_file(shared: &SharedRunState) {
    if shared.temporary_path[0].load(Relaxed) != 0 {
        let mut path = Path::new();
        for cell in &shared.temporary_path {
            path.push(&[cell.load(Relaxed)]);
        }
        let _ = unlinkat(CWD, path.finish(), AtFlags::empty());
        shared.temporary_path[0].store(0, Relaxed);
    }
}

fn regular(status: Statx) -> Result<Statx, Failure> {
    match FileType::from_raw_mode(status.stx_mode.into()) {
        FileType::RegularFile => Ok(status),
        FileType::Directory => Err((Step::NotRegular, Errno::ISDIR)),
        FileType::Symlink => Err((Step::NotRegular, Errno::LOOP)),
        _ => Err((Step::NotRegular, Errno::INVAL)),
    }
}

fn copy(from: BorrowedFd, to: BorrowedFd) -> Result<(), Failure> {
    let mut buffer = [MaybeUninit::uninit(); 64 * 1024];
    loop {
        match rustix::io::read(from, &mut buffer).during(Step::Copy)? {
            ([], _) => return Ok(()),
            (bytes, _) => files::write_all(to, bytes).during(Step::Copy)?,
        }
    }
}

/// Gives the file what was asked for, else what the old file had, else what its source has.
fn set_attributes(
    file: &OwnedFd,
    request: &Request,
    source_mode: u32,
    path: &CStr,
    old: Option<Statx>,
) -> Result<(), Errno> {
    let uid = request
        .uid
        .or(old.map(|old| old.stx_uid))
        .map(Uid::from_raw_unchecked);
    let gid = request
        .gid
        .or(old.map(|old| old.stx_gid))
        .map(Gid::from_raw_unchecked);
    // The owner first: changing it clears the set-id bits.
    fchown(file, uid, gid)?;
    // Without its ACL, a file's group would gain all that the ACL's mask allowed.
    for name in [c"system.posix_acl_access", c"security.selinux"] {
        let mut value = [MaybeUninit::uninit(); 4096];
        match lgetxattr(path, name, &mut value) {
            Ok((value, _)) => match fsetxattr(file, name, value, XattrFlags::empty()) {
                Err(Errno::NOTSUP) => {}
                set => set?,
            },
            Err(Errno::RANGE) => return Err(Errno::RANGE),
            Err(_) => {}
        }
    }
    let by_umask = || source_mode & 0o777 & !rustix::process::umask(Mode::empty()).bits();
    let inherited = old.map(|old| {
        let same = |asked: Option<u32>, id| asked.is_none_or(|asked| asked == id);
        // Set-id bits were granted for the old owner, and a new one may be root.
        let same_owner = same(request.uid, old.stx_uid) && same(request.gid, old.stx_gid);
        u32::from(old.stx_mode) & if same_owner { 0o7777 } else { 0o1777 }
    });
    let mode = request.mode.or(inherited).unwrap_or_else(by_umask);
    fchmod(file, Mode::from_raw_mode(mode))
}
