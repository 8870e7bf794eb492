//! Heartbeats, pings and the lease: whether the other end is still there.

use std::time::{Duration, Instant};

use super::sent_run::MARGIN;
use crate::request::milliseconds;
use crate::time::later;

/// A shim with runs sends something every 3 s. After this much silence another login is tried,
/// since TCP may take far longer to notice that a network has come back.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(10);

/// When a result is nearly overdue, one missed heartbeat is enough, so that a login has this long.
const LAST_CHANCE: Duration = Duration::from_secs(4);
const ONE_MISSED_HEARTBEAT: Duration = Duration::from_millis(3500);

/// How late a heartbeat may be before a request is no longer risked without a ping.
const HEARTBEAT_SLACK: Duration = Duration::from_secs(1);

pub(super) struct Liveness {
    lease: Option<Duration>,
    heard_at: Instant,
    spoke_at: Instant,
    /// When the shim was last given work after a rest, and so began its quicker heartbeat.
    busy_since: Instant,
    /// When a ping that has had no answer was sent.
    pinged_at: Option<Instant>,
}

impl Liveness {
    pub(super) fn new(lease: Option<Duration>, now: Instant) -> Self {
        Self {
            lease,
            heard_at: now,
            spoke_at: now,
            busy_since: now,
            pinged_at: None,
        }
    }

    pub(super) fn lease(&self) -> Option<Duration> {
        self.lease
    }

    pub(super) fn hear(&mut self, now: Instant) {
        (self.heard_at, self.pinged_at) = (now, None);
    }

    pub(super) fn speak(&mut self, now: Instant) {
        self.spoke_at = now;
    }

    pub(super) fn begin_work(&mut self, now: Instant) {
        self.busy_since = now;
    }

    /// Returns whether a ping is to be sent, which it is not while another is unanswered.
    pub(super) fn note_ping(&mut self, now: Instant) -> bool {
        let first = self.pinged_at.is_none();
        self.pinged_at.get_or_insert(now);
        first
    }

    pub(super) fn awaits_answer(&self) -> bool {
        self.pinged_at.is_some()
    }

    pub(super) fn is_unanswered(&self, now: Instant) -> bool {
        self.pinged_at.is_some_and(|at| now >= at + MARGIN)
    }

    fn interval(&self) -> Duration {
        let interval =
            |lease| Duration::from_millis(bsup::heartbeat_ms(milliseconds(lease), false));
        self.lease.map_or(Duration::MAX, interval)
    }

    pub(super) fn heartbeat_at(&self) -> Instant {
        later(self.spoke_at, self.interval())
    }

    pub(super) fn missed_a_heartbeat(&self, now: Instant) -> bool {
        now > later(self.heard_at + HEARTBEAT_SLACK, self.interval())
    }

    /// When silence calls for another login, given when the first result is overdue.
    pub(super) fn suspect_at(&self, due: Instant) -> Instant {
        let since = self.heard_at.max(self.busy_since);
        let left = due.saturating_duration_since(since + LAST_CHANCE);
        let silence = left.clamp(ONE_MISSED_HEARTBEAT, SUSPICIOUS_SILENCE);
        later(since, self.lease.map_or(Duration::MAX, |_| silence))
    }

    fn lease_ends(&self) -> Instant {
        later(self.heard_at, self.lease.unwrap_or(Duration::MAX))
    }

    pub(super) fn check_lease(&self, now: Instant) -> Result<(), String> {
        match self.lease {
            Some(lease) if now >= self.lease_ends() => Err(format!(
                "the connection was silent for the whole lease of {lease:?}"
            )),
            _ => Ok(()),
        }
    }

    /// When silence will next mean something.
    pub(super) fn next_timer(&self, suspect_at: Option<Instant>, now: Instant) -> Instant {
        let sooner = match suspect_at {
            Some(_) => suspect_at.filter(|&at| at > now),
            None => self.pinged_at.map(|at| at + MARGIN),
        };
        sooner.into_iter().fold(self.lease_ends(), Instant::min)
    }

    pub(super) fn extend_after_suspend(&mut self, now: Instant) {
        self.pinged_at = self.pinged_at.and(Some(now));
    }
}
