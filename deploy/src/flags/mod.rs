//! Groups of flags that several subcommands share.

pub mod connect;
pub mod options;
pub mod pace;
pub mod passwords;
pub mod release;
pub mod route;
pub mod sync;
mod terminal;
pub mod units;
