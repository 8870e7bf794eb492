//! What the caller asked of a sandbox.

use std::path::PathBuf;

use super::limits::Limits;
use super::runtime::Runtime;
use crate::request::Word;
use crate::{Canceller, Command, ErrorKind, Failure, Host, Identity, Outcome, Report};

/// The report that stands for a command that was not run.
pub(super) type Refusal = Box<Report>;

#[derive(Clone)]
pub(super) struct Spec {
    pub(super) host: Host,
    pub(super) identity: Identity,
    pub(super) image: String,
    pub(super) code: PathBuf,
    pub(super) task_id: Option<String>,
    pub(super) runtime: Option<Runtime>,
    pub(super) network: bool,
    pub(super) limits: Limits,
    /// Changes to the image's environment, in order. `None` removes a variable.
    pub(super) variables: Vec<(Word, Option<Word>)>,
    /// A command that is never run, and only keeps the input.
    pub(super) input_holder: Command,
    pub(super) cancellers: Vec<Canceller>,
}

impl Spec {
    pub(super) fn check(&self) -> Result<(), Failure> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        let is_bad_name = |name: &Word| name.is_empty() || name.as_encoded_bytes().contains(&b'=');
        let reason = if !self
            .image
            .starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            || !self.image.chars().all(is_plain)
        {
            format!(
                "{:?} can't name an image; give a name such as debian:12, or an id",
                self.image
            )
        } else if self.code.as_os_str().is_empty() {
            "the code's folder has an empty name; name one, such as .".into()
        } else if let Some((name, _)) = self.variables.iter().find(|(name, _)| is_bad_name(name)) {
            format!("{name:?} can't name a variable; use a name without =")
        } else if let Some(fault) = self.limits.fault() {
            fault.into()
        } else {
            return Ok(());
        };
        Err(Failure::new(ErrorKind::InvalidRequest, reason))
    }

    pub(super) fn refusal(&self, kind: ErrorKind, reason: impl std::fmt::Display) -> Refusal {
        let host = self.host.name();
        let failure = Failure::new(kind, format!("{host}: {reason}"));
        Box::new(Report::new(host, Outcome::Refused, Some(failure)))
    }

    /// Lets each of the cancellers stop `command`.
    pub(super) fn make_cancellable(&self, command: &mut Command) {
        for canceller in &self.cancellers {
            command.cancel_on(canceller);
        }
    }

    /// Waits until one of the cancellers fires.
    pub(super) async fn cancelled(&self) -> Refusal {
        if self.cancellers.is_empty() {
            return std::future::pending().await;
        }
        let waits = self.cancellers.iter().map(|it| Box::pin(it.cancelled()));
        futures_util::future::select_all(waits).await;
        let mut report = self.refusal(ErrorKind::Cancelled, "cancelled before it started");
        report.outcome = Outcome::Cancelled;
        report
    }
}
