//! The wire format between a controller and the `bsup` supervisor, shared by both ends.
//!
//! To run commands, use the `bsup-host` crate, which embeds the supervisor.
#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod finished;
mod frame;
mod message;
mod request;
mod sentinel;
mod words;

pub use finished::{Ending, Finished, Names, Step, Stop};
pub use frame::{Decoder, HEADER_LEN, Kind, Piece, Slot, header};
pub use message::{Stream, ToController, ToShim};
pub use request::{Action, Environment, Field, Keep, Request, fields};
pub use sentinel::{Cpu, Nonce, Sentinel};
pub use words::{Malformed, Reader, Words};

/// The version of the protocol. Both ends must have the same.
pub const VERSION: u16 = 1;

/// How many runs a connection carries at once.
pub const MAX_RUNS: usize = 128;

/// The longest payload of a frame that carries data.
pub const MAX_DATA: usize = 1 << 20;

/// The longest payload of any other frame.
pub const MAX_CONTROL: usize = 256;

/// The most that a request's text may take. Linux's own limit for a command line is 6 MiB.
pub const MAX_TEXT: usize = 8 << 20;

/// The longest tail that the shim will keep.
pub const MAX_TAIL: u64 = 1 << 30;

/// The credit that each stream of a run starts with.
pub const WINDOW: u64 = 2 << 20;

/// Credit that each output stream gains when the run ends, so that a slow reader delays no result.
pub const FINAL_CREDIT: u64 = 2 << 20;

/// How long the shim goes on killing before it counts what is left as survivors.
pub const KILL_WAIT: core::time::Duration = core::time::Duration::from_secs(2);

/// Each end sends at least this many frames in each lease.
pub const HEARTBEATS_PER_LEASE: u32 = 4;
