//! Failures of the harness itself, as opposed to faults of the program.

use std::fmt::Display;
use std::thread;

use bsup_host::{ErrorKind, Outcome, Report};

/// Each kind of failure, as its exit code.
#[derive(Clone, Copy, Debug)]
pub enum HarnessCode {
    Fork = 180,
    Options = 181,
    Wait = 182,
    Chroot = 183,
    Exec = 184,
    Account = 185,
    Poll = 186,
    Interrupted = 187,
}

#[derive(Debug)]
pub struct HarnessError(pub HarnessCode, pub String);

impl HarnessCode {
    pub fn because(self, reason: impl Display) -> HarnessError {
        HarnessError(self, reason.to_string())
    }

    pub fn of(report: &Report) -> Option<Self> {
        use ErrorKind::*;
        use Outcome::*;

        match (report.outcome, report.error_kind()) {
            (Exited | Signaled | TimedOut | OverLimit, _) => None,
            // We blame the program, which could otherwise hide its faults by killing its supervisor.
            (Outcome::Cancelled, Some(SupervisorLost | ShimSignaled)) => None,
            (_, Some(NotFound | Execute | InvalidRequest)) => Some(Self::Exec),
            (_, Some(Chroot)) => Some(Self::Chroot),
            (_, Some(Account)) => Some(Self::Account),
            _ if report.may_have_run() => Some(Self::Wait),
            _ => Some(Self::Fork),
        }
    }
}

pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<thread::JoinHandle<T>, HarnessError> {
    let started = thread::Builder::new().spawn(work);
    started.map_err(|error| {
        HarnessCode::Fork.because(format!(
            "can't start a thread: {error}; raise the limit on processes"
        ))
    })
}
