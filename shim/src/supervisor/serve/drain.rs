//! The time that descendants have left to hold the output of a command that has ended.

use super::output::Output;
use crate::sys::Instant;

#[derive(Clone, Copy)]
pub struct Drain {
    left_us: u64,
    /// When the clock was last read, unless it is paused.
    running_since: Option<Instant>,
}

impl Drain {
    pub fn new(milliseconds: u64) -> Self {
        Self {
            left_us: milliseconds.saturating_mul(1000),
            running_since: None,
        }
    }

    /// Runs the clock, which stands still while a slow reader holds the output up.
    pub fn is_over(&mut self, outputs: &[Output]) -> bool {
        let now = Instant::now();
        let spent = self.running_since.map_or(0, |since| now.us_since(since));
        self.left_us = self.left_us.saturating_sub(spent);
        self.running_since = (!outputs.iter().any(Output::is_stalled)).then_some(now);
        self.left_us == 0 || outputs.iter().all(Output::is_released)
    }

    pub fn ends_at(self) -> Option<Instant> {
        Some(self.running_since?.plus_us(self.left_us))
    }
}
