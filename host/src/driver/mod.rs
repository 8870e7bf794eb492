//! All of the library's I/O: what carries runs to a shim, and their results back.
//!
//! - A `Run` is the state that a caller's handles share with the connection.
//! - `submit` takes a run through all that comes before its request: its turn in a chain, any
//!   look-up, and its files. Files are read and written on threads of their own.
//! - A [`Link`] is one identity's queue of runs, and the task that keeps its connection.
//! - A `Connection` moves bytes between a pipe, a session and the runs.
//!
//! Locks are taken in this order: a link's connection, its queue, a run. Nobody is woken until all
//! are released.

mod admitted;
mod at_exit;
mod connection;
mod file_failure;
mod handle;
mod lanes;
mod link;
mod lookup;
mod progress;
mod queue;
mod reconnect;
mod run;
mod saved_file;
mod settings;
mod sink;
mod source;
mod streams;
mod submit;
mod tasks;
mod verdict;

#[cfg(feature = "sync")]
pub(crate) use file_failure::FileCopy;
pub(crate) use handle::{RunHandle, WeakRunHandle};
pub(crate) use link::Link;
pub(crate) use lookup::{Lookup, OWNER as OWNER_SCRIPT};
#[cfg(feature = "sync")]
pub(crate) use progress::Counter;
pub use progress::{Amount, Progress};
pub(crate) use run::Origin;
pub(crate) use saved_file::SavedFile;
pub(crate) use settings::HostSettings;
pub(crate) use sink::{Ending, OpenSink, Sink};
pub(crate) use source::{FileVersion, InputSource};
#[cfg(feature = "sync")]
pub(crate) use source::{LargeContent, LargeSource};
pub(crate) use streams::Reading;
pub(crate) use submit::{Predecessor, Submission};
#[cfg(feature = "sync")]
pub(crate) use submit::{Probe, Question};
pub(crate) use verdict::{AFTER_FAILURE, receipt_report, time_of};
