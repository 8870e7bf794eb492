//! What callers hold: hosts, commands, and runs in progress with their streams.

mod canceller;
mod child;
mod command;
mod host;
mod install;
mod links;
mod receipts;
mod start;
mod streams;

pub use canceller::Canceller;
pub use child::{Child, Control};
pub use command::{Command, UnchangedFile};
pub use host::Host;
pub use install::INSTALLED_SHIM;
pub use receipts::Receipt;
pub use streams::{ChildOutput, ChildStdin};
