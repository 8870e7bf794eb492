//! The controller's end of a copy of a tree, in either direction.
//!
//! The target's end is the copier, a second static program. The supervisor runs it as it does any
//! command, so a copy has a run's deadline, cancel, receipt and reconnects. Its stdin and stdout
//! carry [`bsup::tree`]'s protocol.

#[cfg_attr(not(feature = "sync"), allow(dead_code))]
mod start;

pub(crate) use start::start_variables;

#[cfg(feature = "sync")]
mod conversation;
#[cfg(feature = "sync")]
mod copy;
#[cfg(feature = "sync")]
mod fetch;
#[cfg(feature = "sync")]
mod greeting;
#[cfg(feature = "sync")]
mod local;
#[cfg(feature = "sync")]
mod probe;
#[cfg(feature = "sync")]
mod push;
#[cfg(feature = "sync")]
mod wording;

#[cfg(feature = "sync")]
pub(crate) use copy::sink_for;
#[cfg(feature = "sync")]
pub(crate) use probe::probe_for;
