//! Running a list of dependent commands.

use futures_lite::future::block_on;

use super::chain::{Chain, Wake};
use crate::{Command, Job, Report};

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
    all_reports(chain).await
}

/// [`run_chain`], with the commands as the steps of `job`. Under a job's name, a repeat is given the
/// results of the steps that have run, and goes on from the first that has not.
///
/// ```no_run
/// # use bsup_host::{Host, Job, Timeout, run_job};
/// # let job = Job::named(&format!("release-{}", Job::new()))?;
/// let step = Host::local().command("date", Timeout::NONE).arg("+%N").clone();
/// let first = run_job(&job, [step.clone(), step.clone()]);
/// let again = run_job(&job, [step.clone(), step]);
/// assert_eq!((&first[0].stdout, &first[1].stdout), (&again[0].stdout, &again[1].stdout));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn run_job(job: &Job, commands: impl IntoIterator<Item = Command>) -> Vec<Report> {
    block_on(run_job_async(job, commands))
}

/// [`run_job`] as a future. Dropping it stops the running step and starts no other.
pub async fn run_job_async(job: &Job, commands: impl IntoIterator<Item = Command>) -> Vec<Report> {
    let mut chain = Chain::new();
    chain.push_job(job, commands);
    all_reports(chain).await
}

async fn all_reports(mut chain: Chain) -> Vec<Report> {
    let mut reports = Vec::new();
    while let Some(report) = chain.advance(Wake::AtTheEnd, |_, _| ()).await {
        reports.push(report);
    }
    reports
}
