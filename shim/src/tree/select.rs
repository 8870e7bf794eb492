//! Listing what some paths with wildcards match.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::CWD;
use rustix::io::Errno;

use super::folder::{is_draft, kind_of, list, open_folder};
use super::glob::{components, has_wildcards, matches};
use super::manifest::{Entry, Kind, MAX_DEPTH, Manifest};
use super::scan::{Scanner, TOO_LARGE, look_up};
use super::{Excludes, Hashes};
use crate::Step;
use crate::platform;
use crate::replace::{self, During, Failure};

/// What is left of one pattern, part of the way down the tree.
#[derive(Clone, Copy)]
struct Pattern<'a> {
    number: usize,
    parts: &'a [&'a [u8]],
    /// No wildcard has been used yet, so links are followed.
    is_literal: bool,
    /// It ends in a slash.
    wants_folders: bool,
}

struct Selection<'a> {
    scanner: Scanner<'a>,
    recursive: bool,
    has_matched: Vec<bool>,
}

/// Lists what the absolute `patterns` match. The top of the tree is the deepest folder that all of
/// them name in full, and it is returned too.
pub fn select(
    patterns: &[Vec<u8>],
    recursive: bool,
    hashes: &mut Hashes,
) -> Result<(OwnedFd, Manifest), Failure> {
    let split: Vec<Vec<_>> = patterns.iter().map(|it| components(it).collect()).collect();
    let first = split.first().ok_or((Step::Request, Errno::INVAL))?;
    let is_shared = |at: &usize| {
        let shares = |parts: &Vec<&[u8]>| at + 1 < parts.len() && parts[*at] == first[*at];
        split.iter().all(shares) && !has_wildcards(first[*at])
    };
    let shared = (0..first.len()).take_while(is_shared).count();
    let rests = split.iter().map(|parts| &parts[shared..]);
    if rests
        .clone()
        .any(|rest| rest.is_empty() || rest.len() >= MAX_DEPTH || rest.contains(&&b".."[..]))
    {
        return Err((Step::Request, Errno::INVAL));
    }
    let path = CString::new([b"/", &first[..shared].join(&b'/')[..]].concat());
    let path = path.or(Err((Step::Request, Errno::INVAL)))?;
    let top = replace::open(CWD, &path, platform::AS_FOLDER).during(Step::Open)?;

    let excludes = Excludes::default();
    let mut selection = Selection {
        scanner: Scanner::new(top.as_fd(), &excludes, hashes)?,
        recursive,
        has_matched: alloc::vec![false; patterns.len()],
    };
    selection.scanner.takes_growing_files = true;
    let is_literal = true;
    let all: Vec<_> = rests
        .enumerate()
        .map(|(number, parts)| Pattern {
            number,
            parts,
            is_literal,
            wants_folders: patterns[number].ends_with(b"/"),
        })
        .collect();
    selection.search(top.as_fd(), &all, 1)?;
    let mut manifest = selection.scanner.manifest;
    for (pattern, _) in all.iter().zip(selection.has_matched).filter(|(_, it)| !it) {
        manifest
            .problems
            .add(&pattern.parts.join(&b'/'), true, (Step::Open, Errno::NOENT));
    }
    manifest.close(0);
    Ok((top, manifest))
}

impl<'a> Pattern<'a> {
    /// What is left once its next part has matched `name`.
    fn after(self, name: &[u8]) -> Option<Self> {
        let (&part, parts) = self.parts.split_first()?;
        // As in a shell, only a dot matches a leading dot.
        let is_visible = !name.starts_with(b".") || part.starts_with(b".");
        let is_literal = self.is_literal && part == name;
        (part == name || has_wildcards(part) && is_visible && matches(part, name)).then_some(Self {
            parts,
            is_literal,
            ..self
        })
    }
}

impl Selection<'_> {
    fn search(
        &mut self,
        folder: BorrowedFd,
        patterns: &[Pattern],
        depth: usize,
    ) -> Result<(), Failure> {
        // A folder that can't be listed may still be passed through.
        let literals = patterns
            .iter()
            .filter_map(|it| CString::new(it.parts[0]).ok());
        let mut names: Vec<_> = literals.collect();
        if patterns.iter().any(|it| has_wildcards(it.parts[0])) {
            match open_folder(folder, c".").and_then(|it| list(it.as_fd())) {
                Ok(listed) => names.extend(listed),
                Err(errno) => self.scanner.note((Step::Open, errno)),
            }
        }
        names.sort_unstable();
        names.dedup();
        for name in names.iter().filter(|name| !is_draft(name)) {
            let left: Vec<_> = patterns
                .iter()
                .filter_map(|it| it.after(name.to_bytes()))
                .collect();
            if !left.is_empty() {
                self.consider(folder, name, &left, depth)?;
            }
        }
        Ok(())
    }

    fn consider(
        &mut self,
        folder: BorrowedFd,
        name: &CStr,
        patterns: &[Pattern],
        depth: usize,
    ) -> Result<(), Failure> {
        let is_named = patterns.iter().any(|it| it.is_literal);
        let status = match look_up(folder, name, is_named) {
            Err(Errno::NOENT) => return Ok(()),
            status => status,
        };
        let status = status.ok().filter(|it| kind_of(it).is_dir());
        let (ended, going_on): (Vec<Pattern>, Vec<_>) = (patterns.iter())
            .filter(|it| status.is_some() || !it.wants_folders)
            .partition(|it| it.parts.is_empty());
        if !ended.is_empty() && (status.is_none() || self.recursive) {
            // All that the longer patterns could match is inside the folder.
            let covered = if status.is_some() { patterns } else { &ended };
            covered
                .iter()
                .for_each(|it| self.has_matched[it.number] = true);
            return self.scanner.add(folder, name, is_named, depth);
        }
        let Some(status) = status else {
            return Ok(());
        };
        self.scanner.trail.enter(name);
        if !ended.is_empty() {
            ended
                .iter()
                .for_each(|it| self.has_matched[it.number] = true);
            self.scanner.note((Step::NotRegular, Errno::ISDIR));
        }
        let mut entry = Entry::new(Kind::Folder, Some(&status));
        entry.is_named = is_named;
        match replace::open(folder, name, entry.open_flags() | platform::AS_FOLDER) {
            Ok(inside) => {
                let pushed = self.scanner.manifest.push(entry, name.to_bytes(), b"");
                let index = pushed.ok_or(TOO_LARGE)?;
                self.search(inside.as_fd(), &going_on, depth + 1)?;
                let manifest = &mut self.scanner.manifest;
                manifest.close(index);
                // A folder that led to no match is left out.
                if manifest.count() == index + 1 {
                    manifest.entries.pop();
                }
            }
            Err(errno) => self.scanner.note((Step::Open, errno)),
        }
        self.scanner.trail.leave();
        Ok(())
    }
}
