//! Carrying a libssh2 channel's streams to and from sockets that a caller can hold.

use std::collections::VecDeque;
use std::io::{self, ErrorKind::WouldBlock};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use secrecy::zeroize::Zeroizing;

use crate::Failure;
use crate::platform::send;
use crate::transport::{Messenger, Pipe, Sockets, socket_pair};
use crate::wait::{Readiness, blocking};

/// The buffer starts small, since most calls carry little, and grows under flow.
const BUFFER: std::ops::RangeInclusive<usize> = 2 * 1024..=256 * 1024;

/// Steps in a row before anything else gets a look.
const STEPS: usize = 8;

/// How long the last bytes of a caller that has gone may take to leave.
const LAST_BYTES: Duration = Duration::from_secs(1);

pub(super) struct Relay {
    pipe: Box<dyn Pipe>,
    /// Its socket also brings the caller's input.
    stdout: Output,
    stderr: Output,
}

struct Output {
    socket: Arc<OwnedFd>,
    /// What the socket had no room for.
    unsent: VecDeque<u8>,
    /// Reading stops while more than this is unsent.
    room: usize,
    has_ended: bool,
}

/// Why a relay stops running.
pub(super) enum Interruption {
    /// The caller has sent a message, or has gone.
    Message,
    CallerClosed,
    /// The pipe has ended, and all of its output has been passed on.
    Ended {
        cut: Option<Failure>,
    },
}

/// It is wiped, since a sudo password passes through it.
struct Buffer(Zeroizing<Vec<u8>>);

impl Relay {
    /// Also returns the caller's sockets.
    pub(super) fn new(pipe: Box<dyn Pipe>) -> io::Result<(Self, Sockets)> {
        let ((stdout, theirs), (stderr, their_stderr)) = (Output::new()?, Output::new()?);
        let relay = Self {
            pipe,
            stdout,
            stderr,
        };
        Ok((relay, Sockets::new(None, theirs, their_stderr)))
    }

    pub(super) fn run(&mut self, caller: &Messenger) -> Interruption {
        let mut buffer = Buffer::new();
        loop {
            let has_message = match self.advance(&mut buffer) {
                Ok(Some(readiness)) => caller.also(readiness).block(None).unwrap_or(true),
                Ok(None) => caller.has_news_within(Duration::ZERO),
                Err(interruption) => return interruption,
            };
            if has_message {
                return Interruption::Message;
            }
        }
    }

    /// Lets `extra` more bytes be on their way, and makes room for them in case the caller stops.
    /// Left in libssh2, they would look like a flood to the login's other channels.
    pub(super) fn widen(&mut self, extra: u64) {
        let extra = extra.min(bsup::MAX_EXTRA_CREDIT) as usize;
        self.stdout.room = self.stdout.room.max(extra);
    }

    /// Does what can be done without waiting. Returns whether the pipe is still of use.
    pub(super) fn look_after(&mut self) -> bool {
        self.advance(&mut Buffer::new()).is_ok()
    }

    /// Passes on what a caller wrote before it went, and closes the pipe.
    pub(super) fn finish(mut self) {
        let (mut buffer, deadline) = (Buffer::new(), Instant::now() + LAST_BYTES);
        while Instant::now() < deadline
            && let Ok(readiness) = self.advance(&mut buffer)
        {
            let _ = readiness.map(|readiness| readiness.block(Some(deadline)));
        }
        blocking(self.pipe.release());
    }

    /// Returns what to wait for, or `None` if there is more to do now.
    fn advance(&mut self, buffer: &mut Buffer) -> Result<Option<Readiness>, Interruption> {
        for _ in 0..STEPS {
            let input = self.pass_input(buffer).ok_or(Interruption::CallerClosed)?;
            let room_left = self.stdout.room.saturating_sub(self.stdout.unsent.len());
            self.pipe.widen(room_left as u64);
            let moved = self.stderr.pass(buffer, |into| self.pipe.read_stderr(into))
                | self.stdout.pass(buffer, |into| self.pipe.read(into));
            let outputs = [&self.stdout, &self.stderr];
            if outputs
                .iter()
                .all(|it| it.has_ended && it.unsent.is_empty())
            {
                let cut = self.pipe.was_cut().then(|| self.pipe.explain(""));
                return Err(Interruption::Ended { cut });
            }
            if !moved
                && input != InputFlow::Moved
                && let Some(readiness) = self.readiness(input)
            {
                return Ok(Some(readiness));
            }
        }
        Ok(None)
    }

    fn readiness(&mut self, input: InputFlow) -> Option<Readiness> {
        let outputs = [&self.stdout, &self.stderr];
        let mut readiness = match outputs.iter().any(|it| it.is_full() || it.is_last_unsent()) {
            true => Readiness::default(),
            false => self.pipe.readiness(input == InputFlow::Blocked)?,
        };
        for waiting in outputs.iter().filter(|it| !it.unsent.is_empty()) {
            readiness = readiness.or_writable(&waiting.socket);
        }
        if input != InputFlow::Blocked {
            readiness = readiness.or(&self.stdout.socket, false);
        }
        Some(readiness)
    }

    /// Input stays in the socket until the pipe has taken it. `None` means that it has ended.
    fn pass_input(&mut self, buffer: &mut Buffer) -> Option<InputFlow> {
        let (socket, bytes) = (&self.stdout.socket, &mut buffer.0[..]);
        let offered = match recv(socket, &mut *bytes, RecvFlags::PEEK) {
            Ok((count @ 1.., _)) => count,
            Err(Errno::AGAIN | Errno::INTR) => return Some(InputFlow::Empty),
            Ok(_) | Err(_) => return None,
        };
        let taken = match self.pipe.write(&bytes[..offered]) {
            Err(error) if error.kind() == WouldBlock => return Some(InputFlow::Blocked),
            // Reading will find the end of a pipe that is broken.
            written => written.unwrap_or(offered),
        };
        rustix::io::read(socket, &mut bytes[..taken]).ok()?;
        buffer.note_use(offered);
        Some(InputFlow::Moved)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum InputFlow {
    Empty,
    Moved,
    Blocked,
}

impl Output {
    fn new() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = socket_pair()?;
        rustix::io::ioctl_fionbio(&theirs, true)?;
        let output = Self {
            socket: ours.into(),
            unsent: VecDeque::new(),
            room: 0,
            has_ended: false,
        };
        Ok((output, theirs))
    }

    fn is_full(&self) -> bool {
        self.unsent.len() > self.room
    }

    /// A pipe that has ended is always ready, so then only the socket is worth waiting for.
    fn is_last_unsent(&self) -> bool {
        self.has_ended && !self.unsent.is_empty()
    }

    /// Returns whether anything happened.
    fn pass(
        &mut self,
        buffer: &mut Buffer,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> bool {
        if !self.unsent.is_empty() {
            let sent = self.send(self.unsent.as_slices().0);
            self.unsent.drain(..sent);
            if self.unsent.is_empty() {
                self.unsent.shrink_to_fit();
            }
            if sent > 0 || self.is_full() {
                return sent > 0;
            }
        }
        match read(&mut buffer.0) {
            Ok(count @ 1..) => {
                let bytes = &buffer.0[..count];
                let sent = if self.unsent.is_empty() {
                    self.send(bytes)
                } else {
                    0
                };
                self.unsent.extend(&bytes[sent..]);
                buffer.note_use(count);
                true
            }
            Err(error) if error.kind() == WouldBlock => false,
            Ok(0) | Err(_) => !std::mem::replace(&mut self.has_ended, true),
        }
    }

    /// What a caller that has gone can't take counts as sent.
    fn send(&self, bytes: &[u8]) -> usize {
        match send(&self.socket, bytes) {
            Err(Errno::AGAIN) => 0,
            sent => sent.unwrap_or(bytes.len()),
        }
    }
}

impl Buffer {
    fn new() -> Self {
        Self(vec![0; *BUFFER.start()].into())
    }

    fn note_use(&mut self, count: usize) {
        if count == self.0.len() && count < *BUFFER.end() {
            // Growing in place could leave an unwiped copy behind.
            self.0 = vec![0; 2 * count].into();
        }
    }
}
