//! Run commands within limits that the target enforces.

mod failure;
pub mod ssh;
pub mod targets;
mod transport;

pub use failure::{ErrorKind, Failure};
pub use secrecy::SecretString;
