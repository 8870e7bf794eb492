//! Small steps on files and directories.

use core::ffi::CStr;
use core::mem::MaybeUninit;

pub use bsup::replace::{open, status};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{OFlags, RawDir};
use rustix::io::{Errno, Result};

pub fn open_directory(directory: BorrowedFd, path: &CStr) -> Result<OwnedFd> {
    open(directory, path, OFlags::DIRECTORY)
}

pub fn each_entry(directory: &OwnedFd, visit: &mut dyn FnMut(&CStr)) {
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(directory.as_fd(), &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        visit(entry.file_name());
    }
}

/// Writes everything to a blocking descriptor.
pub fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let count = rustix::io::write(fd, bytes)?;
        bytes = bytes.get(count..).filter(|_| count > 0).ok_or(Errno::IO)?;
    }
    Ok(())
}

/// Reads until `buffer` is full or the input has ended, and returns how much that was.
pub fn fill(fd: BorrowedFd, buffer: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    while let Some(room @ [_, ..]) = buffer.get_mut(filled..)
        && let count @ 1.. = rustix::io::read(fd, room)?
    {
        filled += count;
    }
    Ok(filled)
}
