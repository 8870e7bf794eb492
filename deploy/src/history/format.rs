//! The lines of a history file. Every later release must read these, so keys are only ever added.
//!
//! No line holds output, input, a variable, a password or an error's message, which may quote output.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bsup_host::ssh::Destination;
use bsup_host::targets::Target;
use bsup_host::{
    Check, ErrorKind, Failure, FileChange, Identity, Job, Limit, Outcome, Report, When,
};
use serde::{Deserialize, Serialize};

use crate::flags::route::RecordedRoute;
use crate::request::{Id, PreparedStep};
use crate::show::wording;

pub const VERSION: u32 = 1;

/// A step's id that is longer than this is more likely data than a name, and is left out.
const MAX_ID_BYTES: usize = 200;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryLine {
    /// The first line.
    Invocation(Header),
    Host(HostEntry),
    /// Requests for this host may leave from now on.
    Sent(String),
    Ended(Ending),
}

pub fn text_of(lines: impl IntoIterator<Item = HistoryLine>) -> Vec<u8> {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, &line).expect("every key is a string");
        text.push(b'\n');
    }
    text
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub v: u32,
    pub job: String,
    pub is_named: bool,
    pub started_ms: u64,
    /// The file is not synced, so a missing line proves something only until this machine restarts.
    pub boot: Option<String>,
    pub route: RecordedRoute,
    pub host_count: usize,
    /// The job had one named host, so its output had no labels.
    pub is_single: bool,
    pub steps: Vec<StepEntry>,
    /// The job is a batch, whose hosts are listed as they come, each just before its first request.
    pub is_batch: bool,
    /// The job saved files on this machine, so a target's receipt can't show that it succeeded.
    pub is_get: bool,
    /// A host was `ok` only once the controller had seen its health check pass.
    pub has_check: bool,
    /// The job had steps that leave no receipt on their host, such as a reboot.
    pub needed_controller: bool,
    /// The jobs whose results chose its hosts.
    pub retries: Vec<String>,
}

impl Header {
    pub fn new(job: &Job, route: RecordedRoute) -> Self {
        Self {
            v: VERSION,
            job: job.name().into(),
            started_ms: milliseconds(SystemTime::now()),
            boot: this_boot(),
            route,
            ..Self::default()
        }
    }

    pub fn started_at(&self) -> SystemTime {
        time_of(self.started_ms)
    }
}

pub fn this_boot() -> Option<String> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().into())
}

fn milliseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_millis() as u64
}

fn time_of(milliseconds: u64) -> SystemTime {
    // A later time could not be written as a date.
    const YEAR_9999: u64 = 253_370_764_800_000;
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.min(YEAR_9999))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepEntry {
    pub summary: String,
    /// The identity under which the target keeps the step's receipt.
    pub identity: Identity,
    pub id: Option<Id>,
    /// The step ran on another host, and so left no receipt on the job's host.
    #[serde(skip_serializing_if = "is_default")]
    pub is_elsewhere: bool,
}

impl StepEntry {
    pub fn of(step: &PreparedStep) -> Self {
        Self {
            summary: step.request.summary(),
            is_elsewhere: step.is_elsewhere,
            identity: step.request.receipt_owner().clone(),
            id: step.id.clone().filter(|id| id.size() <= MAX_ID_BYTES),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostEntry {
    pub name: String,
    /// The address is empty for this machine, and left out where it equals the name.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub identity_file: Option<String>,
    /// The rest are for a request of a batch. A `job` is one that the request named.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub route: Option<RecordedRoute>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepEntry>,
}

impl HostEntry {
    pub fn of(target: &Target) -> Self {
        let destination = &target.destination;
        let key = destination.identity_file.as_ref();
        Self {
            name: target.name.clone(),
            address: Some(destination.host.clone()).filter(|it| *it != target.name),
            user: destination.user.clone(),
            port: destination.port,
            identity_file: key.map(|path| path.to_string_lossy().into()),
            ..Self::default()
        }
    }

    pub fn target(&self) -> Target {
        let destination = Destination {
            host: self.address.clone().unwrap_or_else(|| self.name.clone()),
            user: self.user.clone(),
            port: self.port,
            identity_file: self.identity_file.as_ref().map(PathBuf::from),
        };
        Target::new(&self.name, destination)
    }
}

/// A result, without anything that a command or a target wrote.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: String,
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<String>,
    outcome: Outcome,
    #[serde(skip_serializing_if = "is_default")]
    code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    signal: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    limit: Option<Limit>,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<ErrorKind>,
    #[serde(skip_serializing_if = "is_default")]
    check: Option<Check>,
    #[serde(skip_serializing_if = "is_default")]
    file: Option<FileChange>,
    #[serde(skip_serializing_if = "is_default")]
    started_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    wall_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    identity: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    receipt: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    when: Option<When>,
    /// The steps' results, which are left out if all were `ok`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Ending>,
}

impl Ending {
    pub fn of_host(report: &Report) -> Self {
        Self {
            host: report.host.clone(),
            job: report.job.clone(),
            ..Self::of_step(report)
        }
    }

    fn of_step(report: &Report) -> Self {
        let is_all_ok = report.ok() && report.steps.iter().all(Report::ok);
        let steps = report.steps.iter().filter(|_| !is_all_ok);
        Self {
            host: String::new(),
            job: None,
            outcome: report.outcome,
            code: report.code,
            signal: report.signal,
            limit: report.limit,
            error: report.error_kind(),
            check: report.check,
            file: report.file,
            started_ms: report.started_at.map(milliseconds),
            wall_ms: report.wall.map(|wall| wall.as_millis() as u64),
            identity: report.identity.clone(),
            receipt: report.receipt.clone(),
            name: report.name.clone(),
            when: report.when,
            steps: steps.map(Self::of_step).collect(),
        }
    }

    pub fn report(&self, host: &str, job: &str) -> Report {
        let mut report = Report::new(host, self.outcome, None);
        (report.code, report.signal, report.limit) = (self.code, self.signal, self.limit);
        (report.check, report.file) = (self.check, self.file);
        (report.killed, report.left_running, report.survivors) = (None, None, None);
        report.started_at = self.started_ms.map(time_of);
        report.wall = self.wall_ms.map(Duration::from_millis);
        (report.identity, report.receipt) = (self.identity.clone(), self.receipt.clone());
        (report.name, report.when) = (self.name.clone(), self.when);
        report.job = Some(job.into());
        report.steps = self.steps.iter().map(|it| it.report(host, job)).collect();
        report.error = self.error.map(|kind| {
            let (outcome, cause) = (wording::in_words(&self.outcome), wording::in_words(&kind));
            let message =
                format!("{host}: the history has it as {outcome}, with the cause `{cause}`");
            Failure::new(kind, message)
        });
        report
    }
}
