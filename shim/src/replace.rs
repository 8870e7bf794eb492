//! The rules for replacing a file, which a put, a saved output and a sync all follow.
//!
//! - Only a regular file with one name is replaced. No link is followed.
//! - The new content goes to a [`Draft`] in the same folder, which only its owner can read.
//! - The draft gets exactly the old file's owner, mode and extended attributes.
//! - It is durable before it is renamed, and the rename is durable before that is reported.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;

use crate::platform::{self, Attributes, Statx};
pub use crate::platform::{DescriptorPath, status};
use crate::{FileChange, Step};

/// The step that failed, and why.
pub type Failure = (Step, Errno);

/// Names the step that a system call belongs to.
pub trait During<T> {
    /// Adds `step` to an error.
    fn during(self, step: Step) -> Result<T, Failure>;
}

impl<T> During<T> for Result<T, Errno> {
    fn during(self, step: Step) -> Result<T, Failure> {
        self.map_err(|errno| (step, errno))
    }
}

const ACL: &CStr = c"system.posix_acl_access";

/// These vouch for the old content, so the new content must not inherit them.
const BOUND_TO_CONTENT: [&CStr; 3] = [c"security.capability", c"security.ima", c"security.evm"];

/// Linux's limit on an extended attribute, and on the list of their names.
const MAX_ATTRIBUTE: usize = 64 * 1024;

/// Who may use the new file. What is not chosen here stays as the old file had it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// Its owner.
    pub uid: Option<u32>,
    /// Its group.
    pub gid: Option<u32>,
    /// Its permission bits.
    pub mode: Option<u32>,
    /// The bits that it gets if none are chosen and there is no old file.
    pub default_mode: u32,
}

impl Access {
    /// Gives `file` the chosen owner, or else that of `old`.
    pub fn set_owner(&self, file: BorrowedFd, old: Option<&OldFile>) -> Result<(), Failure> {
        let uid = self.uid.or(old.map(|old| old.uid));
        let gid = self.gid.or(old.map(|old| old.gid));
        if uid.or(gid).is_none() {
            return Ok(());
        }
        let (uid, gid) = (
            uid.map(Uid::from_raw_unchecked),
            gid.map(Gid::from_raw_unchecked),
        );
        fs::fchown(file, uid, gid).during(Step::Owner)
    }

    /// Gives `file` the chosen mode, or else that of `old`. This comes after the owner, since a
    /// change of owner clears the set-id bits.
    pub fn set_mode(&self, file: BorrowedFd, old: Option<&OldFile>) -> Result<(), Failure> {
        let inherited = old.map(|old| {
            let same = |chosen: Option<u32>, id| chosen.is_none_or(|chosen| chosen == id);
            // Set-id bits were granted for the old owner, and a new one may be root.
            let same_owner = same(self.uid, old.uid) && same(self.gid, old.gid);
            old.mode & if same_owner { 0o7777 } else { 0o1777 }
        });
        let mode = self.mode.or(inherited).unwrap_or(self.default_mode);
        fs::fchmod(file, platform::mode(mode)).during(Step::Attributes)
    }
}

/// Opens `path`. A file that this creates is its owner's alone.
pub fn open(folder: BorrowedFd, path: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
    fs::openat(folder, path, flags, Mode::RUSR | Mode::WUSR)
}

/// [`open`], as a part of `step`.
#[inline(never)]
pub fn open_during(
    step: Step,
    folder: BorrowedFd,
    path: &CStr,
    flags: OFlags,
) -> Result<OwnedFd, Failure> {
    open(folder, path, flags).during(step)
}

/// The status of an open file, which must be a regular one.
pub fn regular(file: BorrowedFd) -> Result<Statx, Failure> {
    let status = status(file, c"", AtFlags::empty()).during(Step::Open)?;
    match FileType::from_raw_mode(status.stx_mode.into()) {
        FileType::RegularFile => Ok(status),
        FileType::Directory => Err((Step::NotRegular, Errno::ISDIR)),
        FileType::Symlink => Err((Step::NotRegular, Errno::LOOP)),
        _ => Err((Step::NotRegular, Errno::INVAL)),
    }
}

/// A regular file that is there already.
pub struct OldFile {
    /// It is open [as an entry](platform::AS_ENTRY).
    pub handle: OwnedFd,
    uid: u32,
    gid: u32,
    mode: u32,
    links: u32,
}

impl OldFile {
    /// Its mode less its set-id bits, if it has any. Content from a target must not inherit those.
    pub fn mode_without_set_id(&self) -> Option<u32> {
        (self.mode & 0o6000 != 0).then_some(self.mode & 0o1777)
    }
}

/// The new content, until it is renamed.
pub struct Draft {
    /// The file to write it to.
    pub file: OwnedFd,
    has_name: bool,
}

/// A file to replace or create. Whoever begins a draft [discards](Self::discard) it on a failure.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// Its folder.
    pub folder: BorrowedFd<'a>,
    /// Its name there.
    pub name: &'a CStr,
    /// An unused name in that folder, for the draft.
    pub draft_name: &'a CStr,
}

impl Place<'_> {
    /// What is there now, which must be a regular file or nothing.
    pub fn old_file(&self) -> Result<Option<OldFile>, Failure> {
        let handle = match open(self.folder, self.name, platform::AS_ENTRY) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened.during(Step::Open)?,
        };
        let status = regular(handle.as_fd())?;
        Ok(Some(OldFile {
            handle,
            uid: status.stx_uid,
            gid: status.stx_gid,
            mode: status.stx_mode.into(),
            links: status.stx_nlink,
        }))
    }

    /// As [`old_file`](Self::old_file), and a rename must not part it from its other names.
    pub fn replaceable_file(&self) -> Result<Option<OldFile>, Failure> {
        match self.old_file()? {
            Some(old) if old.links > 1 => Err((Step::Replace, Errno::MLINK)),
            old => Ok(old),
        }
    }

    /// Makes an empty file under the draft's name.
    pub fn create_named(&self) -> Result<OwnedFd, Errno> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
        open(self.folder, self.draft_name, flags)
    }

    /// Makes an empty draft, and refuses now what can be seen to fail later.
    pub fn begin(&self, access: &Access) -> Result<Draft, Failure> {
        let old = self.replaceable_file()?;
        // A file with no name leaves nothing behind even if the machine loses power. Naming it
        // takes /proc.
        let unnamed = status(CWD, DescriptorPath::of(self.folder).get(), AtFlags::empty())
            .and(platform::AS_UNNAMED_FILE.ok_or(Errno::NOTSUP))
            .and_then(|flags| open(self.folder, c".", flags));
        let has_name = unnamed.is_err();
        let step = old.as_ref().map_or(Step::Create, |_| Step::Replace);
        let file = unnamed.or_else(|_| self.create_named()).during(step)?;
        access.set_owner(file.as_fd(), old.as_ref())?;
        Ok(Draft { file, has_name })
    }

    /// Gives a finished draft its attributes, and says what renaming it would do. The old file is
    /// looked at afresh, since its access may have been narrowed while the content arrived.
    pub fn set_attributes(&self, file: BorrowedFd, access: &Access) -> Result<FileChange, Failure> {
        let old = self.replaceable_file()?;
        give_attributes(file, access, old.as_ref())?;
        Ok(old.map_or(FileChange::Created, |_| FileChange::Replaced))
    }

    /// Does all that comes before the [rename](Self::rename), and says what that would do.
    pub fn prepare(&self, draft: &Draft, access: &Access) -> Result<FileChange, Failure> {
        let change = self.set_attributes(draft.file.as_fd(), access)?;
        platform::fsync(&draft.file).during(Step::Copy)?;
        if !draft.has_name {
            // A link can't replace a file, which is why a rename follows.
            let (path, flags) = (
                DescriptorPath::of(draft.file.as_fd()),
                AtFlags::SYMLINK_FOLLOW,
            );
            fs::linkat(CWD, path.get(), self.folder, self.draft_name, flags)
                .during(Step::Create)?;
        }
        Ok(change)
    }

    /// Puts the draft in the file's place.
    pub fn rename(&self) -> Result<(), Failure> {
        fs::renameat(self.folder, self.draft_name, self.folder, self.name).during(Step::Replace)
    }

    /// Makes the rename durable.
    pub fn sync_folder(&self, draft: &Draft) -> Result<(), Failure> {
        match open(self.folder, c".", OFlags::DIRECTORY).and_then(platform::fsync) {
            // The folder can be written and not read, or its file system syncs no folders.
            Err(Errno::ACCESS | Errno::INVAL) => platform::syncfs(&draft.file),
            synced => synced,
        }
        .during(Step::Sync)
    }

    /// Removes the draft's name, if it has one.
    pub fn discard(&self) {
        let _ = fs::unlinkat(self.folder, self.draft_name, AtFlags::empty());
    }
}

/// Gives `file` the chosen access, and in all else the attributes of `old`.
pub fn give_attributes(
    file: BorrowedFd,
    access: &Access,
    old: Option<&OldFile>,
) -> Result<(), Failure> {
    access.set_owner(file, old)?;
    if let Some(old) = old {
        copy_extended_attributes(old.handle.as_fd(), file).during(Step::Attributes)?;
    }
    access.set_mode(file, old)
}

#[inline(never)]
fn copy_extended_attributes(from: BorrowedFd, to: BorrowedFd) -> Result<(), Errno> {
    let unless_absent = |result| match result {
        Err(platform::NO_ATTRIBUTE | Errno::NOTSUP) => Ok(()),
        other => other,
    };
    // The draft may have inherited an ACL from its folder that the old file lacks.
    unless_absent(fs::fremovexattr(to, ACL))?;
    let from = Attributes::of(from);
    let mut names = [MaybeUninit::uninit(); MAX_ATTRIBUTE];
    let mut value = [MaybeUninit::uninit(); MAX_ATTRIBUTE];
    let mut copy = |name: &CStr| {
        let read = from.value(name, &mut value);
        unless_absent(read.and_then(|value| fs::fsetxattr(to, name, value, XattrFlags::empty())))
    };
    let mut names = match from.names(&mut names) {
        Err(Errno::NOTSUP) => return Ok(()),
        listed => listed?,
    };
    while let Ok(name) = CStr::from_bytes_until_nul(names) {
        if name != ACL && !BOUND_TO_CONTENT.contains(&name) {
            copy(name)?;
        }
        names = names.get(name.count_bytes() + 1..).unwrap_or_default();
    }
    // The ACL comes last, since it may take away the permission to write the others.
    copy(ACL)
}
