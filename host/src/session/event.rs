//! What a session says about its runs.

use bsup::{Finished, ShimId, Stream};

/// Tells one run from all others of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

/// Something that has happened to a run.
#[derive(Debug, PartialEq)]
pub(crate) enum Event<'a> {
    /// It started at this many milliseconds since 1970.
    Started(u64),
    /// It is detached, and the target has all that it needs.
    Held {
        unrecorded: bool,
    },
    Output(Stream, &'a [u8]),
    /// This many bytes of a stream were not kept for us.
    Skipped {
        stream: Stream,
        count: u64,
        /// They may have been written before we first asked.
        at_first: bool,
    },
    /// Its last event.
    Finished(Finished),
    /// No result came by its deadline and grace. Nobody waits for it any longer.
    Overdue(Delivery),
}

/// How far a request is known to have gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delivery {
    NeverLeft,
    /// It may have reached this shim, or a later one.
    MayHaveReached(ShimId),
}
