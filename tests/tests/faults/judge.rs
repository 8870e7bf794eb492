//! Comparing what the client was told with what the jobs left on disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bsup_host::{ErrorKind, Failure, Outcome, Report};
use sha2::{Digest, Sha256};

use crate::fault::{Fault, Side, Victim};
use crate::trees::{self, Progress};
use crate::trial::{Bond, Job, NEW_MODE, OLD, Route, Shape, Task, Trial};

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

/// Whether the report says how its job ended.
pub fn is_result(report: &Report) -> bool {
    !matches!(report.outcome, Outcome::Unknown | Outcome::Running)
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
        let mute = !job.task.is_command() || trial.has(Fault::NoDescriptors(Side::Target));
        self.delivered && self.code.map_or(mute, |noted| noted == code)
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

/// Why the client may not learn how a run ended, if there is a reason.
pub fn excuse(trial: &Trial) -> Option<String> {
    if !trial.is_recoverable() {
        return Some("a lost client, server or network".into());
    }
    let hinders_return =
        |fault: &Fault| fault.is_shortage() && *fault != Fault::NoProcesses(Side::Target);
    let breaks_connection = |fault: Fault| !fault.is_shortage() && !fault.spares_the_connection();
    // A sudo that is killed in the new login looks like one that refused, which is never asked again.
    if let [first, second] = trial.strikes[..]
        && breaks_connection(first.fault)
        && second.fault == Fault::Kill(Victim::Sudo)
    {
        return Some("a lost connection, and then a killed sudo".into());
    }
    let shortage = trial.faults().find(hinders_return);
    let shortage = shortage.filter(|_| trial.faults().any(breaks_connection))?;
    Some(format!("{shortage:?} and a lost connection"))
}

/// Whether the client itself must learn how every run ended.
pub fn must_know(trial: &Trial) -> bool {
    excuse(trial).is_none()
}

/// Whether the receipts must tell what the client did not learn.
fn must_have_receipts(trial: &Trial) -> bool {
    let is_short = trial.has(Fault::FullDisk) || trial.has(Fault::NoDescriptors(Side::Target));
    trial.route != Route::Local && !is_short
}

/// `reports` has gaps if the client was killed. `recovered` is what the receipts told afterwards.
/// Returns whether each job ran.
pub fn all(
    trial: &Trial,
    reports: &[Option<Report>],
    recovered: &[Option<Report>],
    caches: &[PathBuf],
) -> Result<Vec<bool>, String> {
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
            Shape::Chain | Shape::TwoHosts => index.checked_sub(1),
            Shape::Rollout => (index > 0).then_some(0),
            Shape::Sequence | Shape::Together => None,
        };
        if let Some(gate) = gate.filter(|_| traces.any()) {
            let failed = reports[gate]
                .as_ref()
                .is_some_and(|report| !report.ok() && is_result(report));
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
        let results = reports
            .iter()
            .flatten()
            .zip(recovered)
            .map(|(told, later)| later.as_ref().filter(|_| !is_result(told)).unwrap_or(told));
        let harmed = (trial.jobs.iter().zip(results))
            .filter(|(job, report)| {
                (has_login || report.may_have_run()) && !is_unharmed(job, report)
            })
            .count();
        let most = trial.faults().filter(|fault| fault.costs_a_run()).count();
        require!(harmed <= most, "the faults harmed {harmed} jobs");
    }
    caches.iter().try_for_each(|cache| inspect_cache(cache))?;
    Ok(found.iter().map(Traces::any).collect())
}

/// Asking again under the same names runs nothing twice, and gives the results that there were.
pub fn repeat(
    trial: &Trial,
    had_run: &[bool],
    reports: &[Option<Report>],
    repeated: &[(usize, Report)],
) -> Verdict {
    // A run that could write no receipt warns that its name does not stop a repeat.
    if !must_have_receipts(trial) {
        return Ok(());
    }
    require!(
        repeated.len() == trial.jobs.len(),
        "the repeat gave {} results",
        repeated.len()
    );
    for (index, again) in repeated {
        let named = |why| format!("the repeat of job {index}: {why}: {}", summary(again));
        let job = &trial.jobs[*index];
        let traces = inspect(job).map_err(named)?;
        // It may be skipped behind a step whose shim was killed, or fail to log in on a busy machine.
        if had_run[*index] && again.may_have_run() {
            let first_hand = reports[*index].as_ref();
            compare_recovered(trial, job, &traces, first_hand, Some(again)).map_err(named)?;
        }
    }
    Ok(())
}

/// A sync that is run again ends well, and leaves no litter.
pub fn resumption(trial: &Trial, resumed: &[(usize, Report)]) -> Verdict {
    let syncs = trial.jobs.iter().filter(|job| job.task.is_sync());
    require!(resumed.len() == syncs.count(), "a sync was not run again");
    for (index, report) in resumed {
        let job = &trial.jobs[*index];
        let (progress, drafts) = (trees::inspect(job)?, trees::litter(job));
        require!(
            report.ok() && progress == Progress::Whole && drafts == 0,
            "job {index} was run again, and is {progress:?} with {drafts} drafts: {}",
            summary(report)
        );
    }
    Ok(())
}

/// Nothing ran twice, and no file is torn or left behind.
fn inspect(job: &Job) -> Result<Traces, String> {
    if job.task.is_sync() {
        let progress = trees::inspect(job)?;
        return Ok(Traces {
            starts: (progress != Progress::Untouched || trees::litter(job) > 0).into(),
            code: None,
            delivered: progress == Progress::Whole,
        });
    }
    let journal = fs::read_to_string(job.journal()).unwrap_or_default();
    let starts = journal.matches("started").count();
    require!(starts <= 1, "it ran {starts} times");
    let (name, before) = match job.task {
        Task::Put => ("file", Some(OLD.into())),
        Task::Reput => ("file", Some(job.content())),
        _ => ("new", None),
    };
    let now = fs::read(job.path(name)).ok();
    let has_mode = || job.path(name).metadata().unwrap().mode() & 0o7777 == NEW_MODE;
    let delivered = now == Some(job.content()) && (job.task != Task::Reput || has_mode());
    require!(
        delivered || now == before,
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
    // A full disk takes away only the proof that a request never arrived. The shim remembers a run.
    let lacks_only_room = trial.is_recoverable() && trial.has(Fault::FullDisk);
    require!(
        report.outcome != Outcome::Unknown || !lacks_only_room || !traces.any(),
        "it ran, and its outcome is unknown, though the shim stayed up and the network returned"
    );
    if report.outcome == Outcome::Running {
        require!(trial.bond == Bond::Detached, "it was left running");
        return Ok(());
    }
    if job.task.is_sync() && report.changed == Some(false) {
        require!(
            trees::inspect(job)? == Progress::Untouched,
            "it changed its tree, and says otherwise"
        );
    }
    // A server can be killed after it has saved a result, with output still on its way.
    let may_lack_output = trial.bond == Bond::Detached || trial.has(Fault::Kill(Victim::Server));
    require!(
        report.stdout_dropped == 0 || may_lack_output,
        "some of its output was dropped"
    );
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
    let was_left_running = first_hand.is_some_and(|it| it.outcome == Outcome::Running);
    let is_known = |report: &&Report| is_result(report);
    let first_hand = first_hand.filter(is_known);
    let Some(report) = recovered.filter(is_known) else {
        let is_owed = first_hand.is_none() && (traces.any() || was_left_running);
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
    // That of a sync has the copier's exit code, and its stdout, in place of the controller's verdict.
    if job.task.is_sync() {
        require!(
            report.code != Some(0) || traces.delivered,
            "its receipt says that it is whole"
        );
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
    let (printed, dropped) = (job.printed(), report.stdout_dropped as usize);
    // What a full disk had no room for, or a killed server held, is missing from the end instead.
    let lost_the_server = trial.has(Fault::Kill(Victim::Server));
    let earliest = if trial.has(Fault::FullDisk) || lost_the_server {
        0
    } else {
        dropped
    };
    let is_from = |start| (printed.get(start..).unwrap_or_default()).starts_with(&report.stdout);
    require!((earliest..=dropped).any(is_from), "its output was changed");
    let kind = report.error_kind();
    match (report.outcome, job.task) {
        (Outcome::Exited | Outcome::Failed, Task::Release | Task::Update) => {
            let is_whole = traces.delivered && trees::litter(job) == 0;
            require!(!report.ok() || is_whole, "its tree says otherwise");
            require!(report.ok() || shortage, "it had no reason to fail");
        }
        (Outcome::Exited | Outcome::Failed, Task::Put | Task::Reput | Task::Get) => {
            let not_durable = |error: &Failure| error.message.contains("can't make that durable");
            let replaced = report.ok() || report.error.as_ref().is_some_and(not_durable);
            require!(replaced == traces.delivered, "the file says otherwise");
            let was_cut_short = lost_the_server && dropped > 0;
            require!(
                report.ok() || shortage || was_cut_short,
                "it had no reason to fail"
            );
        }
        (Outcome::Exited, Task::Copy(code)) if report.code == Some(code) => {
            require!(
                traces.completed(trial, job, code),
                "it did not run to its end"
            );
            require!(
                dropped + report.stdout.len() == printed.len(),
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
            _ => report.ok(),
        }
}

/// A shim or a copier that has its final name, which ends in its SHA-256, is whole.
fn inspect_cache(cache: &Path) -> Verdict {
    for name in names(cache) {
        if let Some(hash) = name.strip_prefix("bsup-shim-").filter(|it| it.len() == 64) {
            let actual = Sha256::digest(fs::read(cache.join(&name)).unwrap());
            require!(format!("{actual:x}") == hash, "the cached {name} is torn");
        }
    }
    Ok(())
}
