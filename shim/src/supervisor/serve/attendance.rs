//! What becomes of a run and its output while its controller is away.

use bsup::{Action, Request, Stop};

use super::controller::{Controller, Presence};
use super::follower::WATCH_MS;
use crate::sys::Instant;

/// Who takes an interest in one run, besides its controller.
#[derive(Clone, Copy, Default)]
pub struct Attendance {
    /// When another shim last said that somebody follows it.
    pub watched_at: Option<Instant>,
}

impl Attendance {
    /// Whether the run's output is to wait for its controller.
    pub fn presence(self, request: &Request, controller: &Controller, now: Instant) -> Presence {
        match controller.presence(now) {
            _ if request.detached => Presence::Gone,
            // Somebody has taken the run up in its controller's place, and must see it go on.
            Presence::Awaited if self.watched_at.is_some() => Presence::Gone,
            presence => presence,
        }
    }

    /// Whether the output is to stay on the disk even after the controller has had it.
    pub fn keeps_output(self, request: &Request) -> bool {
        request.detached || request.digest.is_some() || self.watched_at.is_some()
    }

    /// When the run is to be stopped for want of a controller, and how that was lost.
    ///
    /// `is_self_contained` says that the target has its whole text and its whole input.
    pub fn stop_at(
        self,
        request: &Request,
        controller: &Controller,
        is_self_contained: bool,
    ) -> Option<(Instant, Stop)> {
        let absence = controller.absence?;
        let watched_until = self
            .watched_at
            .filter(|_| request.unattended_ms > 0)
            .map(|at| at.plus_ms(2 * WATCH_MS));
        let alone_since = absence.since.max(watched_until.unwrap_or(absence.since));
        let is_pointless_alone = match request.action {
            Action::Execute => false,
            Action::Put => !is_self_contained,
            _ => !self.keeps_output(request),
        };
        let pointless_at = if is_pointless_alone {
            controller.awaited_until()
        } else {
            Instant::NEVER
        };
        Some((
            alone_since.plus_ms(request.unattended_ms).min(pointless_at),
            absence.why,
        ))
    }
}
