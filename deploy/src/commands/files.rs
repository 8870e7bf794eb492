//! `put` and `get`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use bsup_host::Request;
use bsup_host::fleet::Work;
use bsup_host::request::{Action, Fetch, Get};
use bsup_host::targets::file_name;
use clap::Args;

use crate::error::{Error, Result};
use crate::flags::options::{IdentityFlags, PutFlags, remote_path};
use crate::flags::release::TemplateFlags;
use crate::flags::units;
use crate::fleet::{FleetFlags, JobOptions};
use crate::input::{Input, Readers, stdin};
use crate::request::PreparedStep;
use crate::show::outdir;
use crate::steps::Steps;

#[derive(Args)]
pub struct CopyFlags {
    /// Give up on a host this long after its copy starts
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub fleet: FleetFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

impl CopyFlags {
    pub fn step(&self, action: impl Into<Action>, input: Option<Input>) -> Result<PreparedStep> {
        let mut request = Request::new(action, self.timeout);
        request.identity = self.identity.identity();
        PreparedStep::new(request, input)
    }
}

#[derive(Args)]
#[command(mut_arg("var", |var| var.requires("template")))]
pub struct PutCommand {
    /// The files on this machine; - is stdin
    #[arg(value_name = "LOCAL", required = true, value_parser = stdin::or_file())]
    from: Vec<PathBuf>,

    /// The file to replace on each target, or a folder if it ends in / or there are several files
    remote: PathBuf,

    #[command(flatten)]
    put: PutFlags,
    #[command(flatten)]
    templates: TemplateFlags,
    #[command(flatten)]
    copy: CopyFlags,
}

impl PutCommand {
    pub fn run(self) -> Result<u8> {
        let fleet = &self.copy.fleet;
        let targets = fleet.select()?;
        if self.templates.template {
            let one_only =
                |_| Error::usage("--template takes one file; put several with run --steps");
            let [from] = self.from.try_into().map_err(one_only)?;
            let request = self.copy.step(self.put.put_at(&self.remote), None)?.request;
            let steps = Steps::of_put(request, from, &self.templates);
            return steps.perform(fleet, &targets, JobOptions::default());
        }
        let remote = match self.from.len() {
            1 => self.remote.clone(),
            _ => self.remote.join(""),
        };
        let (mut steps, mut paths) = (Vec::new(), HashSet::new());
        for from in &self.from {
            let put = self.put.put_at(&remote_path(from, &remote)?);
            if from.is_dir() {
                return Err(Error::Usage(format!(
                    "{from:?} is a folder; send it with bsupctl sync"
                )));
            } else if !paths.insert(put.path.to_os_string()) {
                return Err(Error::Usage(format!(
                    "two files would become {:?}; put them apart",
                    &*put.path
                )));
            }
            let input = Input::open(from, Readers::Hosts(targets.len()))?;
            steps.push(self.copy.step(put, Some(input))?);
        }
        fleet.perform(&targets, steps.iter().collect(), |host| match &steps[..] {
            [only] => Work::command(only.on(host)),
            _ => Work::steps(steps.iter().map(|step| step.on(host))),
        })
    }
}

#[derive(Args)]
pub struct GetCommand {
    /// The files on each target, which may have the wildcards * ? and [...]
    #[arg(required = true)]
    remote: Vec<PathBuf>,

    /// The folder in which each target gets a folder of its own
    local_dir: PathBuf,

    /// Fetch folders too
    #[arg(short, long)]
    recursive: bool,

    #[command(flatten)]
    copy: CopyFlags,
}

impl GetCommand {
    /// The name of the file, if only one is asked for.
    fn only_name(&self) -> Result<Option<&OsStr>> {
        match &self.remote[..] {
            [path] if !self.recursive && !Fetch::has_wildcards(path) => {
                let nameless = || Error::usage("the remote path must end in a file's name");
                path.file_name().ok_or_else(nameless).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub fn run(self) -> Result<u8> {
        let fleet = &self.copy.fleet;
        let targets = fleet.targets.select()?;
        let only_name = self.only_name()?;
        let mut fetch = Fetch::new(&self.remote, &self.local_dir);
        fetch.recursive = self.recursive;
        let step = match only_name {
            Some(_) => PreparedStep {
                save_as: Some(self.local_dir.join("")),
                ..self.copy.step(Get::new(&self.remote[0]), None)?
            },
            None => self.copy.step(fetch, None)?,
        };
        if fleet.pace.dry_run {
            return fleet.perform(&targets, vec![&step], |_| Work::steps([]));
        }
        outdir::prepare(&self.local_dir)?;
        let folder_of = |host: &str| self.local_dir.join(file_name(host));
        let code = fleet.perform(&targets, vec![&step], |host| Work::command(step.on(host)));
        // Remove the folders of hosts that gave nothing. `remove_dir` fails on any that has files.
        for target in &targets {
            _ = std::fs::remove_dir(folder_of(&target.name));
        }
        code
    }
}
