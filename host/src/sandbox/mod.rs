//! Running untrusted code in a locked-down container, for evidence of how it ended.
//!
//! The shim is the container's first process, so the image needs nothing, not even a shell. If no
//! container can be had, the command is not run in any other way.
//!
//! ```no_run
//! use bsup_host::Host;
//! use bsup_host::sandbox::Status;
//!
//! let evidence = Host::local()
//!     .sandbox("python:3.13-slim", "submissions/42")
//!     .task_id("42")
//!     .run(["python", "-m", "unittest"]);
//! if evidence.status() != Status::Pass {
//!     eprintln!("{}", evidence.sentence());
//! }
//! println!("{}", serde_json::to_string(&evidence)?);
//! # Ok::<(), serde_json::Error>(())
//! ```

mod builder;
mod checks;
mod command_line;
mod container;
mod evidence;
mod helper;
mod host;
mod inspection;
mod kernel;
mod limits;
mod record;
mod run;
mod runtime;
mod spec;

pub use builder::Sandbox;
pub use evidence::{Evidence, Status};
pub use limits::Limits;
pub use runtime::Runtime;
