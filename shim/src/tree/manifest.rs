//! The list of all that a tree holds.

use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fs::OFlags;

use super::folder::is_draft;
use super::messages::Problems;
use super::wire::{Broken, Wire};
use crate::Digest;
use crate::platform::Statx;

/// How deep folders may nest. A walk holds a descriptor or two for each level.
pub const MAX_DEPTH: usize = 256;

/// The most files, folders and links in one tree.
pub const MAX_ENTRIES: usize = 2_000_000;

/// The most that their names and the links' targets may take together.
const MAX_TEXT: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Folder = 1,
    File = 2,
    Link = 3,
    /// Something that the sender could not read. A tree with one is not whole.
    Unreadable = 4,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub kind: Kind,
    /// Where its name starts in the text. A link's target follows that.
    name_at: u32,
    /// The index of the first entry that is not this one or below it.
    end: u32,
    pub mode: u16,
    pub seconds: i64,
    pub nanoseconds: u32,
    pub size: u64,
    pub hash: Digest,
    /// The user wrote out its path, so the sender follows a link there. This is not sent.
    pub is_named: bool,
}

impl Entry {
    pub fn new(kind: Kind, status: Option<&Statx>) -> Self {
        Self {
            kind,
            name_at: 0,
            end: 0,
            mode: status.map_or(0, |it| it.stx_mode & 0o7777),
            seconds: status.map_or(0, |it| it.stx_mtime.tv_sec),
            nanoseconds: status.map_or(0, |it| it.stx_mtime.tv_nsec),
            size: status
                .filter(|_| kind == Kind::File)
                .map_or(0, |it| it.stx_size),
            hash: Digest::default(),
            is_named: false,
        }
    }

    pub fn has_time_of(&self, status: &Statx) -> bool {
        (self.seconds, self.nanoseconds) == (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec)
    }

    pub fn open_flags(&self) -> OFlags {
        if self.is_named {
            OFlags::empty()
        } else {
            OFlags::NOFOLLOW
        }
    }
}

/// A tree's entries. The first is its top folder. Each folder is followed by its own entries, in the
/// order of their names.
#[derive(Debug, Default)]
pub struct Manifest {
    pub(super) entries: Vec<Entry>,
    text: Vec<u8>,
    /// What could not be listed.
    pub problems: Problems,
}

impl Manifest {
    /// The manifest of a tree whose top could not be listed.
    pub fn of_failure(failure: crate::replace::Failure) -> Self {
        let mut manifest = Self::default();
        manifest.push(Entry::new(Kind::Folder, None), b"", b"");
        manifest.problems.add(b"", true, failure);
        manifest
    }

    /// Whether nothing could be listed. A target that says so says no more.
    pub fn is_only_problems(&self) -> bool {
        self.count() == 1 && self.problems.count > 0
    }

    /// How many entries it has, with the top folder.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Adds an entry and gives its index, unless the manifest is full.
    pub(super) fn push(&mut self, mut entry: Entry, name: &[u8], target: &[u8]) -> Option<usize> {
        let index = self.entries.len();
        if index >= MAX_ENTRIES || self.text.len() + name.len() + target.len() > MAX_TEXT {
            return None;
        }
        (entry.name_at, entry.end) = (self.text.len() as u32, index as u32 + 1);
        self.entries.push(entry);
        for part in [name, b"\0", target, b"\0"] {
            self.text.extend_from_slice(part);
        }
        Some(index)
    }

    /// Ends the folder at `index`: all that was pushed since is inside it.
    pub(super) fn close(&mut self, index: usize) {
        self.entries[index].end = self.entries.len() as u32;
    }

    fn text_at(&self, at: usize) -> &CStr {
        CStr::from_bytes_until_nul(&self.text[at..]).unwrap_or_default()
    }

    pub(super) fn name(&self, index: usize) -> &CStr {
        self.text_at(self.entries[index].name_at as usize)
    }

    pub(super) fn target(&self, index: usize) -> &CStr {
        self.text_at(self.entries[index].name_at as usize + self.name(index).count_bytes() + 1)
    }

    /// The entry at `index`, and all that is below it.
    pub(super) fn subtree(&self, index: usize) -> core::ops::Range<usize> {
        index..self.entries[index].end as usize
    }

    pub(super) fn children(&self, folder: usize) -> impl Iterator<Item = usize> {
        let inside = move |index: &usize| *index < self.subtree(folder).end;
        let next = move |&child: &usize| Some(self.subtree(child).end).filter(inside);
        core::iter::successors(Some(folder + 1).filter(inside), next)
    }

    /// Sends it.
    pub fn write(&self, wire: &mut Wire) {
        self.write_entry(0, wire);
        self.problems.write(wire);
    }

    fn write_entry(&self, index: usize, wire: &mut Wire) {
        let entry = &self.entries[index];
        wire.put_number(entry.kind as u8);
        wire.put_bytes(self.name(index).to_bytes());
        wire.put_number(entry.mode);
        wire.put_number(entry.seconds as u64);
        wire.put_number(entry.nanoseconds);
        match entry.kind {
            Kind::Folder => {
                self.children(index)
                    .for_each(|child| self.write_entry(child, wire));
                wire.put_number(0_u8);
            }
            Kind::File => {
                wire.put_number(entry.size);
                wire.put_raw(&entry.hash);
            }
            Kind::Link => wire.put_bytes(self.target(index).to_bytes()),
            Kind::Unreadable => {}
        }
    }

    /// Receives one, in which no name can lead out of its folder or occur there twice.
    pub fn read(wire: &mut Wire) -> Result<Self, Broken> {
        let mut manifest = Self::default();
        match manifest.read_entry(wire, 0)? {
            Some(top) if manifest.entries[top].kind == Kind::Folder => {}
            _ => return Err(Broken::Malformed),
        }
        manifest.problems = Problems::read(wire)?;
        let is_unreadable = |entry: &Entry| entry.kind == Kind::Unreadable;
        if manifest.problems.count == 0 && manifest.entries.iter().any(is_unreadable) {
            return Err(Broken::Malformed);
        }
        Ok(manifest)
    }

    /// Reads an entry and all that is below it. `None` is the end of a folder.
    fn read_entry(&mut self, wire: &mut Wire, depth: usize) -> Result<Option<usize>, Broken> {
        let kind = match wire.number(4)? {
            0 => return Ok(None),
            1 => Kind::Folder,
            2 => Kind::File,
            3 => Kind::Link,
            _ => Kind::Unreadable,
        };
        let name = wire.bytes(255)?.to_vec();
        let mut entry = Entry::new(kind, None);
        entry.mode = wire.number(0o7777)? as u16;
        entry.seconds = wire.number(u64::MAX)? as i64;
        entry.nanoseconds = wire.number(999_999_999)? as u32;
        let mut target: &[u8] = b"";
        if kind == Kind::File {
            entry.size = wire.number(i64::MAX as u64)?;
            entry.hash = wire.digest()?;
        } else if kind == Kind::Link {
            target = wire.bytes(4095)?;
        }
        let is_plain = !matches!(&name[..], b"." | b"..") && !name.contains(&b'/');
        let has_nul = name.contains(&0) || target.contains(&0);
        let is_valid =
            is_plain && !has_nul && name.is_empty() == (depth == 0) && depth <= MAX_DEPTH;
        let pushed = self.push(entry, &name, target);
        let index = pushed.filter(|&index| is_valid && !is_draft(self.name(index)));
        let index = index.ok_or(Broken::Malformed)?;
        // No name is empty but the top folder's, which therefore comes before all others.
        let mut previous = 0;
        while kind == Kind::Folder
            && let Some(child) = self.read_entry(wire, depth + 1)?
        {
            if self.name(child).to_bytes() <= self.name(previous).to_bytes() {
                return Err(Broken::Malformed);
            }
            previous = child;
        }
        self.close(index);
        Ok(Some(index))
    }
}
