//! One of a command's output streams, from its pipe or terminal to frames.

use bsup::{FINAL_CREDIT, KEPT_OUTPUT, Keep, MAX_EXTRA_CREDIT, Slot, Stream, ToController, WINDOW};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result, ioctl_fionread};

use super::backlog::Backlog;
use super::controller::Presence;
use super::ends::{self, BULK_AFTER, BULK_PIPE, Direction};
use super::outbox::Outbox;
use crate::ring::Ring;

/// More than a terminal holds, and so than FIONREAD can overlook.
const TERMINAL_BUFFER: u64 = 128 * 1024;

/// How far a stream has been sent, and may be.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub sent: u64,
    acknowledged: u64,
    /// How far the controller has widened the window.
    extra: u64,
    /// The controller expects a backlog, and so takes that much more once the run has ended.
    pub catching_up: bool,
}

impl Cursor {
    pub fn acknowledge(&mut self, offset: u64, extra: u64) {
        self.acknowledged = self.acknowledged.max(offset);
        self.extra = extra.min(MAX_EXTRA_CREDIT);
    }

    fn window(&self) -> u64 {
        WINDOW + self.extra
    }

    pub fn credit(&self, ended: bool) -> u64 {
        let at_end = FINAL_CREDIT + if self.catching_up { KEPT_OUTPUT } else { 0 };
        let allowed = self.window() + if ended { at_end } else { 0 };
        self.acknowledged
            .saturating_add(allowed)
            .saturating_sub(self.sent)
    }

    /// Tells the controller that the stream goes on at `offset`, if that is past what was sent.
    pub fn skip_to(&mut self, offset: u64, slot: Slot, stream: Stream, outbox: &mut Outbox) {
        if offset > self.sent && outbox.push(slot, &ToController::Skip(stream, offset)) {
            self.sent = offset;
        }
    }
}

/// Where the bytes go that the stream's policy keeps.
enum Route {
    /// Straight to the controller, which will never ask for them again.
    Direct,
    Backlog(Backlog),
    /// The last bytes. They become a backlog when the stream ends.
    Tail(Ring),
}

pub struct Output {
    stream: Stream,
    keep: Keep,
    route: Route,
    pub cursor: Cursor,
    pub presence: Presence,
    source: Option<OwnedFd>,
    terminal: bool,
    may_grow: bool,
    /// The source may have something, which we have not been able to read to its end.
    readable: bool,
    /// Nobody holds the other end.
    hung_up: bool,
    /// How much has been read.
    seen: u64,
    /// Once the run has ended, reading stops here, though an outsider may write on.
    last: Option<u64>,
}

impl Output {
    /// `retained` says that the controller may ask for bytes again.
    pub fn new(stream: Stream, keep: Keep, retained: bool, terminal: bool, may_grow: bool) -> Self {
        Self {
            stream,
            keep,
            route: match keep {
                Keep::Tail(bytes) => Route::Tail(Ring::new(bytes as usize)),
                _ if retained => Route::Backlog(Backlog::new()),
                _ => Route::Direct,
            },
            cursor: Cursor::default(),
            presence: Presence::Present,
            source: None,
            terminal,
            may_grow: may_grow && !terminal,
            readable: false,
            hung_up: false,
            seen: 0,
            last: None,
        }
    }

    /// Makes the stream, and returns the command's end. It shares `terminal`, if that is given.
    pub fn open(&mut self, terminal: Option<&OwnedFd>) -> Result<OwnedFd> {
        if let Route::Tail(tail) = &mut self.route {
            tail.reserve()?;
        }
        let ends = terminal.map_or_else(
            || ends::open(Direction::Output, self.terminal),
            ends::share_terminal,
        )?;
        self.source = Some(ends.ours);
        Ok(ends.theirs)
    }

    pub fn backlog(&mut self) -> Option<&mut Backlog> {
        match &mut self.route {
            Route::Backlog(backlog) => Some(backlog),
            Route::Direct | Route::Tail(_) => None,
        }
    }

    /// What to poll for. A stream that is known to be readable only waits for its hang-up.
    pub fn interest(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        let events = match (self.readable, self.hung_up) {
            (true, true) => return None,
            (true, false) => PollFlags::empty(),
            (false, _) => PollFlags::IN,
        };
        Some((self.source.as_ref()?.as_fd(), events))
    }

    pub fn notice(&mut self, events: PollFlags) {
        // A poll says that a pipe is empty only if it was asked about input.
        let empty = !self.readable && !events.contains(PollFlags::IN);
        self.readable = true;
        self.hung_up = events.contains(PollFlags::HUP);
        if self.hung_up && empty && !self.terminal {
            self.close_source();
        }
    }

    fn close_source(&mut self) {
        self.source = None;
        if let Route::Tail(tail) = &mut self.route {
            self.route = Route::Backlog(Backlog::holding(core::mem::replace(tail, Ring::new(0))));
        }
    }

    pub fn acknowledge(&mut self, offset: u64, extra: u64) {
        self.cursor.acknowledge(offset, extra);
        self.backlog()
            .into_iter()
            .for_each(|backlog| backlog.drop_before(offset));
    }

    /// The run has ended. What is in the pipe now is the rest of the stream.
    pub fn finish(&mut self) {
        let waiting = self
            .source
            .as_ref()
            .and_then(|source| ioctl_fionread(source).ok());
        self.last = Some(self.seen + waiting.unwrap_or(0) + TERMINAL_BUFFER);
        self.readable = true;
    }

    /// How many more bytes are to be kept as they come.
    fn wanted(&self) -> u64 {
        match self.route {
            Route::Tail(_) => 0,
            Route::Direct if self.presence != Presence::Present => 0,
            Route::Direct | Route::Backlog(_) => self.keep.most().saturating_sub(self.seen),
        }
    }

    /// How many of those may be read before the controller has taken more.
    fn allowed(&self) -> u64 {
        let ended = self.last.is_some();
        match (&self.route, self.presence) {
            (Route::Backlog(backlog), _) if ended => (KEPT_OUTPUT + FINAL_CREDIT)
                .saturating_sub(backlog.len())
                .max(1),
            (Route::Backlog(backlog), Presence::Present) => {
                self.cursor.window().saturating_sub(backlog.len())
            }
            (Route::Backlog(backlog), Presence::Awaited) => {
                KEPT_OUTPUT.saturating_sub(backlog.len())
            }
            (Route::Backlog(_), Presence::Gone) => BULK_PIPE as u64,
            (Route::Direct | Route::Tail(_), _) => self.cursor.credit(ended),
        }
    }

    fn is_held_up(&self) -> bool {
        self.wanted() > 0 && self.allowed() == 0
    }

    /// The command is being held up by the controller or the network.
    pub fn is_stalled(&self) -> bool {
        self.source.is_some() && self.readable
    }

    /// Whether [`read`](Self::read) has work that no event will announce.
    pub fn can_read(&self, outbox: &Outbox) -> bool {
        let needs_outbox = matches!(self.route, Route::Direct) && self.wanted() > 0;
        self.is_stalled() && !self.is_held_up() && (outbox.room() > 0 || !needs_outbox)
    }

    /// Reads one batch of bytes, so that each stream gets its turn.
    #[inline(never)]
    pub fn read(&mut self, slot: Slot, outbox: &mut Outbox, scratch: &mut [u8]) {
        let most = self.wanted().min(self.allowed()).min(u32::MAX.into()) as usize;
        let Some(source) = self
            .source
            .as_ref()
            .filter(|_| self.can_read(outbox))
            .map(AsFd::as_fd)
        else {
            return;
        };
        let bulk = self.seen >= BULK_AFTER && !self.terminal;
        if bulk && core::mem::take(&mut self.may_grow) {
            ends::grow(source);
            ends::grow(crate::sys::stdout());
        }
        let moved = match &mut self.route {
            Route::Tail(tail) => rustix::io::read(source, &mut *scratch).inspect(|&count| {
                // The tail's memory was reserved at the start.
                let _ = tail.push(&scratch[..count]);
            }),
            _ if most == 0 => rustix::io::read(source, scratch),
            Route::Backlog(backlog) => {
                if self.presence == Presence::Gone {
                    backlog.drop_before(backlog.end().saturating_sub(KEPT_OUTPUT));
                }
                backlog.read_from(source, most, scratch)
            }
            Route::Direct => {
                let forwarded = outbox.forward(slot, self.stream, source, most, bulk);
                forwarded.inspect(|&count| self.cursor.sent += count as u64)
            }
        };
        self.seen += moved.unwrap_or(0) as u64;
        self.readable = self.last.is_some();
        match moved {
            Ok(1..) if self.last.is_none_or(|last| self.seen < last) => {}
            Err(Errno::AGAIN) if self.last.is_none() => {}
            // A terminal's end is EIO.
            _ => self.close_source(),
        }
    }

    /// Whether [`send`](Self::send) would, given room in the outbox.
    pub fn can_send(&self) -> bool {
        let has_gap =
            matches!(&self.route, Route::Backlog(backlog) if backlog.first() > self.cursor.sent);
        has_gap || !self.is_sent() && self.cursor.credit(self.last.is_some()) > 0
    }

    /// Queues one frame from the backlog.
    pub fn send(&mut self, slot: Slot, outbox: &mut Outbox) {
        let Route::Backlog(backlog) = &self.route else {
            return;
        };
        self.cursor
            .skip_to(backlog.first(), slot, self.stream, outbox);
        let most = self
            .cursor
            .credit(self.last.is_some())
            .min(outbox.room() as u64);
        if most > 0 && (backlog.first()..backlog.end()).contains(&self.cursor.sent) {
            let bytes = backlog.from(self.cursor.sent, most as usize);
            outbox.push(slot, &ToController::Output(self.stream, bytes));
            self.cursor.sent += bytes.len() as u64;
        }
    }

    /// It has passed its limit, counting what a slow reader has kept us from reading.
    pub fn is_over_limit(&self) -> bool {
        let Keep::Limit(limit) = self.keep else {
            return false;
        };
        let unread = self
            .source
            .as_ref()
            .filter(|_| self.readable && self.is_held_up());
        self.seen
            + unread
                .and_then(|source| ioctl_fionread(source).ok())
                .unwrap_or(0)
            > limit
    }

    /// Nobody can write to it any more, and whether it passed its limit is known.
    pub fn is_released(&self) -> bool {
        self.source.is_none() || self.hung_up && self.is_held_up()
    }

    pub fn is_drained(&self) -> bool {
        self.source.is_none()
    }

    pub fn is_sent(&self) -> bool {
        self.cursor.sent >= self.length()
    }

    /// The length of the stream so far, after its policy.
    pub fn length(&self) -> u64 {
        match &self.route {
            Route::Direct => self.cursor.sent,
            Route::Backlog(backlog) => backlog.end(),
            Route::Tail(_) => 0,
        }
    }

    pub fn dropped(&self) -> u64 {
        self.seen - self.length()
    }
}
