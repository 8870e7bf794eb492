//! Refusing a request before anything runs.

use crate::report::{ErrorKind, Failure};

/// The failure of a request that can't be run as written.
pub(crate) fn invalid(reason: impl Into<String>) -> Failure {
    Failure::new(ErrorKind::InvalidRequest, reason)
}
