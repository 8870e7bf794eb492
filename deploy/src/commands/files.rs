//! `put` and `get`.

use std::path::PathBuf;
use std::time::Duration;

use bsup_host::Host;
use bsup_host::fleet::Work;
use clap::Args;

use super::fleet::FleetFlags;
use crate::error::{Error, Result};
use crate::flags::options::IdentityFlags;
use crate::flags::units;
use crate::input::Input;
use crate::request::Step;
use crate::show::outdir;

#[derive(Args)]
pub struct Upload {
    /// The file on this machine; - is stdin
    #[arg(id = "from", value_name = "LOCAL", value_parser = crate::stdin::or_file())]
    pub local: PathBuf,

    /// The file to replace on each target, or a folder if it ends in /
    pub remote: PathBuf,

    /// Its permissions, in octal [default: those of the file that it replaces, or else LOCAL's]
    #[arg(long, value_parser = units::mode)]
    pub mode: Option<u32>,

    /// Its owner [default: that of the file that it replaces]
    #[arg(long, value_name = "USER[:GROUP]")]
    pub owner: Option<String>,
}

impl Upload {
    /// `shared` says that more than one run will read the file.
    pub fn step(
        &self,
        identity: &IdentityFlags,
        timeout: Option<Duration>,
        shared: bool,
    ) -> Result<Step> {
        let mut remote = self.remote.clone();
        if remote.as_os_str().as_encoded_bytes().ends_with(b"/") {
            let name = self.local.file_name().filter(|name| *name != "-");
            remote.push(name.ok_or_else(|| Error::usage("give the remote file a name"))?);
        }
        let mut command = Host::local().put(remote, timeout);
        command.identity(identity.identity());
        self.mode.map(|mode| command.mode(mode));
        self.owner.as_ref().map(|owner| command.owner(owner));
        Ok(Step::new(command, Input::open(&self.local, shared)?))
    }
}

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

#[derive(Args)]
pub struct Put {
    #[command(flatten)]
    upload: Upload,
    #[command(flatten)]
    copy: CopyFlags,
}

impl Put {
    pub fn run(self) -> Result<u8> {
        let fleet = &self.copy.fleet;
        let targets = fleet.targets.select()?;
        let shared = targets.len() > 1 && !fleet.pace.dry_run;
        let step = self
            .upload
            .step(&self.copy.identity, self.copy.timeout, shared)?;
        fleet.perform(&targets, Vec::new(), |host| Work::command(step.on(host)))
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
        if fleet.pace.dry_run {
            return fleet.perform(&targets, Vec::new(), |_| Work::steps([]));
        }
        outdir::prepare(&self.local_dir)?;
        let code = fleet.perform(&targets, Vec::new(), |host| {
            let folder = self.local_dir.join(host.name());
            // If this fails, so does the copy, which says why.
            _ = std::fs::create_dir(&folder);
            let mut command = host.get(&self.remote, self.copy.timeout);
            command
                .identity(self.copy.identity.identity())
                .save_as(folder.join(name));
            Work::command(command)
        });
        // Only an empty folder can be removed: that of a host which gave nothing.
        for target in &targets {
            _ = std::fs::remove_dir(self.local_dir.join(&target.name));
        }
        code
    }
}
