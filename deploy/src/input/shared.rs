//! One stream that several runs each read from its start, at their own pace.
//!
//! The source is read only when a run wants more than has arrived, and on a thread of its own, so
//! a source that stays idle holds nobody up. Bytes are kept until no run can need them.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::lock::lock;
use crate::spool::Spool;

/// Once every run has begun, the fastest waits when it is this far ahead of the slowest.
const MAX_LEAD: u64 = 256 << 20;

type Opener = Box<dyn FnOnce() -> io::Result<Box<dyn Read>> + Send>;

pub struct SharedStream {
    state: Mutex<StreamState>,
    /// The stream has grown or ended, or a reader was released.
    arrived: Condvar,
    /// The source's thread may have a reason to read.
    wanted: Condvar,
}

#[derive(Default)]
struct StreamState {
    /// Opens the source. It is called when a reader first wants bytes.
    unopened: Option<Opener>,
    spool: Spool,
    end: Option<Result<(), String>>,
    more_is_wanted: bool,
    /// How many readers have yet to be made. `None` keeps the whole stream for any number.
    readers_to_come: Option<usize>,
    readers: HashMap<u64, ReaderPosition>,
    readers_made: u64,
}

struct ReaderPosition {
    host: String,
    offset: u64,
}

impl StreamState {
    /// The offset of the slowest reader, unless one has yet to be made.
    fn slowest(&self) -> Option<u64> {
        let offsets = self.readers.values().map(|place| place.offset);
        (self.readers_to_come == Some(0)).then(|| offsets.min().unwrap_or(self.spool.len()))
    }

    fn should_read(&self) -> bool {
        let too_far_ahead = |slowest| self.spool.len() - slowest >= MAX_LEAD;
        self.more_is_wanted && !self.slowest().is_some_and(too_far_ahead)
    }
}

impl SharedStream {
    /// `readers` is how many there will be, if each reads independently of the others. The steps of
    /// one host don't: a later one is never waited for, since it can't start until the earlier ends.
    pub fn new(
        open: impl FnOnce() -> io::Result<Box<dyn Read>> + Send + 'static,
        readers: Option<usize>,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(StreamState {
                unopened: Some(Box::new(open)),
                readers_to_come: readers,
                ..StreamState::default()
            }),
            arrived: Condvar::new(),
            wanted: Condvar::new(),
        })
    }

    pub fn reader(self: &Arc<Self>, host: &str) -> SharedStreamReader {
        let mut state = lock(&self.state);
        state.readers_to_come = state.readers_to_come.map(|count| count.saturating_sub(1));
        state.readers_made += 1;
        let (id, host) = (state.readers_made, host.into());
        state.readers.insert(id, ReaderPosition { host, offset: 0 });
        let stream = Arc::clone(self);
        SharedStreamReader { stream, id }
    }

    /// Fails the readers of a host whose work is over, so that no thread is left waiting for it.
    pub fn release(&self, host: &str) {
        let mut state = lock(&self.state);
        state.readers.retain(|_, place| place.host != host);
        self.catch_up(&mut state);
        self.arrived.notify_all();
    }

    pub fn has_failed(&self) -> bool {
        matches!(lock(&self.state).end, Some(Err(_)))
    }

    /// Frees the bytes that every reader has passed, and wakes the source's thread in case it was
    /// waiting for that.
    fn catch_up(&self, state: &mut StreamState) {
        if let Some(slowest) = state.slowest() {
            state.spool.discard_before(slowest);
        }
        if state.more_is_wanted {
            self.wanted.notify_one();
        }
    }

    fn ask_for_more(self: &Arc<Self>, state: &mut StreamState) {
        state.more_is_wanted = true;
        self.wanted.notify_one();
        let Some(open) = state.unopened.take() else {
            return;
        };
        let stream = Arc::clone(self);
        let spawned = std::thread::Builder::new().spawn(move || {
            let end = open().and_then(|source| stream.fill_from(source));
            lock(&stream.state).end = Some(end.map_err(|error| error.to_string()));
            stream.arrived.notify_all();
        });
        state.end = spawned.err().map(|error| Err(error.to_string()));
    }

    fn fill_from(&self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; 256 << 10];
        loop {
            drop((self.wanted).wait_while(lock(&self.state), |state| !state.should_read()));
            let count = match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read?,
            };
            self.keep(&buffer[..count])?;
        }
    }

    /// Appends `bytes`. If the spool is full, this waits for slower readers to free some of it, and
    /// fails if there are none.
    fn keep(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = lock(&self.state);
        let start = state.spool.len();
        loop {
            let kept = (state.spool.len() - start) as usize;
            let appended = state.spool.append(&bytes[kept..]);
            self.arrived.notify_all();
            match appended {
                Ok(()) => break,
                Err(_) if state.slowest().is_some_and(|it| it < state.spool.len()) => {
                    state = (self.wanted.wait(state)).unwrap_or_else(PoisonError::into_inner);
                }
                Err(error) => return Err(error),
            }
        }
        state.more_is_wanted = false;
        Ok(())
    }
}

/// One run's place in the stream.
pub struct SharedStreamReader {
    stream: Arc<SharedStream>,
    id: u64,
}

impl Read for SharedStreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut guard = lock(&self.stream.state);
        loop {
            let state = &mut *guard;
            let place = state.readers.get_mut(&self.id);
            let place = place.ok_or_else(|| io::Error::other("the run is over"))?;
            let offset = &mut place.offset;
            if *offset < state.spool.len() {
                let count = state.spool.read_at(buffer, *offset)?;
                *offset += count as u64;
                self.stream.catch_up(state);
                return Ok(count);
            }
            self.stream.ask_for_more(state);
            if let Some(end) = state.end.clone() {
                return end.map(|()| 0).map_err(io::Error::other);
            }
            let woken = self.stream.arrived.wait(guard);
            guard = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for SharedStreamReader {
    fn drop(&mut self) {
        let mut state = lock(&self.stream.state);
        state.readers.remove(&self.id);
        self.stream.catch_up(&mut state);
    }
}
