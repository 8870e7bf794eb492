//! Reaching a host over SSH, through libssh2 or the system's `ssh`.
//!
//! libssh2 comes with the `ssh2` feature, which is on by default. Without it, the system's `ssh`
//! carries every connection.

mod client;
mod deadline;
mod description;
mod destination;
mod failures;
mod login_slot;
#[cfg(feature = "ssh2")]
mod native;
mod secrets;
mod system;

pub use client::Client;
pub use description::{Description, Transport};
pub use destination::Destination;
pub(crate) use failures::{had_no_verdict, shell_ended};
pub(crate) use login_slot::{LoginSlot, LoginTimes, Opened, Reuse};
#[cfg(feature = "fuzzing")]
pub(crate) use native::fuzz;
#[cfg(feature = "ssh2")]
pub(crate) use native::{Caches, Delegate, log_in_for};
