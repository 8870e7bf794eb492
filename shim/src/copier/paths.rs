//! Finding the folders that an order names.

use alloc::ffi::CString;
use alloc::vec::Vec;

use bsup::Step;
use bsup::platform::AS_ENTRY;
use bsup::replace::{DescriptorPath, During, Failure, open, regular, status};
use bsup::tree::real_path;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat};
use rustix::io::Errno;

use crate::home::Home;
use crate::text::Path;

fn c_string(path: &[u8]) -> Result<CString, Failure> {
    CString::new(path).or(Err((Step::Open, Errno::INVAL)))
}

/// `path` from the root, with the home in place of a leading `~`.
pub fn absolute(path: &[u8], home: Home) -> Result<Vec<u8>, Failure> {
    let mut expanded = Path::new();
    let expanded = home.expand(&c_string(path)?, &mut expanded)?.to_bytes();
    if expanded.starts_with(b"/") {
        return Ok(expanded.into());
    }
    let here = real_path(open_folder(b".")?.as_fd()).during(Step::Open)?;
    Ok([&here, &b"/"[..], expanded].concat())
}

/// Opens a folder that the user named, and so follows links.
pub fn open_folder(path: &[u8]) -> Result<OwnedFd, Failure> {
    open(CWD, &c_string(path)?, OFlags::PATH | OFlags::DIRECTORY).during(Step::Open)
}

/// Opens a regular file for reading. Nothing else is opened, since that could wake a device.
pub fn open_file(path: &[u8]) -> Result<OwnedFd, Failure> {
    let entry = open(CWD, &c_string(path)?, AS_ENTRY).during(Step::Open)?;
    regular(entry.as_fd())?;
    open(CWD, DescriptorPath::of(entry.as_fd()).get(), OFlags::RDONLY).during(Step::Open)
}

/// Splits an absolute path into its folder and its last name.
fn split(mut path: &[u8]) -> (&[u8], &[u8]) {
    while let [shorter @ .., b'/'] | [shorter @ .., b'/', b'.'] = path {
        path = shorter;
    }
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => path.split_at(slash + 1),
        None => (b"/", b"."),
    }
}

/// The absolute `path` with no link in it. It may lead to folders that don't exist yet.
pub fn resolve(path: &[u8]) -> Result<Vec<u8>, Failure> {
    match open_folder(path) {
        Ok(folder) => real_path(folder.as_fd()).during(Step::Open),
        Err((_, Errno::NOENT)) => {
            let (parent, name) = split(path);
            let whole = c_string(&[parent, name].concat())?;
            // A link that leads nowhere is not replaced.
            if name == b".." || status(CWD, &whole, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
                return Err((Step::Open, Errno::NOENT));
            }
            let parent = resolve(parent)?;
            Ok([parent.strip_suffix(b"/").unwrap_or(&parent), b"/", name].concat())
        }
        Err(failure) => Err(failure),
    }
}

/// The folder that holds the resolved `path`, and its name there. Missing folders are made if
/// `may_create`.
pub fn parent_of(path: &[u8], may_create: bool) -> Result<(Option<OwnedFd>, CString), Failure> {
    let (parent, name) = split(path);
    let folder = match open_folder(parent) {
        Err((_, Errno::NOENT)) if may_create => {
            parent_of(parent, true)?;
            match mkdirat(CWD, c_string(parent)?, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => Some(open_folder(parent)?),
                Err(errno) => return Err((Step::Create, errno)),
            }
        }
        Err((_, Errno::NOENT)) => None,
        opened => Some(opened?),
    };
    Ok((folder, c_string(name)?))
}

/// Whether one of two resolved paths is the other, or is inside it.
pub fn overlap(one: &[u8], other: &[u8]) -> bool {
    let names = |path| <[u8]>::split(path, |&byte| byte == b'/').filter(|name| !name.is_empty());
    names(one)
        .zip(names(other))
        .all(|(one, other)| one == other)
}
