//! `report`: the summary and exit code of saved results.

use std::path::PathBuf;

use bsup_host::fleet::SavedResults;
use bsup_host::targets::Target;
use bsup_host::{ErrorKind, Failure, Outcome};
use clap::Args;

use crate::error::{Error, Result, note};
use crate::flags::targets::{TargetFlags, read_results};
use crate::show::json::Record;
use crate::show::{Console, Gather, Summary};

#[derive(Args)]
pub struct Report {
    /// What --json printed, oldest first; - is stdin. A host's last line counts
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print the line that counts for each host, and an unknown one for a target that has none
    #[arg(long)]
    json: bool,

    /// Print each distinct result once, under the names of its hosts
    #[arg(short = 'b', long, conflicts_with = "json")]
    gather: bool,

    #[command(flatten)]
    targets: TargetFlags,
}

impl Report {
    pub fn run(self) -> Result<u8> {
        let targets = self
            .targets
            .are_given()
            .then(|| self.targets.select())
            .transpose()?;
        let results = SavedResults::new()
            .keep_lines(self.json || self.gather)
            .pass_over_cut_lines(targets.is_some());
        let results = read_results(results, &self.files)?;
        let (console, mut summary, mut gather) =
            (Console::stdout(), Summary::default(), Gather::default());
        let mut add = |report: &bsup_host::Report, line: &[u8]| {
            summary.add(report);
            if self.gather {
                gather.add(report);
            }
            if self.json {
                console.write([line.trim_ascii(), b"\n"].concat())
            } else {
                Ok(())
            }
        };
        match &targets {
            None if results.iter().len() == 0 => {
                return Err(Error::usage(
                    "there are no results; name the targets that should have one",
                ));
            }
            None => results
                .iter()
                .try_for_each(|saved| add(&saved.report, saved.line.as_bytes()))?,
            Some(targets) => {
                let mut others = results.iter().len();
                for target in targets {
                    if let Some(saved) = results.get(&target.name) {
                        others = others.saturating_sub(1);
                        add(&saved.report, saved.line.as_bytes())?;
                    } else {
                        add(
                            &missing(target),
                            &Record::of_host(missing(target), &[]).to_line(),
                        )?;
                    }
                }
                if others > 0 {
                    note(&format!(
                        "results for hosts that are not targets are left out: {others}"
                    ));
                }
            }
        }
        gather.print()?;
        summary.print().map(|()| summary.tally.exit_code())
    }
}

fn missing(Target { name, .. }: &Target) -> bsup_host::Report {
    let message = format!(
        "{name}: it has no result, so its gateway or controller may have been lost; \
         check the host before you retry it"
    );
    let failure = Failure::new(ErrorKind::ConnectionLost, message);
    bsup_host::Report::new(name, Outcome::Unknown, Some(failure))
}
