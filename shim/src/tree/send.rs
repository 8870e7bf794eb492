//! Sending the files that a receiver wants.
//!
//! Each is a series of pieces, each a 1, an offset and its bytes. Then comes a 0, or a 2 and a failure.

use alloc::vec;

use rustix::fd::{AsFd, BorrowedFd};

use super::Observer;
use super::content::{CHANGED, CHUNK, Pieces};
use super::folder::{open_file, status_of};
use super::manifest::{Kind, Manifest};
use super::messages::{read_failure, write_failure};
use super::wire::{Broken, Wire};
use crate::Step;
use crate::platform;
use crate::replace::{self, During, Failure};

const END: u8 = 0;
const PIECE: u8 = 1;
const FAILED: u8 = 2;

struct Sender<'a, 'w> {
    manifest: &'a Manifest,
    wanted: &'a [u32],
    may_grow: bool,
    wire: &'a mut Wire<'w>,
    observer: &'a mut dyn Observer,
    buffer: &'a mut [u8],
}

/// The length of all the `wanted` files together.
pub fn wanted_size(manifest: &Manifest, wanted: &[u32]) -> u64 {
    let sizes = wanted
        .iter()
        .map(|&index| manifest.entries[index as usize].size);
    sizes.fold(0, u64::saturating_add)
}

/// Sends the `wanted` files of the tree in `top`. If files `may_grow`, each is sent as far as it went
/// when it was listed. The receiver finds any other change, by the hash.
pub fn send(
    (top, manifest): (BorrowedFd, &Manifest),
    wanted: &[u32],
    may_grow: bool,
    wire: &mut Wire,
    observer: &mut dyn Observer,
) -> Result<(), Broken> {
    if wanted
        .iter()
        .any(|&index| manifest.entries[index as usize].kind != Kind::File)
    {
        return Err(Broken::Malformed);
    }
    observer.expect(wanted.len() as u64, wanted_size(manifest, wanted));
    let buffer = &mut vec![0; CHUNK];
    Sender {
        manifest,
        wanted,
        may_grow,
        wire,
        observer,
        buffer,
    }
    .send_folder(0, Ok(top))?;
    wire.flush()
}

impl Sender<'_, '_> {
    fn send_folder(
        &mut self,
        index: usize,
        folder: Result<BorrowedFd, Failure>,
    ) -> Result<(), Broken> {
        let manifest = self.manifest;
        for child in manifest.children(index) {
            let entry = &manifest.entries[child];
            match self.wanted.split_first() {
                Some((&next, rest)) if next as usize == child => {
                    self.wanted = rest;
                    match folder.and_then(|folder| self.send_file(child, folder)) {
                        Ok(()) => self.wire.put_number(END),
                        Err(failure) => {
                            self.wire.put_number(FAILED);
                            write_failure(self.wire, failure);
                        }
                    }
                    self.wire.status()?;
                }
                Some((&next, _)) if manifest.subtree(child).contains(&(next as usize)) => {
                    let flags = entry.open_flags() | platform::AS_FOLDER;
                    let open = |folder| {
                        replace::open(folder, manifest.name(child), flags).during(Step::Open)
                    };
                    let inside = folder.and_then(open);
                    self.send_folder(child, inside.as_ref().map(AsFd::as_fd).map_err(|it| *it))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn send_file(&mut self, index: usize, folder: BorrowedFd) -> Result<(), Failure> {
        let entry = &self.manifest.entries[index];
        let (file, _) = open_file(folder, self.manifest.name(index), entry.open_flags())?;
        let (mut pieces, mut done) = (Pieces::new(file.as_fd(), entry.size), 0);
        while let Some((offset, bytes)) = pieces.next(self.buffer)? {
            self.wire.put_number(PIECE);
            self.wire.put_number(offset);
            self.wire.put_bytes(bytes);
            self.wire.status().or(Err(CHANGED))?;
            let end = offset + bytes.len() as u64;
            self.observer
                .advance(0, end - core::mem::replace(&mut done, end));
        }
        self.observer.advance(1, entry.size - done);
        let size = status_of(&file).during(Step::Open)?.stx_size;
        let is_as_listed = size == entry.size || self.may_grow && size > entry.size;
        is_as_listed.then_some(()).ok_or(CHANGED)
    }
}

/// Reads the pieces of a file of `size` bytes, and says whether its sender could read all of it.
pub(super) fn read_file(
    wire: &mut Wire,
    size: u64,
    observer: &mut dyn Observer,
    take: &mut dyn FnMut(u64, &[u8]),
) -> Result<Result<(), Failure>, Broken> {
    let mut done = 0;
    loop {
        let tag = wire.number(FAILED.into())? as u8;
        if tag != PIECE {
            observer.advance(1, size - done);
            return Ok(if tag == END {
                Ok(())
            } else {
                Err(read_failure(wire)?)
            });
        }
        let offset = wire.number(size)?;
        let bytes = wire.bytes(CHUNK)?;
        let end = offset + bytes.len() as u64;
        if offset < done || end > size || bytes.is_empty() {
            return Err(Broken::Malformed);
        }
        take(offset, bytes);
        observer.advance(0, end - core::mem::replace(&mut done, end));
    }
}
