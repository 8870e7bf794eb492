//! Ways in for the fuzz targets in `tests/fuzz`. They are no part of any API.

use std::path::Path;

use bsup_host::{Report, Request};
use clap::Parser;

use crate::flags::release::PatienceFlags;
use crate::history;
use crate::request::{Defaults, RequestFlags};
use crate::steps::{Planned, file};

#[derive(Parser)]
struct StepFlags {
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    patience: Defaults<PatienceFlags>,
}

/// The requests in a file of steps, as `run --steps` reads them with no other flag.
pub fn steps(path: &Path) -> Result<Vec<Request>, String> {
    let mut flags = StepFlags::parse_from(["run"]);
    Ok(file::read(path, |keys, _, origin| {
        let step = Planned::of_keys(keys, &mut flags.request, &mut flags.patience);
        Ok(step.map_err(|why| origin.error(why))?.draft.request)
    })?)
}

/// What this account's history says of each host of each job.
pub fn history() -> Vec<Report> {
    let hosts = history::all().into_iter().flat_map(|record| record.hosts);
    hosts.map(|host| host.report).collect()
}
