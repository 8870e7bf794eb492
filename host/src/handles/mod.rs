//! What callers hold: hosts, commands, and runs in progress with their streams.

mod canceller;
pub(crate) mod child;
mod command;
pub(crate) mod host;
mod install;
mod streams;

pub use canceller::Canceller;
pub use child::{Child, Control};
pub use command::Command;
pub use host::Host;
pub use install::INSTALLED_SHIM;
pub use streams::{ChildOutput, ChildStdin};
