//! A command's stdin, from the controller's frames to the pipe or terminal.

use bsup::{MAX_EXTRA_CREDIT, Slot, ToController, WINDOW, is_credit_due};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{Result, ioctl_fionread};

use super::ends::{self, BULK_AFTER, Direction};
use super::outbox::Outbox;
use crate::ring::Ring;
use crate::sys::{self, Instant};
use crate::terminal::{END, ESCAPE};

/// A terminal cuts lines at 4,096 bytes, so input is handed over in smaller parts.
const TYPED_AT_ONCE: usize = 1024;

/// A terminal's end of input is used up by one read, so this many are typed at a time.
const ENDS_TYPED: usize = 256;

/// From this long after the first ends, the terminal is kept full of them. Filling it at once would
/// take as long as a brief command does.
const FILL_AFTER_MS: u64 = 20;

pub struct Input {
    /// What has arrived and not been written.
    pending: Ring,
    /// For a terminal: the part being written, with its escapes.
    typed: Ring,
    writer: Option<OwnedFd>,
    /// The command's side stays open here, to count what it never read.
    reader: Option<OwnedFd>,
    terminal: bool,
    /// When to type more ends of input, once the first have been typed.
    fill_at: Option<Instant>,
    may_grow: bool,
    /// The controller has ended the input.
    pub complete: bool,
    /// The request has been sent again, and the controller waits to hear how much input arrived.
    pub owes_offset: bool,
    /// Bytes that have been written, or moved to `typed`.
    passed: u64,
    /// How many of those have been credited to the controller.
    credited: u64,
}

impl Input {
    pub fn new(terminal: bool, may_grow: bool) -> Self {
        Self {
            pending: Ring::new(WINDOW as usize),
            typed: Ring::new(2 * TYPED_AT_ONCE + 1),
            writer: None,
            reader: None,
            terminal,
            fill_at: None,
            may_grow: may_grow && !terminal,
            complete: false,
            owes_offset: false,
            passed: 0,
            credited: 0,
        }
    }

    /// Makes the stream and writes what has arrived. Returns the command's end.
    pub fn open(&mut self) -> Result<OwnedFd> {
        if !self.complete {
            // Running out of memory later would leave a gap in the input.
            self.pending.reserve()?;
        }
        let ends = ends::open(Direction::Input, self.terminal)?;
        self.reader = Some(if self.terminal {
            self.typed.reserve()?;
            let reader = ends::open_peer(&ends.ours)?;
            fcntl_setfl(&reader, OFlags::NONBLOCK)?;
            reader
        } else {
            rustix::io::fcntl_dupfd_cloexec(&ends.theirs, 3)?
        });
        self.writer = Some(ends.ours);
        self.write();
        Ok(ends.theirs)
    }

    pub fn writer(&self) -> Option<BorrowedFd<'_>> {
        self.writer.as_ref().map(AsFd::as_fd)
    }

    /// The master side of the terminal, if the input is one.
    pub fn terminal(&self) -> Option<&OwnedFd> {
        self.writer.as_ref().filter(|_| self.terminal)
    }

    pub fn has_backlog(&self) -> bool {
        !self.pending.is_empty() || !self.typed.is_empty()
    }

    /// When [`write`](Self::write) is next needed, if no descriptor will say so.
    pub fn due(&self) -> Option<Instant> {
        self.fill_at
            .filter(|_| self.writer.is_some() && !self.has_backlog())
    }

    /// Whether the controller may send this many more bytes, and there is memory for them. If not,
    /// the connection ends, and a controller that comes back sends them again.
    pub fn make_room(&mut self, len: usize) -> bool {
        const MOST: usize = (WINDOW + MAX_EXTRA_CREDIT) as usize;
        let wanted = self.pending.len() + len;
        !self.complete
            && (wanted <= WINDOW as usize || wanted <= MOST && self.pending.grow(MOST).is_ok())
    }

    pub fn accept(&mut self, mut bytes: &[u8]) -> Result<()> {
        if let (Some(writer), false) = (&self.writer, self.terminal || self.has_backlog()) {
            let count = rustix::io::write(writer, bytes).unwrap_or(0);
            self.passed += count as u64;
            bytes = bytes.get(count..).unwrap_or_default();
        }
        self.pending.push(bytes)?;
        if self.terminal {
            self.write();
        }
        Ok(())
    }

    /// Writes what the command will take now. Returns whether that closed the stream.
    pub fn write(&mut self) -> bool {
        loop {
            if self.terminal && self.typed.is_empty() && self.writer.is_some() {
                self.type_more();
            }
            let Some(writer) = &self.writer else {
                return false;
            };
            if self.may_grow && self.passed >= BULK_AFTER {
                self.may_grow = false;
                ends::grow(writer.as_fd());
                ends::grow(sys::stdin());
            }
            let queue = if self.terminal {
                &mut self.typed
            } else {
                &mut self.pending
            };
            if queue.is_empty() {
                // Closing a terminal would hang it up, and lose what the command has yet to read.
                return self.complete && !self.terminal && self.writer.take().is_some();
            }
            let Ok(count @ 1..) = rustix::io::write(writer, queue.front(usize::MAX)) else {
                return false;
            };
            queue.consume(count);
            if !self.terminal {
                self.passed += count as u64;
            }
        }
    }

    fn type_more(&mut self) {
        let part = self.pending.front(TYPED_AT_ONCE);
        for &byte in part {
            let escaped = [ESCAPE, byte];
            let _ = self
                .typed
                .push(&escaped[usize::from(byte != END && byte != ESCAPE)..]);
        }
        let ends = match part.last() {
            Some(&last) => usize::from(last != b'\n'),
            None if !self.complete || self.fill_at > Some(Instant::now()) => 0,
            None => {
                (self.fill_at).get_or_insert(Instant::now().plus_ms(FILL_AFTER_MS));
                ENDS_TYPED
            }
        };
        for _ in 0..ends {
            let _ = self.typed.push(&[END]);
        }
        let count = part.len();
        self.passed += count as u64;
        self.pending.consume(count);
    }

    pub fn owes_credit(&self) -> bool {
        self.owes_offset || is_credit_due(self.credited, self.passed)
    }

    pub fn send_credit(&mut self, slot: Slot, outbox: &mut Outbox) {
        if !self.owes_credit() || !outbox.push(slot, &ToController::StdinCredit(self.passed)) {
            return;
        }
        self.credited = self.passed;
        let received = self.passed + self.pending.len() as u64;
        self.owes_offset =
            self.owes_offset && !outbox.push(slot, &ToController::StdinFrom(received));
    }

    /// Ends the stream with the run. Returns how many bytes the command read.
    #[inline(never)]
    pub fn finish(&mut self, take_back: bool) -> u64 {
        self.pending = Ring::new(0);
        let mut unread = 0;
        match self.reader.take() {
            // FIONREAD miscounts on a terminal, so what is there is read back.
            Some(reader) if self.terminal && take_back => {
                let mut buffer = [core::mem::MaybeUninit::uninit(); 4096];
                // A terminal holds less than this many lines.
                for _ in 0..1 << 17 {
                    self.write();
                    // An empty line is the end of the input.
                    let Ok((line @ [_, ..], _)) = rustix::io::read(&reader, &mut buffer) else {
                        break;
                    };
                    unread += line.len() as u64;
                }
            }
            Some(reader) => unread = ioctl_fionread(reader).unwrap_or(0),
            None => {}
        }
        (self.writer, self.typed, self.credited) = (None, Ring::new(0), self.passed);
        self.passed.saturating_sub(unread)
    }
}
