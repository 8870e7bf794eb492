//! Finding the folder of receipts. It must be this account's alone, and this machine's alone.

use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstatfs, mkdirat};
use rustix::io::{Errno, Result};
use rustix::process::geteuid;

use super::is_shortage;
use crate::files;
use crate::sys::Strings;
use crate::text::Path;

/// The magic numbers of file systems that other machines may see too, where one host's receipt would
/// pass for another's: NFS, SMB, CIFS, SMB2, AFS, kAFS, Ceph, 9p, FUSE, Lustre, GPFS, GFS2 and OCFS2.
const SHARED_FILE_SYSTEMS: [u32; 13] = [
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x5346_414f,
    0x6b41_4653,
    0x00c3_6400,
    0x0102_1997,
    0x6573_5546,
    0x0bd0_0bd0,
    0x4750_4653,
    0x0116_1970,
    0x7461_636f,
];

/// Opens `~/.local/state/bsup`, or else `/var/tmp/bsup-receipts-UID`.
///
/// Every shim must find the same. So one that exists is preferred to one that could be made, and
/// a shortage ends the search. Any other error is `NOENT`.
pub fn open(environment: Strings, create: bool) -> Result<OwnedFd> {
    for create in [false, create] {
        for place in [in_home, in_var_tmp] {
            match place(environment, create) {
                Err(errno) if !is_shortage(errno) => {}
                found => return found,
            }
        }
    }
    Err(Errno::NOENT)
}

fn in_home(environment: Strings, create: bool) -> Result<OwnedFd> {
    let home = environment.value_of(b"HOME").ok_or(Errno::NOENT)?;
    let home = files::open_directory(CWD, home)?;
    // Under sudo, HOME may be the operator's.
    let is_ours = files::status(home.as_fd(), c"", AtFlags::empty())?.stx_uid == geteuid().as_raw();
    if !is_ours || SHARED_FILE_SYSTEMS.contains(&(fstatfs(&home)?.f_type as u32)) {
        return Err(Errno::ACCESS);
    }
    for parent in [c".local", c".local/state"].into_iter().filter(|_| create) {
        let _ = mkdirat(&home, parent, Mode::RWXU);
    }
    private_folder(home.as_fd(), c".local/state/bsup", create)
}

fn in_var_tmp(_: Strings, create: bool) -> Result<OwnedFd> {
    let mut path = Path::new();
    path.push(b"/var/tmp/bsup-receipts-")
        .push_number(geteuid().as_raw());
    private_folder(CWD, path.finish(), create)
}

fn private_folder(parent: BorrowedFd, name: &CStr, create: bool) -> Result<OwnedFd> {
    if create {
        let _ = mkdirat(parent, name, Mode::RWXU);
    }
    let folder = files::open(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW)?;
    let status = files::status(folder.as_fd(), c"", AtFlags::empty())?;
    let is_private = status.stx_uid == geteuid().as_raw() && status.stx_mode & 0o077 == 0;
    is_private.then_some(folder).ok_or(Errno::ACCESS)
}
