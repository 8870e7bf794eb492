//! What a caller holds of its broker.

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::report::Failure;
use crate::transport::{Messenger, runtime_folder};

/// The way to this account's broker, which is started when it is first needed.
///
/// Hosts that share a `Broker`, or its clones, also share unlocked keys and jump hosts there.
#[derive(Clone)]
#[must_use]
pub struct Broker {
    pub(super) command: Arc<[OsString]>,
    pub(crate) reuses: bool,
    /// When it last left a request unanswered. Other hosts then don't wait for it again.
    pub(super) hung_at: Arc<Mutex<Option<Instant>>>,
    /// While this is open, the broker remembers what our logins have in common.
    #[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
    pub(super) attendance: Arc<OnceLock<(u64, Option<Messenger>)>>,
}

/// One that is started as `bsupctl --be-the-broker`, with the `bsupctl` on `PATH`.
impl Default for Broker {
    fn default() -> Self {
        Self::started_by("bsupctl", ["--be-the-broker"])
    }
}

impl Broker {
    /// One that is started by this command, which must call this version's `broker::serve`.
    pub fn started_by(
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(|word| word.as_ref().into());
        Self {
            command: [program.as_ref().into()]
                .into_iter()
                .chain(arguments)
                .collect(),
            reuses: true,
            hung_at: Arc::default(),
            attendance: Arc::default(),
        }
    }

    /// Has every host log in anew, as a test of the login needs. What it opens is still kept.
    pub fn without_reuse(self) -> Self {
        Self {
            reuses: false,
            ..self
        }
    }

    /// Fails if there is no safe place for the broker's socket. A host that can't have a broker only
    /// logs a warning, and connects by itself.
    pub fn check(&self) -> Result<(), Failure> {
        runtime_folder::prepare().map(drop)
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Broker").field(&self.command).finish()
    }
}
