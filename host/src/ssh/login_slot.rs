//! A host's latest login, which its other identities join in place of logging in again.

#[cfg(feature = "ssh2")]
use std::sync::Weak;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::deadline::{Deadline, Pause};
#[cfg(feature = "ssh2")]
use super::native::SharedConnection;
use super::system::Master;
use crate::lock::lock;
use crate::transport::Pipe;
use crate::{ErrorKind, Failure};

/// The least time that a login gets to show that it still works.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// Those who want a login take turns here, so that the second finds the first one's.
pub(crate) struct LoginSlot {
    /// It is taken out for the length of a turn.
    latest: Mutex<Option<LatestLogin>>,
    turn_ended: Condvar,
}

/// Which login a new pipe may join: the one in `slot`, unless it was made before `oldest`.
#[derive(Clone, Copy)]
pub(crate) struct Reuse<'a> {
    pub(crate) slot: &'a LoginSlot,
    pub(crate) oldest: SystemTime,
    /// Whether there may be a new login, if that one can't be joined.
    pub(crate) may_log_in: bool,
}

/// These are by the wall clock, which goes on while this machine sleeps.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LoginTimes {
    pub(crate) at: SystemTime,
    pub(crate) took: Duration,
    /// The server's quickest answer. It is zero where the pipe can't be [widened](Pipe::widen).
    pub(crate) round_trip: Duration,
}

/// A command's streams, and the login that carries them.
pub(crate) struct Opened {
    pub(crate) pipe: Box<dyn Pipe>,
    pub(crate) login: LoginTimes,
}

/// Only its pipes keep a login open.
pub(super) struct LatestLogin {
    pub(super) times: LoginTimes,
    #[cfg(feature = "ssh2")]
    pub(super) connection: Weak<SharedConnection>,
    pub(super) master: Option<Master>,
}

pub(super) struct Turn<'a> {
    pub(super) latest: LatestLogin,
    /// `None` for one who gave up waiting, and shares no login.
    slot: Option<&'a LoginSlot>,
}

impl Default for LoginSlot {
    fn default() -> Self {
        Self {
            latest: Some(LatestLogin::none()).into(),
            turn_ended: Condvar::new(),
        }
    }
}

impl<'a> Reuse<'a> {
    pub(super) fn allow_new_login(self) -> Result<(), Failure> {
        let refusal = || Failure::new(ErrorKind::Connect, "the login has no channel to spare");
        self.may_log_in.then_some(()).ok_or_else(refusal)
    }

    /// Waits for any login that is under way, but no longer than one of our own could take.
    pub(super) fn take_turn(self, deadline: &Deadline) -> Turn<'a> {
        let (slot, patience) = (self.slot, deadline.left());
        let is_taken = |latest: &mut Option<_>| latest.is_none();
        let wait = || (slot.turn_ended).wait_timeout_while(lock(&slot.latest), patience, is_taken);
        let waited = deadline
            .paused(wait)
            .unwrap_or_else(PoisonError::into_inner);
        let latest = { waited }.0.take();
        Turn {
            slot: latest.is_some().then_some(slot),
            latest: (latest.filter(|it| it.times.at >= self.oldest))
                .unwrap_or_else(LatestLogin::none),
        }
    }
}

impl LoginTimes {
    /// A login that has just succeeded.
    pub(crate) fn now(took: Duration) -> Self {
        Self {
            at: SystemTime::now(),
            took,
            round_trip: Duration::ZERO,
        }
    }
}

#[cfg(feature = "ssh2")]
impl Opened {
    pub(super) fn new(pipe: impl Pipe + 'static, login: LoginTimes) -> Self {
        let pipe = Box::new(pipe);
        Self { pipe, login }
    }
}

impl LatestLogin {
    fn none() -> Self {
        Self {
            times: LoginTimes::now(Duration::ZERO),
            #[cfg(feature = "ssh2")]
            connection: Weak::new(),
            master: None,
        }
    }

    /// A login that has just succeeded within `deadline`. The caller adds what holds it.
    pub(super) fn finished(deadline: &Deadline) -> Self {
        Self {
            times: LoginTimes::now(deadline.timeout().saturating_sub(deadline.left())),
            ..Self::none()
        }
    }

    /// The deadline for joining this login. Its network may have gone silent, so that is a short one.
    /// `deadline` stands still meanwhile, so that a new login will have all of it.
    pub(super) fn time_to_join<'a>(&self, deadline: &'a Deadline) -> (Deadline, Pause<'a>) {
        let patience = (2 * self.times.took).max(LEAST_PATIENCE);
        let pause = deadline.pause();
        (Deadline::after(patience.min(deadline.left())), pause)
    }
}

impl Turn<'_> {
    /// Lets the next one have its turn.
    pub(super) fn end(self) -> LoginTimes {
        self.latest.times
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            *lock(&slot.latest) = Some(std::mem::replace(&mut self.latest, LatestLogin::none()));
            slot.turn_ended.notify_one();
        }
    }
}
