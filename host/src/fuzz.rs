//! Ways in for the fuzz targets in `tests/fuzz`. They are no part of the stable API.

pub use crate::launch::fuzz::{Answer, Exchange, TOKEN};
pub use crate::session::fuzz::{Controller, News};
pub use crate::ssh::fuzz::{known_hosts, ssh_config};
