//! Words for a file that could not be copied: the true cause, and advice that fits it.

use std::io;
use std::path::Path;

use bsup::Step;
use rustix::io::Errno;

use crate::report::{ErrorKind, Failure, FileChange, Remedy};

/// What was being done to the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileCopy {
    /// Reading it.
    Read,
    /// Replacing it on the target.
    Put { chose_owner: bool },
    /// Overwriting it there.
    PutInPlace,
    /// Replacing it where overwriting in place is not on offer.
    Save,
}

pub(crate) fn file_change(change: bsup::FileChange) -> FileChange {
    match change {
        bsup::FileChange::Untouched => FileChange::Untouched,
        bsup::FileChange::Created => FileChange::Created,
        bsup::FileChange::Replaced => FileChange::Replaced,
        bsup::FileChange::Torn => FileChange::Torn,
    }
}

impl FileCopy {
    pub(super) fn of(request: &bsup::Request) -> Self {
        match request.action {
            bsup::Action::Put if request.in_place => Self::PutInPlace,
            bsup::Action::Put => Self::Put {
                chose_owner: request.uid.or(request.gid).is_some(),
            },
            _ => Self::Read,
        }
    }

    pub(crate) fn failure(self, path: &Path, step: Step, errno: i32) -> Failure {
        Failure::new(ErrorKind::File, self.message(path, step, errno))
    }

    /// The failure with `message`, for a file of the controller's.
    pub(crate) fn on_this_machine(message: &str) -> Failure {
        // A front end must not offer its flag for being root on the target.
        let message = message.replace(&Remedy::RunAsRoot.to_string(), "be root here");
        Failure::new(ErrorKind::File, format!("on this machine, {message}"))
    }

    fn message(self, path: &Path, step: Step, number: i32) -> String {
        let error = io::Error::from_raw_os_error(number);
        // The number may come from a target, and need not be one that Linux has.
        let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
        let as_root = Remedy::RunAsRoot;
        let otherwise = match self {
            Self::Put { .. } => Remedy::InPlace.to_string(),
            _ => "remove it first or choose another name".into(),
        };
        let advice = advice(errno);
        match (step, errno) {
            (Step::NotRegular, Errno::ISDIR) => match self {
                Self::Read => format!(
                    "{path:?} is a folder; name a file, or {}",
                    Remedy::Recursive
                ),
                Self::Save => format!("{path:?} is a folder; name a file"),
                _ => format!("{path:?} is a folder; name a file in it"),
            },
            (Step::NotRegular, Errno::LOOP) => {
                format!("{path:?} is a symbolic link; name the file that it points to")
            }
            (Step::NotRegular, _) => {
                format!("{path:?} is not a regular file, but a device, FIFO or socket; name a file")
            }
            (Step::Changed, _) => format!(
                "{path:?} was cut or rewritten while it was read; try again, or take a copy that nothing writes to"
            ),
            (Step::Create, Errno::NOENT) => {
                format!("can't create {path:?}: {error}; make its folder first")
            }
            (Step::Create, _) => format!("can't create {path:?} in its folder: {error}; {advice}"),
            (Step::Open, _) => format!("can't open {path:?}: {error}; {advice}"),
            (Step::Owner, Errno::PERM) if self == (Self::Put { chose_owner: false }) => format!(
                "can't replace {path:?}, because this account can't give a new file the same owner and group; {otherwise}, or {as_root}"
            ),
            (Step::Owner, Errno::PERM) => {
                format!("this account can't give {path:?} its owner and group; {as_root}")
            }
            (Step::Owner, Errno::INVAL) => format!(
                "can't give {path:?} its owner and group, whose ids don't exist in this user namespace; choose another owner"
            ),
            (Step::Owner | Step::Attributes, _) => {
                format!("can't give {path:?} its permissions and attributes: {error}; {advice}")
            }
            (Step::Replace, Errno::MLINK) => format!(
                "{path:?} has other hard links, which a new file would part from; {otherwise}"
            ),
            (Step::Replace, Errno::STALE) => {
                format!("something else changed {path:?} during the copy; try again")
            }
            (Step::Replace, Errno::BUSY) => {
                format!("{path:?} is a mount point, which can't be renamed over; {otherwise}")
            }
            (Step::Replace, Errno::ACCESS) => format!(
                "can't replace {path:?}, because this account can't write in its folder; {otherwise}, or {as_root}"
            ),
            (Step::Replace, Errno::ROFS) => format!(
                "can't replace {path:?}, because its folder is mounted read-only; if the file is a writable mount of its own, {otherwise}"
            ),
            (Step::Replace, Errno::PERM) => format!(
                "can't replace {path:?}: {error}; it or its folder is immutable or append-only (see lsattr), or the folder is sticky and the file is another account's"
            ),
            (Step::Replace, _) => format!("can't replace {path:?}: {error}; {advice}"),
            (Step::Sync, _) => {
                format!("wrote {path:?}, but can't make that durable: {error}; {advice}")
            }
            _ => format!("can't copy {path:?}: {error}; {advice}"),
        }
    }
}

/// What to do about an error that means the same at any step.
fn advice(errno: Errno) -> String {
    match errno {
        Errno::ACCESS | Errno::PERM => {
            return format!(
                "check its permissions and its folders', or {}",
                Remedy::RunAsRoot
            );
        }
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP => "check the path",
        Errno::NAMETOOLONG => "choose a shorter name",
        Errno::NOSPC => "free some space on that disk",
        Errno::DQUOT => "free some of the account's quota",
        Errno::FBIG => "raise the account's limit on the size of files, or use another file system",
        Errno::ROFS => "mount that file system for writing",
        Errno::TXTBSY => "stop the program that runs from it, or replace it by renaming",
        Errno::NXIO => "name a regular file",
        Errno::MFILE | Errno::NFILE => "raise the limit on open files",
        _ => "check that disk or mount",
    }
    .into()
}
