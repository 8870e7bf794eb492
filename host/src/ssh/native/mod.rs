//! SSH in this process, through libssh2.

mod agent;
mod blob;
mod config;
mod connection;
mod connector;
mod dial;
mod ffi;
mod files;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod handshake;
mod jump;
mod kerberos;
mod key_file;
mod keyring;
mod lessons;
mod login;
mod meter;
mod obstacle;
mod pattern;
mod pipe;
mod recent;
mod relay;
mod trust;
mod wire;

pub(super) use connector::{Caches, Connector};
pub(super) use obstacle::Obstacle;
