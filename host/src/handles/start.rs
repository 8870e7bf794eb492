//! Turning a command into a run.

use std::sync::Arc;

use bsup::{Keep, Stream};

use super::redirect::anchored;
use super::{Command, Control};
use crate::driver::{
    InputSource, Lookup, OpenSink, Origin, Predecessor, Reading, RunHandle, SavedFile, Submission,
};
use crate::report::Failure;
use crate::request::{Action, Encoded, EncodingContext, Identity, JobStep, invalid, milliseconds};
use crate::sync;

/// Which streams the [`Child`](super::Child) holds, of those that the command says nothing about.
/// Any other input is empty, and any other output is collected into the report.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub(super) live_input: bool,
    pub(super) live_output: [bool; 2],
}

impl Delivery {
    pub(super) const COLLECTED: Self = Self {
        live_input: false,
        live_output: [false; 2],
    };
    pub(super) const LIVE: Self = Self {
        live_input: true,
        live_output: [true; 2],
    };
}

impl Command {
    /// Starts a run that no drop will cancel.
    pub(super) fn submit(&self, delivery: Delivery) -> Control {
        let (settings, has_sinks) = (self.host.settings(), self.has_sinks());
        let collected =
            [0, 1].map(|index| !delivery.live_output[index] && !self.detached && !has_sinks[index]);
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
        if let Some((before, _)) = &self.after {
            handle.place_after(&before.handle);
        }
        self.cancellers
            .iter()
            .for_each(|canceller| canceller.enrol(&handle));

        if let (Some(progress), Action::Put(_)) = (&self.progress, &self.request.action) {
            progress.add_put(&handle);
        }
        #[cfg(feature = "sync")]
        let probe = self.probe();
        #[cfg(not(feature = "sync"))]
        let probe = None;
        match encoded {
            Err(failure) => handle.refuse(failure),
            Ok(request) => handle.submit(Submission {
                request: Some(request),
                input: self.anchored_input(delivery),
                sinks: self.sinks(&handle),
                after: self
                    .after
                    .as_ref()
                    .map(|(before, must_succeed)| Predecessor {
                        handle: before.handle.clone(),
                        must_succeed: *must_succeed,
                    }),
                lookup: Lookup::needed_by(&self.request),
                probe,
            }),
        }
        let subject = Some(self.subject().into());
        Control { handle, subject }
    }

    /// What reports call the program or the file.
    pub(super) fn subject(&self) -> String {
        format!("{:.200}", self.request.subject().to_string_lossy())
    }

    fn encode(&self, step: &JobStep, collected: [bool; 2]) -> Result<Encoded, Failure> {
        let settings = self.host.settings();
        let (local, goes_on) = (self.host.is_local(), settings.runs_go_on() || self.detached);
        let mut encoded = self.request.encode(EncodingContext {
            local,
            goes_on,
            collected,
        })?;
        // A caller that has the variable itself may have meant to send its own value.
        encoded.require_passed(|name| std::env::var_os(name).is_some());
        if self.save_as.is_some() && matches!(encoded.fields.stdout, Keep::Head(_) | Keep::Tail(_))
        {
            return Err(invalid(
                "a head or a tail would be saved as if it were whole; save all of it",
            ));
        }
        let keeps = [&mut encoded.fields.stdout, &mut encoded.fields.stderr];
        for (keep, redirect) in keeps.into_iter().zip(&self.redirects) {
            if let (Keep::All, Some(redirect)) = (*keep, redirect) {
                *keep = redirect.needs();
            }
        }
        if self.copies_a_tree() {
            let shims = &settings.launcher.shims;
            encoded.prepend(sync::start_variables(&self.request.action, shims)?)?;
            // The copier can do nothing without the controller, so it waits only for as long as
            // that tries to reconnect.
            let unattended = &mut encoded.fields.unattended_ms;
            *unattended = milliseconds(settings.return_within()).min(*unattended);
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

    fn anchored_input(&self, delivery: Delivery) -> InputSource {
        match (&self.input, delivery.live_input) {
            _ if self.copies_a_tree() => InputSource::Written,
            (Some(InputSource::Path(path, first)), _) => {
                InputSource::Path(anchored(path), first.clone())
            }
            (Some(input), _) => input.clone(),
            (None, true) => InputSource::Written,
            (None, false) => InputSource::Bytes(Default::default()),
        }
    }

    /// Whether stdout, and stderr, go to neither the report nor the child.
    pub(super) fn has_sinks(&self) -> [bool; 2] {
        let [stdout, stderr] = self.redirects.each_ref().map(Option::is_some);
        [
            stdout || self.save_as.is_some() || self.copies_a_tree(),
            stderr,
        ]
    }

    /// The sinks of the streams that [have one](Self::has_sinks).
    #[cfg_attr(not(feature = "sync"), expect(unused_variables))]
    fn sinks(&self, handle: &RunHandle) -> [Option<OpenSink>; 2] {
        #[cfg(feature = "sync")]
        if self.copies_a_tree() {
            return [Some(self.copier_sink(handle)), None];
        }
        let save = |path: std::path::PathBuf| -> OpenSink {
            let is_get = matches!(self.request.action, Action::Get(_));
            let progress = self.progress.clone().filter(|_| is_get).unwrap_or_default();
            Arc::new(move || {
                Ok(Box::new(SavedFile::create(
                    &path,
                    is_get,
                    progress.counter(),
                )?))
            })
        };
        let [stdout, stderr] = [Stream::Stdout, Stream::Stderr]
            .map(|stream| Some(self.redirects[stream as usize].as_ref()?.sink(stream)));
        let saved = self.save_as.as_deref().map(anchored).map(save);
        [saved.or(stdout), stderr]
    }
}

impl super::Host {
    pub(super) fn origin(&self, identity: &Identity) -> Origin {
        Origin {
            host: self.name().into(),
            destination: self.settings().launcher.destination(),
            identity: identity.name().map(Into::into),
            ..Origin::default()
        }
    }
}
