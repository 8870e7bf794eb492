//! Groups of flags that several subcommands share.

pub mod connect;
pub mod options;
pub mod pace;
pub mod retry;
pub mod route;
pub mod targets;
mod terminal;
pub mod units;
