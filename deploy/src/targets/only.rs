//! `--only`: choosing hosts by what happened to them.

use bsup_host::Outcome;
use bsup_host::fleet::SavedResults;
use bsup_host::targets::{Target, fold};
use clap::ValueEnum;

use crate::console::note;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Only {
    /// Those where anything ran, or may have
    Ran,
    Ok,
    /// Those that were tried, and are known not to be ok
    Failed,
}

impl Only {
    pub fn choose(self, targets: Vec<Target>, results: &SavedResults) -> Result<Vec<Target>> {
        let (mut chosen, mut unseen) = (Vec::new(), Vec::new());
        for (saved, target) in results.of_targets(&targets).into_iter().zip(&targets) {
            let Some(report) = saved.map(|it| &it.report) else {
                continue;
            };
            let is_chosen = match self {
                Self::Ran => report.may_have_run(),
                Self::Ok => report.ok(),
                Self::Failed => {
                    report.has_ended() && !report.ok() && report.outcome != Outcome::Skipped
                }
            };
            chosen.extend(is_chosen.then(|| target.clone()));
            unseen.extend((!report.has_ended()).then_some(&*target.name));
        }
        if !unseen.is_empty() {
            let verdict = if self == Self::Ran {
                "chosen"
            } else {
                "left out"
            };
            note(&format!(
                "{}: {verdict}, though its work may still be running",
                fold(unseen)
            ));
        }
        match chosen.is_empty() {
            true => Err(Error::usage(
                "--only leaves no host: none has such a result",
            )),
            false => Ok(chosen),
        }
    }
}
