//! Connections to jump hosts, each shared by many targets.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError::{Disconnected, Timeout};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::obstacle::{Obstacle, broken, exhausted};
use super::relay::Relay;
use super::wire::Wire;
use crate::ssh::deadline::Deadline;
use crate::ssh::native::config::HostConfig;
use crate::{ErrorKind, Failure, lock};

/// libssh2 opens one channel at a time. A target that has not answered the jump host within this
/// time keeps that connection to itself, and those behind it go on with another.
const PATIENCE: Duration = Duration::from_secs(1);

/// How long a jump host's refusal also answers for the targets that come later.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct JumpHosts(Mutex<HashMap<String, Arc<JumpHost>>>);

#[derive(Default)]
struct JumpHost {
    /// The latest failed login. The lock is held by the target whose turn it is.
    turn: Mutex<Option<(Instant, Obstacle)>>,
    free: Mutex<Vec<Relay>>,
    /// Connections that wait for a slow target.
    stalled: AtomicUsize,
}

impl JumpHosts {
    /// A wire to `target` through the jump host `name`, to which `log_in` makes a new connection.
    pub(super) fn tunnel(
        &self,
        name: &str,
        target: &HostConfig,
        deadline: &Deadline,
        log_in: impl Fn() -> Result<Connection, Obstacle>,
    ) -> Result<Wire, Obstacle> {
        let jump = Arc::clone(lock(&self.0).entry(name.to_owned()).or_default());
        let arrived = Instant::now();
        loop {
            let mut turn = deadline.paused(|| lock(&jump.turn));
            // Those who queued behind a failed login share its failure, and don't repeat it.
            if let Some((when, obstacle)) = &*turn
                && (*when > arrived || is_refusal(obstacle) && when.elapsed() < REFUSAL_LIFETIME)
            {
                return Err(obstacle.clone());
            }
            let reused = lock(&jump.free).pop();
            let fresh = reused.is_none();
            let relay = match reused {
                Some(relay) => relay,
                None => {
                    let connection = log_in();
                    let connection =
                        connection.inspect_err(|why| *turn = Some((Instant::now(), why.clone())));
                    Relay::start(connection?).map_err(exhausted)?
                }
            };
            let (ours, theirs) = UnixStream::pair().map_err(exhausted)?;
            ours.set_nonblocking(true).map_err(broken)?;
            theirs.set_nonblocking(true).map_err(broken)?;
            let opened = relay.open(&target.host, target.port, theirs.into(), !fresh);
            let asked = Instant::now();

            // Dead hosts come in groups, so once one is known the rest get less time.
            let patience = match jump.stalled.load(Relaxed) {
                0 => PATIENCE,
                _ => PATIENCE / 10,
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
                // The connection has closed or gone silent, and so have the others of its age.
                Err(Disconnected) => {
                    lock(&jump.free).retain(|other| other.started > asked);
                    continue;
                }
            };
            lock(&jump.free).push(relay);
            return match answer {
                Ok(()) => Ok(Wire::socket(ours.into(), false)),
                Err(error) => {
                    let (kind, advice) = match error.message().contains("administratively") {
                        true => (
                            ErrorKind::Login,
                            "check its AllowTcpForwarding and PermitOpen",
                        ),
                        false => (
                            ErrorKind::Connect,
                            "check the address, and that the host is up",
                        ),
                    };
                    let why = error.message();
                    let message =
                        format!("the jump host can't reach {host} port {port}: {why}; {advice}");
                    Err(Failure::new(kind, message).into())
                }
            };
        }
    }
}

fn is_refusal(obstacle: &Obstacle) -> bool {
    matches!(obstacle, Obstacle::Failed(failure) if failure.kind == ErrorKind::Login)
}
