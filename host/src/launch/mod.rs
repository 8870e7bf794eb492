//! Getting from nothing to a running shim: transport, then sudo, then placement.

mod begin;
mod borrow;
mod caller;
mod complete;
mod elevator;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod launcher;
mod line;
mod local;
mod shims;
mod startup;
mod sudo;

pub(crate) use begin::Begun;
pub(crate) use borrow::note_for_next_controller;
pub(crate) use caller::CallerState;
pub(crate) use launcher::{Attempt, Launched, Launcher, Persistence, Route, ShimSource, cancelled};
pub(crate) use line::{CACHE_FOLDERS, Token, placement};
pub use shims::Shims;
pub(crate) use shims::names;
pub use startup::Connected;
