//! A result in a few words.

use bsup_host::fleet::Tally;
use bsup_host::{Check, ErrorKind, FileChange, Limit, Outcome, Report, Rollback};

use crate::console::escape;

/// The cause, in words that are the same for every host that shares it.
pub fn headline(report: &Report) -> String {
    let code = report.code.unwrap_or_default();
    let cause = match (report.outcome, report.error_kind()) {
        _ if report.ok() => "ok".into(),
        _ if report.check == Some(Check::Failed) => "health check failed".into(),
        // Results of earlier releases have `exited` for a file that was not copied.
        (Outcome::Failed, _) | (Outcome::Exited, Some(ErrorKind::File)) => "file not copied".into(),
        (Outcome::Exited, Some(ErrorKind::Cancelled)) => "health check interrupted".into(),
        (Outcome::Exited, Some(ErrorKind::Leftovers)) if report.code == Some(0) => {
            "exited 0, with descendants killed".into()
        }
        (Outcome::Exited, Some(ErrorKind::Output)) => format!("exited {code}, with output lost"),
        (Outcome::Exited, _) => format!("exited {code}"),
        (Outcome::Signaled, _) => format!("ended by signal {}", report.signal.unwrap_or_default()),
        (Outcome::OverLimit, _) => format!("over its limit on {}", limit(report.limit)),
        (Outcome::Unknown, _) => "unknown, may have run".into(),
        (Outcome::Running, _) => "still running".into(),
        (Outcome::Refused, Some(kind)) => format!("refused ({})", in_words(&kind)),
        (outcome, _) => in_words(&outcome),
    };
    let deciding = deciding_step(report);
    let (step, count) = (&parts(report)[deciding], report.steps.len());
    let place = match report.outcome {
        _ if count == 0 || step.ok() || !report.may_have_run() => String::new(),
        Outcome::Unknown | Outcome::Running => String::new(),
        Outcome::Partial if step.check.is_none() => {
            format!(", stopped before {}", step_name(report, deciding))
        }
        _ => format!(" in {}", step_name(report, deciding)),
    };
    let file = match step.file {
        _ if step.ok() || !step.may_have_run() => "",
        Some(FileChange::Untouched) if step.outcome != Outcome::Failed => ", file untouched",
        Some(FileChange::Created) => ", but file created",
        Some(FileChange::Replaced) => ", but file replaced",
        Some(FileChange::Torn) => ", file partly overwritten",
        _ => "",
    };
    cause + &place + file + &rollback(report)
}

/// A step by its number and any name. The name is escaped, since a saved file may hold anything.
fn step_name(report: &Report, index: usize) -> String {
    let name = report.steps[index].name.as_deref();
    let name = name.map(|name| format!(" ({})", escape::message(name)));
    let (number, count) = (index + 1, report.steps.len());
    format!("step {number} of {count}{}", name.unwrap_or_default())
}

fn rollback(report: &Report) -> String {
    let later = (report.steps.iter().enumerate()).skip(deciding_step(report) + 1);
    let mut failed = later.filter(|(_, it)| it.when.is_some() && !it.work_succeeded());
    match (report.rollback, failed.next()) {
        (Some(Rollback::Ok), _) => ", rolled back".into(),
        (Some(Rollback::Failed), Some((index, _))) => {
            format!(", and cleanup failed in {}", step_name(report, index))
        }
        (Some(_), _) => ", with no cleanup".into(),
        (None, _) => String::new(),
    }
}

/// The position among a host's [`parts`] of the one whose outcome and output are the host's.
pub fn deciding_step(report: &Report) -> usize {
    report.deciding_step().unwrap_or(0)
}

fn limit(limit: Option<Limit>) -> String {
    match limit {
        Some(Limit::Cpu) => "CPU time".into(),
        Some(Limit::Procs) => "processes".into(),
        other => in_words(&other),
    }
}

/// A variant's name in JSON, with spaces.
pub fn in_words(variant: &impl serde::Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().replace('_', " ")
}

/// The error's message, without the host's name in front.
pub fn reason(report: &Report) -> Option<&str> {
    let message = report.error.as_ref()?.message.as_str();
    let rest = message
        .strip_prefix(&report.host)
        .and_then(|rest| rest.strip_prefix(": "));
    Some(rest.unwrap_or(message))
}

/// Why the only host of an invocation is not `ok`, unless its exit code says it all.
pub fn cause(report: &Report) -> Option<String> {
    // A message leaves out which step it is about, and what became of a file.
    let needs_headline = !report.steps.is_empty() || report.file.is_some();
    match reason(report) {
        _ if report.ok() => None,
        Some(reason) if needs_headline => Some(format!("{}: {reason}", headline(report))),
        Some(reason) => Some(reason.into()),
        None => (needs_headline || report.code.is_none()).then(|| headline(report)),
    }
}

/// The reports that hold a host's output: those of its steps, or its own.
pub fn parts(report: &Report) -> &[Report] {
    if report.steps.is_empty() {
        std::slice::from_ref(report)
    } else {
        &report.steps
    }
}

/// How much output was left out, if any was.
pub fn dropped(report: &Report) -> Option<String> {
    let sum = |of: fn(&Report) -> u64| parts(report).iter().map(of).fold(0, u64::saturating_add);
    match (
        sum(|part| part.stdout_dropped),
        sum(|part| part.stderr_dropped),
    ) {
        (0, 0) => None,
        (out, 0) => Some(format!("{out} bytes of stdout dropped")),
        (0, err) => Some(format!("{err} bytes of stderr dropped")),
        (out, err) => Some(format!("{out} bytes of stdout and {err} of stderr dropped")),
    }
}

/// How many results there are of each sort.
pub fn counts(tally: &Tally) -> [(usize, &'static str); 5] {
    [
        (tally.ok, "ok"),
        (tally.failed, "failed"),
        (tally.unknown, "unknown"),
        (tally.running, "running"),
        (tally.skipped, "skipped"),
    ]
}

pub fn hosts(count: usize) -> String {
    format!("{count} host{}", if count == 1 { "" } else { "s" })
}

#[test]
fn a_headline_says_how_far_the_work_got() {
    let ended = |outcome, file| {
        let mut report = Report::new("h", outcome, None);
        (report.code, report.file) = ((outcome == Outcome::Exited).then_some(0), file);
        report
    };
    let mut partial = ended(Outcome::Partial, None);
    partial.steps = vec![ended(Outcome::Exited, None), ended(Outcome::Refused, None)];
    assert_eq!(headline(&partial), "partial, stopped before step 2 of 2");
    for (outcome, file, expected) in [
        (Outcome::Exited, FileChange::Replaced, "ok"),
        (
            Outcome::TimedOut,
            FileChange::Replaced,
            "timed out, but file replaced",
        ),
        (
            Outcome::TimedOut,
            FileChange::Untouched,
            "timed out, file untouched",
        ),
        (Outcome::Failed, FileChange::Untouched, "file not copied"),
        (
            Outcome::Failed,
            FileChange::Torn,
            "file not copied, file partly overwritten",
        ),
        (Outcome::Unreachable, FileChange::Untouched, "unreachable"),
    ] {
        assert_eq!(headline(&ended(outcome, Some(file))), expected);
    }
}
