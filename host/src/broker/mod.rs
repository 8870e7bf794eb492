//! A background process that keeps connections and shims open between programs.
//!
//! A [`Host`](crate::Host) that is told to [`persist`](crate::Host::persist) borrows an idle shim
//! from the broker, and gives it back when it has finished with it. In between, this process
//! speaks to the shim itself, so a run behaves as it would without a broker.
//!
//! ```no_run
//! use std::time::Duration;
//! use bsup_host::{Host, broker::Broker};
//!
//! let minute = Duration::from_secs(60);
//! let host = Host::ssh("deploy@web01")?.persist(&Broker::default(), 10 * minute);
//! // Only the first program to get here within ten minutes logs in.
//! print!("{}", host.command("uptime", minute).read()?);
//! # Ok::<(), bsup_host::Error>(())
//! ```

mod address;
mod loan;
mod messages;
#[cfg(feature = "ssh2")]
mod server;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::transport::{Digest, Messenger, runtime_folder};
use crate::{ErrorKind, Failure};
pub(crate) use loan::{LentShim, Loan};
use messages::Request;
pub(crate) use messages::{Borrow, ShimNote};
pub use messages::{KeptShim, Status};
#[cfg(feature = "ssh2")]
pub use server::serve;

/// The way to this account's broker, which is started when it is first needed.
///
/// Hosts that share a `Broker`, or its clones, also share unlocked keys and jump hosts there.
#[derive(Clone)]
pub struct Broker {
    command: Arc<[OsString]>,
    pub(crate) reuses: bool,
    /// When it last left a request unanswered. Other hosts then don't wait for it again.
    hung_at: Arc<Mutex<Option<Instant>>>,
    /// While this is open, the broker remembers what our logins have in common.
    #[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
    attendance: Arc<OnceLock<(u64, Option<Messenger>)>>,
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

/// What each of this account's brokers keeps. There is one for each version that has been used.
pub fn status() -> Result<Vec<Status>, Failure> {
    ask_all(&Request::Status)
}

/// Has each of this account's brokers close what it keeps, and returns what that was.
///
/// A broker exits once the calls that are using it have ended. It takes no others.
pub fn stop() -> Result<Vec<Status>, Failure> {
    ask_all(&Request::Stop)
}

/// Asks every broker, though one of them may fail.
fn ask_all(request: &Request) -> Result<Vec<Status>, Failure> {
    let unanswered = |path: &Path, error: io::Error| {
        let message = format!(
            "the broker at {path:?} did not answer: {error}; if its process is stopped, continue or \
             kill it"
        );
        Failure::new(ErrorKind::Connect, message)
    };
    let mut sockets = Vec::new();
    for folder in runtime_folder::all_in_use()? {
        sockets.extend(address::all_sockets(&folder).map_err(|it| unanswered(&folder, it))?);
    }
    let ask = |path: &Path| {
        let answer = address::ask_if_running(path, request);
        answer.map_err(|error| unanswered(path, error)).transpose()
    };
    let answers = Vec::from_iter(sockets.iter().filter_map(|path| ask(path)));
    answers.into_iter().collect()
}

/// Whether the broker has a shim on this route, idle or lent. It may also be told to `forget` the route.
pub(crate) fn knows(route: Digest, forget: bool) -> bool {
    let Ok(folder) = runtime_folder::prepare() else {
        return false;
    };
    let request = Request::Route { route, forget };
    let answer = address::ask_if_running(&address::socket_in(&folder), &request);
    matches!(answer, Ok(Some(true)))
}
