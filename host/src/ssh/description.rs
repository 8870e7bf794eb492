//! How a host would be reached.

use std::path::PathBuf;

/// Which SSH implementation carries a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// libssh2 where it can honour all that applies to the host, else the system's `ssh`.
    #[default]
    Auto,
    /// libssh2, in this process. Needs the `ssh2` feature: without it, connecting is an error.
    Ssh2,
    /// The system's `ssh`.
    OpenSsh,
}

/// The reason for any transport but [`Transport::Auto`].
pub(super) const ASKED_FOR: &str = "that transport was asked for";

/// A host as ssh_config resolves it. See [`Client::describe`](super::Client::describe).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// The real name or address.
    pub host: String,
    /// The account to log in as.
    pub user: String,
    /// The server's port.
    pub port: u16,
    /// The last jump host, or the `ProxyCommand`.
    pub proxy: Option<String>,
    /// The key files to try, whether or not they exist.
    pub identity_files: Vec<PathBuf>,
    /// The user's known_hosts files, then the system's.
    pub known_hosts_files: Vec<PathBuf>,
    /// [`Transport::Ssh2`] or [`Transport::OpenSsh`]. What the server says can still lead
    /// [`Transport::Auto`] from the first to the second.
    pub transport: Transport,
    /// Why that transport, as a clause to follow "because". It also names any way in which the
    /// transport gives less than ssh would prefer.
    pub reason: String,
}
