//! Steps on a folder's entries that follow no link.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::{Excludes, MAX_DEPTH};
use crate::platform::{self, Statx};
use crate::replace;

/// What the name of each file or folder starts with until it is put in place.
pub const DRAFT_PREFIX: &[u8] = b".bsup-sync-";

/// How many hexadecimal digits follow the prefix of a hashed name.
const DIGITS: usize = 32;

pub fn is_draft(name: &CStr) -> bool {
    let digits = name.to_bytes().strip_prefix(DRAFT_PREFIX);
    digits.is_some_and(|it| it.len() == DIGITS && it.iter().all(u8::is_ascii_hexdigit))
}

/// A name that is made of `prefix` and a hash of `parts`.
pub fn hashed_name(prefix: &[u8], parts: &[&[u8]]) -> CString {
    let hash = blake3::hash(&parts.concat()).to_hex();
    CString::new([prefix, &hash.as_bytes()[..DIGITS]].concat()).unwrap_or_default()
}

/// The draft's name for `name`. It is the same in each of an account's runs, so that one can go on
/// from what another has left.
pub fn draft_name(name: &CStr, uid: u32) -> CString {
    hashed_name(DRAFT_PREFIX, &[&uid.to_le_bytes(), name.to_bytes()])
}

pub fn kind_of(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

pub fn look(folder: BorrowedFd, name: &CStr) -> Result<Statx> {
    replace::status(folder, name, AtFlags::SYMLINK_NOFOLLOW)
}

pub fn status_of(file: impl AsFd) -> Result<Statx> {
    replace::status(file.as_fd(), c"", AtFlags::empty())
}

pub fn open_folder(folder: BorrowedFd, name: &CStr) -> Result<OwnedFd> {
    replace::open(folder, name, OFlags::DIRECTORY | OFlags::NOFOLLOW)
}

/// Opens a regular file for reading. A FIFO that has taken its place does not make this wait.
pub fn open_file(
    folder: BorrowedFd,
    name: &CStr,
    flags: OFlags,
) -> core::result::Result<(OwnedFd, Statx), replace::Failure> {
    let file = replace::open(folder, name, flags | OFlags::NONBLOCK);
    let file = file.map_err(|errno| (crate::Step::Open, errno))?;
    replace::regular(file.as_fd()).map(|status| (file, status))
}

/// The names in a folder, in order.
pub fn list(folder: BorrowedFd) -> Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            names.push(entry.file_name().into());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Lets its owner change a read-only folder. Root needs no such leave.
pub fn make_writable(folder: BorrowedFd) {
    if let Err(Errno::ACCESS) = fs::accessat(folder, c".", fs::Access::WRITE_OK, AtFlags::empty())
        && let Ok(status) = status_of(folder)
    {
        let _ = fs::fchmod(
            folder,
            Mode::from_raw_mode(status.stx_mode.into()) | Mode::RWXU,
        );
    }
}

/// The path of the entry that a walk has reached, from the top of the tree.
#[derive(Default)]
pub struct Trail(pub Vec<u8>);

impl Trail {
    pub fn enter(&mut self, name: &CStr) {
        if !self.0.is_empty() {
            self.0.push(b'/');
        }
        self.0.extend_from_slice(name.to_bytes());
    }

    pub fn leave(&mut self) {
        let slash = self.0.iter().rposition(|&byte| byte == b'/');
        self.0.truncate(slash.unwrap_or(0));
    }
}

/// Removes an entry and all that is below it.
pub struct Removal<'a> {
    /// Says of a path, and of whether it is a folder, that it must stay.
    pub spares: &'a dyn Fn(&[u8], bool) -> bool,
    /// Is told each path that has gone.
    pub removed: &'a mut dyn FnMut(&[u8]),
    /// Only tell, and change nothing.
    pub pretend: bool,
}

impl Removal<'_> {
    /// Removes a draft, of which nothing is spared or counted.
    pub fn discard(folder: BorrowedFd, name: &CStr) -> Result<bool> {
        let mut removal = Removal {
            spares: &|_, _| false,
            removed: &mut |_| {},
            pretend: false,
        };
        removal.remove(folder, name, &mut Trail::default(), 0)
    }

    /// Returns whether the entry has gone. `trail` is at the entry.
    pub fn remove(
        &mut self,
        folder: BorrowedFd,
        name: &CStr,
        trail: &mut Trail,
        depth: usize,
    ) -> Result<bool> {
        let status = match look(folder, name) {
            Err(Errno::NOENT) => return Ok(true),
            found => found?,
        };
        let is_folder = kind_of(&status).is_dir();
        if (self.spares)(&trail.0, is_folder) {
            return Ok(false);
        }
        if is_folder && !self.empty(folder, name, &status, trail, depth)? {
            return Ok(false);
        }
        if !self.pretend {
            let flags = if is_folder {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            fs::unlinkat(folder, name, flags)?;
        }
        (self.removed)(&trail.0);
        Ok(true)
    }

    fn empty(
        &mut self,
        parent: BorrowedFd,
        name: &CStr,
        status: &Statx,
        trail: &mut Trail,
        depth: usize,
    ) -> Result<bool> {
        if depth > MAX_DEPTH {
            return Err(Errno::NAMETOOLONG);
        } else if platform::is_mount_point(parent, status) {
            // What is mounted here is not part of the tree.
            return Err(Errno::BUSY);
        }
        let folder = open_folder(parent, name)?;
        if !self.pretend {
            make_writable(folder.as_fd());
        }
        let mut is_empty = true;
        for name in list(folder.as_fd())? {
            trail.enter(&name);
            let gone = self.remove(folder.as_fd(), &name, trail, depth + 1);
            trail.leave();
            is_empty &= gone?;
        }
        if !is_empty && !self.pretend && status_of(&folder)?.stx_mode != status.stx_mode {
            fs::fchmod(&folder, Mode::from_raw_mode(status.stx_mode.into()))?;
        }
        Ok(is_empty)
    }
}

/// Removes `uid`'s drafts at any depth in the folder `name`, but for those below what is excluded.
/// An interrupted sync may have left some in a folder that the source no longer has.
pub fn remove_stray_drafts(parent: BorrowedFd, name: &CStr, uid: u32, excludes: &Excludes) {
    sweep(parent, name, uid, excludes, &mut Trail::default(), 0);
}

fn sweep(
    parent: BorrowedFd,
    name: &CStr,
    uid: u32,
    excludes: &Excludes,
    trail: &mut Trail,
    depth: usize,
) {
    let Some(folder) = open_folder(parent, name)
        .ok()
        .filter(|_| depth <= MAX_DEPTH)
    else {
        return;
    };
    for name in list(folder.as_fd()).iter().flatten() {
        trail.enter(name);
        if is_draft(name) && look(folder.as_fd(), name).is_ok_and(|it| it.stx_uid == uid) {
            let _ = Removal::discard(folder.as_fd(), name);
        } else if !excludes.matches(&trail.0, true) {
            sweep(folder.as_fd(), name, uid, excludes, trail, depth + 1);
        }
        trail.leave();
    }
}

/// Removes the drafts in `folder` that belong to `uid` and that nothing has touched since `before`,
/// in seconds since 1970. They are those of new folders whose syncs were never run again.
pub fn remove_abandoned_drafts(folder: BorrowedFd, uid: u32, before: i64) {
    let names = open_folder(folder, c".").and_then(|it| list(it.as_fd()));
    for name in names.iter().flatten().filter(|name| is_draft(name)) {
        if look(folder, name).is_ok_and(|it| it.stx_uid == uid && it.stx_ctime.tv_sec < before) {
            let _ = Removal::discard(folder, name);
        }
    }
}
