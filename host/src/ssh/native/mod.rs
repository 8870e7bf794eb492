//! SSH in this process, through libssh2.

mod agent;
mod blob;
mod caches;
mod config;
mod connection;
mod connector;
mod delegated;
mod dial;
mod establish;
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
mod resolved;
mod shared;
mod trust;
mod window;
mod wire;

pub(super) use agent::Agent;
pub(crate) use caches::Caches;
pub(super) use connector::Connector;
pub(crate) use delegated::{Delegate, log_in_for};
pub(super) use obstacle::Obstacle;
pub(super) use shared::SharedConnection;
