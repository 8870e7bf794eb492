//! Linux. Each item's contract is stated here, and `macos.rs` says only where it falls short.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use rustix::fd::BorrowedFd;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, StatxAttributes, StatxFlags, Uid};
pub use rustix::fs::{Statx, fsync, syncfs};
use rustix::io::{Errno, Result};

use super::descriptor_path::DescriptorPath;

/// Opens a folder only to reach what is in it.
pub const AS_FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// Opens an entry only to look at it, even if it is a link. That needs no permission and wakes no
/// device.
pub const AS_ENTRY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

/// Makes a file with no name in the folder that is opened, where the system can.
pub const AS_UNNAMED_FILE: Option<OFlags> = Some(OFlags::TMPFILE.union(OFlags::RDWR));

/// The error for an extended attribute that a file lacks.
pub const NO_ATTRIBUTE: Errno = Errno::NODATA;

/// This system's number for an error that a target has reported.
pub const fn errno_from_linux(number: i32) -> i32 {
    number
}

/// The number by which a target knows an error of this system's.
pub const fn errno_to_linux(number: i32) -> i32 {
    number
}

/// Permission bits, as the system's calls take them.
pub const fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits)
}

/// The status of `path`, or of `at` itself if the path is empty.
pub fn status(at: BorrowedFd, path: &CStr, flags: AtFlags) -> Result<Statx> {
    let flags = flags | AtFlags::EMPTY_PATH;
    fs::statx(at, path, flags, StatxFlags::BASIC_STATS)
}

/// Whether something is mounted on the entry of `parent` that has this status.
pub fn is_mount_point(_parent: BorrowedFd, entry: &Statx) -> bool {
    entry.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

/// Changes the owner of what was opened [as an entry](AS_ENTRY).
pub fn set_owner_of_entry(entry: BorrowedFd, uid: Option<Uid>, gid: Option<Gid>) -> Result<()> {
    fs::chownat(entry, c"", uid, gid, AtFlags::EMPTY_PATH)
}

/// The absolute path of an open file or folder, with no link in it.
#[cfg(feature = "tree")]
pub fn real_path(file: BorrowedFd) -> Result<alloc::vec::Vec<u8>> {
    let link = DescriptorPath::of(file);
    fs::readlinkat(fs::CWD, link.get(), alloc::vec::Vec::new()).map(|path| path.into_bytes())
}

/// Reads the extended attributes of what was opened [as an entry](AS_ENTRY).
pub struct Attributes(DescriptorPath);

impl Attributes {
    /// They can be read for as long as `entry` stays open.
    pub fn of(entry: BorrowedFd) -> Self {
        Self(DescriptorPath::of(entry))
    }

    /// Their names, each followed by a NUL.
    pub fn names<'a>(&self, room: &'a mut [MaybeUninit<u8>]) -> Result<&'a [u8]> {
        Ok(fs::listxattr(self.0.get(), room)?.0)
    }

    /// The value of one.
    pub fn value<'a>(&self, name: &CStr, room: &'a mut [MaybeUninit<u8>]) -> Result<&'a [u8]> {
        Ok(fs::getxattr(self.0.get(), name, room)?.0)
    }
}
