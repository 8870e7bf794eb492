//! Keeping the folder of cached shims small.

use core::ffi::CStr;

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, unlinkat, utimensat};
use rustix::process::chdir;

use crate::files;

const UNUSED_FOR: i64 = 30 * 24 * 60 * 60;

/// Marks this shim as used, removes long-unused ones from the current folder, and leaves it.
pub fn tidy_and_leave(own_path: &CStr, destination: &CStr) {
    let _ = tidy(own_path);
    // Under `sudo -u`, the login's directory may be closed to this account.
    let _ = chdir(destination).or_else(|_| chdir(c"/"));
}

fn tidy(own_path: &CStr) -> rustix::io::Result<()> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    utimensat(CWD, own_path, &times, AtFlags::empty())?;
    let used = |path: &CStr| {
        files::status(CWD, path, AtFlags::SYMLINK_NOFOLLOW).map(|file| file.stx_mtime.tv_sec)
    };
    // The file system's own clock, which on NFS is not this machine's.
    let oldest = used(own_path)? - UNUSED_FOR;
    let cache = files::open_directory(CWD, c".")?;
    files::each_entry(&cache, &mut |name| {
        if name.to_bytes().starts_with(b"bsup-shim-") && used(name).is_ok_and(|at| at < oldest) {
            let _ = unlinkat(cache.as_fd(), name, AtFlags::empty());
        }
    });
    Ok(())
}
