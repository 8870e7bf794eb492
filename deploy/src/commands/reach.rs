//! What `doctor` and `sandbox` have in common: one identity, on the chosen hosts or this machine.

use bsup_host::Identity;
use bsup_host::fleet::{Fleet, Plan};
use bsup_host::targets::Target;
use clap::Args;

use crate::error::Result;
use crate::flags::connect::{Connector, PasswordFlags, TransportFlags};
use crate::flags::options::IdentityFlags;
use crate::flags::pace::Fanout;
use crate::flags::targets::{TargetFlags, is_local};

#[derive(Args)]
pub struct ReachFlags {
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    transport: TransportFlags,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    passwords: PasswordFlags,
    #[command(flatten)]
    fanout: Fanout,
}

impl ReachFlags {
    pub fn targets(&self) -> Result<Vec<Target>> {
        self.targets.select_or_local(&self.transport)
    }

    pub fn identity(&self) -> Identity {
        self.identity.identity()
    }

    /// Refuses flags that don't fit `targets`, and asks for the passwords.
    pub fn prepare(&self, targets: &[Target]) -> Result<(Connector, Fleet)> {
        self.transport.check_reaches(targets)?;
        let uses_ssh = self.transport.via.is_none() && !targets.iter().all(is_local);
        (self.passwords).check_used(self.identity() != Identity::Operator, uses_ssh)?;
        let connector = self.transport.connector(&self.passwords.obtain()?)?;
        let plan = Plan {
            fanout: self.fanout.fitted(targets.len()),
            ..Plan::default()
        };
        Ok((connector, Fleet::new(plan)))
    }
}
