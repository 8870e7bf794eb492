//! This account's history of jobs, by which `attach`, `cancel` and `--retry` need only an id.
//!
//! Each invocation has a file of its own, and locks it for as long as it lives. So controllers never
//! share a file, and a reader can tell one that is at work from one that was killed.

mod folder;
mod format;
mod record;
mod recorder;

use std::collections::{HashMap, HashSet};

pub use format::{Header, HostEntry, StepEntry};
pub use record::{HostRecord, JobRecord};
pub use recorder::Recorder;

use crate::error::{Error, Result};
use folder::Folder;

/// Every job that can be read, oldest first.
pub fn all() -> Vec<JobRecord> {
    read_where(|_| true)
}

/// The invocations of the job with this id or name, oldest first.
pub fn find(job: &str) -> Vec<JobRecord> {
    let is_an_id = job.chars().all(|c| c.is_ascii_alphanumeric());
    let by_id = Folder::open().filter(|_| is_an_id);
    let mut records = by_id.map_or(Vec::new(), |folder| record::read(&folder, job, |_| true));
    if records.is_empty() {
        records = read_where(|header| header.job == job || header.is_batch);
    }
    records.retain(|record| record.header.job == job);
    records
}

/// [`find`], followed by the jobs that retried it, and those that retried them.
pub fn find_with_retries(job: &str) -> Vec<JobRecord> {
    let (mut records, mut jobs) = (find(job), HashSet::from([job.to_owned()]));
    for later in read_where(|header| !header.retries.is_empty() && header.job != job) {
        if later.header.retries.iter().any(|it| jobs.contains(it)) {
            jobs.insert(later.header.job.clone());
            records.push(later);
        }
    }
    records.sort_by_key(|record| record.header.started_ms);
    records
}

fn read_where(wanted: impl Fn(&Header) -> bool) -> Vec<JobRecord> {
    let Some(folder) = Folder::open() else {
        return Vec::new();
    };
    let read = |id: String| record::read(&folder, &id, &wanted);
    let mut records: Vec<_> = folder.ids().into_iter().flat_map(read).collect();
    records.sort_by_key(|record| record.header.started_ms);
    records
}

/// Each host's latest record. One in which nothing ran never replaces one in which something may have.
pub fn latest_hosts(records: &[JobRecord]) -> Vec<HostRecord> {
    let (mut hosts, mut places) = (Vec::<HostRecord>::new(), HashMap::new());
    for host in records.iter().flat_map(|record| &record.hosts) {
        let place = *places.entry(&host.target.name).or_insert(hosts.len());
        match hosts.get_mut(place) {
            None => hosts.push(host.clone()),
            Some(old) if old.report.may_have_run() && !host.report.may_have_run() => {}
            Some(old) => *old = host.clone(),
        }
    }
    hosts
}

/// Refuses to take `records` for the whole list of a job's hosts if some were never written.
pub fn check_all_hosts_are_listed(records: &[JobRecord]) -> Result<()> {
    match records.iter().find(|record| record.lacks_hosts) {
        Some(record) => Err(Error::Usage(format!(
            "the history of job {} was cut short, and lacks some of its hosts; name the targets",
            record.header.job
        ))),
        None => Ok(()),
    }
}
