//! The broker, in the place of ssh's master process.

use std::time::Duration;

use bsup_host::broker::Broker;
use bsup_host::{Host, Identity};
use clap::ValueEnum;

use super::options::{NO, SshOptions, YES};
use crate::commands::reach::LoginFlags;
use crate::error::{Error, Result};
use crate::flags::units;

/// Our value for ssh's `ControlPersist=yes`, which means for ever. The broker uses no connection past
/// this age in any case.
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
    // Drop `ControlPath`, or the system's ssh could use a master that the calling tool's other programs
    // made, which our `-O stop` would not close.
    options.take("ControlPath");
    // Keeping a shim that runs under sudo would let later calls skip sudo, which is more than
    // `ControlPersist` asks for.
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
        // `-O` acts on connections that earlier calls kept, so it ignores this call's `--persist`.
        // Looking for them starts no broker.
        let host = host.persist(&Broker::default(), LONGEST);
        let was_kept = match self {
            Self::Check => host.is_persisted(),
            Self::Stop => host.forget_persisted(),
        };
        let none = || Error::Local(format!("{}: no connection to it is kept", host.name()));
        was_kept.then_some(()).ok_or_else(none)
    }
}
