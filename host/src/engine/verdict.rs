//! Turning the shim's final frame into a report, with words for what went wrong.

use std::io;
use std::time::Duration;

use bsup::{Ending, Field, Finished, Step, Stop};

use super::job::Job;
use crate::{ErrorKind, Failure, Limit, Outcome, Report};

/// Linux's numbers, which are the same on every supported CPU.
const EPERM: u16 = 1;
const ENOENT: u16 = 2;
const E2BIG: u16 = 7;
const ENOEXEC: u16 = 8;
const ENOTDIR: u16 = 20;
const EISDIR: u16 = 21;
const ENOSYS: u16 = 38;
const ELOOP: u16 = 40;

pub(crate) const AFTER_FAILURE: &str =
    "not attempted, because the step before it was not ok; mend that step first";

pub(super) fn report(
    job: &Job,
    gated: bool,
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
        Ending::Stopped(why) => stopped(job, why, &mut report),
        Ending::Failed(step, errno) => {
            let failure = failed(job, step, errno);
            match failure.kind {
                ErrorKind::File => report.code = Some(1),
                _ => report.outcome = Outcome::NotStarted,
            }
            report.error = Some(failure);
        }
        Ending::Skipped => {
            let reason = match gated {
                true => AFTER_FAILURE,
                false => "not attempted, because the shim was closing; run it again",
            };
            report.outcome = Outcome::Skipped;
            report.error = Some(Failure::new(ErrorKind::Skipped, reason));
        }
    }
    if finished.ending == Ending::Stopped(Stop::Cancel) {
        report.error = cancel_reason.or(report.error);
    }
    if report.ok() && (0..2).any(|index| job.bounded_unasked[index] && finished.dropped[index] > 0)
    {
        let reason = format!(
            "the command succeeded, and its output past 16 MiB a stream was dropped; stream the output, or {}",
            crate::Remedy::OutputPolicy
        );
        report.error = Some(Failure::new(ErrorKind::Output, reason));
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
    [report.stdout_dropped, report.stderr_dropped] = finished.dropped;
    report.wall = started.then(|| Duration::from_micros(finished.wall_us));
    report.cpu = started.then(|| Duration::from_micros(finished.cpu_us));
    report.max_rss_kib = started.then_some(finished.max_rss_kib);
    report.killed = Some(finished.killed);
    report.left_running = Some(finished.left_running);
    report.survivors = finished.survivors;
    report
}

fn stopped(job: &Job, why: Stop, report: &mut Report) {
    let request = &job.fields;
    let time = |milliseconds: Option<u64>| Duration::from_millis(milliseconds.unwrap_or(0));
    let bytes = |name: &str, index: usize| {
        let limit = request.keep[index].most();
        format!(
            "stopped, because its {name} passed the limit of {limit} bytes; raise the limit, or keep a head or a tail"
        )
    };
    let (kind, limit, message) = match why {
        Stop::Deadline => {
            let message = format!(
                "stopped at its deadline of {:?}; raise the timeout if it needs longer",
                time(request.timeout_ms)
            );
            (ErrorKind::Timeout, None, message)
        }
        Stop::Stdout => (ErrorKind::Limit, Some(Limit::Stdout), bytes("stdout", 0)),
        Stop::Stderr => (ErrorKind::Limit, Some(Limit::Stderr), bytes("stderr", 1)),
        Stop::Cpu => {
            let message = format!(
                "stopped, because a process used more than {:?} of CPU time; raise the limit if it needs more",
                time(request.cpu_ms)
            );
            (ErrorKind::Limit, Some(Limit::Cpu), message)
        }
        Stop::Procs => {
            let most = request.max_procs.unwrap_or(0);
            let message = format!(
                "stopped, because it passed the limit of {most} processes at once; raise the limit if it needs more"
            );
            (ErrorKind::Limit, Some(Limit::Procs), message)
        }
        Stop::Cancel => (ErrorKind::Cancelled, None, "cancelled by the caller".into()),
        Stop::Signal | Stop::Disconnect => {
            let message = "stopped, because the shim got a signal to end; see whether the host is shutting down";
            (ErrorKind::ShimSignaled, None, message.into())
        }
        Stop::Lease => {
            let message = "stopped, because the shim heard nothing from us for the whole lease; check the network, or lengthen the lease";
            (ErrorKind::Lease, None, message.into())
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

fn failed(job: &Job, step: Step, errno: u16) -> Failure {
    use ErrorKind::{Account, Chroot, Execute, File, NotFound, Start, Unsupported};

    let error = io::Error::from_raw_os_error(errno.into());
    let subject = job.first(Field::Argument);
    let untouched = if job.fields.action == bsup::Action::Put {
        "; nothing was changed"
    } else {
        ""
    };
    let limits = "raise the account's limits on the target, or run fewer commands at once";
    let (kind, message) = match (step, errno) {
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
            Unsupported,
            format!(
                "can't enforce a limit on processes: {error}; it needs seccomp's user notification (Linux 5.5), not already in use"
            ),
        ),
        (Step::Chroot, _) => (
            Chroot,
            format!(
                "can't chroot to {:?}: {error}; it needs root and an existing folder",
                job.first(Field::Root)
            ),
        ),
        (Step::Account, _) => (
            Account,
            format!("can't change account: {error}; it needs root"),
        ),
        (Step::Directory, _) => (
            Start,
            format!(
                "can't enter the directory {:?}: {error}; check the path and its permissions",
                job.first(Field::Directory)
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
        (Step::Execute, _) => (
            Execute,
            format!(
                "can't execute {subject:?}: {error}; check that it is a file that this account may execute"
            ),
        ),
        (Step::Open, _) => (
            File,
            format!("can't open {subject:?}: {error}; check its folder and their permissions"),
        ),
        (Step::NotRegular, EISDIR) => (File, format!("{subject:?} is a folder; name a file")),
        (Step::NotRegular, ELOOP) => (
            File,
            format!("{subject:?} is a symbolic link; name the file that it points to"),
        ),
        (Step::NotRegular, _) => (
            File,
            format!("{subject:?} is not a regular file; name one that is"),
        ),
        (Step::Copy, _) => (
            File,
            format!(
                "can't copy {subject:?}: {error}{untouched}; check the disk and its free space"
            ),
        ),
        (Step::Attributes, _) => (
            File,
            format!(
                "can't give {subject:?} its owner and mode: {error}{untouched}; put it as root"
            ),
        ),
        (Step::Replace, _) => (
            File,
            format!(
                "can't replace {subject:?}: {error}{untouched}; check its folder's permissions"
            ),
        ),
        (Step::Sync, _) => (
            File,
            format!("replaced {subject:?}, but can't make that durable: {error}; check the disk"),
        ),
    };
    Failure::new(kind, message)
}

fn evicted(finished: &Finished) -> Failure {
    let names = finished
        .names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    let names: Vec<_> = names.map(crate::report::quoted).collect();
    let message = format!(
        "the command ended, and {} of its descendants still held its output and were stopped ({}); \
         to keep one running, start it with `>/dev/null 2>&1 &`",
        finished.killed,
        names.join(", ")
    );
    Failure::new(ErrorKind::Leftovers, message)
}
