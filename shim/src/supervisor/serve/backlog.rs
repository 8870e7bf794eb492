//! Output that the controller has yet to acknowledge, kept so that it can be sent again.

use bsup::{FINAL_CREDIT, KEPT_OUTPUT, RunId, Stream, WINDOW};
use rustix::fd::BorrowedFd;
use rustix::io::Result;

use crate::receipts::{Spool, Store};
use crate::ring::Ring;

/// The ring starts at the size that the first window can fill. It grows for a wider one, and for a
/// controller that is away.
const SMALL: usize = (WINDOW + FINAL_CREDIT) as usize;
const LARGE: usize = (KEPT_OUTPUT + FINAL_CREDIT) as usize;

pub struct Backlog {
    ring: Ring,
    /// The offset in the stream of the ring's oldest byte.
    first: u64,
    spool: Option<Spool>,
    /// The disk has no room for a copy.
    pub spool_failed: bool,
}

impl Backlog {
    pub fn new() -> Self {
        Self::holding(Ring::new(SMALL))
    }

    /// A backlog whose stream is exactly the content of `ring`.
    pub fn holding(ring: Ring) -> Self {
        Self {
            ring,
            first: 0,
            spool: None,
            spool_failed: false,
        }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn end(&self) -> u64 {
        self.first + self.len()
    }

    pub fn len(&self) -> u64 {
        self.ring.len() as u64
    }

    /// Some of the bytes from `offset` on, which it must hold.
    pub fn from(&self, offset: u64, most: usize) -> &[u8] {
        self.ring.slice((offset - self.first) as usize, most)
    }

    pub fn drop_before(&mut self, offset: u64) {
        let count = offset.clamp(self.first, self.end()) - self.first;
        self.ring.consume(count as usize);
        self.first += count;
    }

    /// Reads up to `most` bytes from `source`. If there is no memory for them, older bytes are lost,
    /// which the controller learns from the offsets.
    pub fn read_from(
        &mut self,
        source: BorrowedFd,
        most: usize,
        scratch: &mut [u8],
    ) -> Result<usize> {
        if self.ring.len() == SMALL {
            let _ = self.ring.grow(LARGE);
        }
        match self.ring.free_space() {
            Ok(free @ [_, ..]) => {
                let len = most.min(free.len());
                let count = rustix::io::read(source, &mut free[..len])?;
                self.ring.extend(count);
                Ok(count)
            }
            _ => {
                self.drop_before(u64::MAX);
                let len = most.min(scratch.len());
                rustix::io::read(source, &mut scratch[..len])
                    .inspect(|&count| self.first += count as u64)
            }
        }
    }

    /// Copies to the disk whatever is not there yet.
    pub fn save(&mut self, store: &mut Store, id: RunId, stream: Stream) {
        if !self.spool_failed && self.try_save(store, id, stream).is_err() {
            self.spool_failed = true;
        }
    }

    fn try_save(&mut self, store: &mut Store, id: RunId, stream: Stream) -> Result<()> {
        let start = self.first.max(self.end().saturating_sub(KEPT_OUTPUT));
        let mut spool = match self.spool.take() {
            Some(spool) if spool.held.end >= start => spool,
            _ if self.ring.is_empty() => return Ok(()),
            _ => store.create_spool(id, stream, start)?,
        };
        while spool.held.end < self.end() {
            let bytes = self.from(spool.held.end, usize::MAX);
            store.append(&mut spool, bytes)?;
        }
        self.spool = Some(spool);
        Ok(())
    }

    /// Whether the disk has all that is here.
    pub fn is_saved(&self) -> bool {
        let covers = |spool: &Spool| spool.held.start <= self.first && spool.held.end == self.end();
        self.ring.is_empty() || self.spool.as_ref().is_some_and(covers)
    }

    /// Removes the copy on the disk, if there is one.
    pub fn unsave(&mut self, store: &Store, id: RunId, stream: Stream) {
        if self.spool.take().is_some() | core::mem::take(&mut self.spool_failed) {
            store.remove_spool(id, stream);
        }
    }
}
