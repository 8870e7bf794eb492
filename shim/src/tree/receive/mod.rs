//! Making a folder hold what a manifest lists.
//!
//! | Pass | What it does |
//! |---|---|
//! | `plan` | Compares, and gives each entry a [`Task`]. It changes nothing. |
//! | `stage` | Writes each new file, link and folder under a draft's name. Then the disks are synced. |
//! | `commit` | Renames the drafts into place. |
//! | `finish` | Deletes, and gives folders their attributes. Then the disks are synced again. |

mod commit;
mod plan;
mod stage;

use alloc::ffi::CString;
use alloc::vec;
use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{Timespec, Timestamps, UTIME_OMIT, futimens};
use rustix::io::Errno;

use self::commit::Extras;
use super::folder::{Removal, Trail, draft_name, open_folder, remove_stray_drafts, status_of};
use super::manifest::{Entry, Kind, Manifest};
use super::messages::{Change, Reply, Rules, Summary};
use super::wire::{Broken, Wire};
use super::{Hashes, Observer, wanted_size};
use crate::Step;
use crate::platform::{Statx, syncfs};
use crate::replace::{Access, During, Failure};

/// Where a tree goes.
pub struct Destination<'a> {
    /// The folder above it, which a comparison may lack.
    pub parent: Option<BorrowedFd<'a>>,
    /// Its name there.
    pub name: &'a CStr,
    /// A folder to copy files from, where it has the right ones.
    pub base: Option<BorrowedFd<'a>>,
    /// It overlaps the base, and so must not change.
    pub is_frozen: bool,
    /// The last copy to it is known not to have ended well.
    pub was_interrupted: bool,
    /// The account that we run as.
    pub uid: u32,
    /// The sender is a target. It can't open a file to others' writing or set an id bit, and has no
    /// say in the mode of what exists. A new folder appears even if it is not whole.
    pub is_download: bool,
}

/// Where the right content of a file is to be had.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Sender,
    Base,
    /// The file itself, which needs another owner.
    OldFile,
    /// The draft that an interrupted run has left.
    OldDraft,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Task {
    #[default]
    Nothing,
    /// Set the mode and time of a file whose content is right.
    Touch,
    Write(Source),
    Link,
    /// Enter a folder that exists, since there is work in it or on it.
    Visit,
    /// Make a folder, with all that is in it.
    Create,
    /// Go on with the draft of a folder that an interrupted run has left.
    Resume,
    Failed,
}

#[derive(Clone, Copy, Default)]
struct State {
    task: Task,
    change: Option<Change>,
    /// The inode that was compared or written, so that one which takes its name is noticed.
    inode: u64,
}

struct Receiver<'a, 'w> {
    manifest: &'a Manifest,
    destination: &'a Destination<'a>,
    rules: &'a Rules,
    hashes: &'a mut Hashes,
    wire: &'a mut Wire<'w>,
    observer: &'a mut dyn Observer,
    states: Vec<State>,
    trail: Trail,
    summary: Summary,
    /// A folder on each file system that the work touches, with its device's numbers.
    disks: Vec<((u32, u32), OwnedFd)>,
    is_out_of_space: bool,
}

/// Makes `destination` hold the tree of `manifest`, asking for content over `wire`.
pub fn receive(
    manifest: &Manifest,
    destination: &Destination,
    rules: &Rules,
    hashes: &mut Hashes,
    wire: &mut Wire,
    observer: &mut dyn Observer,
) -> Result<Summary, Broken> {
    let mut receiver = Receiver {
        manifest,
        destination,
        rules,
        hashes,
        wire,
        observer,
        states: vec![State::default(); manifest.count()],
        trail: Trail::default(),
        summary: Summary {
            problems: manifest.problems.clone(),
            ..Summary::default()
        },
        disks: Vec::new(),
        is_out_of_space: false,
    };
    receiver.plan_top();
    if destination.is_frozen && receiver.states[0].task != Task::Nothing {
        receiver.fail(0, (Step::Claim, Errno::INVAL));
    }
    let is_wanted =
        |&index: &u32| receiver.states[index as usize].task == Task::Write(Source::Sender);
    let has_work = receiver.states[0].task != Task::Failed;
    let wanted: Vec<_> = (0..manifest.count() as u32)
        .filter(|it| has_work && is_wanted(it))
        .collect();
    let (files, bytes) = (wanted.len() as u64, wanted_size(manifest, &wanted));
    match destination.parent {
        Some(parent) if !rules.compare => {
            receiver.observer.expect(files, bytes);
            Reply::Wants(wanted).write(receiver.wire);
            receiver.wire.flush()?;
            if has_work {
                receiver.carry_out(parent)?;
            }
        }
        _ => (receiver.summary.counts.files, receiver.summary.counts.bytes) = (files, bytes),
    }
    receiver.count(0);
    Ok(receiver.summary)
}

impl<'a> Receiver<'a, '_> {
    fn carry_out(&mut self, parent: BorrowedFd) -> Result<(), Broken> {
        if self.states[0].task == Task::Nothing {
            // An interrupted run may have put everything in place, and made none of it durable.
            if self.destination.was_interrupted || self.hashes.has_read_files() {
                let _ = self.enter(parent, self.destination.name);
            }
        } else {
            self.stage(0, Ok(parent), None, false)?;
            if !self.sync_disks() {
                self.states[0].task = Task::Failed;
                return Ok(());
            }
            self.commit(0, parent, false);
            let may_delete = self.rules.delete && self.summary.problems.count == 0;
            self.finish(
                0,
                parent,
                if may_delete {
                    Extras::Delete
                } else {
                    Extras::Keep
                },
            );
        }
        let Destination { name, uid, .. } = *self.destination;
        if self.destination.was_interrupted && self.summary.problems.count == 0 {
            remove_stray_drafts(parent, name, uid, &self.rules.excludes);
        }
        self.sync_disks();
        Ok(())
    }

    fn sync_disks(&mut self) -> bool {
        let synced = self.disks.iter().try_for_each(|(_, folder)| syncfs(folder));
        synced
            .map_err(|errno| self.note((Step::Sync, errno)))
            .is_ok()
    }

    /// Opens a folder that the work will change.
    fn enter(&mut self, parent: BorrowedFd, name: &CStr) -> Result<OwnedFd, Failure> {
        let folder = open_folder(parent, name).during(Step::Open)?;
        let status = status_of(&folder).during(Step::Open)?;
        let device = (status.stx_dev_major, status.stx_dev_minor);
        if self.disks.iter().all(|(known, _)| *known != device) {
            let again = open_folder(folder.as_fd(), c".").during(Step::Open)?;
            self.disks.push((device, again));
        }
        Ok(folder)
    }

    /// Does `work` for each entry of a folder, with the trail at that entry.
    fn each_child(&mut self, index: usize, work: &mut dyn FnMut(&mut Self, usize)) {
        let manifest = self.manifest;
        for child in manifest.children(index) {
            self.trail.enter(manifest.name(child));
            work(self, child);
            self.trail.leave();
        }
    }

    fn entry(&self, index: usize) -> &'a Entry {
        &self.manifest.entries[index]
    }

    fn name(&self, index: usize) -> &'a CStr {
        match index {
            0 => self.destination.name,
            _ => self.manifest.name(index),
        }
    }

    fn draft_name(&self, index: usize) -> CString {
        draft_name(self.name(index), self.destination.uid)
    }

    fn note(&mut self, failure: Failure) {
        self.is_out_of_space |= matches!(failure.1, Errno::NOSPC | Errno::DQUOT);
        let at_sender = failure.0 == Step::Changed;
        self.summary.problems.add(&self.trail.0, at_sender, failure);
    }

    fn fail(&mut self, index: usize, failure: Failure) {
        self.note(failure);
        self.states[index].task = Task::Failed;
    }

    fn has_failure_within(&self, index: usize) -> bool {
        let states = &self.states[self.manifest.subtree(index)];
        states.iter().any(|state| state.task == Task::Failed)
    }

    fn count(&mut self, index: usize) {
        if self.states[index].task != Task::Failed {
            if let Some(change) = self.states[index].change {
                self.summary.counts.entries[change as usize] += 1;
            }
            let manifest = self.manifest;
            manifest.children(index).for_each(|child| self.count(child));
        }
    }

    fn access(&self, index: usize) -> Access {
        let (entry, is_download) = (self.entry(index), self.destination.is_download);
        let owners_part = if entry.kind == Kind::Folder {
            0o700
        } else {
            0o400
        };
        Access {
            uid: self.rules.uid,
            gid: self.rules.gid,
            mode: (!is_download).then_some(entry.mode.into()),
            default_mode: u32::from(entry.mode) & 0o755 | owners_part,
        }
    }

    fn has_owner(&self, status: &Statx) -> bool {
        self.rules.uid.is_none_or(|uid| uid == status.stx_uid)
            && self.rules.gid.is_none_or(|gid| gid == status.stx_gid)
    }

    fn has_attributes(&self, index: usize, status: &Statx) -> bool {
        let entry = self.entry(index);
        let keeps_mode = self.destination.is_download || entry.kind == Kind::Link;
        let has_mode = keeps_mode || entry.mode == status.stx_mode & 0o7777;
        // A shared folder that holds the tree, such as /tmp, is not ours to change.
        let uid = self.destination.uid;
        let is_not_ours = self.destination.is_download || uid != 0 && uid != status.stx_uid;
        (has_mode && entry.has_time_of(status) || index == 0 && is_not_ours)
            && self.has_owner(status)
    }

    fn times(&self, index: usize) -> Timestamps {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let entry = self.entry(index);
        Timestamps {
            last_access: time(0, UTIME_OMIT),
            last_modification: time(entry.seconds, entry.nanoseconds as _),
        }
    }

    fn set_time(&self, index: usize, file: BorrowedFd) -> Result<(), Failure> {
        futimens(file, &self.times(index)).during(Step::Attributes)
    }

    fn set_folder_attributes(
        &self,
        index: usize,
        folder: BorrowedFd,
        is_new: bool,
    ) -> Result<(), Failure> {
        let access = self.access(index);
        access.set_owner(folder, None)?;
        if is_new || access.mode.is_some() {
            access.set_mode(folder, None)?;
        }
        self.set_time(index, folder)
    }

    /// Deletes the entry that the trail is at, sparing what is excluded, and says whether it has gone.
    /// A comparison only reports it. An entry that `is_replaced` counts as updated, and not as deleted.
    fn delete(
        &mut self,
        folder: BorrowedFd,
        name: &CStr,
        is_replaced: bool,
    ) -> Result<bool, Failure> {
        let replaced_len = is_replaced.then_some(self.trail.0.len());
        let Self {
            rules,
            wire,
            summary,
            trail,
            ..
        } = self;
        let mut removal = Removal {
            spares: &|path, is_folder| rules.excludes.matches(path, is_folder),
            removed: &mut |path| {
                if replaced_len == Some(path.len()) {
                    return;
                }
                summary.counts.entries[Change::Delete as usize] += 1;
                if rules.compare {
                    Reply::WouldChange(Change::Delete, path.into()).write(wire);
                }
            },
            pretend: rules.compare,
        };
        removal.remove(folder, name, trail, 0).during(Step::Remove)
    }

    /// Those of a folder's sorted `names` that the manifest lacks.
    fn extras<'n>(&self, index: usize, names: &'n [CString]) -> Vec<&'n CStr> {
        let mut listed = self
            .manifest
            .children(index)
            .map(|it| self.manifest.name(it))
            .peekable();
        let is_extra = |name: &&CStr| {
            while listed.next_if(|it| it < name).is_some() {}
            listed.peek() != Some(name)
        };
        names
            .iter()
            .map(CString::as_c_str)
            .filter(is_extra)
            .collect()
    }
}
