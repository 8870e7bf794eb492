//! Printing lines of JSON in order, without ever waiting for their reader.
//!
//! A short line that stdout can take now is written at once. Any other goes to a thread.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::collected::Collected;
use crate::console::Console;
use crate::error::{Error, Result};
use crate::lock::lock;

/// A pipe that is writable has room for this much.
const SHORT_BYTES: usize = 4096;

/// A line up to this size takes one write, so that programs can append to one file together.
const BUFFER_BYTES: usize = 1 << 20;

/// Where a line is written. JSON comes in tiny pieces, which only a known type can take quickly.
pub type LineBuffer<'a> = BufWriter<&'a mut dyn Write>;

type PrintJob = Box<dyn FnOnce() + Send>;

pub struct Printer {
    shared: Arc<PrinterState>,
    /// It is started when a line first has to wait.
    thread: Option<(Sender<PrintJob>, JoinHandle<()>)>,
}

struct PrinterState {
    console: Console,
    waiting: AtomicUsize,
    on_error: Box<dyn Fn(&Error) + Send + Sync>,
    first_error: Mutex<Option<Error>>,
}

impl Printer {
    /// `on_error` hears of each line that could not be written, before its hold is dropped.
    pub fn new(console: Console, on_error: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        let shared = Arc::new(PrinterState {
            console,
            waiting: AtomicUsize::new(0),
            on_error: Box::new(on_error),
            first_error: Mutex::default(),
        });
        let thread = None;
        Self { shared, thread }
    }

    /// Prints the line that `write` makes of `output`, and a newline.
    ///
    /// `hold` is kept until then. It should keep new work from starting, which bounds the queue.
    pub fn print(
        &mut self,
        output: Collected,
        write: impl Fn(&Collected, &mut LineBuffer) -> io::Result<()> + Send + 'static,
        hold: impl Send + 'static,
    ) {
        let is_short = output
            .streams
            .iter()
            .all(|it| it.len() < SHORT_BYTES as u64);
        let write_line = move |to: &mut dyn Write, capacity| {
            let mut out = BufWriter::with_capacity(capacity, to);
            let written = write(&output, &mut out).and_then(|()| out.write_all(b"\n"));
            let written = written.and_then(|()| out.flush());
            // After a failure, dropping the writer would send some of its bytes a second time.
            drop(out.into_parts());
            written
        };
        let shared = &self.shared;
        if is_short && shared.waiting.load(SeqCst) == 0 && shared.console.is_writable() {
            let mut line = io::Cursor::new([0; SHORT_BYTES]);
            if write_line(&mut line, SHORT_BYTES).is_ok() {
                let line = &line.get_ref()[..line.position() as usize];
                return shared.note(shared.console.write_all(line));
            }
        }
        let shared = Arc::clone(shared);
        shared.waiting.fetch_add(1, SeqCst);
        self.later(Box::new(move || {
            shared.note(write_line(&mut shared.console.writer(), BUFFER_BYTES));
            shared.waiting.fetch_sub(1, SeqCst);
            drop(hold);
        }));
    }

    fn later(&mut self, job: PrintJob) {
        if self.thread.is_none() {
            let (queue, jobs) = channel::<PrintJob>();
            let thread = std::thread::Builder::new().spawn(|| jobs.into_iter().for_each(|it| it()));
            self.thread = thread.ok().map(|thread| (queue, thread));
        }
        match &self.thread {
            // Sending fails only if the thread has panicked, which `finish` passes on.
            Some((queue, _)) => _ = queue.send(job),
            None => job(),
        }
    }

    /// Waits until every line has been printed, and returns the first error.
    pub fn finish(&mut self) -> Result<()> {
        if let Some((queue, thread)) = self.thread.take() {
            drop(queue);
            (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        lock(&self.shared.first_error).take().map_or(Ok(()), Err)
    }
}

impl PrinterState {
    fn note(&self, written: io::Result<()>) {
        if let Err(error) = written.map_err(Error::output) {
            (self.on_error)(&error);
            lock(&self.first_error).get_or_insert(error);
        }
    }
}
