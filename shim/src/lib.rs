//! The wire format between a controller and the `bsup` supervisor, shared by both ends.
//!
//! To run commands, use the `bsup-host` crate, which embeds the supervisor.
#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "tree")]
extern crate alloc;

mod finished;
mod frame;
mod lanes;
mod message;
#[cfg(feature = "files")]
pub mod platform;
mod receipt;
#[cfg(feature = "files")]
pub mod replace;
mod request;
mod sentinel;
mod tagged;
#[cfg(feature = "tree")]
pub mod tree;

pub use finished::{Doubt, Ending, FileChange, Finished, Names, Step, Stop};
pub use frame::{Decoder, HEADER_LEN, Kind, Piece, Slot, Stream, header};
pub use lanes::{LANE_TAKEN, MAX_LANES, Rotation};
pub use message::{Hello, ToController, ToShim};
pub use receipt::{JobName, Label, Receipt};
pub use request::{Action, Digest, Environment, Field, JobId, Keep, Request, RunId, fields};
pub use sentinel::{Cpu, Nonce, Sentinel, ShimId};
pub use tagged::{Malformed, Reader, Value, Writer};

/// The version of the protocol. Both ends must have the same.
pub const VERSION: u16 = 3;

/// How many runs a connection carries at once.
pub const MAX_RUNS: usize = 128;

/// The longest payload of a frame that carries data.
pub const MAX_DATA: usize = 1 << 20;

/// The longest payload of any other frame.
pub const MAX_CONTROL: usize = 1000;

/// The most that a request's text may take. Linux's own limit for a command line is 6 MiB.
pub const MAX_TEXT: usize = 8 << 20;

/// The longest tail that the shim will keep.
pub const MAX_TAIL: u64 = 1 << 30;

/// The credit that each stream of a run starts with.
pub const WINDOW: u64 = 2 << 20;

/// Whether a stream that had credit up to `credited` is owed more, now that it has been dealt with
/// up to `offset`.
///
/// That is at each quarter of a window, counted from the stream's start. Counted from the last
/// credit, the steps would overshoot, and the fourth would never fit in the window.
pub fn is_credit_due(credited: u64, offset: u64) -> bool {
    const STEP: u64 = WINDOW / 4;
    offset / STEP > credited / STEP
}

/// Credit that each output stream gains when the run ends, so that a slow reader delays no result.
pub const FINAL_CREDIT: u64 = 2 << 20;

/// How much of a stream the target keeps for a controller that is away.
pub const KEPT_OUTPUT: u64 = 16 << 20;

/// The most that a stream's window may grow. All output that is on its way can then still be kept.
pub const MAX_EXTRA_CREDIT: u64 = KEPT_OUTPUT - WINDOW;

/// How long the shim goes on killing before it counts what is left as survivors.
pub const KILL_WAIT: core::time::Duration = core::time::Duration::from_secs(2);

/// How often each end sends something: four times a lease, and at least every 3 s while the shim has
/// runs, so that a silent connection is soon suspected.
pub fn heartbeat_ms(lease_ms: u64, busy: bool) -> u64 {
    (lease_ms / 4).clamp(1, if busy { 3000 } else { u64::MAX })
}
