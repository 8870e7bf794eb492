//! A local file that receives a run's stdout, and appears only when that is whole.

use std::ffi::CString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bsup::Step;
use bsup::replace::{self, Access, Draft, During, Place};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::file_failure::{FileCopy, file_change};
use super::progress::Counter;
use super::sink::{Ending, Sink};
use crate::report::{ErrorKind, Failure, FileChange};

pub(crate) struct SavedFile {
    path: PathBuf,
    names: Names,
    draft: Draft,
    /// The draft's own file, as a writer.
    writer: File,
    len: u64,
    /// The content is a file on the target, which may have holes.
    is_get: bool,
    counter: Counter,
}

/// Where the file and its draft are. Dropping this removes a draft that was not renamed.
struct Names {
    folder: OwnedFd,
    name: CString,
    draft_name: CString,
}

impl Names {
    fn of(path: &Path) -> Result<Self, replace::Failure> {
        let names_folder = path.as_os_str().as_bytes().ends_with(b"/");
        let (folder, name) = (path.parent().zip(path.file_name()))
            .filter(|_| !names_folder)
            .ok_or((Step::NotRegular, Errno::ISDIR))?;
        let flags = bsup::platform::AS_FOLDER | OFlags::CLOEXEC;
        let text = |bytes: &[u8]| CString::new(bytes).or(Err((Step::Create, Errno::INVAL)));
        let draft_name = format!(".bsup-get-{:016x}", RandomState::new().hash_one(()));
        Ok(Self {
            folder: rustix::fs::open(folder, flags, Mode::empty()).during(Step::Create)?,
            name: text(name.as_bytes())?,
            draft_name: text(draft_name.as_bytes())?,
        })
    }

    fn place(&self) -> Place<'_> {
        Place {
            folder: self.folder.as_fd(),
            name: &self.name,
            draft_name: &self.draft_name,
        }
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        self.place().discard();
    }
}

fn unwritable(path: &Path, (step, errno): replace::Failure) -> Failure {
    let cause = FileCopy::Save.failure(path, step, errno.raw_os_error());
    FileCopy::on_this_machine(&cause.message)
}

fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

impl SavedFile {
    pub(crate) fn create(path: &Path, is_get: bool, counter: Counter) -> Result<Self, Failure> {
        counter.expect(1, 0);
        let create = || {
            let names = Names::of(path)?;
            let draft = names.place().begin(&Access::default())?;
            let writer = draft.file.try_clone().map_err(errno_of);
            Ok(Self {
                path: path.into(),
                writer: writer.during(Step::Create)?.into(),
                names,
                draft,
                len: 0,
                is_get,
                counter,
            })
        };
        create().map_err(|failure| unwritable(path, failure))
    }

    /// Leaves a hole for each block of zeros.
    fn write_around_zeros(&self, bytes: &[u8]) -> std::io::Result<()> {
        const ZEROS: [u8; 4096] = [0; _];
        let write = |range: std::ops::Range<usize>| {
            let offset = self.len + range.start as u64;
            self.writer.write_all_at(&bytes[range], offset)
        };
        let (mut start, mut at) = (0, 0);
        while at < bytes.len() {
            let within_block = ((self.len + at as u64) % ZEROS.len() as u64) as usize;
            let end = bytes.len().min(at + ZEROS.len() - within_block);
            if bytes[at..end] == ZEROS[..end - at] {
                write(start..at)?;
                start = end;
            }
            at = end;
        }
        write(start..at)
    }

    fn commit(&self, ending: &mut Ending) -> Result<(), replace::Failure> {
        let place = self.names.place();
        let sized = self.writer.set_len(self.len);
        sized.map_err(errno_of).during(Step::Copy)?;
        let access = Access {
            mode: place.old_file()?.and_then(|old| old.mode_without_set_id()),
            // The target chooses the mode, so it gets no say over set-id bits or others' writing.
            default_mode: ending.file_mode.map_or(0o600, |mode| mode & 0o755),
            ..Access::default()
        };
        let change = place.prepare(&self.draft, &access)?;
        place.rename()?;
        ending.report.file = Some(file_change(change));
        ending.report.changed = Some(true);
        place.sync_folder(&self.draft)
    }
}

impl Sink for SavedFile {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.counter.expect(0, bytes.len() as u64);
        self.counter.advance(0, bytes.len() as u64);
        let written = match self.is_get {
            true => self.write_around_zeros(bytes),
            false => self.writer.write_all_at(bytes, self.len),
        };
        self.len += bytes.len() as u64;
        written.map_err(|error| unwritable(&self.path, (Step::Copy, errno_of(error))))
    }

    fn finish(self: Box<Self>, ending: &mut Ending) -> Result<(), Failure> {
        self.counter.advance(1, 0);
        ending.report.changed = Some(false);
        ending.report.file = Some(FileChange::Untouched);
        match (ending.report.work_succeeded(), ending.whole) {
            (true, true) => self.commit(ending).map_err(|it| unwritable(&self.path, it)),
            (true, false) if !ending.report.ok() || ending.report.stdout_dropped > 0 => {
                ending.report.error = None;
                let reason = format!(
                    "{:?} was not written, because some of the output was lost",
                    self.path
                );
                Err(Failure::new(ErrorKind::File, reason))
            }
            _ => Ok(()),
        }
    }
}
