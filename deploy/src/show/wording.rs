//! A result in a few words.

use bsup_host::{Check, ErrorKind, Limit, Outcome, Report};

/// The cause, in words that are the same for every host that shares it.
pub fn headline(report: &Report) -> String {
    let cause = match (report.outcome, report.error_kind()) {
        _ if report.ok() => "ok".into(),
        _ if report.check == Some(Check::Failed) => "health check failed".into(),
        (Outcome::Exited, Some(ErrorKind::File)) => "file not copied".into(),
        (Outcome::Exited, Some(ErrorKind::Cancelled)) => "health check interrupted".into(),
        (Outcome::Exited, Some(ErrorKind::Leftovers)) if report.code == Some(0) => {
            "exited 0, with descendants killed".into()
        }
        (Outcome::Exited, _) => format!("exited {}", report.code.unwrap_or_default()),
        (Outcome::Signaled, _) => format!("ended by signal {}", report.signal.unwrap_or_default()),
        (Outcome::OverLimit, _) => format!("over its limit on {}", limit(report.limit)),
        (Outcome::Unknown, _) => "unknown, may have run".into(),
        (Outcome::Refused, Some(kind)) => format!("refused ({})", spoken(&kind)),
        (outcome, _) => spoken(&outcome),
    };
    match report.steps.iter().position(|step| !step.ok()) {
        Some(index) if report.may_have_run() && report.outcome != Outcome::Unknown => {
            format!("{cause} in step {} of {}", index + 1, report.steps.len())
        }
        _ => cause,
    }
}

fn limit(limit: Option<Limit>) -> String {
    match limit {
        Some(Limit::Cpu) => "CPU time".into(),
        Some(Limit::Procs) => "processes".into(),
        other => spoken(&other),
    }
}

/// A variant's name in JSON, with spaces.
fn spoken(variant: &impl serde::Serialize) -> String {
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

/// The reports that hold a host's output: those of its steps, or its own.
pub fn parts(report: &Report) -> &[Report] {
    if report.steps.is_empty() {
        std::slice::from_ref(report)
    } else {
        &report.steps
    }
}

/// What `--head` or `--tail` left out, if anything.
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

pub fn hosts(count: usize) -> String {
    format!("{count} host{}", if count == 1 { "" } else { "s" })
}
