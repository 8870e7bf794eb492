//! What to do, as plain data that names no host.
//!
//! The builder, `bsupctl`'s flags and its JSON all produce a [`Request`].
//! [`Host::request`](crate::Host::request) makes a command of one.
//!
//! ```
//! use bsup_host::request::{Program, Request};
//! use bsup_host::{Host, Timeout};
//!
//! let mut program = Program::new(["echo", "hello"]);
//! program.max_procs = Some(4);
//! let saved = serde_json::to_string(&Request::new(program, Timeout::NONE))?;
//!
//! let request: Request = serde_json::from_str(&saved)?;
//! assert_eq!(Host::local().request(request).run()?.stdout, b"hello\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod digest;
mod encoded;
mod files;
mod invalid;
mod job;
mod options;
mod program;
mod receipts;
mod trees;
mod word;

pub use action::{Action, Request};
pub(crate) use digest::shortened;
pub(crate) use encoded::{Encoded, EncodingContext, milliseconds};
pub use files::{Get, Put};
pub(crate) use invalid::invalid;
pub(crate) use job::Label;
pub use job::{Job, JobStep};
pub use options::{
    Capture, Environment, Identity, Leftovers, OnDisconnect, OutputStream, Pty, Timeout,
};
pub(crate) use program::program_setters;
pub use program::{Program, Variable};
pub use receipts::{Follow, List, RunReference};
pub(crate) use trees::START_VARIABLE;
#[cfg(feature = "sync")]
pub(crate) use trees::start_copier;
pub use trees::{Fetch, SyncFolder};
pub use word::Word;
