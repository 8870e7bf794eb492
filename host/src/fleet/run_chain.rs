//! Running a list of dependent commands.

use futures_lite::future::block_on;

use crate::{Child, Command, Error, Report};

/// Runs commands in order, each only if the one before it was `ok`, and reports on all of them.
///
/// They are sent ahead, so fifty steps on one connection cost one round trip.
///
/// ```
/// # use bsup_host::{Host, Outcome, Timeout, run_chain};
/// let host = Host::local();
/// let reports = run_chain(["true", "false", "true"].map(|step| host.command(step, Timeout::NONE)));
/// assert_eq!((reports[1].code, reports[2].outcome), (Some(1), Outcome::Skipped));
/// ```
pub fn run_chain(commands: impl IntoIterator<Item = Command>) -> Vec<Report> {
    block_on(run_chain_async(commands))
}

/// [`run_chain`] as a future. Dropping it stops the running step and starts no other.
pub async fn run_chain_async(commands: impl IntoIterator<Item = Command>) -> Vec<Report> {
    let mut steps: Vec<Child> = Vec::new();
    for mut command in commands {
        if let Some(previous) = steps.last() {
            command.after_success(previous.control());
        }
        steps.push(command.start());
    }
    // The last step first, so that the caller is woken once.
    let mut reports = Vec::with_capacity(steps.len());
    for step in steps.iter_mut().rev() {
        reports.push(step.wait_async().await.unwrap_or_else(Error::into_report));
    }
    reports.reverse();
    reports
}
