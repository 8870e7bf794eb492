//! Turning a command into a run.

use std::path::Path;
use std::sync::Arc;

use bsup::{Keep, Stream};

use super::{Command, Control};
use crate::driver::{
    Input, Lookup, OpenSink, Origin, Predecessor, Reading, RunHandle, SavedFile, Submission,
};
use crate::report::Failure;
use crate::request::{Action, Context, Encoded, Identity, JobStep, invalid};

/// Where the output goes that has no sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Collected,
    Live,
}

impl Command {
    /// Starts a run that no drop will cancel.
    pub(super) fn submit(&self, delivery: Delivery) -> Control {
        let (settings, sinks) = (self.host.settings(), self.sinks());
        let collected = [0, 1].map(|index| {
            delivery == Delivery::Collected && !self.detached && sinks[index].is_none()
        });
        let step = self.job.clone().unwrap_or_else(|| self.host.job().into());
        let encoded = self
            .check(delivery)
            .and_then(|()| self.encode(&step, collected));
        let fields = encoded.as_ref().map(|it| it.fields).unwrap_or_default();

        let reading = |index: usize| match fields.keep(Stream::ALL[index]) {
            // A tail is bounded and comes just ahead of the result, so it never waits for a reader.
            keep if collected[index] || matches!(keep, Keep::Tail(_)) => Reading::Kept(keep.most()),
            _ => Reading::Paced,
        };
        let mut origin = self.host.origin(&self.request.identity);
        origin.subject = self.request.subject().into();
        origin.job = Some(match &self.request.action {
            Action::Follow(follow) => follow.job.clone(),
            _ => step.job().name().into(),
        });
        let link = self.host.link(self.request.identities().0);
        let goes_on = fields.unattended_ms > 0 && !settings.timing.connects_once;
        let handle = RunHandle::new(link, origin, goes_on, [0, 1].map(reading));
        self.cancellers
            .iter()
            .for_each(|canceller| canceller.enrol(&handle));

        match encoded {
            Err(failure) => handle.refuse(failure),
            Ok(request) => handle.submit(Submission {
                request: Some(request),
                input: self.anchored_input(delivery),
                sinks,
                after: self
                    .after
                    .as_ref()
                    .map(|(before, must_succeed)| Predecessor {
                        handle: before.handle.clone(),
                        must_succeed: *must_succeed,
                    }),
                lookup: Lookup::needed_by(&self.request),
            }),
        }
        Control { handle }
    }

    /// Finds what the request alone does not show to be wrong.
    fn check(&self, delivery: Delivery) -> Result<(), Failure> {
        let is_put = matches!(self.request.action, Action::Put(_));
        let takes_input = is_put || matches!(self.request.action, Action::Execute(_));
        let has_input = |input: &Input| !matches!(input, Input::Bytes(bytes) if bytes.is_empty());
        let reason = if let Some(what) = self.misfit {
            return Err(invalid(format!(
                "this kind of command can't have {what}; leave that out"
            )));
        } else if is_put && self.input.is_none() && delivery == Delivery::Collected {
            "a put with no input would empty the file; give it input, even if that is empty"
        } else if !takes_input && self.input.as_ref().is_some_and(has_input) {
            "only a program or a put takes input; leave it out"
        } else if is_put && self.save_as.is_some() {
            "a put has no output to save; leave that out"
        } else if self.detached && (self.save_as.is_some() || !takes_input) {
            "its output would have nowhere to go without the controller, so it can't be detached"
        } else if self.detached && self.request.on_disconnect == Some(crate::OnDisconnect::Stop) {
            "it would be stopped as soon as it was detached; choose another rule for a disconnect"
        } else {
            return Ok(());
        };
        Err(invalid(reason))
    }

    fn encode(&self, step: &JobStep, collected: [bool; 2]) -> Result<Encoded, Failure> {
        let settings = self.host.settings();
        let (local, goes_on) = (self.host.is_local(), settings.runs_go_on() || self.detached);
        let mut encoded = self.request.encode(Context {
            local,
            goes_on,
            collected,
        })?;
        if self.save_as.is_some() && matches!(encoded.fields.stdout, Keep::Head(_) | Keep::Tail(_))
        {
            return Err(invalid(
                "a head or a tail would be saved as if it were whole; save all of it",
            ));
        }
        encoded.fields.detached = self.detached;
        // A run that ends with its controller has nobody to leave a receipt for.
        let is_recorded = goes_on || encoded.fields.unattended_ms > 0 || step.is_at_most_once();
        let is_work = !matches!(self.request.action, Action::Follow(_) | Action::List(_));
        if is_work && is_recorded && !settings.timing.connects_once {
            step.encode(&self.request, self.host.name(), &mut encoded)?;
        }
        Ok(encoded)
    }

    fn anchored_input(&self, delivery: Delivery) -> Input {
        match (&self.input, delivery) {
            (Some(Input::Path(path, first)), _) => Input::Path(anchored(path), first.clone()),
            (Some(input), _) => input.clone(),
            (None, Delivery::Live) => Input::Written,
            (None, Delivery::Collected) => Input::Bytes(Default::default()),
        }
    }

    /// Where stdout and stderr go, if not to the report or the child.
    pub(super) fn sinks(&self) -> [Option<OpenSink>; 2] {
        let save = |path: std::path::PathBuf| -> OpenSink {
            Arc::new(move || Ok(Box::new(SavedFile::create(&path)?)))
        };
        [self.save_as.as_deref().map(anchored).map(save), None]
    }
}

/// The caller may change directory before a file's turn comes.
fn anchored(path: &Path) -> std::path::PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

impl super::Host {
    pub(super) fn origin(&self, identity: &Identity) -> Origin {
        Origin {
            host: self.name().into(),
            destination: self.settings().launcher.destination(),
            identity: match identity {
                Identity::Operator => None,
                Identity::Root => Some("root".into()),
                Identity::Account(name) => Some(name.clone()),
            },
            ..Origin::default()
        }
    }
}
