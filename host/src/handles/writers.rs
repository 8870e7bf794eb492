//! The destinations of a [`Redirect`](super::Redirect).

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::lock::lock;
use crate::report::{Outcome, Report};

/// A longer line is passed on in pieces, so that output with no line breaks can't fill the memory.
const MAX_LINE: usize = 1 << 20;

pub(super) trait Writer: Send {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// The run has ended, with this result.
    fn finish(&mut self, _: &Report) -> io::Result<()> {
        Ok(())
    }
}

/// Flushes each piece, so that it is seen at once.
pub(super) struct SharedWriter(pub(super) Arc<Mutex<dyn Write + Send>>);

impl SharedWriter {
    pub(super) fn new(writer: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(writer)))
    }
}

impl Writer for SharedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut writer = lock(&self.0);
        writer.write_all(bytes)?;
        writer.flush()
    }
}

/// A file that keeps its old content until a command has started.
pub(super) struct LogFile {
    path: PathBuf,
    file: Option<File>,
    must_be_emptied: bool,
}

impl LogFile {
    pub(super) fn open(path: &Path, append: bool) -> io::Result<Self> {
        let mut log = Self {
            path: path.into(),
            file: None,
            must_be_emptied: false,
        };
        // Opening a FIFO waits for its reader, so that is left to the thread that writes.
        if !path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            log.must_be_emptied = log.ready()?.metadata()?.is_file() && !append;
        }
        Ok(log)
    }

    fn ready(&mut self) -> io::Result<&mut File> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        let file = match self.file.take() {
            Some(file) => file,
            None => options.open(&self.path)?,
        };
        if std::mem::take(&mut self.must_be_emptied) {
            file.set_len(0)?;
        }
        Ok(self.file.insert(file))
    }
}

impl Writer for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.ready()?.write_all(bytes)
    }

    fn finish(&mut self, report: &Report) -> io::Result<()> {
        // A get that failed before its first byte has produced nothing to replace the content with.
        if report.may_have_run() && report.outcome != Outcome::Failed {
            self.ready()?;
        }
        Ok(())
    }
}

pub(super) type LineCallback = Arc<Mutex<dyn FnMut(&str) + Send>>;

pub(super) struct Lines {
    each: LineCallback,
    unfinished: Vec<u8>,
}

impl Lines {
    pub(super) fn new(each: LineCallback) -> Self {
        let unfinished = Vec::new();
        Self { each, unfinished }
    }

    fn call(&self, line: &[u8]) {
        lock(&self.each)(&String::from_utf8_lossy(line));
    }
}

impl Writer for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let mut line = std::mem::take(&mut self.unfinished);
            line.extend_from_slice(piece);
            let ended = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
            let mut rest = ended.unwrap_or(&line);
            while rest.len() > MAX_LINE {
                let starts_character = |&at: &usize| rest[at] & 0xc0 != 0x80;
                let cut = (MAX_LINE - 3..=MAX_LINE).rfind(starts_character);
                let (first, others) = rest.split_at(cut.unwrap_or(MAX_LINE));
                self.call(first);
                rest = others;
            }
            let passed_on = match ended {
                Some(_) => {
                    self.call(rest);
                    line.len()
                }
                None => line.len() - rest.len(),
            };
            line.drain(..passed_on);
            self.unfinished = line;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Report) -> io::Result<()> {
        if !self.unfinished.is_empty() {
            self.call(&self.unfinished);
        }
        Ok(())
    }
}
