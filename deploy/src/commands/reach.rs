//! The flags of the subcommands that work as one identity, with no rollout.

use bsup_host::Identity;
use bsup_host::fleet::{Fleet, Plan};
use bsup_host::targets::Target;
use clap::Args;

use crate::error::{Error, Result};
use crate::flags::connect::{Connector, TransportFlags};
use crate::flags::options::IdentityFlags;
use crate::flags::pace::Fanout;
use crate::flags::passwords::PasswordFlags;
use crate::targets::TargetFlags;

// How to get to one identity on a host.
#[derive(Args)]
pub struct LoginFlags {
    #[command(flatten)]
    pub transport: TransportFlags,
    #[command(flatten)]
    pub identity: IdentityFlags,
    #[command(flatten)]
    pub passwords: PasswordFlags,
}

impl LoginFlags {
    /// Refuses flags that don't fit `targets`, and asks for the passwords.
    pub fn connector(&self, targets: &[Target]) -> Result<Connector> {
        self.transport.check_reaches(targets)?;
        let uses_sudo = self.identity.identity() != Identity::Operator;
        let uses_ssh = self.transport.uses_ssh(targets);
        self.passwords.check_used(uses_sudo, uses_ssh)?;
        self.transport.connector(&self.passwords.obtain()?)
    }
}

// Which hosts to reach, and how to get to one identity on each.
#[derive(Args)]
pub struct ReachFlags {
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub login: LoginFlags,
    #[command(flatten)]
    fanout: Fanout,
}

impl ReachFlags {
    /// Refuses the flags that say how to reach hosts, where none will be reached.
    pub fn refuse_without_targets(&self) -> Result<()> {
        let is_plain = self.login.transport == TransportFlags::default()
            && self.identity() == Identity::Operator
            && !self.login.passwords.are_given();
        is_plain.then_some(()).ok_or_else(|| {
            Error::usage("those flags are for reaching hosts; choose some with -w, or --local")
        })
    }

    pub fn targets(&self) -> Result<Vec<Target>> {
        self.targets.select_or_local(&self.login.transport)
    }

    pub fn identity(&self) -> Identity {
        self.login.identity.identity()
    }

    pub fn plan(&self, targets: &[Target]) -> Plan {
        Plan {
            fanout: self.fanout.fitted(targets.len()),
            ..Plan::default()
        }
    }

    /// The [connector](LoginFlags::connector) and the fleet for `targets`.
    pub fn prepare(&self, targets: &[Target]) -> Result<(Connector, Fleet)> {
        Ok((
            self.login.connector(targets)?,
            Fleet::new(self.plan(targets)),
        ))
    }
}
