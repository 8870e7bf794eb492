//! The name of a host, as a user writes it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{ErrorKind, Failure};

/// Where to log in: `[user@]host[:port]`. What it leaves out comes from ssh_config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    /// A name, an alias from ssh_config or an address, without brackets.
    pub host: String,
    /// The account to log in as.
    pub user: Option<String>,
    /// The server's port.
    pub port: Option<u16>,
    /// A private key to try first, as with `ssh -i`.
    pub identity_file: Option<PathBuf>,
}

impl FromStr for Destination {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let invalid = |why: &str| {
            let message = format!("{text:?} is not a host: {why}; write [user@]host[:port]");
            Failure::new(ErrorKind::InvalidRequest, message)
        };
        let (user, place) = match text.rsplit_once('@') {
            Some((user, place)) => (Some(user), place),
            None => (None, text),
        };
        let (host, port) = match place.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']') {
                Some((host, "")) => (host, None),
                Some((host, rest)) if rest.starts_with(':') => (host, Some(&rest[1..])),
                _ => return Err(invalid("its brackets don't enclose an address")),
            },
            // More than one colon is a bare IPv6 address.
            None => match place.split_once(':') {
                Some((host, port)) if !port.contains(':') => (host, Some(port)),
                _ => (place, None),
            },
        };
        let port = port.map(|port| port.parse::<std::num::NonZeroU16>());
        let port = port.transpose();
        let destination = Self {
            host: host.to_owned(),
            user: user.map(str::to_owned),
            port: port
                .map_err(|_| invalid("its port is not a number from 1 to 65535"))?
                .map(Into::into),
            identity_file: None,
        };
        destination.check().map_err(invalid)?;
        Ok(destination)
    }
}

impl Destination {
    /// Names reach ssh's command line and `ProxyCommand`'s shell, so they must be inert there.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let plain = |name: &str, also: &str| {
            let allowed = |c: char| c.is_alphanumeric() || "._-+".contains(c) || also.contains(c);
            (1..=255).contains(&name.len()) && !name.starts_with('-') && name.chars().all(allowed)
        };
        if !plain(&self.host, ":%") || self.host.starts_with('.') {
            return Err("a name has 1 to 255 letters, digits and ._-+, and no leading - or .");
        }
        match &self.user {
            Some(user) if !plain(user, "@\\") => {
                Err("a user has 1 to 255 letters, digits and ._-+@\\, and no leading -")
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}
