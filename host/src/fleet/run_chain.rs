//! Running a list of dependent commands.

use futures_lite::future::block_on;

use super::chain::{Chain, Wake};
use crate::{Command, Report};

/// Runs commands in order, each only if the one before it
/// [succeeded](Report::work_succeeded), and reports on all of them.
///
/// They form a [`Chain`], so fifty steps on one connection cost one round trip.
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
    let mut chain = Chain::new();
    for command in commands {
        chain.push(command, true);
    }
    let mut reports = Vec::new();
    while let Some(report) = chain.advance(Wake::AtTheEnd, |_, _| ()).await {
        reports.push(report);
    }
    reports
}
