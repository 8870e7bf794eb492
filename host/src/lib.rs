//! Run commands within limits that the target enforces: locally, under sudo and over SSH.
//!
//! A [`Host`] places a tiny supervisor on the target and keeps a connection to it. The supervisor
//! owns each command's deadline and its whole process tree, and frames the true result.
//!
//! ```
//! use std::time::Duration;
//! use bsup_host::Host;
//!
//! let host = Host::local(); // or Host::ssh("deploy@web01")?
//! let minute = Duration::from_secs(60);
//! assert_eq!(host.command("tr", minute).args(["a-z", "A-Z"]).input("hi").read()?, "HI");
//! host.command("test", minute).args(["-d", "/"]).run()?.success()?;
//! # Ok::<(), bsup_host::Error>(())
//! ```
//!
//! # Coming from std, tokio or duct
//!
//! | std and tokio | duct | Here |
//! |---|---|---|
//! | `Command::new(p)` | `cmd!(p)` | [`host.command(p, timeout)`](Host::command): a `Duration`, or [`Timeout::NONE`] |
//! | `output()` | `unchecked().stdout_capture().run()` | [`run()`](Command::run): any exit code is `Ok` |
//! | `status.success()` | `run()?` | [`run()?.success()?`](Report::success) |
//! | `String::from_utf8(output.stdout)` | `read()` | [`read()`](Command::read), which keeps a final newline |
//! | `status()`, `Stdio::inherit()` | the default | [`stdout_to(Redirect::inherit())`](Redirect::inherit): the default is to collect |
//! | `Stdio::null()` | `stdout_null()` | [`stdout_to(Redirect::null())`](Redirect::null) |
//! | `stdout(File)` | `stdout_path(p)` | [`Redirect::file`], or [`save_as`](Command::save_as) for all or nothing |
//! | | `stderr_to_stdout()` | [`merge_stderr(true)`](Command::merge_stderr) |
//! | `stdin(File)` | `stdin_bytes`, `stdin_path` | [`input`](Command::input), [`input_file`](Command::input_file): the default is none |
//! | `Stdio::piped()` and `spawn()` | `reader()` | [`spawn()`](Command::spawn) |
//! | `BufReader::lines()` | | the same on [`ChildOutput`], or [`Redirect::lines`] with a tail |
//! | `drop(child.stdin)` | | [`stdin.close()`](ChildStdin::close): a drop after a write cancels the run |
//! | `wait_with_output()` | `into_output()` | [`wait_with_output()`](Child::wait_with_output) |
//! | `stdin(a.stdout)` | `a.pipe(b)` | [`a.pipe(&b)`](Command::pipe), across hosts too |
//! | `kill()`, of one process | `kill()` | [`kill()`](Child::kill) and [`cancel()`](Child::cancel), of the whole tree; [`signal`](Child::signal) |
//! | `kill_on_drop(true)` | | always |
//! | the caller's whole environment | the same | on this machine an [allow-list](Command::env_basic), unless [`env_inherit`](Command::env_inherit) |
//! | `output().await` | | each method that waits has an `_async` form, for any runtime |
//!
//! # Beyond those
//!
//! | To | Use |
//! |---|---|
//! | run as root or another account | [`Command::identity`] |
//! | send dependent steps in one round trip | [`run_chain`], [`Command::after`] |
//! | copy a file | [`Host::put`], [`Host::get`] |
//! | copy folders, or many files | [`Host::sync`], [`Host::fetch`] |
//! | run once only, or come back to a run | [`Job`], [`Command::detach`], [`Host::receipts`] |
//! | keep connections open between programs | [`Host::persist`], [`broker`] |
//! | run on many hosts | [`fleet`], [`targets`] |
//! | run untrusted code in a container, for evidence | [`Host::sandbox`] |
//! | write deploy code that can be tested without a host | [`Executor`] |
//!
//! The features `ssh2`, `inventory`, `sync` and `templates` are on by default. `tokio` and
//! `test-support` are not.
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod broker;
mod driver;
mod executor;
pub mod fleet;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzz;
mod handles;
mod launch;
mod lock;
mod platform;
mod report;
pub mod request;
pub mod sandbox;
mod session;
pub mod ssh;
mod sync;
pub mod targets;
#[cfg(feature = "templates")]
pub mod template;
mod time;
mod transport;
mod wait;

pub use driver::{Amount, Progress};
pub use executor::{CommandOutput, Executor, PartialOutput, RunLimits, RunWithInputError};
#[cfg(feature = "test-support")]
pub use executor::{RecordedCall, RecordingExecutor, ScriptedRun};
pub use fleet::run_chain::{run_chain, run_chain_async, run_job, run_job_async};
pub use handles::{
    Canceller, Child, ChildOutput, ChildStdin, Command, Control, Host, INSTALLED_SHIM, Pipeline,
    Receipt, Redirect, Script, UnchangedFile,
};
pub use launch::{Connected, Shims};
pub use report::{
    Changes, Check, Error, ErrorKind, Failure, FileChange, Limit, Outcome, Remedy, Report,
    Rollback, Signal, Success, When,
};
#[doc(inline)]
pub use request::{
    Capture, Identity, Job, Leftovers, OnDisconnect, OutputStream, Pty, Request, Timeout,
};
pub use secrecy::SecretString;

use lock::lock;
