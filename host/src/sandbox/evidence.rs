//! The record of a sandboxed run.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::limits::Limits;
use super::runtime::Runtime;
use super::spec::Spec;
use crate::report::without_host;
use crate::{ErrorKind, Outcome, Report};

/// What a run proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Status {
    /// The command exited with code 0 in the sandbox.
    #[serde(rename = "PASS")]
    Pass,
    /// It ended in any other way, or could not be executed.
    #[serde(rename = "FAIL")]
    Fail,
    /// Nothing: it was not run, or its end was not seen.
    #[serde(rename = "observed")]
    Unverified,
}

impl Status {
    /// The code that `bsupctl sandbox` exits with.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Unverified => 125,
        }
    }
}

/// The result of a sandboxed run. With serde it is the object that `bsupctl sandbox` prints.
///
/// That object can be read back. It has the same status, sentence and JSON, and lacks what the JSON
/// leaves out: bytes that are not UTF-8, and the report's measures other than its duration.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "the command may have failed, or not have run"]
#[non_exhaustive]
pub struct Evidence {
    /// The caller's name for the work.
    pub task_id: Option<String>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The image, as the caller named it.
    pub image: String,
    /// The image that the command was given, by the runtime's id for it.
    pub image_id: Option<String>,
    /// The runtime whose container was given the command.
    pub runtime: Option<Runtime>,
    /// Whether the container had a network.
    pub network: bool,
    /// The limits.
    pub limits: Limits,
    /// The shim's report with the tails of the output, or the reason that there is none.
    pub report: Report,
    /// The run was not `ok`, and the kernel killed a process of it for want of memory.
    pub out_of_memory: bool,
    /// The container's name, if one was asked for.
    pub container: Option<String>,
    /// Why the container is not known to be gone.
    pub removal_error: Option<String>,
}

impl Evidence {
    pub(super) fn pending(spec: &Spec, argv: &[OsString]) -> Self {
        Self {
            task_id: spec.task_id.clone(),
            command: argv.into(),
            image: spec.image.clone(),
            image_id: None,
            runtime: None,
            network: spec.network,
            limits: spec.limits,
            report: Report::new(spec.host.name(), Outcome::Skipped, None),
            out_of_memory: false,
            container: None,
            removal_error: None,
        }
    }

    /// What the run proves.
    pub fn status(&self) -> Status {
        use ErrorKind::{Execute, Lease, NotFound, ShimSignaled, SupervisorLost};

        match (self.runtime, self.report.outcome, self.report.error_kind()) {
            (None, ..) => Status::Unverified,
            _ if self.report.ok() => Status::Pass,
            (_, Outcome::Exited | Outcome::Signaled | Outcome::TimedOut, _)
            | (_, Outcome::NotStarted, Some(NotFound | Execute))
            // Attacking the supervisor must not turn a failure into a doubt.
            | (_, Outcome::Cancelled, Some(Lease | ShimSignaled | SupervisorLost)) => Status::Fail,
            _ => Status::Unverified,
        }
    }

    /// The runtime that vouches for the result. It is `None` for an unverified one.
    pub fn tier(&self) -> Option<Runtime> {
        self.runtime.filter(|_| self.status() != Status::Unverified)
    }

    /// The command's exit code. As in a shell, it is 127 for a program that is not there, and 126
    /// for one that can't be executed.
    pub fn exit_code(&self) -> Option<i32> {
        self.tier()?;
        match self.report.outcome {
            Outcome::NotStarted => Some(self.report.exit_code().into()),
            _ => self.report.code,
        }
    }

    /// Whether no container is left.
    pub fn removed(&self) -> bool {
        self.removal_error.is_none()
    }

    /// What happened, in one sentence.
    pub fn sentence(&self) -> String {
        let Report { host, error, .. } = &self.report;
        let cause = error.as_ref().map_or("", |failure| &failure.message);
        let cause = without_host(cause, host);
        let mut sentence = match self.tier() {
            Some(runtime) => format!(
                "In a {runtime} container on {host}, the command {}",
                self.ending(cause)
            ),
            None if self.report.may_have_run() => {
                format!("Unverified, because the command's end was not seen on {host}: {cause}")
            }
            None => format!("Unverified, and nothing was run on {host}: {cause}"),
        };
        if self.out_of_memory {
            let limit = self.limits.memory_bytes >> 20;
            sentence +=
                &format!("; it ran out of memory at {limit} MiB, and the kernel killed a process");
        }
        if let Some(reason) = &self.removal_error {
            sentence += &format!("; {reason}");
        }
        sentence + "."
    }

    fn ending(&self, cause: &str) -> String {
        let report = &self.report;
        match (report.code, report.signal, report.outcome) {
            (Some(code), ..) => format!("exited with code {code}"),
            (_, Some(signal), _) => format!("was ended by signal {signal}"),
            (.., Outcome::TimedOut) => {
                format!("was killed at its deadline of {:?}", self.limits.timeout)
            }
            (.., Outcome::NotStarted) => format!("did not start: {cause}"),
            _ => "was killed, because its supervisor was signalled".into(),
        }
    }
}
