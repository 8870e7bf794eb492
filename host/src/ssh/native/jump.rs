//! Connections to jump hosts, each shared by many targets.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError::{Disconnected, Timeout};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::link::{Link, broken};
use super::relay::Relay;
use super::wire::Wire;
use crate::ssh::Setback;
use crate::ssh::config::Settings;
use crate::ssh::deadline::Deadline;
use crate::{ErrorKind, Failure, lock};

/// libssh2 opens one channel at a time. A target that has not answered the jump host within this
/// time keeps that connection to itself, and those behind it go on with another.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(in crate::ssh) struct JumpHosts(Mutex<HashMap<String, Arc<JumpHost>>>);

#[derive(Default)]
struct JumpHost {
    /// Held by the target whose turn it is.
    turn: Mutex<Option<(Instant, Setback)>>,
    free: Mutex<Vec<Relay>>,
    /// Connections that wait for a slow target.
    stalled: AtomicUsize,
}

impl JumpHosts {
    /// A wire to `target` through the jump host `name`, to which `log_in` makes a new connection.
    pub(super) fn tunnel(
        &self,
        name: &str,
        target: &Settings,
        deadline: &Deadline,
        log_in: impl Fn() -> Result<Link, Setback>,
    ) -> Result<Wire, Setback> {
        let jump = Arc::clone(lock(&self.0).entry(name.to_owned()).or_default());
        let arrived = Instant::now();
        loop {
            let mut turn = deadline.paused(|| lock(&jump.turn));
            // Those who queued behind a failed login share its failure, and don't repeat it.
            if let Some((_, setback)) = turn.as_ref().filter(|(when, _)| *when > arrived) {
                return Err(setback.clone());
            }
            let reused = lock(&jump.free).pop();
            let fresh = reused.is_none();
            let relay = match reused {
                Some(relay) => relay,
                None => {
                    let link = log_in();
                    let link = link.inspect_err(|why| *turn = Some((Instant::now(), why.clone())));
                    Relay::start(link?).map_err(broken)?
                }
            };
            let (ours, theirs) = UnixStream::pair().map_err(broken)?;
            ours.set_nonblocking(true).map_err(broken)?;
            theirs.set_nonblocking(true).map_err(broken)?;
            let opened = relay.open(&target.host, target.port, theirs.into());

            // Dead hosts come in groups, so once one is known the rest get less time.
            let patience = PATIENCE
                / if jump.stalled.load(Relaxed) > 0 {
                    10
                } else {
                    1
                };
            let mut answer = opened.recv_timeout(patience.min(deadline.left()));
            if matches!(answer, Err(Timeout)) {
                jump.stalled.fetch_add(1, Relaxed);
                drop(turn);
                answer = opened.recv_timeout(deadline.left());
                jump.stalled.fetch_sub(1, Relaxed);
            }
            let (host, port) = (&target.host, target.port);
            let answer = match answer {
                Ok(answer) => answer,
                Err(Timeout) => return Err(deadline.missed("the jump host to reach it").into()),
                Err(Disconnected) if fresh => return Err(broken("the jump host hung up").into()),
                // The connection had closed since its last use.
                Err(Disconnected) => continue,
            };
            lock(&jump.free).push(relay);
            return match answer {
                Ok(()) => Ok(Wire::socket(ours.into(), false)),
                Err(error) => {
                    let message = format!(
                        "the jump host can't reach {host} port {port}: {}; check the address, and \
                         the jump host's AllowTcpForwarding",
                        error.message()
                    );
                    Err(Failure::new(ErrorKind::Connect, message).into())
                }
            };
        }
    }
}
