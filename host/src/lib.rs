//! Run commands within limits that the target enforces: locally, under sudo and over SSH.
//!
//! A [`Host`] places a tiny supervisor on the target and keeps a connection to it. The supervisor
//! owns each command's deadline and its whole process tree, and frames the true result.
//!
//! ```
//! use std::time::Duration;
//! use bsup_host::{Capture, Host, Timeout};
//!
//! let host = Host::local(); // or Host::ssh("deploy@web01")?
//! let report = host
//!     .command("tr", Timeout::after(Duration::from_secs(30)))
//!     .args(["a-z", "A-Z"])
//!     .input("hello")
//!     .stderr(Capture::tail(16 * 1024))
//!     .run()?;
//! assert!(report.ok());
//! assert_eq!(report.stdout, b"HELLO");
//! # Ok::<(), bsup_host::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | run a command and collect its output | [`Command::run`], [`Command::run_async`] |
//! | talk to a command while it runs | [`Command::spawn`], [`Child`] |
//! | send dependent steps in one round trip | [`run_chain`], [`Command::after`] |
//! | copy a file | [`Host::put`], [`Host::get`] |
//! | run untrusted code in a container, for evidence | [`Host::sandbox`] |
//! | write deploy code that can be tested without a host | [`Executor`] |
//!
//! The features `ssh2` and `inventory` are on by default. `tokio` and `test-support` are not.
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod driver;
mod executor;
pub mod fleet;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzz;
mod handles;
mod launch;
mod report;
pub mod request;
pub mod sandbox;
mod session;
pub mod ssh;
pub mod targets;
#[cfg(feature = "templates")]
pub mod template;
mod time;
mod transport;

pub use executor::{CommandOutput, Executor, PartialOutput, RunLimits, RunWithInputError};
#[cfg(feature = "test-support")]
pub use executor::{RecordedCall, RecordingExecutor, ScriptedRun};
pub use fleet::run_chain::{run_chain, run_chain_async, run_job, run_job_async};
pub use handles::{
    Canceller, Child, ChildOutput, ChildStdin, Command, Control, Host, INSTALLED_SHIM, Receipt,
    UnchangedFile,
};
pub use launch::{Connected, Shims};
pub use report::{
    Check, Error, ErrorKind, Failure, FileChange, Limit, Outcome, Remedy, Report, Rollback, When,
};
#[doc(inline)]
pub use request::{
    Capture, Identity, Job, Leftovers, OnDisconnect, OutputStream, Pty, Request, Timeout,
};
pub use secrecy::SecretString;

/// Locks a mutex. No critical section here leaves its data half changed, so poison is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
