//! Passing our input to the program, and counting what is left when it has ended.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bsup_host::{ChildStdin, Control};

use super::error::{HarnessCode, HarnessError, spawn};
use crate::input;

/// The least time allowed for counting unread input, even when the program has used up its wall time.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

pub struct Feed {
    /// Bytes that we read and the run would no longer take.
    unsent: Arc<AtomicU64>,
    ended: mpsc::Receiver<io::Result<()>>,
}

impl Feed {
    pub fn start(mut program: ChildStdin, control: &Control) -> Result<Self, HarnessError> {
        let (end, ended) = mpsc::channel();
        let unsent = Arc::<AtomicU64>::default();
        let (count, control) = (Arc::clone(&unsent), control.clone());
        spawn(move || {
            let copied = copy(&mut program, &count);
            let complete = copied.is_ok();
            _ = end.send(copied);
            if !complete {
                // Input that was cut short must not look complete.
                control.kill();
                _ = control.wait();
            }
            program.close();
        })?;
        Ok(Self { unsent, ended })
    }

    /// Reads on until our input ends or the time is up, and gives the count. `None` does not wait.
    pub fn unsent(self, wait: Option<Duration>) -> Result<u64, HarnessError> {
        let wait = wait.map_or(Duration::ZERO, |time| time.max(SHORTEST_WAIT));
        match self.ended.recv_timeout(wait) {
            Ok(Err(error)) => Err(HarnessCode::Poll.because(format!(
                "can't read the input: {error}; give it a file, a pipe or /dev/null"
            ))),
            _ => Ok(self.unsent.load(Ordering::Relaxed)),
        }
    }
}

fn copy(program: &mut ChildStdin, unsent: &AtomicU64) -> io::Result<()> {
    let ours = input::lines_of("-".as_ref());
    let mut ours = ours.map_err(|error| io::Error::other(error.to_string()))?;
    io::copy(&mut ours, &mut WriteOrCount { program, unsent }).map(drop)
}

/// Writes to the program, and only counts once the run has ended.
struct WriteOrCount<'a> {
    program: &'a mut ChildStdin,
    unsent: &'a AtomicU64,
}

impl Write for WriteOrCount<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.program.write(bytes).or_else(|_| {
            self.unsent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            Ok(bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
