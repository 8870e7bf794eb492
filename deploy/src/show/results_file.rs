//! `--results`: the lines of `--json` in a file, beside whatever is shown.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::path::Path;

use bsup_host::Report;
use bsup_host::fleet::Event;

use super::collected::{Collected, Policies};
use super::host_lines::HostLines;
use super::{Invocation, advice};
use crate::console::Console;
use crate::error::{Error, Result};
use crate::input::is_same_file;

/// Opens the file. It is added to if it is among the `retried`, and else emptied.
pub fn open(path: &Path, retried: &[Metadata], inputs: &[Metadata]) -> Result<Console> {
    let old = path.metadata().ok().filter(Metadata::is_file);
    let is_among = |files: &[Metadata]| {
        (old.as_ref()).is_some_and(|old| files.iter().any(|it| is_same_file(it, old)))
    };
    let refuse = |why: &dyn std::fmt::Display| {
        let path = path.display();
        Error::Usage(format!("--results {path}: {why}; choose another file"))
    };
    if path == "-" {
        return Err(Error::usage(
            "--results needs a file; for stdout, use --json",
        ));
    } else if is_among(inputs) {
        return Err(refuse(&"it is input too, which would be lost"));
    } else if is_among(Path::new("/dev/stdout").metadata().ok().as_slice()) {
        return Err(refuse(&"it is our stdout too"));
    }
    let file = match is_among(retried) {
        true => File::options().append(true).open(path),
        false => File::create(path),
    };
    file.map(Console::file).map_err(|error| refuse(&error))
}

pub struct ResultsFile {
    lines: HostLines,
    policies: Vec<Policies>,
    /// The output that is shown has the same bound as ours, so reports already count what it drops.
    shown_is_collected: bool,
    outputs: HashMap<usize, Collected>,
}

impl ResultsFile {
    pub fn new(file: Console, invocation: &Invocation, shown_is_collected: bool) -> Self {
        Self {
            lines: HostLines::new(file, invocation),
            policies: invocation.policies(),
            shown_is_collected,
            outputs: HashMap::new(),
        }
    }

    pub fn save(&mut self, event: &Event, invocation: &Invocation) {
        match *event {
            Event::Output {
                index,
                stream,
                bytes,
            } => {
                // An error is ignored here, because the bytes that can't be kept are counted as dropped
                // in the result.
                let output = self.outputs.entry(index).or_default();
                _ = output.add(stream, bytes, &self.policies);
            }
            Event::StepEnded { index, .. } => self.outputs.entry(index).or_default().end_step(),
            Event::Finished { index, ref report } => {
                let output = self.outputs.remove(&index).unwrap_or_default();
                let mut report = Report::clone(report);
                // The verdict is the one that was shown, whatever this copy of the output lacks.
                if !self.shown_is_collected {
                    output.count_dropped(&mut report);
                }
                advice::advise(&mut report);
                let route = (invocation.route_of)(&invocation.targets[index]);
                self.lines.print(report, output, route);
            }
            _ => {}
        }
    }

    pub fn finish(self) -> Result<()> {
        self.lines.finish()
    }
}
