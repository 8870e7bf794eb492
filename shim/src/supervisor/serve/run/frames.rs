//! The frames that a run owes its controller.

use bsup::{Ending, ToController};

use super::{ANNOUNCE_MS, Outbox, Output, Phase, Run};
use crate::sys::Instant;

impl Run {
    /// The next frame about the run as a whole that the controller is owed, if it is due by `now`.
    pub(super) fn next_notice(&self, now: Instant) -> Option<ToController<'static>> {
        let (has_started, result) = match &self.phase {
            Phase::Running(worker, started) => (
                now >= started.plus_ms(ANNOUNCE_MS) && worker.has_launched(),
                None,
            ),
            Phase::Concluded(result) => (
                !matches!(result.ending, Ending::Failed(..)) && result.wall_us > 0,
                Some(result),
            ),
            Phase::Arriving(_) | Phase::Waiting | Phase::Emptying(_) => (false, None),
        };
        let is_held = match self.phase {
            Phase::Waiting => self.input.complete && !self.is_ready(),
            _ => has_started && (self.input.complete || result.is_some()),
        };
        let is_sent = self.request.detached || self.outputs.iter().all(Output::is_sent);
        if has_started && !self.told.started && (result.is_none() || self.request.detached) {
            self.started_at_ms.map(ToController::Started)
        } else if self.request.detached && is_held && !self.told.held {
            Some(ToController::Held {
                unrecorded: self.unrecorded,
            })
        } else {
            result
                .filter(|_| is_sent && !self.told.finished)
                .cloned()
                .map(ToController::Finished)
        }
    }

    pub(super) fn send(&mut self, outbox: &mut Outbox, now: Instant) {
        self.input.send_credit(self.slot, outbox);
        if !self.request.detached {
            self.outputs
                .iter_mut()
                .for_each(|output| output.send(self.slot, outbox));
        }
        while let Some(notice) = self
            .next_notice(now)
            .filter(|notice| outbox.push(self.slot, notice))
        {
            match notice {
                ToController::Started(_) => self.told.started = true,
                ToController::Held { .. } => self.told.held = true,
                _ => self.told.finished = true,
            }
        }
    }
}
