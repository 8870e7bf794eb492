//! A syslog line for the start and the end of each run of an elevated shim.
//!
//! sudo's own log shows only that the shim was started. No request can turn these lines off.

use bsup::{Action, Ending, Field, Request, Stop};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{CWD, readlinkat_raw};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{geteuid, getpid};

use crate::poll::wait_for;
use crate::request_text::RequestText;
use crate::ring::Ring;
use crate::sys::{Instant, Strings};
use crate::text::Path;

/// A longer record goes on in another line, since many loggers cut lines at 1 or 2 KiB.
const LINE: usize = 900;

/// The end of a run repeats only the start of its words.
const LINES_AT_END: u32 = 1;

/// Lines wait in this much memory for a logger that is behind. Further ones are dropped and counted.
const BACKLOG: usize = 1 << 20;

/// How long an exiting shim waits for such a logger.
const LAST_CHANCE_MS: u64 = 100;

pub struct Audit {
    environment: Strings,
    socket: Option<OwnedFd>,
    /// Lines, each after its length in two bytes.
    waiting: Ring,
    lost: u64,
}

/// One record being written, which may take several lines.
struct Record<'a> {
    audit: &'a mut Audit,
    run: u64,
    line: Path,
    lines_left: u32,
}

impl Audit {
    /// `None` unless sudo or doas started this shim. Each sets its variable whatever its caller says.
    pub fn if_elevated(environment: Strings) -> Option<Self> {
        let audit = Self {
            environment,
            socket: None,
            waiting: Ring::new(BACKLOG),
            lost: 0,
        };
        audit.invoker().is_some().then_some(audit)
    }

    fn invoker(&self) -> Option<&'static [u8]> {
        let by = |name| {
            self.environment
                .value_of(name)
                .map(core::ffi::CStr::to_bytes)
        };
        by(b"SUDO_USER").or_else(|| by(b"DOAS_USER"))
    }

    /// Logs a run's start, or with an ending its end.
    pub fn log(&mut self, request: &Request, text: RequestText, ending: Option<Ending>) {
        let action: &[u8] = match request.action {
            Action::Execute => b" command=",
            Action::Put => b" put=",
            Action::Get => b" get=",
            Action::Follow | Action::Stop | Action::List => return,
        };
        let (invoker, account) = (self.invoker(), self.environment.value_of(b"USER"));
        let lost = core::mem::take(&mut self.lost);
        let lines_left = if ending.is_some() {
            LINES_AT_END
        } else {
            u32::MAX
        };
        let mut record = Record {
            audit: self,
            run: request.ticket,
            line: Path::new(),
            lines_left,
        };
        record.begin_line(if ending.is_some() { b"end" } else { b"start" });
        ending.into_iter().for_each(|ending| record.outcome(ending));
        if lost > 0 {
            record.line.push(b" lines_lost=").push_number(lost);
        }
        record.quoted(b" user=", invoker.unwrap_or_default());
        record.quoted(b" as=", account.unwrap_or_default().to_bytes());
        let uid = request.uid.filter(|_| request.action == Action::Execute);
        record
            .line
            .push(b" uid=")
            .push_number(uid.unwrap_or(geteuid().as_raw()));
        record.quoted(
            b" job=",
            text.first(Field::Job).unwrap_or_default().to_bytes(),
        );
        if let Some(root) = text.first(Field::Root) {
            record.quoted(b" chroot=", root.to_bytes());
        }
        let mut buffer = [core::mem::MaybeUninit::uninit(); 4096];
        let directory = match text
            .first(Field::Directory)
            .or(text.first(Field::PreferredDirectory))
        {
            Some(directory) => directory.to_bytes(),
            None => readlinkat_raw(CWD, c"/proc/self/cwd", &mut buffer)
                .map_or(&[][..], |(path, _)| path),
        };
        record.quoted(b" dir=", directory);
        let words = text.fields().filter(|(field, _)| *field == Field::Argument);
        for (index, (_, word)) in words.enumerate() {
            record.quoted(if index == 0 { action } else { b" " }, word.to_bytes());
            if record.lines_left == 0 {
                break;
            }
        }
        record.end_line();
    }

    fn queue(&mut self, line: &[u8]) {
        let fits = self.waiting.len() + 2 + line.len() <= BACKLOG;
        let queued = fits
            && self
                .waiting
                .push(&(line.len() as u16).to_le_bytes())
                .is_ok();
        self.lost += u64::from(!queued || self.waiting.push(line).is_err());
        self.flush();
    }

    /// The socket to wait on, if lines are waiting for room in it.
    pub fn blocked_socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket
            .as_ref()
            .filter(|_| !self.waiting.is_empty())
            .map(AsFd::as_fd)
    }

    /// Sends what the logger will take now.
    pub fn flush(&mut self) {
        let mut buffer = [0; 2 * LINE];
        while let Some(&[low, high]) = self.waiting.copy_front(&mut buffer[..2]).first_chunk() {
            let len = 2 + usize::from(u16::from_le_bytes([low, high]));
            let line = &self.waiting.copy_front(&mut buffer[..len])[2..];
            // A logger that has restarted has a new socket, so a failure gets a second try.
            match self.send(line).or_else(|_| self.send(line)) {
                Err(Errno::AGAIN) => return,
                sent => self.lost += u64::from(sent.is_err()),
            }
            self.waiting.consume(len);
        }
    }

    fn send(&mut self, line: &[u8]) -> Result<()> {
        let socket = self.socket.take().map_or_else(connect, Ok)?;
        let sent = rustix::net::send(&socket, line, SendFlags::NOSIGNAL).map(drop);
        self.socket = matches!(sent, Ok(()) | Err(Errno::AGAIN)).then_some(socket);
        sent
    }

    pub fn flush_before_exit(&mut self) {
        let give_up = Instant::now().plus_ms(LAST_CHANCE_MS);
        while self
            .blocked_socket()
            .is_some_and(|socket| wait_for(socket, PollFlags::OUT, give_up))
        {
            self.flush();
        }
    }
}

fn connect() -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(c"/dev/log")?).map(|()| socket)
}

impl Record<'_> {
    fn begin_line(&mut self, event: &[u8]) {
        self.line = Path::new();
        // 85 is the facility authpriv at the level notice, which is where sudo logs.
        self.line
            .push(b"<85>bsup[")
            .push_pid(getpid())
            .push(b"]: run=")
            .push_number(self.run);
        self.line.push(b" ").push(event);
    }

    fn end_line(&mut self) {
        if self.lines_left > 0 {
            self.lines_left -= 1;
            self.audit.queue(self.line.as_bytes());
        }
    }

    /// Appends text in quotes. Only printable ASCII comes through, so it can't end a field or a line.
    fn quoted(&mut self, key: &[u8], text: &[u8]) {
        self.make_room(b"", b"");
        self.line.push(key).push(b"\"");
        for &byte in text {
            self.make_room(b"\"", b" \"");
            match byte {
                b'"' | b'\\' => self.line.push(&[b'\\', byte]),
                b' '..=b'~' => self.line.push(&[byte]),
                _ => self.line.push(b"\\x").push_hex(&[byte]),
            };
        }
        self.line.push(b"\"");
    }

    /// Starts another line if this one is full. A quotation is closed and opened again.
    fn make_room(&mut self, close: &[u8], open: &[u8]) {
        if self.line.as_bytes().len() >= LINE {
            self.line.push(close).push(b"...");
            self.end_line();
            self.begin_line(b"continued");
            self.line.push(open);
        }
    }

    fn outcome(&mut self, ending: Ending) {
        let (words, number): (&[u8], Option<u16>) = match ending {
            Ending::Exited(code) => (b"exited code=", Some(code.into())),
            Ending::Signaled(signal) => (b"signaled signal=", Some(signal.into())),
            Ending::Stopped(Stop::Deadline) => (b"timed_out", None),
            Ending::Stopped(Stop::Stdout | Stop::Stderr | Stop::Cpu | Stop::Procs) => {
                (b"over_limit", None)
            }
            Ending::Failed(_, errno) => (b"failed errno=", Some(errno)),
            Ending::Stopped(_) | Ending::Skipped | Ending::Unknown(_) => (b"cancelled", None),
        };
        self.line.push(b" outcome=").push(words);
        number
            .into_iter()
            .for_each(|number| _ = self.line.push_number(number));
    }
}
