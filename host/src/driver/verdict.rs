//! Turning the shim's final frame into a report, with words for what went wrong.

use std::ffi::OsStr;
use std::io;
use std::time::{Duration, SystemTime};

use bsup::{Action, Doubt, Ending, Field, Finished, Step, Stop, Stream};

use super::file_failure::{FileCopy, file_change};
use crate::report::{
    Changes, ErrorKind, Failure, FileChange, Limit, Outcome, Remedy, Report, quoted,
};
use crate::request::Encoded;

/// Linux's numbers, which are the same on every supported CPU.
const EPERM: u16 = 1;
const ENOENT: u16 = 2;
const E2BIG: u16 = 7;
const ENOEXEC: u16 = 8;
const EAGAIN: u16 = 11;
const ENOMEM: u16 = 12;
const ENOTDIR: u16 = 20;
const EMFILE: u16 = 24;
const ETXTBSY: u16 = 26;
const ENOSYS: u16 = 38;

pub(crate) const AFTER_FAILURE: &str =
    "not attempted, because the step before it was not ok; mend that step first";

pub(super) const UNRECORDED: &str = "the target could not write this run's receipt, so its result can't \
    be had later and its name does not stop a repeat; check that the account's home is writable and has room";

/// A time from the target, unless it is beyond any calendar.
pub(crate) fn time_of(milliseconds: u64) -> Option<SystemTime> {
    const YEAR_9999: u64 = 253_370_764_800_000;
    (milliseconds < YEAR_9999).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds))
}

/// The report of a run that is known only by its receipt.
pub(crate) fn receipt_report(host: &str, summary: &str, result: Option<&Finished>) -> Report {
    let Some(finished) = result else {
        return Report::new(host, Outcome::Running, None);
    };
    let mut request = Encoded::default();
    request.fields.action = Action::Follow;
    let _ = request.push(Field::Argument, &[summary.as_ref()]);
    let mut report = report(&request, finished, None);
    report.host = host.into();
    report.error = report
        .error
        .map(|it| Failure::new(it.kind, format!("{host}: {it}")));
    report
}

/// Why a run that succeeded is not `ok`, if it lost output that the caller did not choose to drop.
pub(super) fn lost_output(request: &Encoded, finished: &Finished, skipped: u64) -> Option<Failure> {
    let cut = |index: usize| request.bounded_unasked[index] && finished.dropped[index] > 0;
    let reason = if skipped > 0 {
        format!(
            "the command succeeded, and {skipped} bytes of its output were no longer on the target"
        )
    } else if cut(0) || cut(1) {
        format!(
            "the command succeeded, and its output past 16 MiB a stream was dropped; stream it, or {}",
            Remedy::OutputPolicy
        )
    } else {
        return None;
    };
    Some(Failure::new(ErrorKind::Output, reason))
}

pub(super) fn report(
    request: &Encoded,
    finished: &Finished,
    cancel_reason: Option<Failure>,
) -> Report {
    let mut report = Report::new("", Outcome::Exited, None);
    let started = finished.wall_us > 0;
    match finished.ending {
        Ending::Exited(code) => report.code = Some(code.into()),
        Ending::Signaled(signal) => {
            report.outcome = Outcome::Signaled;
            report.signal = Some(signal.into());
        }
        Ending::Stopped(why) => stopped(request, why, &mut report),
        Ending::Failed(step, errno) => {
            let failure = failed(request, step, errno);
            match failure.kind {
                ErrorKind::File => report.outcome = Outcome::Failed,
                _ => report.outcome = Outcome::NotStarted,
            }
            report.error = Some(failure);
        }
        Ending::Unknown(doubt) => {
            report = Report::new("", Outcome::Unknown, Some(in_doubt(doubt)));
            report.started_at = finished.started_at_ms.and_then(time_of);
            return report;
        }
        Ending::Skipped => {
            let reason = match request.fields.after_success && !finished.followed {
                true => AFTER_FAILURE,
                false => "not attempted, because the target never came to it; run it again",
            };
            report.outcome = Outcome::Skipped;
            report.error = Some(Failure::new(ErrorKind::Skipped, reason));
        }
    }
    if finished.ending == Ending::Stopped(Stop::Cancel) {
        report.error = cancel_reason.or(report.error);
    }
    if finished.evicted && report.error.is_none() {
        report.error = Some(evicted(finished));
    }
    if let Some(count @ 1..) = finished.survivors {
        let error = report
            .error
            .get_or_insert_with(|| Failure::new(ErrorKind::Leftovers, "the command ended"));
        error.message +=
            &format!("; {count} of its processes could not be killed, and need root or a reboot");
    }
    // A detached request may find its run over. The output stays on the target even then.
    let unsent = finished
        .lengths
        .map(|len| if request.fields.detached { len } else { 0 });
    [report.stdout_dropped, report.stderr_dropped] =
        [0, 1].map(|at| finished.dropped[at].saturating_add(unsent[at]));
    report.wall = started.then(|| Duration::from_micros(finished.wall_us));
    report.cpu = started.then(|| Duration::from_micros(finished.cpu_us));
    report.max_rss_kib = started.then_some(finished.max_rss_kib);
    report.started_at = finished.started_at_ms.and_then(time_of);
    report.file = finished.file.map(file_change);
    report.changed = finished.file.map(|it| it != bsup::FileChange::Untouched);
    if request.fields.action == Action::Put && report.work_succeeded() {
        report.changes = report.file.map(|file| put_changes(request, file, finished));
    }
    let relied_on = request.fields.digest.is_some() || request.fields.detached;
    report.warning = (finished.unrecorded && relied_on).then(|| UNRECORDED.into());
    report.outlived = Some(finished.outlived);
    report.killed = Some(finished.killed);
    report.left_running = Some(finished.left_running);
    report.survivors = finished.survivors;
    report
}

fn put_changes(request: &Encoded, file: FileChange, finished: &Finished) -> Changes {
    Changes {
        created: (file == FileChange::Created).into(),
        updated: (file == FileChange::Replaced).into(),
        deleted: 0,
        files: request.fields.kept_version.is_none().into(),
        bytes: finished.input_read.saturating_sub(request.framing_len),
    }
}

fn in_doubt(doubt: Doubt) -> Failure {
    let cause = match doubt {
        Doubt::NoReceipt => {
            "the target has no receipt of the run, and can't prove that it never started"
        }
        Doubt::Unreadable => "the run's receipt is damaged, or was written by a later release",
        Doubt::StillRunning => "the shim that followed the run got a signal to end",
        Doubt::Shortage => "the shim had no descriptor or memory left to open the run's receipt",
        Doubt::ShimLost => "the shim was killed before it could record a result",
    };
    let message =
        format!("{cause}; the command may have run, so check the host before you run it again");
    Failure::new(ErrorKind::ConnectionLost, message)
}

fn stopped(request: &Encoded, why: Stop, report: &mut Report) {
    // Whoever follows a run does not know its limits.
    let fields = Some(&request.fields).filter(|_| !request.may_follow());
    let of = |amount: Option<String>| {
        amount
            .map(|amount| format!(" of {amount}"))
            .unwrap_or_default()
    };
    let time = |ms: Option<u64>| of(ms.map(|ms| format!("{:?}", Duration::from_millis(ms))));
    let too_much = |name: &str, stream: Stream| {
        let limit = of(fields.map(|fields| format!("{} bytes", fields.keep(stream).most())));
        format!(
            "stopped, because its {name} passed the limit{limit}; raise the limit, or keep a head or a tail"
        )
    };
    let (kind, limit, message) = match why {
        Stop::Deadline => {
            let deadline = time(fields.and_then(|fields| fields.timeout_ms));
            let message =
                format!("stopped at its deadline{deadline}; raise the timeout if it needs longer");
            (ErrorKind::Timeout, None, message)
        }
        Stop::Stdout => (
            ErrorKind::Limit,
            Some(Limit::Stdout),
            too_much("stdout", Stream::Stdout),
        ),
        Stop::Stderr => (
            ErrorKind::Limit,
            Some(Limit::Stderr),
            too_much("stderr", Stream::Stderr),
        ),
        Stop::Cpu => {
            let limit = time(fields.and_then(|fields| fields.cpu_ms));
            let message = format!(
                "stopped, because a process passed the limit{limit} on CPU time; raise the limit if it needs more"
            );
            (ErrorKind::Limit, Some(Limit::Cpu), message)
        }
        Stop::Procs => {
            let limit =
                of(fields.and_then(|fields| Some(format!("{} processes", fields.max_procs?))));
            let message = format!(
                "killed, because it had more processes at once than the limit{limit}; raise the limit if it needs more"
            );
            (ErrorKind::Limit, Some(Limit::Procs), message)
        }
        Stop::Cancel => (ErrorKind::Cancelled, None, "cancelled on request".into()),
        Stop::Signal => {
            let message = "stopped, because the shim got a signal to end; see whether the host is \
                           shutting down, or whether its logind has KillUserProcesses=yes";
            (ErrorKind::ShimSignaled, None, message.into())
        }
        Stop::Lease | Stop::Disconnect => {
            let message = "stopped, because it had been without a controller for as long as it was allowed; let it go on for longer after a disconnect";
            (ErrorKind::Lease, None, message.into())
        }
        Stop::Reboot => {
            let message =
                "cut short by a restart of the host; see how far it came before you run it again";
            (ErrorKind::Reboot, None, message.into())
        }
        Stop::SupervisorLost => {
            let message = "stopped, because a process that supervised it was killed or stopped; if the command did that, run it under an account of its own";
            (ErrorKind::SupervisorLost, None, message.into())
        }
    };
    report.outcome = match kind {
        ErrorKind::Timeout => Outcome::TimedOut,
        ErrorKind::Limit => Outcome::OverLimit,
        _ => Outcome::Cancelled,
    };
    report.limit = limit;
    report.error = Some(Failure::new(kind, message));
}

/// Whether a missing program looks like what ssh would have given to a shell.
fn is_meant_for_a_shell(program: &OsStr) -> bool {
    let name = program.to_string_lossy();
    ["cd", "exit", "export", "source", "."].contains(&&*name)
        || name.contains([' ', '|', ';', '&', '>', '$', '='])
}

fn failed(request: &Encoded, step: Step, errno: u16) -> Failure {
    use ErrorKind::{Account, Chroot, Execute, NotFound, Start, Unsupported};

    let number = bsup::platform::errno_from_linux(errno.into());
    let error = io::Error::from_raw_os_error(number);
    let subject = request.first(Field::Argument);
    let limits = "raise the account's limits on the target, or run fewer commands at once";
    let (kind, message) = match (step, errno) {
        (Step::UnknownField, tag) => (
            ErrorKind::VersionMismatch,
            format!("the shim does not know field {tag} of the request; {}", Remedy::InstallShim),
        ),
        (Step::Claim, _) => (
            ErrorKind::JobConflict,
            "its job has already run different work here, or the same with other input or variables; \
             give this work a name of its own".into(),
        ),
        (Step::Variable, _) => {
            let names: Vec<_> = request.strings(Field::Required).collect();
            let advice = Remedy::SendVariable;
            (Start, format!("the target's environment lacks one of {names:?}, which it was to let through; {advice}"))
        }
        (Step::Request, ENOSYS | EPERM) => (
            Unsupported,
            format!("the shim can't hold the request: {error}; allow memfd_create"),
        ),
        (Step::Request, _) => (
            Start,
            format!("the shim can't hold the request: {error}; {limits}"),
        ),
        (Step::Streams, _) => (
            Start,
            format!("can't make the command's pipes or terminals: {error}; {limits}"),
        ),
        (Step::Fork, _) => (Start, format!("can't make a process: {error}; {limits}")),
        (Step::Subreaper, _) => (
            Unsupported,
            format!(
                "the shim can't become a subreaper, so descendants could escape: {error}; use a real Linux kernel, 4.18 or later"
            ),
        ),
        (Step::Proc, ENOSYS | EPERM) => (
            Unsupported,
            format!(
                "the shim can't see all of its processes: {error}; it needs statx, and /proc without hidepid or a shim run as root"
            ),
        ),
        (Step::Proc, _) => (
            Unsupported,
            format!(
                "the shim can't see its processes in /proc: {error}; mount the /proc of its PID namespace"
            ),
        ),
        (Step::ProcessLimit, _) => (
            Start,
            format!("can't give the command the usual scheduling under a limit on processes: {error}; allow sched_setattr"),
        ),
        (Step::Chroot, _) => (
            Chroot,
            format!(
                "can't chroot to {:?}: {error}; it needs root and an existing folder",
                request.first(Field::Root)
            ),
        ),
        (Step::Account, EAGAIN) => (Account, format!("can't change account: {error}; {limits}")),
        (Step::Account, _) => (
            Account,
            format!("can't change account: {error}; it needs root, and ids that the target knows"),
        ),
        (Step::Directory, _) => (
            Start,
            format!(
                "can't enter the directory {:?}: {error}; check the path and its permissions",
                request.first(Field::Directory)
            ),
        ),
        (Step::Execute, ENOENT | ENOTDIR) if is_meant_for_a_shell(subject) => (
            NotFound,
            format!(
                "can't execute {subject:?}: {error}; no shell reads a program's name, so {}",
                Remedy::ShellText
            ),
        ),
        (Step::Execute, ENOENT | ENOTDIR) => (
            NotFound,
            format!(
                "can't execute {subject:?}: {error}; check its path or PATH, and that its interpreter or loader exists"
            ),
        ),
        (Step::Execute, E2BIG) => (
            Execute,
            format!("can't execute {subject:?}: {error}; send the data as input"),
        ),
        (Step::Execute, ENOEXEC) => (
            Execute,
            format!(
                "can't execute {subject:?}: {error}; a script needs a #! line, and a program the target's CPU"
            ),
        ),
        (Step::Execute, EAGAIN | ENOMEM | EMFILE) => (
            Execute,
            format!("can't execute {subject:?}: {error}; {limits}"),
        ),
        (Step::Execute, ETXTBSY) => (
            Execute,
            format!("can't execute {subject:?}: {error}; close whatever has it open for writing"),
        ),
        (Step::Execute, _) => (
            Execute,
            format!(
                "can't execute {subject:?}: {error}; check that it is a file that this account may execute"
            ),
        ),
        (Step::Home, _) => (
            Start,
            "can't find the account's home, which `~/` stands for; write the whole path".into(),
        ),
        (Step::Open | Step::NotRegular | Step::Create | Step::Copy | Step::Changed, _)
        | (Step::Owner | Step::Attributes | Step::Replace | Step::Sync | Step::Remove, _) => {
            let copy = FileCopy::of(&request.fields);
            return copy.failure(subject.as_ref(), step, number);
        }
    };
    Failure::new(kind, message)
}

fn evicted(finished: &Finished) -> Failure {
    let names = finished
        .names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    let names: Vec<_> = names.map(quoted).collect();
    let message = format!(
        "the command ended, and {} of its descendants still held its output and were stopped ({}); \
         to keep one running, start it with `>/dev/null 2>&1 &`",
        finished.killed,
        names.join(", ")
    );
    Failure::new(ErrorKind::Leftovers, message)
}
