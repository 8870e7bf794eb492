//! Ways in for the fuzz targets in `tests/fuzz`. They are no part of the stable API.

mod controller;

pub use crate::launch::fuzz::{Answer, Exchange, TOKEN};
pub use crate::ssh::fuzz::{known_hosts, ssh_config};
pub use controller::{Controller, News};
