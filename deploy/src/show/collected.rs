//! A host's output, kept until its result is printed.

use std::io;
use std::ops::Range;

use bsup_host::request::Action;
use bsup_host::{Capture, ErrorKind, Failure, OutputStream, Remedy, Report, Request};

use super::wording;
use crate::spool::Spool;

/// For a step's stdout and stderr, whether the user chose how much to keep. If so, the target
/// enforces that, and the default bound does not apply.
pub type Policies = [bool; 2];

pub fn policies(request: &Request) -> Policies {
    match &request.action {
        Action::Execute(program) => [program.stdout.is_some(), program.stderr.is_some()],
        _ => [false; 2],
    }
}

#[derive(Default)]
pub struct Collected {
    /// All of stdout and of stderr, one step after another.
    pub streams: [Spool; 2],
    ended_steps: Vec<[Part; 2]>,
    current_step: [Part; 2],
    /// Once some output could not be kept, no more is, so that what there is has no gap.
    is_full: bool,
}

/// One step's share of a stream.
#[derive(Default)]
struct Part {
    range: Range<u64>,
    dropped: u64,
}

impl Collected {
    /// Keeps what it can of `bytes`, and counts the rest. `policies` has an item for each step.
    pub fn add(
        &mut self,
        stream: OutputStream,
        bytes: &[u8],
        policies: &[Policies],
    ) -> io::Result<()> {
        let stream = stream as usize;
        let (spool, part) = (&mut self.streams[stream], &mut self.current_step[stream]);
        let room = match policies.get(self.ended_steps.len()) {
            _ if self.is_full => 0,
            Some(chosen) if chosen[stream] => usize::MAX,
            _ => (Capture::DEFAULT_LIMIT - (part.range.end - part.range.start)) as usize,
        };
        let kept = spool.append(&bytes[..bytes.len().min(room)]);
        part.dropped += bytes.len() as u64 - (spool.len() - part.range.end);
        part.range.end = spool.len();
        self.is_full |= kept.is_err();
        kept
    }

    pub fn end_step(&mut self) {
        let next = self.streams.each_ref().map(|spool| Part {
            range: spool.len()..spool.len(),
            dropped: 0,
        });
        let ended = std::mem::replace(&mut self.current_step, next);
        self.ended_steps.push(ended);
    }

    /// Counts what was dropped here into a host's report, which is then not `ok`.
    pub fn amend(&self, report: &mut Report) {
        for (step, parts) in report.steps.iter_mut().zip(&self.ended_steps) {
            self.amend_step(step, parts);
        }
        if let Some(step) = report.steps.get(wording::deciding_step(report)) {
            (report.stdout_dropped, report.stderr_dropped) =
                (step.stdout_dropped, step.stderr_dropped);
            report.error = report.error.take().or(step.error.clone());
        } else if let Some(parts) = self.ended_steps.first() {
            self.amend_step(report, parts);
        }
    }

    /// Like [`amend`](Self::amend), but leaves the report `ok`. It is for the copy of the output that
    /// `--results` keeps.
    pub fn count_dropped(&self, report: &mut Report) {
        let deciding = wording::deciding_step(report);
        for (step, parts) in report.steps.iter_mut().zip(&self.ended_steps) {
            add_dropped(step, parts);
        }
        (self.ended_steps.get(deciding)).inspect(|parts| add_dropped(report, parts));
    }

    fn amend_step(&self, report: &mut Report, parts: &[Part; 2]) {
        add_dropped(report, parts);
        if report.ok() && parts.iter().any(|part| part.dropped > 0) {
            let cause = match self.is_full {
                true => "there was no room for all of its output".into(),
                false => format!(
                    "its output past 16 MiB a stream was dropped; {}",
                    Remedy::OutputPolicy
                ),
            };
            let message = format!("{}: the command succeeded, and {cause}", report.host);
            report.error = Some(Failure::new(ErrorKind::Output, message));
        }
    }

    /// A copy of `report` with the output of a step in it.
    pub fn fill(&self, report: &Report, step: usize) -> io::Result<Report> {
        let mut report = report.clone();
        if let Some([stdout, stderr]) = self.ended_steps.get(step) {
            report.stdout = self.streams[0].to_vec(stdout.range.clone())?;
            report.stderr = self.streams[1].to_vec(stderr.range.clone())?;
        }
        Ok(report)
    }
}

fn add_dropped(report: &mut Report, [stdout, stderr]: &[Part; 2]) {
    report.stdout_dropped = report.stdout_dropped.saturating_add(stdout.dropped);
    report.stderr_dropped = report.stderr_dropped.saturating_add(stderr.dropped);
}
