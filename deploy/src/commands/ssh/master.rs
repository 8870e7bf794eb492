//! The broker, in the place of ssh's master process.

use std::time::Duration;

use bsup_host::broker::Broker;
use bsup_host::{Host, Identity};
use clap::ValueEnum;

use super::options::{NO, SshOptions, YES};
use crate::commands::reach::LoginFlags;
use crate::error::{Error, Result};
use crate::flags::units;

/// What stands for ssh's "for ever". No connection is used past this age in any case.
const LONGEST: Duration = Duration::from_secs(3600);

/// Turns `ControlPersist` into `--persist`, unless that or its variable is given.
pub fn persist_as_asked(options: &mut SshOptions, login: &mut LoginFlags) -> Result<()> {
    let Some(option) = options.take("ControlPersist").filter(|it| !it.is(NO)) else {
        return Ok(());
    };
    let asked = match units::duration(&option.value.to_ascii_lowercase()) {
        Ok(Duration::ZERO) => LONGEST,
        _ if option.is(YES) => LONGEST,
        time => time.map_err(|why| option.refused(why))?,
    };
    // A master that the tool's other programs made would outlive our `-O stop`.
    options.take("ControlPath");
    // A kept root shim is a granted sudo, which is more than that option asks for.
    if login.identity.identity() == Identity::Operator && login.transport.persist()?.is_none() {
        login.transport.persist = Some(asked);
    }
    Ok(())
}

/// The argument of `-O`.
#[derive(Clone, Copy, ValueEnum)]
pub enum Order {
    Check,
    #[value(alias = "exit")]
    Stop,
}

impl Order {
    pub fn carry_out(self, host: Host) -> Result<()> {
        // An order is about what earlier calls kept, whatever this one would. It starts no broker.
        let host = host.persist(&Broker::default(), LONGEST);
        let was_kept = match self {
            Self::Check => host.is_persisted(),
            Self::Stop => host.forget_persisted(),
        };
        let none = || Error::Local(format!("{}: no connection to it is kept", host.name()));
        was_kept.then_some(()).ok_or_else(none)
    }
}
