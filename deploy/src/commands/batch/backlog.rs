//! A bound on the memory of requests that have been read, and whose results have not been printed.

use std::sync::{Arc, Condvar, Mutex};

use crate::lock::lock;

const MAX_BYTES: usize = 128 << 20;
/// What a request costs beyond its line.
const OVERHEAD_BYTES: usize = 1024;

#[derive(Default)]
pub struct Backlog {
    bytes: Mutex<usize>,
    has_room: Condvar,
}

/// One request's share of the backlog, which it gives back when it is dropped.
pub struct Share(Arc<Backlog>, usize);

impl Backlog {
    /// Waits until the backlog is within its bound, and adds a line of `size` bytes to it.
    pub fn admit(self: &Arc<Self>, size: usize) -> Share {
        let bytes = lock(&self.bytes);
        let waited = self.has_room.wait_while(bytes, |bytes| *bytes > MAX_BYTES);
        *waited.unwrap() += size + OVERHEAD_BYTES;
        Share(Arc::clone(self), size + OVERHEAD_BYTES)
    }
}

impl Share {
    pub fn is_alone(&self) -> bool {
        *lock(&self.0.bytes) == self.1
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut bytes = lock(&self.0.bytes);
        if *bytes > MAX_BYTES {
            self.0.has_room.notify_one();
        }
        *bytes -= self.1;
    }
}
