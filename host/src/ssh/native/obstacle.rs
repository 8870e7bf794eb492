//! Why libssh2 did not get in.

use serde::{Deserialize, Serialize};

use crate::{ErrorKind, Failure};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::ssh) enum Obstacle {
    Failed(Failure),
    /// For this reason, only the system's ssh can go on. No host key has been refused.
    NeedsSsh(String),
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Obstacle {
    pub(super) fn at_jump_host(mut self, host: &str) -> Self {
        let (Self::Failed(Failure { message, .. }) | Self::NeedsSsh(message)) = &mut self;
        message.insert_str(0, &format!("at the jump host {host}, "));
        self
    }
}

pub(super) fn broken(error: impl std::fmt::Display) -> Failure {
    let message = format!("the SSH connection failed: {error}; try again, or see `ssh -v`");
    Failure::new(ErrorKind::Connect, message)
}

/// This machine could not supply a thread, a descriptor or memory.
pub(super) fn exhausted(error: impl std::fmt::Display) -> Failure {
    let message = format!("can't set up an SSH connection: {error}; check this process's limits");
    Failure::new(ErrorKind::Connect, message)
}
