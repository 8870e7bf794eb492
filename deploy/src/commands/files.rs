//! `put` and `get`.

use std::path::PathBuf;
use std::time::Duration;

use bsup_host::Request;
use bsup_host::fleet::Work;
use bsup_host::request::{self, Action};
use bsup_host::targets::file_name;
use clap::Args;

use super::fleet::{FleetFlags, JobOptions};
use crate::error::{Error, Result};
use crate::flags::options::{IdentityFlags, PutFlags};
use crate::flags::release::TemplateFlags;
use crate::flags::units;
use crate::input::{Input, Readers, stdin};
use crate::request::Step;
use crate::show::outdir;
use crate::steps::Steps;

#[derive(Args)]
struct CopyFlags {
    /// Give up on a host this long after its copy starts
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

impl CopyFlags {
    fn step(&self, action: impl Into<Action>, input: Option<Input>) -> Result<Step> {
        let mut request = Request::new(action, self.timeout);
        request.identity = self.identity.identity();
        Step::new(request, input)
    }
}

#[derive(Args)]
#[command(mut_arg("var", |var| var.requires("template")))]
pub struct Put {
    /// The file on this machine; - is stdin
    #[arg(value_name = "LOCAL", value_parser = stdin::or_file())]
    from: PathBuf,

    /// The file to replace on each target, or a folder if it ends in /
    remote: PathBuf,

    #[command(flatten)]
    put: PutFlags,
    #[command(flatten)]
    templates: TemplateFlags,
    #[command(flatten)]
    copy: CopyFlags,
}

impl Put {
    pub fn run(self) -> Result<u8> {
        let fleet = &self.copy.fleet;
        let targets = fleet.targets.select()?;
        if self.templates.template {
            let request = self.copy.step(self.put.put_at(&self.remote), None)?.request;
            let steps = Steps::of_put(request, self.from, &self.templates);
            return steps.perform(fleet, &targets, JobOptions::default());
        }
        let put = self.put.put(&self.from, &self.remote)?;
        let input = Input::open(&self.from, Readers::Hosts(targets.len()))?;
        let step = self.copy.step(put, Some(input))?;
        fleet.perform(&targets, vec![&step], |host| Work::command(step.on(host)))
    }
}

#[derive(Args)]
pub struct Get {
    /// The file on each target
    remote: PathBuf,

    /// The folder in which HOST/NAME is written for each
    local_dir: PathBuf,

    #[command(flatten)]
    copy: CopyFlags,
}

impl Get {
    pub fn run(self) -> Result<u8> {
        let fleet = &self.copy.fleet;
        let targets = fleet.targets.select()?;
        let nameless = || Error::usage("the remote path must end in a file's name");
        let name = self.remote.file_name().ok_or_else(nameless)?;
        let step = self.copy.step(request::Get::new(&self.remote), None)?;
        if fleet.pace.dry_run {
            return fleet.perform(&targets, vec![&step], |_| Work::steps([]));
        }
        outdir::prepare(&self.local_dir)?;
        let folder_of = |host: &str| self.local_dir.join(file_name(host));
        let code = fleet.perform(&targets, vec![&step], |host| {
            let folder = folder_of(host.name());
            // If this fails, so does the copy, which says why.
            _ = std::fs::create_dir(&folder);
            let mut command = host.request(step.request.clone());
            command.save_as(folder.join(name));
            Work::command(command)
        });
        // Only an empty folder can be removed: that of a host which gave nothing.
        for target in &targets {
            _ = std::fs::remove_dir(folder_of(&target.name));
        }
        code
    }
}
