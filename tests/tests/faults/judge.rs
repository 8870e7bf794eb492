//! Comparing what the client was told with what the jobs left on disk.

use std::fs;
use std::path::{Path, PathBuf};

use bsup_host::{ErrorKind, Failure, Outcome, Report, Shims};

use crate::fault::{Fault, Side, Victim};
use crate::trial::{Job, OLD, Route, Shape, Task, Trial};

/// The error says which promise was broken.
pub type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($complaint:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($complaint)+));
        }
    }};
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
    let dropped = report.stdout_dropped;
    let (printed, stderr) = (report.stdout.len(), String::from_utf8_lossy(&report.stderr));
    format!(
        "{outcome} {code:?} {signal:?} {wall:?} {survivors:?} {dropped}+{printed} bytes {stderr} {error:?}"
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
        let mute = job.task == Task::Put || trial.has(Fault::NoDescriptors(Side::Target));
        self.delivered && self.code.map_or(mute, |noted| noted == code)
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

/// Whether the client itself must learn how every run ended.
pub fn must_know(trial: &Trial) -> bool {
    // A client that is short of descriptors or threads can't log in again. A shim that is short of
    // descriptors or of room on the disk can't prove that a request never arrived.
    let hinders_return =
        |fault: Fault| fault.is_shortage() && fault != Fault::NoProcesses(Side::Target);
    let breaks_connection = |fault: Fault| !fault.is_shortage() && !fault.spares_the_connection();
    let is_locked_out = trial.faults().any(hinders_return) && trial.faults().any(breaks_connection);
    trial.is_recoverable() && !is_locked_out
}

/// Whether the receipts must tell what the client did not learn.
fn must_have_receipts(trial: &Trial) -> bool {
    let is_short = trial.has(Fault::FullDisk) || trial.has(Fault::NoDescriptors(Side::Target));
    trial.route != Route::Local && !is_short
}

/// `reports` has gaps if the client was killed. `recovered` is what the receipts told afterwards.
pub fn all(
    trial: &Trial,
    reports: &[Option<Report>],
    recovered: &[Option<Report>],
    caches: &[PathBuf],
) -> Verdict {
    let mut found: Vec<Traces> = Vec::new();
    for (index, job) in trial.jobs.iter().enumerate() {
        let named = |why| format!("job {index}: {why}");
        let traces = inspect(job).map_err(named)?;
        let (report, later) = (reports[index].as_ref(), recovered[index].as_ref());
        if let Some(report) = report {
            compare_first_hand(trial, job, &traces, report).map_err(named)?;
        }
        compare_recovered(trial, job, &traces, report, later).map_err(named)?;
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
    if must_know(trial) && !trial.faults().any(Fault::is_shortage) {
        // A fault in the first login may keep a job from being sent.
        let has_login = trial.faults().all(Fault::spares_the_connection);
        let harmed = (trial.jobs.iter().zip(reports.iter().flatten()))
            .filter(|(job, report)| {
                (has_login || report.may_have_run()) && !is_unharmed(job, report)
            })
            .count();
        let most = trial.faults().filter(|fault| fault.costs_a_run()).count();
        require!(harmed <= most, "the faults harmed {harmed} jobs");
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

/// The client knew the outcome if it had to, and lost no output on the way.
fn compare_first_hand(trial: &Trial, job: &Job, traces: &Traces, report: &Report) -> Verdict {
    require!(
        report.outcome != Outcome::Unknown || !must_know(trial),
        "its outcome is unknown, though the target stayed up and the network returned"
    );
    require!(report.stdout_dropped == 0, "some of its output was dropped");
    compare(trial, job, traces, report)
}

/// The receipts give the result that the client lacked, and never contradict one that it had.
fn compare_recovered(
    trial: &Trial,
    job: &Job,
    traces: &Traces,
    first_hand: Option<&Report>,
    recovered: Option<&Report>,
) -> Verdict {
    let is_known = |report: &&Report| report.outcome != Outcome::Unknown;
    let first_hand = first_hand.filter(is_known);
    let Some(report) = recovered.filter(is_known) else {
        let is_owed = first_hand.is_none() && traces.any();
        require!(
            !is_owed || !must_have_receipts(trial) || trial.has(Fault::Kill(Victim::Server)),
            "its result can't be had"
        );
        return Ok(());
    };
    // The receipt of a get does not know whether the client saved the file.
    if job.task == Task::Get {
        return Ok(());
    }
    if let Some(told) = first_hand.filter(|told| told.may_have_run()) {
        require!(
            (told.outcome, told.code) == (report.outcome, report.code),
            "its receipt contradicts its result"
        );
    }
    compare(trial, job, traces, report)
}

/// The outcome is true.
fn compare(trial: &Trial, job: &Job, traces: &Traces, report: &Report) -> Verdict {
    let shortage = trial.faults().any(Fault::is_shortage);
    let hits_the_shim = trial
        .faults()
        .any(|fault| fault.costs_a_run() || fault.victim() == Some(Victim::Server));
    require!(
        report.may_have_run() || !traces.any(),
        "it ran, and was reported as not run"
    );
    require!(report.survivors.unwrap_or(0) == 0, "it has survivors");
    // A receipt lacks the output that the client had received, and counts it.
    let printed = job.printed();
    let printed = printed
        .get(report.stdout_dropped as usize..)
        .unwrap_or_default();
    require!(
        printed.starts_with(&report.stdout),
        "its output was changed"
    );
    let kind = report.error_kind();
    match (report.outcome, job.task) {
        (Outcome::Exited | Outcome::Failed, Task::Put | Task::Get) => {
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
                Some(ErrorKind::SupervisorLost) => shortage || hits_the_shim,
                Some(ErrorKind::Lease | ErrorKind::ShimSignaled) => !must_know(trial),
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
            require!(shortage || hits_the_shim, "nothing kept it from starting");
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
