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
mod handle;
mod loan;
mod messages;
#[cfg(feature = "ssh2")]
mod server;

use std::io;
use std::path::Path;

use crate::transport::{Digest, runtime_folder};
use crate::{ErrorKind, Failure};
pub use handle::Broker;
pub(crate) use loan::{LentShim, Loan};
use messages::Request;
pub(crate) use messages::{Borrow, ShimNote};
pub use messages::{KeptShim, Status};
#[cfg(feature = "ssh2")]
pub use server::serve;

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
