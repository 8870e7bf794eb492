//! Listing and hashing a tree.

use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{AtFlags, FileType, OFlags, readlinkat};
use rustix::io::Errno;

use super::folder::{Trail, is_draft, kind_of, list, status_of};
use super::manifest::{Entry, Kind, MAX_DEPTH, Manifest};
use super::{Excludes, Hashes};
use crate::Step;
use crate::platform::Statx;
use crate::replace::{self, During, Failure};

/// The tree has more than a manifest can hold.
pub(super) const TOO_LARGE: Failure = (Step::Request, Errno::TOOBIG);

/// Lists the tree in the open folder `top`.
pub fn scan(
    top: BorrowedFd,
    excludes: &Excludes,
    hashes: &mut Hashes,
) -> Result<Manifest, Failure> {
    let mut scanner = Scanner::new(top, excludes, hashes)?;
    let names = list(top).during(Step::Open)?;
    for name in &names {
        scanner.add(top, name, false, 1)?;
    }
    scanner.manifest.close(0);
    Ok(scanner.manifest)
}

pub(super) struct Scanner<'a> {
    pub manifest: Manifest,
    pub trail: Trail,
    /// A file that grows is listed as far as it went at first.
    pub takes_growing_files: bool,
    excludes: &'a Excludes,
    hashes: &'a mut Hashes,
}

/// The status of an entry, or of what it points to if the user named it.
pub(super) fn look_up(folder: BorrowedFd, name: &CStr, is_named: bool) -> Result<Statx, Errno> {
    let flags = if is_named {
        AtFlags::empty()
    } else {
        AtFlags::SYMLINK_NOFOLLOW
    };
    replace::status(folder, name, flags)
}

impl<'a> Scanner<'a> {
    pub fn new(
        top: BorrowedFd,
        excludes: &'a Excludes,
        hashes: &'a mut Hashes,
    ) -> Result<Self, Failure> {
        let mut manifest = Manifest::default();
        let status = status_of(top).during(Step::Open)?;
        manifest.push(Entry::new(Kind::Folder, Some(&status)), b"", b"");
        Ok(Self {
            manifest,
            trail: Trail::default(),
            takes_growing_files: false,
            excludes,
            hashes,
        })
    }

    pub fn note(&mut self, failure: Failure) {
        self.manifest.problems.add(&self.trail.0, true, failure);
    }

    /// Lists an entry and all that is below it. Only a full manifest is an error.
    pub fn add(
        &mut self,
        folder: BorrowedFd,
        name: &CStr,
        is_named: bool,
        depth: usize,
    ) -> Result<(), Failure> {
        if is_draft(name) {
            return Ok(());
        }
        self.trail.enter(name);
        match self.try_add(folder, name, is_named, depth) {
            Ok(()) => {}
            Err(TOO_LARGE) => return Err(TOO_LARGE),
            // The rest of the tree is whole without a socket or a device, which no copy could have.
            Err(special @ (Step::NotRegular, Errno::INVAL)) => self.note(special),
            Err(failure) => {
                self.note(failure);
                let entry = Entry::new(Kind::Unreadable, None);
                self.manifest
                    .push(entry, name.to_bytes(), b"")
                    .ok_or(TOO_LARGE)?;
            }
        }
        self.trail.leave();
        Ok(())
    }

    fn try_add(
        &mut self,
        folder: BorrowedFd,
        name: &CStr,
        is_named: bool,
        depth: usize,
    ) -> Result<(), Failure> {
        let status = look_up(folder, name, is_named).during(Step::Open)?;
        if self
            .excludes
            .matches(&self.trail.0, kind_of(&status).is_dir())
        {
            return Ok(());
        }
        let kind = match kind_of(&status) {
            FileType::Directory if depth >= MAX_DEPTH => return Err((Step::Request, Errno::LOOP)),
            FileType::Directory => Kind::Folder,
            FileType::RegularFile => Kind::File,
            FileType::Symlink => Kind::Link,
            _ => return Err((Step::NotRegular, Errno::INVAL)),
        };
        let mut entry = Entry::new(kind, Some(&status));
        entry.is_named = is_named;
        let (flags, mut target, mut inside) = (entry.open_flags(), Vec::new(), None);
        match kind {
            Kind::File => {
                entry.hash =
                    self.hashes
                        .of((folder, name, flags), &status, self.takes_growing_files)?;
            }
            Kind::Link => {
                target = readlinkat(folder, name, target)
                    .during(Step::Open)?
                    .into_bytes()
            }
            Kind::Folder | Kind::Unreadable => {
                let opened = replace::open(folder, name, flags | OFlags::DIRECTORY);
                let opened = opened.during(Step::Open)?;
                inside = Some((list(opened.as_fd()).during(Step::Open)?, opened));
            }
        }
        let index = self
            .manifest
            .push(entry, name.to_bytes(), &target)
            .ok_or(TOO_LARGE)?;
        if let Some((names, folder)) = inside {
            for name in &names {
                self.add(folder.as_fd(), name, false, depth + 1)?;
            }
            self.manifest.close(index);
        }
        Ok(())
    }
}
