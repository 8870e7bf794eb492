//! The folders on this machine, and their remembered hashes.

use std::any::Any;
use std::fs::{DirBuilder, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use bsup::tree::{self, Excludes, Hashes, Manifest};
use rustix::fs::OFlags;

use super::wording;
use crate::report::{ErrorKind, Failure};
use crate::request::{SyncFolder, Word, invalid};

/// Hashes that have not changed for this long are forgotten, so that the cache stays small.
const HASHES_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A folder, and all that it held when it was listed.
pub(super) struct Listing {
    pub(super) folder: File,
    pub(super) manifest: Manifest,
}

type Listed = Result<Arc<Listing>, Failure>;

/// What the clones of a request keep in their slot.
struct SharedListing {
    /// The folder and the exclusions that were listed.
    subject: SyncFolder,
    listed: Listed,
}

impl SyncFolder {
    /// Like [`list_once`](Self::list_once), and begins the listing now, on a thread of its own, so
    /// that it goes on while the controller logs in.
    pub fn list_ahead(&mut self) -> &mut Self {
        list_in_background(self.list_once().clone());
        self
    }

    /// Finds now what is wrong with the folder on this machine. Each run checks this too.
    pub fn check_source(&self) -> Result<(), Failure> {
        open_source(self).map(drop)
    }
}

pub(super) fn excludes(sync: &SyncFolder) -> Excludes {
    Excludes(sync.exclude.iter().map(|it| it.as_bytes().into()).collect())
}

pub(super) fn open_folder(path: &Path) -> std::io::Result<File> {
    let flags = OFlags::DIRECTORY.bits() as i32;
    File::options().read(true).custom_flags(flags).open(path)
}

fn empty_source(sync: &SyncFolder) -> Failure {
    let (from, to) = (Path::new(&*sync.from), Path::new(&*sync.to));
    invalid(format!(
        "{from:?} has nothing to send, so deleting would empty {to:?}; check the folder and what is excluded"
    ))
}

/// Opens the folder to send, and refuses an empty one that would have everything deleted.
pub(super) fn open_source(sync: &SyncFolder) -> Result<File, Failure> {
    let path = Path::new(&*sync.from);
    let unreadable = |error: std::io::Error| {
        let advice = match error.kind() {
            std::io::ErrorKind::NotADirectory => "name a folder, or put the one file",
            _ => "check the path and its permissions",
        };
        Failure::new(
            ErrorKind::Input,
            format!("can't read the folder {path:?}: {error}; {advice}"),
        )
    };
    let (folder, excludes) = (open_folder(path).map_err(unreadable)?, excludes(sync));
    let is_sent = |entry: std::fs::DirEntry| {
        let is_folder = entry.file_type().is_ok_and(|it| it.is_dir());
        !excludes.matches(entry.file_name().as_bytes(), is_folder)
    };
    match sync.delete && !path.read_dir().map_err(unreadable)?.flatten().any(is_sent) {
        true => Err(empty_source(sync)),
        false => Ok(folder),
    }
}

/// Begins the shared listing on a thread of its own. Any failure is left for the runs to report.
fn list_in_background(mut sync: SyncFolder) {
    let Ok(here) = std::env::current_dir() else {
        return;
    };
    sync.from = Word::new(here.join(&*sync.from));
    let list = move || {
        open_source(&sync)
            .and_then(|folder| list(&sync, &folder))
            .is_ok()
    };
    let _ = thread::Builder::new().name("bsup-list".into()).spawn(list);
}

/// Lists and hashes `folder`, unless a clone of the request has done so.
pub(super) fn list(sync: &SyncFolder, folder: &File) -> Listed {
    let scan = || {
        let path = Path::new(&*sync.from);
        let failure = |failure| wording::problem(path, true, failure);
        let scan = |hashes: &mut Hashes| tree::scan(folder.as_fd(), &excludes(sync), hashes);
        let manifest = with_hashes(folder.as_fd(), scan).map_err(failure)?;
        let too_many = |_| failure((bsup::Step::Open, rustix::io::Errno::MFILE));
        let folder = folder.try_clone().map_err(too_many)?;
        Ok(Arc::new(Listing { folder, manifest }))
    };
    // A clone may since have been given another folder, or other exclusions.
    let mut subject = SyncFolder::new(&*sync.from, "");
    subject.exclude.clone_from(&sync.exclude);
    let list_for_all = || {
        let (subject, listed) = (subject.clone(), scan());
        Box::new(SharedListing { subject, listed }) as _
    };
    let kept = (sync.listing.0.as_ref()).map(|slot| &**slot.get_or_init(list_for_all) as &dyn Any);
    let listing = match kept.and_then(|kept| kept.downcast_ref::<SharedListing>()) {
        Some(shared) if shared.subject == subject => shared.listed.clone(),
        _ => scan(),
    }?;
    match sync.delete && listing.manifest.count() == 1 {
        true => Err(empty_source(sync)),
        false => Ok(listing),
    }
}

/// Does `work` with the hashes that are remembered for `folder`, and remembers what it learns.
pub(super) fn with_hashes<T>(folder: BorrowedFd, work: impl FnOnce(&mut Hashes) -> T) -> T {
    let now = || {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |it| it.as_millis() as u64)
    };
    let mut hashes = Hashes::new(now);
    let Some(((cache, cache_path), path)) = cache().zip(tree::real_path(folder).ok()) else {
        return work(&mut hashes);
    };
    let name = tree::file_name_for("hashes", &path);
    hashes.load(cache.as_fd(), &name);
    let result = work(&mut hashes);
    hashes.save(cache.as_fd(), &name);
    for entry in cache_path.read_dir().into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry
            .file_name()
            .as_bytes()
            .starts_with(b"bsup-shim-hashes-")
            && age() > Some(HASHES_LIFE)
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    result
}

/// This account's cache of shims, if nobody else can write there.
fn cache() -> Option<(File, PathBuf)> {
    let (home, uid) = (std::env::home_dir()?, rustix::process::geteuid().as_raw());
    // Under sudo, HOME may be the operator's.
    home.metadata().ok().filter(|home| home.uid() == uid)?;
    let path = home.join(".cache/bsup");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)
        .ok()?;
    let cache = open_folder(&path).ok()?;
    let status = cache.metadata().ok()?;
    (status.uid() == uid && status.mode() & 0o077 == 0).then_some((cache, path))
}
