//! macOS. `linux.rs` states each item's contract, and the comments here say where this falls short.
#![allow(missing_docs)]

use core::ffi::CStr;
use core::mem::MaybeUninit;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};

/// The folder must be readable.
pub const AS_FOLDER: OFlags = OFlags::DIRECTORY;

/// The entry is really opened, so it must be readable. A FIFO does not make that wait.
pub const AS_ENTRY: OFlags = OFlags::SYMLINK.union(OFlags::NONBLOCK);

pub const AS_UNNAMED_FILE: Option<OFlags> = None;

pub const NO_ATTRIBUTE: Errno = Errno::NOATTR;

/// The fields of Linux's `statx` that are in use.
#[derive(Clone, Copy, Debug)]
pub struct Statx {
    pub stx_dev_major: u32,
    pub stx_dev_minor: u32,
    pub stx_ino: u64,
    pub stx_mode: u16,
    pub stx_nlink: u32,
    pub stx_uid: u32,
    pub stx_gid: u32,
    pub stx_size: u64,
    pub stx_ctime: StatxTimestamp,
    pub stx_mtime: StatxTimestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct StatxTimestamp {
    pub tv_sec: i64,
    pub tv_nsec: u32,
}

pub const fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as u16)
}

pub fn status(at: BorrowedFd, path: &CStr, flags: AtFlags) -> Result<Statx> {
    let found = match path.is_empty() {
        true => fs::fstat(at)?,
        false => fs::statat(at, path, flags)?,
    };
    let time = |tv_sec, nanoseconds| StatxTimestamp {
        tv_sec,
        tv_nsec: nanoseconds as u32,
    };
    Ok(Statx {
        stx_dev_major: fs::major(found.st_dev),
        stx_dev_minor: fs::minor(found.st_dev),
        stx_ino: found.st_ino,
        stx_mode: found.st_mode,
        stx_nlink: found.st_nlink.into(),
        stx_uid: found.st_uid,
        stx_gid: found.st_gid,
        stx_size: found.st_size as u64,
        stx_ctime: time(found.st_ctime, found.st_ctime_nsec),
        stx_mtime: time(found.st_mtime, found.st_mtime_nsec),
    })
}

pub fn is_mount_point(parent: BorrowedFd, entry: &Statx) -> bool {
    let device = |of: &Statx| (of.stx_dev_major, of.stx_dev_minor);
    !status(parent, c"", AtFlags::empty()).is_ok_and(|parent| device(&parent) == device(entry))
}

pub fn set_owner_of_entry(entry: BorrowedFd, uid: Option<Uid>, gid: Option<Gid>) -> Result<()> {
    fs::fchown(entry, uid, gid)
}

#[cfg(feature = "tree")]
pub fn real_path(file: BorrowedFd) -> Result<alloc::vec::Vec<u8>> {
    fs::getpath(file).map(|path| path.into_bytes())
}

/// A plain `fsync` leaves the data in the drive's cache, but is all that some file systems have.
pub fn fsync(file: impl AsFd) -> Result<()> {
    fs::fcntl_fullfsync(&file).or_else(|_| fs::fsync(file))
}

/// This flushes every file system, and macOS does not promise to wait for that.
pub fn syncfs(file: impl AsFd) -> Result<()> {
    fs::sync();
    fsync(file)
}

/// An ACL is not among them.
pub struct Attributes<'fd>(BorrowedFd<'fd>);

impl<'fd> Attributes<'fd> {
    pub fn of(entry: BorrowedFd<'fd>) -> Self {
        Self(entry)
    }

    pub fn names<'a>(&self, room: &'a mut [MaybeUninit<u8>]) -> Result<&'a [u8]> {
        Ok(fs::flistxattr(self.0, room)?.0)
    }

    pub fn value<'a>(&self, name: &CStr, room: &'a mut [MaybeUninit<u8>]) -> Result<&'a [u8]> {
        Ok(fs::fgetxattr(self.0, name, room)?.0)
    }
}
