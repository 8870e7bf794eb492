//! `push`: placing, installing and removing the shim.

use bsup_host::Identity;
use bsup_host::fleet::Work;
use clap::Args;

use crate::error::Result;
use crate::flags::options::IdentityFlags;
use crate::fleet::FleetFlags;

#[derive(Args)]
pub struct Push {
    /// Put a root-owned copy at a fixed path, through sudo, and print the sudoers line for it
    #[arg(long, conflicts_with_all = ["remove", "account"])]
    install: bool,

    /// Remove the cached shims; with --sudo, those of every account and the installed one
    #[arg(long)]
    remove: bool,

    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

impl Push {
    pub fn run(mut self) -> Result<u8> {
        // A kept connection is not reused, since its running shim does not prove that the file is still
        // in place.
        self.fleet.transport.logs_in_anew = true;
        let targets = self.fleet.select()?;
        let identity = self.identity.identity();
        let uses_sudo = self.install || identity != Identity::Operator;
        self.fleet.check_passwords(&targets, uses_sudo)?;
        self.fleet.perform(&targets, Vec::new(), |host| {
            if self.install {
                Work::command(host.install())
            } else if self.remove {
                Work::command(host.uninstall().identity(identity.clone()).clone())
            } else {
                Work::connect(host, identity.clone())
            }
        })
    }
}
