//! The limit on each process's CPU time.

use crate::keep::tree::Tree;
use crate::sys::{self, Instant};

/// How often CPU time is read near the limit.
const SAMPLE_MS: u64 = 10;

/// Far from the limit, the next reading is when this many busy threads could have reached it.
const MOST_BUSY_THREADS: u64 = 256;

pub struct CpuLimit {
    limit_ms: u64,
    pub due: Instant,
}

impl CpuLimit {
    pub fn new(limit_ms: u64) -> Self {
        let due = Instant::now().plus_ms(SAMPLE_MS);
        Self { limit_ms, due }
    }

    /// Returns whether a process has passed the limit.
    pub fn check(&mut self, tree: &mut Tree) -> bool {
        let mut most_us = 0;
        tree.walk(&mut |process| most_us = most_us.max(sys::cpu_time_us(process.pid).unwrap_or(0)));
        let Some(left_ms) = self.limit_ms.checked_sub(most_us.div_ceil(1000)) else {
            self.due = Instant::NEVER;
            return true;
        };
        self.due = Instant::now().plus_ms((left_ms / MOST_BUSY_THREADS).max(SAMPLE_MS));
        false
    }
}
