//! Putting drafts in place, and then deleting and setting the attributes of folders.

use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{AtFlags, OFlags, unlinkat};
use rustix::io::Errno;

use super::{Receiver, Task};
use crate::Step;
use crate::platform::syncfs;
use crate::replace::{During, Failure, Place};
use crate::tree::folder::{Removal, is_draft, list, look, open_file, open_folder, status_of};

/// Something else has changed an entry since it was compared.
const DISTURBED: Failure = (Step::Replace, Errno::STALE);

impl Receiver<'_, '_> {
    /// Puts an entry in place. In a folder that `is_hidden`, anything in its way is our own.
    pub(super) fn commit(&mut self, index: usize, folder: BorrowedFd, is_hidden: bool) {
        let task = self.states[index].task;
        if let Task::Nothing | Task::Failed = task {
            return;
        }
        let (name, draft_name) = (self.name(index), &self.draft_name(index));
        let place = Place {
            folder,
            name,
            draft_name,
        };
        let committed = match task {
            Task::Touch => self.touch(index, folder),
            Task::Visit => open_folder(folder, name).during(Step::Open).map(|inside| {
                self.each_child(index, &mut |this, child| {
                    this.commit(child, inside.as_fd(), is_hidden)
                });
            }),
            Task::Create | Task::Resume => self.commit_folder(index, place),
            _ => self
                .commit_file(index, place, is_hidden)
                .inspect_err(|_| place.discard()),
        };
        if let Err(failure) = committed {
            self.fail(index, failure);
        }
    }

    fn touch(&mut self, index: usize, folder: BorrowedFd) -> Result<(), Failure> {
        let (file, status) = open_file(folder, self.name(index), OFlags::NOFOLLOW)?;
        if (status.stx_ino, status.stx_nlink) != (self.states[index].inode, 1) {
            return Err(DISTURBED);
        }
        // The file may have been written to while the others arrived.
        let place = (folder, self.name(index), OFlags::NOFOLLOW);
        let hash = self.entry(index).hash;
        if status.stx_size != self.entry(index).size
            || self.hashes.of(place, &status, false) != Ok(hash)
        {
            return Err(DISTURBED);
        }
        let access = self.access(index);
        if access.mode.is_some() {
            access.set_mode(file.as_fd(), None)?;
        }
        self.set_time(index, file.as_fd())?;
        self.hashes
            .note_written(&status_of(&file).during(Step::Attributes)?, hash);
        Ok(())
    }

    fn commit_file(&mut self, index: usize, place: Place, is_hidden: bool) -> Result<(), Failure> {
        let is_file = self.states[index].task != Task::Link;
        let inode = self.states[index].inode;
        let ours = |name| {
            look(place.folder, name)
                .ok()
                .filter(|it| it.stx_ino == inode)
        };
        if is_file && ours(place.draft_name).is_none() {
            return Err(DISTURBED);
        }
        match place.rename() {
            Err((_, Errno::ISDIR)) => {
                self.remove_folder_in_the_way(place, is_hidden)?;
                place.rename()
            }
            renamed => renamed,
        }?;
        let entry = self.entry(index);
        if let Some(status) = ours(place.name).filter(|it| is_file && entry.has_time_of(it)) {
            self.hashes.note_written(&status, entry.hash);
        }
        Ok(())
    }

    fn remove_folder_in_the_way(&mut self, place: Place, is_hidden: bool) -> Result<(), Failure> {
        if is_hidden {
            Removal::discard(place.folder, place.name).during(Step::Remove)?;
        } else if self.rules.delete && self.summary.problems.count == 0 {
            self.delete(place.folder, place.name, true)?;
        }
        match unlinkat(place.folder, place.name, AtFlags::REMOVEDIR) {
            Err(Errno::NOENT) => Ok(()),
            removed => removed.during(Step::Replace),
        }
    }

    fn commit_folder(&mut self, index: usize, place: Place) -> Result<(), Failure> {
        let draft = open_folder(place.folder, place.draft_name).during(Step::Open)?;
        let draft = draft.as_fd();
        if self.states[index].task == Task::Resume {
            self.each_child(index, &mut |this, child| this.commit(child, draft, true));
            self.tidy(index, draft, Extras::Discard)?;
            syncfs(draft).during(Step::Sync)?;
        }
        if self.has_failure_within(index) && !self.destination.is_download {
            // The draft stays for the next run to go on from, unless it is what fills the disk.
            if self.is_out_of_space {
                let _ = Removal::discard(place.folder, place.draft_name);
            }
            return Err((Step::Create, Errno::CANCELED));
        }
        self.set_folder_attributes(index, draft, true)?;
        match place.rename() {
            // A file or a link is in the way.
            Err((_, Errno::NOTDIR)) => {
                unlinkat(place.folder, place.name, AtFlags::empty()).during(Step::Replace)?;
                place.rename()
            }
            Err((_, Errno::NOTEMPTY | Errno::EXIST)) => Err(DISTURBED),
            renamed => renamed,
        }
    }

    /// Deletes in the folders that were there before, and gives them their attributes.
    pub(super) fn finish(&mut self, index: usize, parent: BorrowedFd, extras: Extras) {
        if self.states[index].task != Task::Visit {
            return;
        }
        let opened = open_folder(parent, self.name(index)).during(Step::Open);
        let finished = opened.and_then(|folder| {
            self.tidy(index, folder.as_fd(), extras)?;
            match self.has_attributes(index, &status_of(&folder).during(Step::Open)?) {
                true => Ok(()),
                false => self.set_folder_attributes(index, folder.as_fd(), false),
            }
        });
        // What was put in the folder stays there, and so is still counted.
        match finished {
            Err(failure) if extras == Extras::Discard => self.fail(index, failure),
            Err(failure) => self.note(failure),
            Ok(()) => {}
        }
    }

    /// Finishes the folders inside `folder`, and deals with the entries that the manifest lacks.
    fn tidy(&mut self, index: usize, folder: BorrowedFd, extras: Extras) -> Result<(), Failure> {
        let mut keeps_drafts = false;
        self.each_child(index, &mut |this, child| {
            this.finish(child, folder, extras);
            keeps_drafts |=
                this.states[child].task == Task::Failed && this.manifest.subtree(child).len() > 1;
        });
        let names = list(folder).during(Step::Open)?;
        for name in self.extras(index, &names) {
            self.trail.enter(name);
            let discard = |name: &CStr| Removal::discard(folder, name).during(Step::Remove);
            let removed = match extras {
                _ if is_draft(name) && keeps_drafts => Ok(false),
                _ if is_draft(name) => discard(name),
                Extras::Discard => discard(name),
                Extras::Delete => self.delete(folder, name, false),
                Extras::Keep => Ok(false),
            };
            if let Err(failure) = removed {
                match extras {
                    Extras::Discard => self.fail(index, failure),
                    _ => self.note(failure),
                }
            }
            self.trail.leave();
        }
        Ok(())
    }
}

/// What becomes of the entries that the manifest lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extras {
    Keep,
    Delete,
    /// They are left over in a draft, so none is spared or counted.
    Discard,
}
