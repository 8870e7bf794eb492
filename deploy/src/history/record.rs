//! Reading one invocation's history.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;

use bsup_host::fleet::{EarlierJob, Work};
use bsup_host::targets::Target;
use bsup_host::{ErrorKind, Failure, Host, Identity, Job, Outcome, Report};

use super::folder::{self, Folder};
use super::format::{self, Ending, Header, HistoryLine, HostEntry, text_of};
use crate::flags::route::RecordedRoute;

/// What one invocation did of one job.
#[derive(Debug)]
pub struct JobRecord {
    pub header: Arc<Header>,
    pub hosts: Vec<HostRecord>,
    /// Its controller is still at work.
    pub is_live: bool,
    pub lacks_hosts: bool,
}

#[derive(Clone, Debug)]
pub struct HostRecord {
    pub header: Arc<Header>,
    pub target: Target,
    pub route: RecordedRoute,
    pub identities: Vec<Identity>,
    /// The host's last result. If none was recorded, this is `skipped` where that can be proved, and
    /// else `unknown`.
    pub report: Report,
    /// Its controller may yet send it requests.
    has_controller: bool,
    file_id: Arc<str>,
}

impl HostRecord {
    /// Whether the target could tell us nothing, since no request of the job ever ran there.
    pub fn is_untouched(&self) -> bool {
        !(self.report.may_have_run() || self.header.is_named || self.header.is_batch)
    }

    /// Work that connects to nothing, and ends with the recorded result.
    pub fn as_work(&self) -> Work {
        let report = self.report.clone();
        Work::task(move |_| std::future::ready(report.clone()))
    }

    /// The job on `host`, with all that the history knows of it.
    pub fn earlier_job(&self, host: &Host, job: &Job) -> EarlierJob {
        EarlierJob::new(host, job)
            .identities(self.identities.clone())
            .known(self.report.clone())
            .under_any_name(self.header.is_named)
            .has_controller(self.has_controller)
            .has_check(self.header.has_check)
            .needed_controller(self.header.needed_controller)
    }

    /// Keeps a result that the target has given, for when its receipt is gone.
    pub fn settle(&self, report: &Report) {
        let is_news = !self.report.has_ended() && report.has_ended() && !self.has_controller;
        let folder = is_news.then(Folder::open).flatten();
        if let Some(mut file) = folder.and_then(|it| it.find(&self.file_id, &folder::appending())) {
            // Start with a newline, since a killed controller may have cut its last line short.
            let line = text_of([HistoryLine::Ended(Ending::of_host(report))]);
            _ = file.write_all(&[b"\n", &line[..]].concat());
        }
    }
}

/// What a file's lines say of one job.
#[derive(Default)]
struct JobLines {
    hosts: Vec<(HostEntry, Vec<Identity>)>,
    places: HashMap<String, usize>,
    /// The hosts that requests may have left for, each with its result if it has one.
    progress: HashMap<String, Option<Ending>>,
}

impl JobLines {
    fn add_host(&mut self, host: HostEntry) {
        let identity = host.step.as_ref().map(|step| step.identity.clone());
        let next = self.hosts.len();
        let place = *self.places.entry(host.name.clone()).or_insert(next);
        if place == next {
            self.hosts.push((host, Vec::new()));
        }
        self.hosts[place].1.extend(identity);
    }
}

/// The jobs in a file, if its header is `wanted`. A batch has its own, and each that a request named.
pub(super) fn read(folder: &Folder, id: &str, wanted: impl Fn(&Header) -> bool) -> Vec<JobRecord> {
    let Some(file) = folder.find(id, File::options().read(true)) else {
        return Vec::new();
    };
    // Test the lock before reading: if it is free now, the writer has gone and what we read is final.
    let is_live = folder::is_in_use(&file);
    let lines = BufReader::new(file).split(b'\n');
    let mut lines = lines
        .filter(|line| !line.as_ref().is_ok_and(Vec::is_empty))
        .map_while(|line| Some(serde_json::from_slice::<HistoryLine>(&line.ok()?).ok()));
    let header = match lines.next().flatten() {
        Some(HistoryLine::Invocation(header)) if header.v == format::VERSION && wanted(&header) => {
            header
        }
        _ => return Vec::new(),
    };
    let mut jobs = BTreeMap::from([(header.job.clone(), JobLines::default())]);
    let mut is_whole = !folder.is_cut(id);
    for line in lines {
        let job = match &line {
            Some(
                HistoryLine::Host(HostEntry { job, .. }) | HistoryLine::Ended(Ending { job, .. }),
            ) => job.clone(),
            _ => None,
        };
        let job = jobs.entry(job.unwrap_or(header.job.clone())).or_default();
        match line {
            Some(HistoryLine::Host(host)) => job.add_host(host),
            Some(HistoryLine::Sent(host)) => _ = job.progress.entry(host).or_default(),
            Some(HistoryLine::Ended(ending)) => {
                _ = job.progress.insert(ending.host.clone(), Some(ending))
            }
            Some(HistoryLine::Invocation(_)) | None => is_whole = false,
        }
    }
    let same_boot = header.boot.is_some() && header.boot == format::this_boot();
    let file = HistoryFile {
        id: id.into(),
        is_live,
        is_whole,
        proves_unsent: is_whole && same_boot && !is_live && !header.is_batch,
    };
    let record = |(job, lines): (String, JobLines)| file.record(&header, job, lines);
    let records = jobs.into_iter().map(record);
    records
        .filter(|it| !it.hosts.is_empty() || it.lacks_hosts)
        .collect()
}

struct HistoryFile {
    id: Arc<str>,
    is_live: bool,
    is_whole: bool,
    /// No request has left, or ever will, for a host that has no `sent` line.
    proves_unsent: bool,
}

impl HistoryFile {
    fn record(&self, header: &Header, job: String, lines: JobLines) -> JobRecord {
        let mut header = header.clone();
        if job != header.job {
            let first = lines.hosts.first().and_then(|(host, _)| host.step.clone());
            (header.job, header.is_named, header.steps) = (job, true, Vec::from_iter(first));
        }
        let header = Arc::new(header);
        let own_steps = header.steps.iter().filter(|it| !it.is_elsewhere);
        let mut identities = Vec::from_iter(own_steps.map(|it| it.identity.clone()));
        identities.dedup();
        let host = |(entry, own_identities): (HostEntry, Vec<Identity>)| {
            let progress = lines.progress.get(&entry.name);
            let report = match progress {
                Some(Some(ending)) => ending.report(&entry.name, &header.job),
                _ => without_result(
                    &entry.name,
                    &header,
                    progress.is_none() && self.proves_unsent,
                ),
            };
            HostRecord {
                header: Arc::clone(&header),
                target: entry.target(),
                route: entry.route.unwrap_or_else(|| header.route.clone()),
                identities: match header.is_batch {
                    true => own_identities,
                    false => identities.clone(),
                },
                report,
                has_controller: self.is_live && !matches!(progress, Some(Some(_))),
                file_id: Arc::clone(&self.id),
            }
        };
        JobRecord {
            lacks_hosts: lines.hosts.len() < header.host_count || header.is_batch && !self.is_whole,
            hosts: lines.hosts.into_iter().map(host).collect(),
            is_live: self.is_live,
            header,
        }
    }
}

fn without_result(host: &str, header: &Header, was_never_sent: bool) -> Report {
    let (outcome, kind, reason) = if was_never_sent {
        let reason = "not attempted, because the controller was lost first; retry it";
        (Outcome::Skipped, ErrorKind::Skipped, reason)
    } else if header.is_get {
        let reason = "the controller has not said that it saved the file; retry it";
        (Outcome::Failed, ErrorKind::File, reason)
    } else {
        let reason = "the controller recorded no result, and the command may have run";
        (Outcome::Unknown, ErrorKind::ConnectionLost, reason)
    };
    let failure = Failure::new(kind, format!("{host}: {reason}"));
    let mut report = Report::new(host, outcome, Some(failure));
    report.job = Some(header.job.clone());
    report
}
