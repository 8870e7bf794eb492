//! From a report to SafeRun's exit code, with a line for each reason.

use std::time::Duration;

use bsup_host::{Limit, Outcome, Report};

use super::error::{HarnessCode, HarnessError};
use super::options::Options;
use crate::show::wording;

/// The highest code that is the program's own.
const HIGHEST_OWN_CODE: u8 = 179;

/// The exit code of a program with faults is this, plus the value of each fault.
const FAULT_BASE: u8 = 192;

/// A fault of the program, by what it adds to the exit code.
#[derive(Clone, Copy)]
enum Fault {
    Time = 1,
    Output = 2,
    Leftovers = 4,
    Runtime = 8,
    Input = 16,
}

#[derive(Default)]
pub struct Verdict {
    pub code: u8,
    pub lines: Vec<String>,
}

impl From<HarnessError> for Verdict {
    fn from(HarnessError(code, reason): HarnessError) -> Self {
        Self {
            code: code as u8,
            lines: vec![reason],
        }
    }
}

impl Verdict {
    /// `unsent` is the input that came too late to be offered to the program, and `merged` says that
    /// its stdout also carried its stderr.
    pub fn of(
        options: &Options,
        report: &Report,
        unsent: u64,
        merged: bool,
    ) -> Result<Self, HarnessError> {
        if let Some(code) = HarnessCode::of(report) {
            return Err(code.because(wording::reason(report).unwrap_or_default()));
        }
        let mut verdict = Self::default();
        if let Some((fault, line)) = ending(options, report) {
            verdict.add(fault, line);
        }
        let stdout = if merged { "the output" } else { "stdout" };
        for (name, dropped) in [
            (stdout, report.stdout_dropped),
            ("stderr", report.stderr_dropped),
        ] {
            if dropped > 0 {
                let (most, dropped) = (bytes(options.output), bytes(dropped));
                verdict.add(
                    Fault::Output,
                    format!("{name} passed its limit of {most}: {dropped} dropped"),
                );
            }
        }
        // A child that has exited needs no killing, but is a leftover if nobody waited for it.
        let killed = report.killed.unwrap_or(0);
        let ended = report.outlived.map(|count| count.saturating_sub(killed));
        for (count, fate) in [
            (report.killed, "killed"),
            (ended, "ended, and never waited for"),
            (report.survivors, "still running"),
        ] {
            if let Some(count @ 1..) = count {
                let plural = if count == 1 { "" } else { "es" };
                verdict.add(
                    Fault::Leftovers,
                    format!("{count} leftover process{plural} {fate}"),
                );
            }
        }
        let unread = report.stdin_unread.unwrap_or(0) + unsent;
        match options.unread.filter(|&wanted| wanted != unread) {
            Some(0) => verdict.add(Fault::Input, format!("{} of input unread", bytes(unread))),
            Some(wanted) => verdict.add(
                Fault::Input,
                format!("{} of input unread, not {wanted}", bytes(unread)),
            ),
            None => {}
        }
        if let Some(code @ 1..) = report.code {
            verdict
                .lines
                .push(format!("the program exited with code {code}"));
            verdict.code = verdict.code.max(code.min(HIGHEST_OWN_CODE.into()) as u8);
        }
        Ok(verdict)
    }

    fn add(&mut self, fault: Fault, line: String) {
        self.code |= FAULT_BASE | fault as u8;
        self.lines.push(line);
    }
}

/// The fault in how the program ended, unless it exited.
fn ending(options: &Options, report: &Report) -> Option<(Fault, String)> {
    let out_of_time = |kind: &str, limit: Duration| {
        let line = format!("{kind} time passed its limit of {} ms", limit.as_millis());
        (Fault::Time, line)
    };
    let line = match (report.outcome, report.limit, report.signal) {
        (Outcome::TimedOut, ..) => return Some(out_of_time("wall", options.wall)),
        (_, Some(Limit::Cpu), _) => return Some(out_of_time("CPU", options.cpu)),
        (_, Some(Limit::Procs), _) => {
            format!("descendants passed their limit of {}", options.descendants)
        }
        (.., Some(signal)) => {
            let name = signal_hook::low_level::signal_name(signal);
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            format!("the program was ended by signal {signal}{name}")
        }
        (Outcome::Cancelled, ..) => {
            "the program was killed, because its supervisor got a signal".into()
        }
        _ => return None,
    };
    Some((Fault::Runtime, line))
}

fn bytes(count: u64) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}
