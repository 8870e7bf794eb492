//! The name of a host, as a user writes it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{ErrorKind, Failure};

/// Where to log in: `[user@]host[:port]`, or the same after `ssh://`. What it leaves out comes from ssh_config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        let uri = text.strip_prefix("ssh://");
        let (user, place) = match (uri, text.rsplit_once('@')) {
            (Some(uri), _) => split_uri(uri).map_err(invalid)?,
            (None, Some((user, place))) => (Some(user.to_owned()), place),
            (None, None) => (None, text),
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
        // ssh drops the dot that ends a full name, but only from a URI.
        let host = uri.and(host.strip_suffix('.')).unwrap_or(host);
        // An inventory may have such a name. In typed text it is more likely a path or a comment.
        if host.contains(['/', '#', '=']) {
            return Err(invalid(HOST_RULE));
        }
        let port = port.map(|port| port.parse::<std::num::NonZeroU16>());
        let port = port.transpose();
        let destination = Self {
            host: host.to_owned(),
            user,
            port: port
                .map_err(|_| invalid("its port is not a number from 1 to 65535"))?
                .map(Into::into),
            identity_file: None,
        };
        destination.check().map_err(invalid)?;
        Ok(destination)
    }
}

const HOST_RULE: &str = "a name has 1 to 255 letters, digits and ._-+, and no leading - or .";

/// Splits what follows `ssh://` into the user and the rest, as ssh does.
fn split_uri(uri: &str) -> Result<(Option<String>, &str), &'static str> {
    let (user, rest) = match uri.split_once('@') {
        Some((user, rest)) => (Some(decode_user(user)?), rest),
        None => (None, uri),
    };
    match rest.split_once('/').unwrap_or((rest, "")) {
        (place, "") if place.ends_with("::") => Ok((user, place)),
        (place, "") => Ok((user, place.strip_suffix(':').unwrap_or(place))),
        _ => Err("it has a path"),
    }
}

/// Undoes a URI's escapes, and leaves out the parameters after `;`, which ssh ignores.
fn decode_user(text: &str) -> Result<String, &'static str> {
    let name = text.split(';').next().unwrap_or_default().replace('+', " ");
    let mut pieces = name.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let escape = piece.split_at_checked(2);
        let escape = escape.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        let (byte, rest) = escape.ok_or("a % in its user lacks two hexadecimal digits")?;
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).map_err(|_| "its user is not UTF-8")
}

impl Destination {
    /// [`Self::check`], as the failure of a request.
    pub(super) fn validate(&self) -> Result<(), Failure> {
        self.check().map_err(|why| {
            let message = format!("{:?} is not a host: {why}", self.to_string());
            Failure::new(ErrorKind::InvalidRequest, message)
        })
    }

    /// Names reach ssh's command line and `ProxyCommand`'s shell, so they must be inert there.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let plain = |name: &str, also: &str| {
            let allowed = |c: char| c.is_alphanumeric() || "._-+".contains(c) || also.contains(c);
            (1..=255).contains(&name.len()) && !name.starts_with('-') && name.chars().all(allowed)
        };
        if !plain(&self.host, ":%/#=") || self.host.starts_with(['.', '/', '#', '=']) {
            return Err(HOST_RULE);
        }
        match &self.user {
            // The name of a Windows machine's or service's account ends in `$`.
            Some(user) if !plain(user.strip_suffix('$').unwrap_or(user), "@\\") => Err(
                "a user has 1 to 255 letters, digits and ._-+@\\, no leading -, and $ only last",
            ),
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
