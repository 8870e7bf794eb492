//! Writing all that is new, where no reader of the tree looks.

use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::{Receiver, Source, Task};
use crate::Step;
use crate::platform;
use crate::replace::{self, During, Failure, Place, give_attributes};
use crate::tree::content::{CHANGED, PieceWriter, Pieces};
use crate::tree::folder::{Removal, kind_of, make_writable, open_file, open_folder, status_of};
use crate::tree::send::read_file;
use crate::tree::wire::Broken;

/// Runs `make`, and again if something that an earlier run has left is in its way.
fn make_afresh<T>(
    folder: BorrowedFd,
    name: &CStr,
    make: impl Fn() -> Result<T, Errno>,
) -> Result<T, Failure> {
    match make() {
        Err(Errno::EXIST) => Removal::discard(folder, name).and_then(|_| make()),
        made => made,
    }
    .during(Step::Create)
}

impl Receiver<'_, '_> {
    /// Stages an entry. In a folder that `is_new`, and so is hidden itself, it gets its own name at
    /// once. Where the folder could not be opened, the entry's content is still taken off the wire.
    pub(super) fn stage(
        &mut self,
        index: usize,
        folder: Result<BorrowedFd, Failure>,
        base: Option<BorrowedFd>,
        is_new: bool,
    ) -> Result<(), Broken> {
        let task = self.states[index].task;
        if matches!(task, Task::Nothing | Task::Touch | Task::Failed) {
            return Ok(());
        }
        let name = self.name(index);
        let draft_name = (!is_new && task != Task::Visit).then(|| self.draft_name(index));
        let draft_name = draft_name.as_deref().unwrap_or(name);
        let place = folder.map(|folder| Place {
            folder,
            name,
            draft_name,
        });
        let staged = match task {
            Task::Write(source) => self.stage_file(index, place, source, base, is_new)?,
            Task::Link => place.and_then(|place| self.stage_link(index, place)),
            _ => self.stage_folder(index, place, base, is_new)?,
        };
        match (staged, place) {
            (Ok(()), _) => {}
            // The failure of a folder is reported once, for the folder.
            (Err(_), Err(_)) => self.states[index].task = Task::Failed,
            (Err(failure), Ok(place)) => {
                if let Task::Write(_) | Task::Link = task {
                    place.discard();
                }
                // A file whose sender failed has been reported as that.
                if self.states[index].task != Task::Failed {
                    self.fail(index, failure);
                }
            }
        }
        Ok(())
    }

    fn stage_folder(
        &mut self,
        index: usize,
        place: Result<Place, Failure>,
        base: Option<BorrowedFd>,
        in_new_folder: bool,
    ) -> Result<Result<(), Failure>, Broken> {
        let is_new = self.states[index].task == Task::Create;
        let opened = place.and_then(
            |Place {
                 folder, draft_name, ..
             }| {
                if is_new {
                    make_afresh(folder, draft_name, || {
                        fs::mkdirat(folder, draft_name, Mode::RWXU)
                    })?;
                }
                self.enter(folder, draft_name)
            },
        );
        let folder = opened.as_ref().map(AsFd::as_fd).map_err(|it| *it);
        if let Some(folder) = folder
            .ok()
            .filter(|_| !is_new && !self.destination.is_download)
        {
            make_writable(folder);
        }
        let base = base.and_then(|base| open_folder(base, self.name(index)).ok());
        let base = if index == 0 {
            self.destination.base
        } else {
            base.as_ref().map(AsFd::as_fd)
        };
        let mut link = Ok(());
        self.each_child(index, &mut |this, child| {
            link = link.and_then(|()| this.stage(child, folder, base, is_new));
        });
        link?;
        // A draft stays private until it is renamed, and so guards all that is inside it.
        Ok(folder.and_then(|folder| match in_new_folder {
            true => self.set_folder_attributes(index, folder, true),
            false => Ok(()),
        }))
    }

    fn stage_link(
        &self,
        index: usize,
        Place {
            folder, draft_name, ..
        }: Place,
    ) -> Result<(), Failure> {
        let target = self.manifest.target(index);
        make_afresh(folder, draft_name, || {
            fs::symlinkat(target, folder, draft_name)
        })?;
        if self.rules.uid.or(self.rules.gid).is_some() {
            // By name, this could give away a file that another account had swapped in.
            let link = replace::open(folder, draft_name, platform::AS_ENTRY);
            let link = link.during(Step::Owner)?;
            if !kind_of(&status_of(&link).during(Step::Owner)?).is_symlink() {
                return Err((Step::Replace, Errno::STALE));
            }
            let uid = self.rules.uid.map(Uid::from_raw_unchecked);
            let gid = self.rules.gid.map(Gid::from_raw_unchecked);
            platform::set_owner_of_entry(link.as_fd(), uid, gid).during(Step::Owner)?;
        }
        fs::utimensat(
            folder,
            draft_name,
            &self.times(index),
            AtFlags::SYMLINK_NOFOLLOW,
        )
        .during(Step::Attributes)
    }

    fn stage_file(
        &mut self,
        index: usize,
        place: Result<Place, Failure>,
        source: Source,
        base: Option<BorrowedFd>,
        in_new_folder: bool,
    ) -> Result<Result<(), Failure>, Broken> {
        let create =
            |place: Place| make_afresh(place.folder, place.draft_name, || place.create_named());
        let written = match source {
            Source::Sender => self.receive_content(index, place.and_then(create))?,
            _ => place.and_then(|place| {
                let (folder, name) = match source {
                    Source::Base => (base.ok_or((Step::Open, Errno::NOENT))?, place.name),
                    Source::OldDraft => (place.folder, place.draft_name),
                    Source::OldFile | Source::Sender => (place.folder, place.name),
                };
                let (from, _) = open_file(folder, name, OFlags::NOFOLLOW)?;
                self.copy_content(index, from, create(place)?)
            }),
        };
        Ok(written.and_then(|file| {
            let old = match in_new_folder {
                true => None,
                // A link or a folder that is in the way has no attributes to hand down.
                false => match place?.replaceable_file() {
                    Err((Step::NotRegular, Errno::LOOP | Errno::ISDIR)) => None,
                    old => old?,
                },
            };
            let mut access = self.access(index);
            access.mode = access.mode.or_else(|| old.as_ref()?.mode_without_set_id());
            give_attributes(file.as_fd(), &access, old.as_ref())?;
            self.set_time(index, file.as_fd())?;
            let status = status_of(&file).during(Step::Copy)?;
            self.states[index].inode = status.stx_ino;
            if in_new_folder {
                self.hashes.note_written(&status, self.entry(index).hash);
            }
            Ok(())
        }))
    }

    fn receive_content(
        &mut self,
        index: usize,
        file: Result<OwnedFd, Failure>,
    ) -> Result<Result<OwnedFd, Failure>, Broken> {
        let (entry, counts) = (self.entry(index), &mut self.summary.counts);
        let mut writer = file
            .as_ref()
            .map(|it| PieceWriter::new(it.as_fd()))
            .map_err(|it| *it);
        counts.files += 1;
        let sent = read_file(
            self.wire,
            entry.size,
            self.observer,
            &mut |offset, bytes| {
                counts.bytes += bytes.len() as u64;
                if let Ok(Err(failure)) = writer.as_mut().map(|it| it.write(offset, bytes)) {
                    writer = Err(failure);
                }
            },
        )?;
        if let Err(failure) = sent {
            self.summary.problems.add(&self.trail.0, true, failure);
            self.states[index].task = Task::Failed;
        }
        let written = sent
            .and(writer)
            .and_then(|it| it.finish(entry.size, entry.hash));
        Ok(written.and(file))
    }

    fn copy_content(
        &mut self,
        index: usize,
        from: OwnedFd,
        to: OwnedFd,
    ) -> Result<OwnedFd, Failure> {
        let entry = self.entry(index);
        let mut copy = || {
            let (mut pieces, mut writer) = (
                Pieces::new(from.as_fd(), entry.size),
                PieceWriter::new(to.as_fd()),
            );
            while let Some((offset, bytes)) = pieces.next(&mut self.hashes.buffer)? {
                writer.write(offset, bytes)?;
            }
            writer.finish(entry.size, entry.hash)
        };
        match copy() {
            // It is this end's file that has changed, and not the sender's.
            Err(CHANGED) => Err((Step::Replace, Errno::STALE)),
            copied => copied.map(|()| to),
        }
    }
}
