//! `-v`: the library's spans and events, on stderr.
//!
//! A thread that logs may be the one that keeps a connection alive, so it never waits for stderr.
//! Lines go through a bounded queue, and those that don't fit are dropped and counted.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::uptime;

use crate::console::{Console, escape, note};

const MAX_QUEUED_LINES: usize = 4096;

static DROPPED_LINES: AtomicUsize = AtomicUsize::new(0);

/// Lines on their way to the thread that writes them. `None` tells that thread to stop.
type Queue = SyncSender<Option<Vec<u8>>>;

pub struct Trace {
    queue: Queue,
    writer: JoinHandle<()>,
}

impl Trace {
    pub fn start(verbosity: u8) -> Option<Self> {
        let level = match verbosity {
            0 => return None,
            1 => Level::INFO,
            _ => Level::TRACE,
        };
        let (queue, lines) = sync_channel(MAX_QUEUED_LINES);
        let writer = std::thread::Builder::new().spawn(move || write_lines(&lines));
        let writer = (writer.inspect_err(|error| note(&format!("can't trace: {error}")))).ok()?;
        let events = Events(queue.clone());
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_span_events(FmtSpan::CLOSE)
            .with_timer(uptime())
            .with_target(false)
            .with_writer(move || events.clone())
            .init();
        Some(Self { queue, writer })
    }

    /// Waits until the lines that are queued have been written.
    pub fn finish(self) {
        _ = self.queue.send(None);
        _ = self.writer.join();
    }
}

fn write_lines(lines: &Receiver<Option<Vec<u8>>>) {
    let console = Console::stderr();
    while let Ok(Some(line)) = lines.recv() {
        // An event may quote text from a target, so it is escaped.
        _ = console.write(escape::message(&String::from_utf8_lossy(&line)) + "\n");
        if let dropped @ 1.. = DROPPED_LINES.swap(0, Relaxed) {
            note(&format!(
                "{dropped} lines of the trace were dropped, because stderr was read too slowly"
            ));
        }
    }
}

/// The writer that `tracing` is given. Each write is one whole event, and becomes one queued line.
#[derive(Clone)]
struct Events(Queue);

impl Write for Events {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Some(event.into())).is_err() {
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
