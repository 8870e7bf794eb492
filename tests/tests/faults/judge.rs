//! Comparing what the client was told with what the jobs left on disk.

use std::fs;
use std::path::{Path, PathBuf};

use bsup_host::{ErrorKind, Failure, Outcome, Report, Shims};

use crate::fault::{Fault, Side, Victim};
use crate::trial::{Job, OLD, PRINTED, Shape, Task, Trial};

/// The error says which promise was broken.
pub type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($complaint:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($complaint)+));
        }
    };
}
pub(crate) use require;

pub fn summary(report: &Report) -> String {
    let Report {
        outcome,
        code,
        signal,
        wall,
        survivors,
        error,
        ..
    } = report;
    let (printed, stderr) = (report.stdout.len(), String::from_utf8_lossy(&report.stderr));
    format!(
        "{outcome} {code:?} {signal:?} {wall:?} {survivors:?} {printed} bytes {stderr} {error:?}"
    )
}

/// What a job did.
struct Traces {
    starts: usize,
    /// The exit code that its shell noted.
    code: Option<i32>,
    /// The file that it makes or replaces has the new content.
    delivered: bool,
}

impl Traces {
    fn any(&self) -> bool {
        self.starts > 0 || self.delivered
    }

    /// It did all of its work, and then exited with `code`.
    fn completed(&self, trial: &Trial, job: &Job, code: i32) -> bool {
        // A shell that has just lost its descriptors can't note its code.
        let mute = job.task == Task::Put || trial.fault == Fault::NoDescriptors(Side::Target);
        self.delivered && self.code.map_or(mute, |noted| noted == code)
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

/// `reports` has gaps if the client was killed.
pub fn all(trial: &Trial, reports: &[Option<Report>], caches: &[PathBuf]) -> Verdict {
    let mut found: Vec<Traces> = Vec::new();
    for (index, (job, report)) in trial.jobs.iter().zip(reports).enumerate() {
        let named = |why| format!("job {index}: {why}");
        let traces = inspect(job).map_err(named)?;
        if let Some(report) = report {
            compare(trial, job, &traces, report).map_err(named)?;
        }
        let gate = match trial.shape {
            Shape::Chain => index.checked_sub(1),
            Shape::Rollout => (index > 0).then_some(0),
            Shape::Sequence | Shape::Together => None,
        };
        if let Some(gate) = gate.filter(|_| traces.any()) {
            let failed = reports[gate]
                .as_ref()
                .is_some_and(|report| !report.ok() && report.outcome != Outcome::Unknown);
            let succeeded = found[gate].completed(trial, &trial.jobs[gate], 0);
            require!(
                succeeded && !failed,
                "job {index} ran, though job {gate} did not succeed"
            );
        }
        found.push(traces);
    }
    if trial.fault.is_survivable() {
        let pairs = trial.jobs.iter().zip(reports.iter().flatten());
        let harmed = pairs
            .filter(|(job, report)| !is_unharmed(job, report))
            .count();
        require!(
            harmed <= usize::from(trial.fault != Fault::Split),
            "the fault harmed {harmed} jobs"
        );
    }
    caches.iter().try_for_each(|cache| inspect_cache(cache))
}

/// Nothing ran twice, and no file is torn or left behind.
fn inspect(job: &Job) -> Result<Traces, String> {
    let journal = fs::read_to_string(job.journal()).unwrap_or_default();
    let starts = journal.matches("started").count();
    require!(starts <= 1, "it ran {starts} times");
    let (name, before) = if job.task == Task::Put {
        ("file", Some(OLD))
    } else {
        ("new", None)
    };
    let now = fs::read(job.path(name)).ok();
    let delivered = now == Some(job.content());
    require!(
        delivered || now.as_deref() == before,
        "its file is torn, at {:?} bytes",
        now.map(|bytes| bytes.len())
    );

    let left = names(&job.path(""));
    require!(
        !left.iter().any(|name| name.starts_with('.')),
        "it left {left:?}"
    );
    let code = journal.lines().nth(1).map(|line| line.parse().unwrap());
    Ok(Traces {
        starts,
        code,
        delivered,
    })
}

/// The outcome is true.
fn compare(trial: &Trial, job: &Job, traces: &Traces, report: &Report) -> Verdict {
    let shortage = trial.fault.is_shortage();
    require!(
        report.may_have_run() || !traces.any(),
        "it ran, and was reported as not run"
    );
    require!(report.survivors.unwrap_or(0) == 0, "it has survivors");
    let printed = match job.task {
        Task::Copy(_) => job.content().into_iter().take(PRINTED).collect(),
        Task::Overrun => b".".to_vec(),
        Task::Cancel | Task::Put | Task::Get => Vec::new(),
    };
    require!(
        printed.starts_with(&report.stdout),
        "its output was changed"
    );
    let kind = report.error_kind();
    match (report.outcome, job.task) {
        (Outcome::Exited, Task::Put | Task::Get) => {
            let not_durable = |error: &Failure| error.message.contains("can't make that durable");
            let replaced = report.ok() || report.error.as_ref().is_some_and(not_durable);
            require!(replaced == traces.delivered, "the file says otherwise");
            require!(report.ok() || shortage, "it had no reason to fail");
        }
        (Outcome::Exited, Task::Copy(code)) if report.code == Some(code) => {
            require!(
                traces.completed(trial, job, code),
                "it did not run to its end"
            );
            require!(
                report.stdout == printed,
                "it exited, and some of its output is missing"
            );
        }
        (Outcome::Exited, _) => {
            require!(shortage, "it had no reason to exit so");
            require!(
                traces.code.is_none_or(|code| report.code == Some(code)),
                "its code was {:?}",
                traces.code
            );
        }
        (Outcome::TimedOut, _) => {
            require!(
                report.wall >= Some(trial.deadline(job)),
                "it was stopped early"
            );
        }
        (Outcome::Cancelled, task) => {
            let plausible = match kind {
                Some(ErrorKind::Cancelled) => task == Task::Cancel,
                Some(ErrorKind::SupervisorLost) => {
                    shortage
                        || matches!(
                            trial.fault.victim(),
                            Some(Victim::Server | Victim::Guard | Victim::Keeper)
                        )
                }
                Some(ErrorKind::Lease | ErrorKind::ShimSignaled) => !trial.fault.is_survivable(),
                _ => shortage,
            };
            require!(plausible, "nothing cancelled it so");
        }
        (Outcome::Refused, _) => {
            let blames_credentials =
                matches!(kind, Some(ErrorKind::HostKey | ErrorKind::WrongPassword));
            require!(
                shortage || !blames_credentials,
                "the key and the password were right"
            );
        }
        (Outcome::NotStarted, _) => {
            require!(
                shortage || trial.fault.is_survivable(),
                "nothing kept it from starting"
            );
        }
        (Outcome::Skipped | Outcome::Unreachable | Outcome::Unknown, _) => {
            require!(
                kind != Some(ErrorKind::Protocol),
                "the shim broke the protocol"
            );
        }
        _ => return Err("nothing signalled it, and it passed no limit".into()),
    }
    Ok(())
}

/// It ended as it would have with no fault, or was skipped because of another.
fn is_unharmed(job: &Job, report: &Report) -> bool {
    report.outcome == Outcome::Skipped
        || match job.task {
            Task::Copy(code) => report.code == Some(code),
            Task::Overrun => report.outcome == Outcome::TimedOut,
            Task::Cancel => report.error_kind() == Some(ErrorKind::Cancelled),
            Task::Put | Task::Get => report.ok(),
        }
}

/// A shim that has its final name is whole.
fn inspect_cache(cache: &Path) -> Verdict {
    for name in names(cache).iter().filter(|name| !name.contains('.')) {
        let cached = fs::read(cache.join(name)).unwrap();
        require!(
            Shims::default().iter().any(|(_, shim)| shim == cached),
            "the cached shim {name} is torn"
        );
    }
    Ok(())
}
