//! Refusing a command whose options can't all be honoured, before anything runs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::redirect::anchored;
use super::start::Delivery;
use super::{Command, Redirect};
use crate::driver::InputSource;
use crate::report::{Error, Failure, Outcome, Report};
use crate::request::{Action, OnDisconnect, invalid};

impl Command {
    /// Finds what the request alone does not show to be wrong.
    pub(super) fn check(&self, delivery: Delivery) -> Result<(), Failure> {
        let is_put = matches!(self.request.action, Action::Put(_));
        let has_input =
            |input: &InputSource| !matches!(input, InputSource::Bytes(bytes) if bytes.is_empty());
        let sends_output = self.save_as.is_some() || self.redirects.iter().any(Option::is_some);
        let has_stderr = match &self.request.action {
            Action::Execute(program) => !program.merge,
            action => matches!(action, Action::Follow(_)),
        };
        let reason = if let Some(what) = self.misfit {
            return Err(invalid(format!(
                "this kind of command can't have {what}; leave that out"
            )));
        } else if is_put && self.input.is_none() && !delivery.live_input {
            "a put with no input would empty the file; give it input, even if that is empty"
        } else if !self.takes_input() && self.input.as_ref().is_some_and(has_input) {
            "only a program or a put takes input; leave it out"
        } else if self.copies_a_tree() && sends_output {
            "a copy of a tree has no output to save; leave that out"
        } else if self.copies_a_tree() && self.job.as_ref().is_some_and(|it| it.is_at_most_once()) {
            "a copy of a tree is finished by running it again, which a named job forbids; run it outside the job"
        } else if is_put && sends_output {
            "a put has no output to save; leave that out"
        } else if self.save_as.is_some() && self.redirects[0].is_some() {
            "stdout can't be both saved and sent elsewhere; choose one"
        } else if self.redirects[1].is_some() && !has_stderr {
            "it has no stderr of its own to send elsewhere; send its stdout"
        } else if self.detached && (sends_output || !self.takes_input()) {
            "its output would have nowhere to go without the controller, so it can't be detached"
        } else if self.detached && self.request.on_disconnect == Some(OnDisconnect::Stop) {
            "it would be stopped as soon as it was detached; choose another rule for a disconnect"
        } else {
            return self.check_files();
        };
        Err(invalid(reason))
    }

    /// Finds a file that one of the run's streams would destroy under another.
    fn check_files(&self) -> Result<(), Failure> {
        let files = self.redirects.each_ref();
        let [stdout, stderr] = files.map(|it| it.as_ref().and_then(Redirect::path));
        if let Some(InputSource::Path(input, _)) = &self.input
            && [stdout, stderr]
                .iter()
                .flatten()
                .any(|(path, _)| is_same_file(path, input))
        {
            return Err(invalid(format!(
                "{input:?} would be written while it is read; send the output to another file, or \
                 save it once it is whole"
            )));
        }
        let stdout = stdout.or(self.save_as.as_deref().map(|path| (path, false)));
        match stdout.zip(stderr) {
            Some(((_, true), (_, true))) | None => Ok(()),
            Some(((one, _), (other, _))) if !is_same_file(one, other) => Ok(()),
            Some(((path, _), _)) => Err(invalid(format!(
                "stdout and stderr would overwrite each other in {path:?}; merge stderr into stdout"
            ))),
        }
    }

    pub(crate) fn copies_a_tree(&self) -> bool {
        matches!(self.request.action, Action::Sync(_) | Action::Fetch(_))
    }

    pub(super) fn takes_input(&self) -> bool {
        matches!(self.request.action, Action::Execute(_) | Action::Put(_))
    }

    /// Checks that stdout can be returned or piped.
    pub(super) fn check_stdout_is_free(&self) -> Result<(), Error> {
        let reason = if self.save_as.is_some() || self.redirects[0].is_some() {
            "its stdout is sent elsewhere, so it can't be read or piped too; choose one"
        } else if self.detached {
            "a detached run's stdout stays on the target, so it can't be read or piped"
        } else {
            return Ok(());
        };
        Err(self.refusal(invalid(reason)))
    }

    /// The error of a command that is not submitted at all.
    pub(super) fn refusal(&self, mut failure: Failure) -> Error {
        let host = self.host.name();
        failure.message.insert_str(0, &format!("{host}: "));
        let mut report = Report::new(host, Outcome::NotStarted, Some(failure));
        report.subject = Some(self.subject());
        Error::NotStarted(report.into())
    }
}

/// Whether both name one regular file, or one that is yet to be made.
fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(a), Ok(b)) => a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => anchored(one) == anchored(other),
    }
}
