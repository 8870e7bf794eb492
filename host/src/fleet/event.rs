//! What a fleet tells its observer.

use std::ops::Range;

use crate::{OutputStream, Report};

/// Something that happened on the host at `index` in the order given.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum Event<'a> {
    /// The canaries or a wave, with these indexes, are about to start. No host is at work, so the
    /// observer may take its time, and may [halt](super::Fleet::halt) the fleet.
    Stage { hosts: Range<usize> },
    /// Work on `host` is starting. A host that is skipped has only [`Finished`](Self::Finished).
    Started { index: usize, host: &'a str },
    /// Its command wrote `bytes`. Only a [live](super::Fleet::live) fleet has these.
    Output {
        index: usize,
        stream: OutputStream,
        bytes: &'a [u8],
    },
    /// Its `step`, counted from 0, has a result. Later output is the next step's.
    StepEnded {
        index: usize,
        step: usize,
        report: &'a Report,
    },
    /// Its [health check](super::Work::check) begins.
    Checking { index: usize },
    /// Its work has ended. The observer may amend `report`, say if it could not keep the output,
    /// and the amended one is what the rollout and the tally count.
    Ending {
        index: usize,
        report: &'a mut Report,
    },
    /// It is done with. Every host has exactly one of these.
    Finished { index: usize, report: Box<Report> },
}
