//! Comparing a manifest with what is there.

use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{FileType, OFlags, readlinkat};
use rustix::io::Errno;

use super::{Receiver, Source, Task};
use crate::Step;
use crate::platform::Statx;
use crate::replace::{During, Failure};
use crate::tree::folder::{Removal, is_draft, kind_of, list, look, open_folder};
use crate::tree::manifest::Kind;
use crate::tree::{Change, Reply};

/// The folders in which an entry, or its content, may be found.
#[derive(Clone, Copy)]
struct Surroundings<'a> {
    folder: Option<BorrowedFd<'a>>,
    base: Option<BorrowedFd<'a>>,
    /// The folder holds drafts that an earlier run has left.
    has_drafts: bool,
    /// The folder is a draft, or inside one, so all that it holds will be new to a reader.
    is_hidden: bool,
}

impl Receiver<'_, '_> {
    pub(super) fn plan_top(&mut self) {
        let around = Surroundings {
            folder: self.destination.parent,
            base: None,
            has_drafts: true,
            is_hidden: false,
        };
        self.plan(0, around);
    }

    fn plan(&mut self, index: usize, around: Surroundings) {
        match self.choose_task(index, around) {
            Ok(task) => self.states[index].task = task,
            Err(failure) => self.fail(index, failure),
        }
    }

    fn choose_task(&mut self, index: usize, around: Surroundings) -> Result<Task, Failure> {
        let (kind, name) = (self.entry(index).kind, self.name(index));
        if kind == Kind::Unreadable {
            return Ok(Task::Failed);
        }
        let found = match around.folder.map(|folder| look(folder, name)) {
            None | Some(Err(Errno::NOENT)) => None,
            Some(found) => Some(found.during(Step::Open)?),
        };
        let found_kind = found.as_ref().map(|status| match kind_of(status) {
            FileType::Directory => Ok(Kind::Folder),
            FileType::RegularFile => Ok(Kind::File),
            FileType::Symlink => Ok(Kind::Link),
            _ => Err((Step::NotRegular, Errno::INVAL)),
        });
        let found_kind = found_kind.transpose()?;
        let old = around
            .folder
            .zip(found.filter(|_| found_kind == Some(kind)));
        let is_right = old.is_some_and(|(folder, status)| match kind {
            Kind::File => self.has_content(index, folder, name, &status),
            Kind::Link => readlinkat(folder, name, Vec::new())
                .is_ok_and(|it| *it == *self.manifest.target(index)),
            Kind::Folder | Kind::Unreadable => true,
        });
        let is_same =
            is_right && old.is_some_and(|(_, status)| self.has_attributes(index, &status));
        if !is_same && kind == Kind::File && old.is_some_and(|(_, status)| status.stx_nlink > 1) {
            return Err((Step::Replace, Errno::MLINK));
        }
        if let Some(folder) = around
            .folder
            .filter(|_| found_kind == Some(Kind::Folder) && kind != Kind::Folder)
        {
            self.plan_to_displace_folder(folder, name, around.is_hidden)?;
        }
        self.states[index].change = match found_kind {
            Some(_) if !around.is_hidden => (!is_same).then_some(Change::Update),
            _ => Some(Change::Create),
        };
        if let Some(change) = self.states[index].change.filter(|_| self.rules.compare) {
            Reply::WouldChange(change, self.trail.0.clone()).write(self.wire);
        }
        Ok(match (kind, old) {
            (Kind::Folder, _) => self.plan_folder(index, around, old.is_some(), is_same)?,
            _ if is_same => Task::Nothing,
            (Kind::File, Some((_, status))) if is_right && self.has_owner(&status) => {
                self.states[index].inode = status.stx_ino;
                Task::Touch
            }
            // Whoever has the old file open for writing must not come to write as the new owner.
            (Kind::File, _) if is_right => Task::Write(Source::OldFile),
            (Kind::File, _) => Task::Write(self.find_source(index, around)),
            _ => Task::Link,
        })
    }

    /// Checks that a folder may give way to a file or a link.
    fn plan_to_displace_folder(
        &mut self,
        parent: BorrowedFd,
        name: &CStr,
        is_hidden: bool,
    ) -> Result<(), Failure> {
        let is_empty = || {
            open_folder(parent, name)
                .and_then(|it| list(it.as_fd()))
                .is_ok_and(|it| it.is_empty())
        };
        let may_go = match self.rules.delete {
            _ if is_hidden => true,
            true => !self.rules.compare || self.delete(parent, name, true)?,
            false => is_empty(),
        };
        may_go.then_some(()).ok_or((Step::Replace, Errno::NOTEMPTY))
    }

    fn has_content(
        &mut self,
        index: usize,
        folder: BorrowedFd,
        name: &CStr,
        status: &Statx,
    ) -> bool {
        let entry = self.entry(index);
        kind_of(status).is_file()
            && status.stx_size == entry.size
            && self
                .hashes
                .of((folder, name, OFlags::NOFOLLOW), status, false)
                == Ok(entry.hash)
    }

    fn find_source(&mut self, index: usize, around: Surroundings) -> Source {
        let draft = around
            .folder
            .filter(|_| around.has_drafts)
            .map(|it| (it, self.draft_name(index)));
        let name = self.name(index);
        let mut has = |folder, name: &CStr| {
            look(folder, name).is_ok_and(|status| self.has_content(index, folder, name, &status))
        };
        if around.base.is_some_and(|base| has(base, name)) {
            Source::Base
        } else if draft.is_some_and(|(folder, name)| has(folder, &name)) {
            Source::OldDraft
        } else {
            Source::Sender
        }
    }

    fn plan_folder(
        &mut self,
        index: usize,
        around: Surroundings,
        exists: bool,
        is_same: bool,
    ) -> Result<Task, Failure> {
        let (task, folder) = match around.folder {
            Some(parent) if exists => (
                Task::Visit,
                Some(open_folder(parent, self.name(index)).during(Step::Open)?),
            ),
            Some(parent) if around.has_drafts => {
                // Anybody can work out a draft's name, so only one that is ours alone is trusted.
                let draft = open_folder(parent, &self.draft_name(index))
                    .ok()
                    .filter(|draft| {
                        let is_private = |it: Statx| {
                            it.stx_uid == self.destination.uid && it.stx_mode & 0o077 == 0
                        };
                        look(draft.as_fd(), c".").is_ok_and(is_private)
                    });
                (draft.as_ref().map_or(Task::Create, |_| Task::Resume), draft)
            }
            _ => (Task::Create, None),
        };
        let folder = folder.as_ref().map(AsFd::as_fd);
        let names = folder.map_or(Ok(Vec::new()), list).during(Step::Open)?;
        let base = around
            .base
            .and_then(|base| open_folder(base, self.name(index)).ok());
        let inside = Surroundings {
            folder,
            base: if index == 0 {
                self.destination.base
            } else {
                base.as_ref().map(AsFd::as_fd)
            },
            has_drafts: names.iter().any(|name| is_draft(name)),
            is_hidden: around.is_hidden || !exists,
        };
        let mut has_work = !is_same || inside.has_drafts;
        self.each_child(index, &mut |this, child| {
            this.plan(child, inside);
            has_work |= this.states[child].task != Task::Nothing;
        });
        if let Some(folder) = folder.filter(|_| self.rules.delete || inside.is_hidden) {
            for name in self
                .extras(index, &names)
                .into_iter()
                .filter(|it| !is_draft(it))
            {
                self.trail.enter(name);
                has_work |= inside.is_hidden || self.would_delete(folder, name);
                self.trail.leave();
            }
        }
        Ok(if has_work { task } else { Task::Nothing })
    }

    fn would_delete(&mut self, folder: BorrowedFd, name: &CStr) -> bool {
        if self.rules.compare {
            return self
                .delete(folder, name, false)
                .map_err(|it| self.note(it))
                .is_ok();
        }
        let mut found = false;
        let mut removal = Removal {
            spares: &|path, is_folder| self.rules.excludes.matches(path, is_folder),
            removed: &mut |_| found = true,
            pretend: true,
        };
        removal.remove(folder, name, &mut self.trail, 0).is_err() || found
    }
}
