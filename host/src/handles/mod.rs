//! What callers hold: hosts, commands, and runs in progress with their streams.

mod canceller;
mod check;
mod child;
mod command;
mod host;
mod install;
mod links;
mod pipeline;
mod receipts;
mod redirect;
mod script;
mod start;
mod streams;
#[cfg(feature = "sync")]
mod trees;
mod writers;

pub use canceller::Canceller;
pub use child::{Child, Control};
pub use command::{Command, UnchangedFile};
pub use host::Host;
pub use install::INSTALLED_SHIM;
pub use pipeline::Pipeline;
pub use receipts::Receipt;
pub use redirect::Redirect;
pub use script::Script;
pub use streams::{ChildOutput, ChildStdin};
