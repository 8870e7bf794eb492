//! `sync`.

use std::path::PathBuf;

use bsup_host::fleet::Work;
use bsup_host::request::Word;
use clap::Args;

use super::files::CopyFlags;
use crate::error::{Error, Result};
use crate::flags::sync::SyncFlags;

// Here `--exclude` is for files, as rsync has it.
#[derive(Args)]
#[command(mut_arg("exclude", |hosts| hosts.long("exclude-host")))]
pub struct Sync {
    /// The folder on this machine
    local_dir: PathBuf,

    /// The folder on each target that is to hold the same
    remote_dir: PathBuf,

    #[command(flatten)]
    sync: SyncFlags,
    #[command(flatten)]
    copy: CopyFlags,
}

impl Sync {
    pub fn run(self) -> Result<u8> {
        let fleet = &self.copy.fleet;
        let targets = fleet.targets.select()?;
        let mut sync = self.sync.sync(&self.local_dir, &self.remote_dir);
        sync.check_source().map_err(Error::usage)?;
        let is_host = |name: &&Word| targets.iter().any(|target| name.0 == *target.name);
        if let Some(Word(name)) = sync.exclude.iter().find(is_host) {
            return Err(Error::Usage(format!(
                "--exclude is for files, and {name:?} is one of the hosts; leave a host out with -x, or write the file as **/NAME"
            )));
        }
        if !fleet.pace.dry_run {
            sync.list_ahead();
        }
        let step = self.copy.step(sync, None)?;
        fleet.perform(&targets, vec![&step], |host| Work::command(step.on(host)))
    }
}
