//! How much of a run's input has been taken, for a display of progress.

use std::sync::Arc;

use super::handle::RunHandle;
use super::run::{Run, Stage};

/// It keeps the run's state, and not its connection.
pub(crate) struct InputGauge(Arc<Run>);

pub(crate) struct InputReading {
    pub(crate) taken: u64,
    /// The whole length, or zero where that is not known beforehand.
    pub(crate) len: u64,
    pub(crate) has_ended: bool,
}

impl InputGauge {
    pub(crate) fn new(handle: &RunHandle) -> Self {
        Self(Arc::clone(&handle.run))
    }

    pub(crate) fn read(&self) -> InputReading {
        let state = self.0.state();
        InputReading {
            taken: state.input.offered,
            len: state.input.known_len,
            has_ended: state.stage >= Stage::Reported,
        }
    }
}
