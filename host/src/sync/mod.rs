//! The controller's end of a copy of a tree, in either direction.
//!
//! The target's end is the copier, a second static program. The supervisor runs it as it does any
//! command, so a copy has a run's deadline, cancel, receipt and reconnects. Its stdin and stdout
//! carry [`bsup::tree`]'s protocol.

mod commands;
mod conversation;
mod fetch;
mod local;
mod placement;
mod progress;
mod push;
mod wording;

pub(crate) use conversation::sink_for;
pub(crate) use local::{SharedListing, open_source};
pub(crate) use placement::{START_VARIABLE, start_variables};
pub(crate) use progress::Counter;
pub use progress::{Amount, Progress};
