//! Everywhere that one host's output goes while the host is at work.

use std::io;

use anstyle::AnsiColor;
use bsup_host::{ErrorKind, Failure, OutputStream, Report};

use super::collected::{Collected, Policies};
use super::lines::Lines;
use super::outdir::HostFiles;
use crate::console::Console;

/// Output is labelled in pieces of this size, which stay in the CPU's cache as they grow.
const PIECE: usize = 64 * 1024;

/// Where output goes, besides any files.
pub enum Sink {
    Nowhere,
    /// To our own streams, as it is.
    Exact,
    /// To our own streams in lines, each stream's under its label.
    Labelled([(String, Lines); 2]),
    Collected(Collected),
}

impl Sink {
    pub fn labelled(host: &str, [stdout, stderr]: [Console; 2]) -> Self {
        let colours = [(stdout, AnsiColor::Cyan), (stderr, AnsiColor::Yellow)];
        Self::Labelled(colours.map(|(console, colour)| {
            let label = console.paint(colour, &format!("{host}:")) + " ";
            (label, Lines::default())
        }))
    }
}

/// What the hosts of one invocation share.
pub struct Screen {
    pub consoles: [Console; 2],
    pub policies: Vec<Policies>,
    /// Whoever read our output has gone.
    pub is_closed: bool,
    scratch: Vec<u8>,
}

impl Screen {
    pub fn new(policies: Vec<Policies>) -> Self {
        Self {
            consoles: [Console::stdout(), Console::stderr()],
            policies,
            is_closed: false,
            scratch: Vec::new(),
        }
    }

    fn write(&mut self, stream: usize, bytes: &[u8]) -> io::Result<()> {
        let written = self.consoles[stream].write_all(bytes);
        let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        self.is_closed |= written.as_ref().is_err_and(is_closed);
        written
    }

    fn write_lines(&mut self, stream: usize, fill: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut lines = std::mem::take(&mut self.scratch);
        fill(&mut lines);
        let written = self.write(stream, &lines);
        lines.clear();
        self.scratch = lines;
        written
    }
}

pub struct HostOutput {
    pub sink: Sink,
    pub files: Option<HostFiles>,
    /// Why some of the output is lost. The work goes on all the same.
    pub loss: Option<String>,
}

impl HostOutput {
    pub fn write(&mut self, stream: OutputStream, bytes: &[u8], screen: &mut Screen) {
        if bytes.is_empty() {
            return;
        }
        let saved = self.files.as_mut().map(|files| files.write(stream, bytes));
        self.note(saved.unwrap_or(Ok(())));
        let shown = match &mut self.sink {
            Sink::Nowhere => Ok(()),
            Sink::Exact => screen.write(stream as usize, bytes),
            Sink::Labelled(streams) => bytes.chunks(PIECE).try_for_each(|piece| {
                let (label, lines) = &mut streams[stream as usize];
                screen.write_lines(stream as usize, |out| lines.feed(label, piece, out))
            }),
            Sink::Collected(collected) => collected.add(stream, bytes, &screen.policies),
        };
        self.note(shown);
    }

    pub fn end_step(&mut self, report: &Report, screen: &mut Screen) {
        // Work that is no command, such as connecting, has its output in its report.
        self.write(OutputStream::Stdout, &report.stdout, screen);
        self.write(OutputStream::Stderr, &report.stderr, screen);
        if let Sink::Collected(collected) = &mut self.sink {
            collected.end_step();
        }
    }

    /// Writes what is left, and makes `report` say if any output was lost.
    pub fn end(&mut self, report: &mut Report, screen: &mut Screen) {
        if let Some(mut files) = self.files.take().filter(|_| report.may_have_run()) {
            self.note(files.replace_old());
        }
        let ended = match &mut self.sink {
            Sink::Nowhere | Sink::Exact => Ok(()),
            Sink::Labelled(streams) => (0..2).try_for_each(|stream| {
                let (label, lines) = &mut streams[stream];
                screen.write_lines(stream, |out| lines.finish(label, out))
            }),
            Sink::Collected(collected) => {
                collected.amend(report);
                Ok(())
            }
        };
        self.note(ended);
        if let Some(loss) = &self.loss {
            let lost = format!("some of its output is lost: {loss}");
            match &mut report.error {
                Some(error) if error.kind != ErrorKind::Output => {
                    error.message += &format!("; {lost}")
                }
                error => {
                    let message = format!("{}: it ran, and {lost}", report.host);
                    *error = Some(Failure::new(ErrorKind::Output, message));
                }
            }
        }
    }

    fn note(&mut self, written: io::Result<()>) {
        if let Err(error) = written {
            self.loss.get_or_insert_with(|| error.to_string());
        }
    }
}
