//! What `doctor`, `sandbox` and `jobs` have in common: one identity, on the chosen hosts or this machine.

use bsup_host::Identity;
use bsup_host::fleet::{Fleet, Plan};
use bsup_host::targets::Target;
use clap::Args;

use crate::error::{Error, Result};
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
    pub fn has_targets(&self) -> bool {
        self.targets.are_given()
    }

    /// Refuses the flags that say how to reach hosts, where none will be reached.
    pub fn refuse_without_targets(&self) -> Result<()> {
        let is_plain = self.transport == TransportFlags::default()
            && self.identity() == Identity::Operator
            && !self.passwords.are_given();
        is_plain.then_some(()).ok_or_else(|| {
            Error::usage("those flags are for reaching hosts; choose some with -w, or --local")
        })
    }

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
