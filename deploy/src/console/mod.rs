//! Our own stdout and stderr, unbuffered: each write is a whole piece that should be seen now.

pub mod bar;
pub mod escape;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anstyle::{AnsiColor, Style};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Console {
    fd: BorrowedFd<'static>,
    terminal: bool,
}

impl Console {
    pub fn stdout() -> Self {
        Self::on(rustix::stdio::stdout())
    }

    pub fn stderr() -> Self {
        Self::on(rustix::stdio::stderr())
    }

    /// A file that stays open until we exit.
    pub fn file(file: File) -> Self {
        let file: &'static File = Box::leak(Box::new(file));
        Self::on(file.as_fd())
    }

    fn on(fd: BorrowedFd<'static>) -> Self {
        Self {
            fd,
            terminal: fd.is_terminal(),
        }
    }

    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write_all(bytes.as_ref()).map_err(Error::output)
    }

    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        if self.terminal && !bytes.is_empty() {
            bar::suspend(|| self.write_directly(bytes))
        } else {
            self.write_directly(bytes)
        }
    }

    /// Whether a short write would return at once.
    pub fn is_writable(&self) -> bool {
        let now = Timespec::default();
        poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], Some(&now)) == Ok(1)
    }

    /// This console for code that wants a [`Write`](io::Write).
    pub fn writer(self) -> impl io::Write {
        Writer(self)
    }

    fn write_directly(&self, mut bytes: &[u8]) -> io::Result<()> {
        crate::pipes::enlarge_for(self.fd, bytes.len());
        while !bytes.is_empty() {
            match rustix::io::write(self.fd, bytes) {
                Ok(written) => bytes = &bytes[written..],
                // Another program that shares the descriptor, such as ssh, made it non-blocking.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// `text` in `colour`, if this is a terminal whose user wants colour.
    pub fn paint(&self, colour: AnsiColor, text: &str) -> String {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        if self.terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb" {
            let style = Style::new().fg_color(Some(colour.into()));
            format!("{style}{text}{style:#}")
        } else {
            text.to_owned()
        }
    }
}

struct Writer(Console);

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Makes every later [`note`] do nothing. An [`Error`] is still announced.
pub fn silence_notes() {
    IS_QUIET.store(true, Relaxed);
}

/// Tells the user something on stderr.
pub fn note(message: &str) {
    if !IS_QUIET.load(Relaxed) {
        say(message);
    }
}

/// Prints `error` on stderr, unless it is only that our reader has gone, and gives its exit code.
pub fn announce(error: Error) -> u8 {
    if !matches!(error, Error::OutputClosed) {
        say(&error.to_string());
    }
    error.exit_code()
}

/// A failed write is ignored, since stderr is where we would report it.
fn say(message: &str) {
    _ = Console::stderr().write(format!("bsupctl: {}\n", escape::message(message)));
}
