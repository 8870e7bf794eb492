//! Groups of flags that several subcommands share.

pub mod connect;
mod only;
pub mod options;
pub mod pace;
pub mod release;
pub mod retry;
pub mod route;
pub mod sync;
pub mod targets;
mod terminal;
pub mod units;
