//! Our own commands on the target, outside the container.

use std::ffi::OsStr;
use std::time::Duration;

use crate::report::quoted;
use crate::{
    Capture, Child, Command, Error, Host, Identity, OnDisconnect, Outcome, Report, Timeout,
};

/// How long each step around the command may take.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(60);

/// Makes commands for the account that calls the runtime.
pub(super) struct Helpers {
    pub(super) host: Host,
    pub(super) identity: Identity,
}

impl Helpers {
    /// It has the whole environment, as the runtime's client does, since that says which engine to call.
    pub(super) fn command(&self, program: impl AsRef<OsStr>, timeout: Duration) -> Command {
        let mut command = self.host.command(program, Timeout::after(timeout));
        command
            .identity(self.identity.clone())
            .env_inherit()
            .grace(Duration::ZERO)
            .on_disconnect(OnDisconnect::Stop)
            .stderr(Capture::tail(1024));
        command
    }

    pub(super) fn script(&self, text: &str) -> Command {
        let mut command = self.command("/bin/sh", STEP_TIMEOUT);
        command.args(["-c", text, "sh"]);
        command
    }
}

/// Waits for the run's report, whatever its outcome.
pub(super) fn finish(mut child: Child) -> Report {
    child.wait().unwrap_or_else(Error::into_report)
}

/// Why a helper failed, quoted.
pub(super) fn failure_reason(report: &Report) -> String {
    match (report.stderr.trim_ascii(), &report.error) {
        ([], Some(_)) if report.outcome == Outcome::TimedOut => "no answer in time".into(),
        ([], Some(failure)) => quoted(failure.message.as_bytes()),
        ([], None) => format!("exit code {}", report.exit_code()),
        (said, _) => quoted(said),
    }
}
