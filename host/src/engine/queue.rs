//! Runs that wait on the controller for a connection, a slot or a look-up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsup::{Field, MAX_RUNS};

use super::flight::Flight;
use super::job::Job;
use super::run::{Stage, State};
use super::session::Session;
use super::{Effects, Run, Source, later};
use crate::launch::Greeting;
use crate::{ErrorKind, Failure, Outcome, Report};

/// Chains may hold this many slots with steps that are sent ahead. The rest are for running.
const MAX_FOLLOWERS: usize = MAX_RUNS / 2;

#[derive(Default)]
pub(super) struct Queue(VecDeque<(Arc<Run>, Instant)>);

impl Queue {
    pub(super) fn push(&mut self, run: &Arc<Run>, now: Instant) {
        self.0.push_back((Arc::clone(run), now));
    }

    /// Whether any run still waits. One that was cancelled stays here until it is seen.
    pub(super) fn has_work(&mut self) -> bool {
        while let Some((run, _)) = self.0.front() {
            if matches!(run.state().stage, Stage::Waiting) {
                return true;
            }
            self.0.pop_front();
        }
        false
    }

    /// Gives runs to the session, in order, while it has slots.
    pub(super) fn admit(
        &mut self,
        session: &mut Session,
        shim: &Greeting,
        now: Instant,
        effects: &mut Effects,
    ) {
        if !self.has_work() || !session.is_fit(now) {
            return;
        }
        let mut index = 0;
        while let Some(((run, _), slot)) = self.0.get(index).cloned().zip(session.free_slot()) {
            let mut state = run.state();
            match board(&run, &mut state, slot, session, shim, now, effects) {
                Boarding::Later => index += 1,
                Boarding::Done => {
                    self.0.remove(index);
                    self.adopt_followers(&run, &mut state, now);
                }
            }
        }
    }

    /// Queues the runs that can be sent ahead behind `run`.
    fn adopt_followers(&mut self, run: &Run, state: &mut State, now: Instant) {
        let goes_ahead = |follower: &mut Arc<Run>| follower.can_go_behind(run);
        self.0.extend(
            state
                .followers
                .extract_if(.., goes_ahead)
                .map(|follower| (follower, now)),
        );
    }

    /// Ends runs that have waited too long for a slot. Returns when the next one will have.
    pub(super) fn expire(
        &mut self,
        patience: Duration,
        now: Instant,
        effects: &mut Effects,
    ) -> Option<Instant> {
        // A step of a chain waits for its turn, not for a slot.
        let wants_slot = |(run, _): &(Arc<Run>, _)| run.state().before.is_none();
        while let Some(index) = self.0.iter().position(wants_slot) {
            let due = later(self.0[index].1, patience);
            if now < due {
                return Some(due);
            }
            let reason = format!(
                "none of the connection's {MAX_RUNS} slots came free within {patience:?}; run fewer commands at once"
            );
            let (run, _) = self.0.remove(index)?;
            run.end_unsent(
                Outcome::NotStarted,
                Failure::new(ErrorKind::Busy, reason),
                effects,
            );
        }
        None
    }

    /// Ends every run here, and those that follow them, because there is no connection.
    pub(super) fn fail(&mut self, failure: &Failure, effects: &mut Effects) {
        let outcome = match failure.kind {
            ErrorKind::Connect | ErrorKind::Dropped => Outcome::Unreachable,
            ErrorKind::Cancelled => Outcome::Cancelled,
            _ => Outcome::Refused,
        };
        while let Some((run, queued_at)) = self.0.pop_front() {
            let mut state = run.state();
            self.adopt_followers(&run, &mut state, queued_at);
            let report = match state.before.as_ref().and_then(|before| before.obstacle()) {
                Some(obstacle) => Report::new("", Outcome::Skipped, Some(obstacle)),
                None => Report::new("", outcome, Some(failure.clone())),
            };
            run.end(&mut state, report, effects);
        }
    }
}

enum Boarding {
    /// It has been sent, or has ended.
    Done,
    Later,
}

fn board(
    run: &Arc<Run>,
    state: &mut State,
    slot: bsup::Slot,
    session: &mut Session,
    shim: &Greeting,
    now: Instant,
    effects: &mut Effects,
) -> Boarding {
    if !matches!(state.stage, Stage::Waiting) {
        return Boarding::Done;
    }
    let mut end = |state: &mut State, report| {
        run.end(state, report, effects);
        Boarding::Done
    };
    let (mut follows, mut must_succeed) = (None, false);
    if let Some(before) = &state.before {
        if let Some(obstacle) = before.obstacle() {
            return end(state, Report::new("", Outcome::Skipped, Some(obstacle)));
        }
        let earlier = before.run.state();
        if let Stage::Sent(slot) = earlier.stage {
            // Only this end knows whether a file was saved.
            let judged_here = earlier.sink.is_some() || run.job.text.is_empty();
            if judged_here || session.followers() >= MAX_FOLLOWERS {
                return Boarding::Later;
            }
            (follows, must_succeed) = (Some(slot), before.must_succeed);
        }
    }
    if run.job.text.is_empty() {
        state.connected = Some(shim.shim.clone());
        let mut report = Report::new("", Outcome::Exited, None);
        report.code = Some(0);
        return end(state, report);
    }
    let completed = match run.lookup.as_ref().map(|lookup| lookup.complete(&run.job)) {
        Some(None) => return Boarding::Later,
        completed => completed.flatten().transpose(),
    };
    let image = matches!(run.source(), Source::Shim).then(|| run.link.shims().image(shim.shim.cpu));
    let completed = completed.and_then(|completed| with_source_mode(run, completed));
    let (completed, image) = match (completed, image.transpose()) {
        (Ok(completed), Ok(image)) => (completed, image),
        (Err(failure), _) | (_, Err(failure)) => {
            return end(state, Report::new("", Outcome::NotStarted, Some(failure)));
        }
    };
    (state.stage, state.before) = (Stage::Sent(slot), None);
    let mut flight = Flight::new(Arc::clone(run), slot, completed, image);
    flight.open(follows, must_succeed, &mut session.out, now);
    session.board(flight);
    Boarding::Done
}

/// Adds the permissions of a put's file to its job, which a look-up may have completed already.
fn with_source_mode(run: &Run, completed: Option<Job>) -> Result<Option<Job>, Failure> {
    let (bsup::Action::Put, Source::File(_, edition)) = (run.job.fields.action, run.source())
    else {
        return Ok(completed);
    };
    let mut job = completed.unwrap_or_else(|| run.job.clone());
    let mode = edition.permissions.to_string();
    job.push(Field::SourceMode, &[mode.as_ref()])?;
    Ok(Some(job))
}
