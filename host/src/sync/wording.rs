//! Words for what a tree's copy could not do.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bsup::tree::{MAX_DEPTH, MAX_ENTRIES, Problem, Problems};
use bsup::{Step, replace};
use rustix::io::Errno;

use crate::driver::FileCopy;
use crate::report::{ErrorKind, Failure};

/// How much of a path that a target names is shown.
const MAX_SHOWN: usize = 1000;

/// A path within the tree, in quotes unless it is plain text.
pub(super) fn one_line(path: &[u8]) -> String {
    let quoted = format!("{:?}", OsStr::from_bytes(path));
    match &quoted[1..quoted.len() - 1] {
        "" => ".".into(),
        plain if plain.as_bytes() == path && plain.trim() == plain => plain.into(),
        _ => quoted,
    }
}

/// All the problems in one message. `top_of` gives the folder that a problem's path starts from, and
/// whether that is on this machine.
pub(super) fn problems<'a>(
    problems: &Problems,
    top_of: impl Fn(&Problem) -> (&'a Path, bool),
) -> Option<Failure> {
    let describe = |it: &Problem| {
        let (top, is_here) = top_of(it);
        let path = match &it.path[it.path.len().saturating_sub(MAX_SHOWN)..] {
            [] => top.into(),
            within => top.join(OsStr::from_bytes(within)),
        };
        problem(&path, is_here, it.failure).message
    };
    let mut described: Vec<_> = problems.first.iter().map(describe).collect();
    if let more @ 1.. = problems.count - described.len() as u64 {
        described.push(format!("{more} more could not be copied"));
    }
    (problems.count > 0).then(|| Failure::new(ErrorKind::File, described.join(". And ")))
}

pub(super) fn problem(path: &Path, is_here: bool, (step, errno): replace::Failure) -> Failure {
    let error = std::io::Error::from(errno);
    let message = match (step, errno) {
        (Step::Request, Errno::TOOBIG) => {
            format!(
                "{path:?} has more than {MAX_ENTRIES} entries, or 128 MiB of names; copy it in parts"
            )
        }
        (Step::Request, Errno::LOOP) | (Step::Remove, Errno::NAMETOOLONG) => {
            format!("{path:?} has folders more than {MAX_DEPTH} deep; leave it out")
        }
        (Step::Request, _) => format!(
            "{path:?} or another path is the root or has a `..` past what they share; name each directly"
        ),
        (Step::Home, _) => {
            "can't find the account's home, which `~/` stands for; write the whole path".into()
        }
        (Step::Directory, _) => {
            format!("can't open the base of {path:?}: {error}; check its path and permissions")
        }
        (Step::Claim, Errno::INVAL) => {
            format!(
                "{path:?} would change, and it is its own base or overlaps it; name a new folder"
            )
        }
        (Step::Claim, _) => format!(
            "can't lock {path:?} against other syncs: {error}; check that the cache of shims has room and allows locks"
        ),
        (Step::Open, Errno::NOTDIR) => {
            format!("{path:?}, or a folder in its path, is not a folder; check the path")
        }
        (Step::NotRegular, Errno::ISDIR) => {
            format!("{path:?} is a folder; {}", crate::Remedy::Recursive)
        }
        (Step::NotRegular, Errno::INVAL) => {
            format!("{path:?} is a device, a FIFO or a socket; remove it or leave it out")
        }
        (Step::NotRegular, Errno::NODATA) => {
            format!("{path:?} does not tell its length; get it by itself")
        }
        (Step::Changed, _) => format!(
            "{path:?} changed while it was being copied; try again once nothing writes to it"
        ),
        (Step::Create, Errno::CANCELED) => {
            format!("the new folder {path:?} is not whole, so it was not put in place")
        }
        (Step::Replace, Errno::STALE) => {
            format!("something else changed {path:?}, or its base, during the copy; try again")
        }
        (Step::Replace, Errno::NOTEMPTY) => {
            format!(
                "{path:?} is a folder that holds files, and the source has a file or a link there; remove it, or sync with deleting"
            )
        }
        (Step::Remove, Errno::BUSY) => {
            format!("can't delete {path:?}, where something is mounted; unmount or exclude it")
        }
        (Step::Remove, _) => {
            format!("can't delete {path:?}: {error}; check its folder's permissions, or exclude it")
        }
        _ => {
            FileCopy::Save
                .failure(path, step, errno.raw_os_error())
                .message
        }
    };
    match is_here {
        true => FileCopy::on_this_machine(&message),
        false => Failure::new(ErrorKind::File, message),
    }
}
