//! `report`: the summary and exit code of saved results.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use bsup_host::fleet::{Saved, SavedResults};
use clap::Args;
use rustix::fs::OFlags;
use serde_json::value::RawValue;

use crate::console::{Console, note};
use crate::error::{Error, Result};
use crate::input::{self, stdin};
use crate::show::{Gather, Summary};
use crate::spool::Spool;
use crate::targets::TargetFlags;

#[derive(Args)]
pub struct ReportCommand {
    /// What --json printed, oldest first; - is stdin
    #[arg(required = true, value_name = "FILE", value_parser = stdin::or_file())]
    files: Vec<PathBuf>,

    /// Print the line that counts for each host, and an unknown one for a target that has none
    #[arg(long)]
    json: bool,

    /// Print each distinct result once, under the names of its hosts
    #[arg(short = 'b', long, conflicts_with = "json")]
    gather: bool,

    /// With -b, show every output but the commonest as its differences from that
    #[arg(long, requires = "gather")]
    diff: bool,

    #[command(flatten)]
    targets: TargetFlags,
}

impl ReportCommand {
    pub fn run(self) -> Result<u8> {
        let targets = self.targets.are_given().then(|| self.targets.select());
        let targets = targets.transpose()?;
        let mut results = SavedResults::new().pass_over_cut_lines(targets.is_some());
        // Which lines count is known only at the end, and together they may not fit in memory.
        let mut text = Spool::default();
        for path in &self.files {
            refuse_if_overwritten(path)?;
            let source = Copied {
                source: input::lines_of(path)?,
                copy: (self.json || self.gather).then_some(&mut text),
            };
            let read = results.read(BufReader::new(source));
            read.map_err(|error| Error::Usage(format!("{}: {error}", path.display())))?;
        }
        let counted: Vec<Saved> = match &targets {
            None => results.iter().cloned().collect(),
            Some(targets) => {
                let found = results.of_targets(targets);
                let others = (results.iter().len()).saturating_sub(found.iter().flatten().count());
                if others > 0 {
                    note(&format!(
                        "results for hosts that are not targets are left out: {others}"
                    ));
                }
                let pairs = found.into_iter().zip(targets);
                pairs
                    .map(|(saved, it)| saved.cloned().unwrap_or_else(|| Saved::missing(&it.name)))
                    .collect()
            }
        };
        if counted.is_empty() {
            return Err(Error::usage(
                "there are no results; name the targets that should have one",
            ));
        }
        self.show(&counted, &text)
    }

    fn show(&self, counted: &[Saved], text: &Spool) -> Result<u8> {
        let (mut summary, mut gather) = (Summary::default(), Gather::new(self.diff));
        let failed = |error: io::Error| Error::Local(format!("can't show the results: {error}"));
        for saved in counted {
            summary.add(&saved.report);
            if self.json {
                Console::stdout().write(line_to_print(saved, text).map_err(failed)?)?;
            } else if self.gather {
                let line = line_of(saved, text).map_err(failed)?;
                let whole = serde_json::from_slice(&line).map_err(io::Error::from);
                (whole.and_then(|report| gather.add_collected(&report))).map_err(failed)?;
            }
        }
        gather.print()?;
        match counted.iter().filter(|saved| saved.span.is_none()).count() {
            0 => {}
            1 => note("1 line is missing or cut short"),
            count => note(&format!("{count} lines are missing or cut short")),
        }
        summary.print().map(|()| summary.tally.exit_code())
    }
}

fn line_of(saved: &Saved, text: &Spool) -> io::Result<Vec<u8>> {
    match saved.span.clone() {
        Some(span) => text.to_vec(span),
        None => {
            let mut stand_in = serde_json::to_vec(&saved.report)?;
            if !saved.route.is_empty() {
                stand_in.pop();
                let route = serde_json::to_string(&saved.route)?;
                stand_in.extend(format!(r#","route":{route}}}"#).bytes());
            }
            Ok(stand_in)
        }
    }
}

/// The saved line without its `selection` key. That key lists the hosts that have lines from the same
/// invocation, and a retry's lines may have replaced some of those.
fn line_to_print(saved: &Saved, text: &Spool) -> io::Result<Vec<u8>> {
    let mut line = line_of(saved, text)?;
    let mut keys: BTreeMap<String, &RawValue> = serde_json::from_slice(&line)?;
    if keys.remove("selection").is_some() {
        line = serde_json::to_vec(&keys)?;
    }
    line.push(b'\n');
    Ok(line)
}

/// After `report FILE >FILE` the results are gone, and what we printed would pose as them.
fn refuse_if_overwritten(path: &Path) -> Result<()> {
    let appends = rustix::fs::fcntl_getfl(io::stdout()).is_ok_and(|it| it.contains(OFlags::APPEND));
    match (path.metadata(), Path::new("/dev/stdout").metadata()) {
        (Ok(file), Ok(out)) if file.is_file() && input::is_same_file(&file, &out) && !appends => {
            Err(Error::Usage(format!(
                "{}: it is also our stdout, so the shell has emptied it; to add to results, write >>",
                path.display()
            )))
        }
        _ => Ok(()),
    }
}

/// A reader that can keep a copy of what passes through it.
struct Copied<'a, R> {
    source: R,
    copy: Option<&'a mut Spool>,
}

impl<R: Read> Read for Copied<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if let Some(copy) = &mut self.copy {
            copy.append(&buffer[..count])?;
        }
        Ok(count)
    }
}
