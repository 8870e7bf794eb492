//! Frames on their way to the controller. Writing never blocks.

use crate::sys::stdout;
use bsup::{HEADER_LEN, MAX_CONTROL, Slot, Stream, ToController, header};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};

use super::ends::{self, BULK_PIPE};
use crate::sys::Mapping;

const CAPACITY: usize = 128 * 1024;

pub struct Outbox {
    buffer: Mapping<u8>,
    written: usize,
    filled: usize,
    most_filled: usize,
    /// Bulk output passes through this pipe uncopied. It tells us each frame's length beforehand,
    /// and no command can take bytes back out of it.
    relay: Option<(OwnedFd, OwnedFd)>,
    /// Bytes in the relay, which follow those in the buffer.
    relayed: usize,
    /// The connection has ended, and all that follows is dropped.
    closed: bool,
}

impl Outbox {
    pub fn new() -> Result<Self> {
        Ok(Self {
            buffer: Mapping::unforked(CAPACITY)?,
            written: 0,
            filled: 0,
            most_filled: 0,
            relay: None,
            relayed: 0,
            closed: false,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.filled == 0 && self.relayed == 0
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Gives back the memory that bulk output took.
    pub fn rest(&mut self) {
        if self.is_empty()
            && core::mem::take(&mut self.most_filled) > CAPACITY / 8
            && let Ok(fresh) = Mapping::unforked(CAPACITY)
        {
            self.buffer = fresh;
        }
    }

    /// Drops what is waiting, and all that follows.
    pub fn close(&mut self) {
        self.start_over();
        self.closed = true;
    }

    /// Drops what was meant for an earlier connection.
    pub fn start_over(&mut self) {
        (self.written, self.filled, self.relayed) = (0, 0, 0);
        (self.relay, self.closed) = (None, false);
    }

    /// The payload that the next frame may have. It is 0, or enough for any control frame.
    pub fn room(&self) -> usize {
        let room = (CAPACITY - self.filled).saturating_sub(HEADER_LEN);
        if self.relayed > 0 || room < MAX_CONTROL {
            0
        } else {
            room
        }
    }

    pub fn push_raw(&mut self, bytes: &[u8]) {
        self.buffer[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Queues a message if there is room, and says whether there was.
    pub fn push(&mut self, slot: Slot, message: &ToController) -> bool {
        let fits = self.room() > 0;
        if fits {
            message.encode(slot, &mut |header, payload| {
                self.push_raw(&header);
                self.push_raw(payload);
            });
        }
        fits
    }

    /// As [`push`](Self::push), for a frame about the connection as a whole.
    // By value, since a borrowed constant would take a whole frame's room in the binary.
    pub fn announce(&mut self, message: ToController) -> bool {
        self.push(Slot::default(), &message)
    }

    /// Makes a frame of up to `most` bytes from `source`, which must be a pipe if `bulk`.
    pub fn forward(
        &mut self,
        slot: Slot,
        stream: Stream,
        source: BorrowedFd,
        most: usize,
        bulk: bool,
    ) -> Result<usize> {
        if bulk && self.relay.is_none() {
            self.relay = pipe_with(PipeFlags::CLOEXEC).ok();
            self.relay
                .iter()
                .for_each(|(_, relay)| ends::grow(relay.as_fd()));
        }
        let relay = self.relay.as_ref().filter(|_| bulk);
        let spliced = relay.map(|(_, relay)| {
            splice(
                source,
                None,
                relay,
                None,
                most.min(BULK_PIPE),
                SpliceFlags::NONBLOCK,
            )
        });
        let (count, buffered) = match spliced {
            Some(Ok(count)) => (count, 0),
            // A seccomp profile may forbid splice.
            Some(Err(_)) | None => {
                let most = most.min(self.room());
                let count =
                    rustix::io::read(source, &mut self.buffer[self.filled + HEADER_LEN..][..most])?;
                (count, count)
            }
        };
        self.relayed = count - buffered;
        if count > 0 {
            self.push_raw(&header(stream.kind(), slot, count));
            self.filled += buffered;
        }
        Ok(count)
    }

    /// Writes what the controller will take now.
    pub fn flush(&mut self) {
        self.most_filled = self.most_filled.max(self.filled);
        while !self.is_empty() && !self.closed {
            match self.write_some() {
                Ok(()) => {}
                Err(Errno::AGAIN) => return,
                Err(_) => self.closed = true,
            }
        }
        if self.closed {
            self.close();
        }
    }

    #[inline(never)]
    fn write_some(&mut self) -> Result<()> {
        if self.filled > 0 {
            self.written += rustix::io::write(stdout(), &self.buffer[self.written..self.filled])?;
            if self.written == self.filled {
                (self.written, self.filled) = (0, 0);
            }
        } else if let Some((relay, _)) = &self.relay {
            self.relayed -= match splice(
                relay,
                None,
                stdout(),
                None,
                self.relayed,
                SpliceFlags::NONBLOCK,
            ) {
                // Not every kind of file can be spliced to.
                Err(Errno::INVAL) => {
                    self.filled = rustix::io::read(relay, &mut self.buffer[..])?;
                    self.filled
                }
                moved => moved?,
            };
        }
        Ok(())
    }
}
