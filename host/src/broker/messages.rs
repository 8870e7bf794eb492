//! What callers and the broker say to each other.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bsup::{Cpu, Nonce};
use serde::{Deserialize, Serialize};

use crate::ssh::LoginTimes;
use crate::transport::Digest;

/// It is part of the socket's name, so raise it with any change here or in a delegated login.
/// `Status` and `Stop` go to brokers of every version, and must keep their form.
pub(super) const VERSION: u32 = 1;

/// The first message on a connection.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Ping,
    /// The answer is a [`Status`].
    Status,
    Stop,
    /// The answer says whether a shim is kept on this route.
    Route {
        route: Digest,
        forget: bool,
    },
    /// Until this connection ends, the logins for `caller` share unlocked keys and jump hosts.
    Attend {
        caller: u64,
    },
    /// The answer is an optional [`Lent`], with its sockets. Each [`DuringLoan`] may follow.
    Borrow(Borrow),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Borrow {
    /// Shims with the same route may share a login.
    pub(crate) route: Digest,
    /// The identity, and which shim it runs.
    pub(crate) shim: Digest,
    pub(crate) known_hosts: Vec<PathBuf>,
    /// No login from before this time may be used.
    pub(crate) oldest: SystemTime,
    /// These two are only for `status`.
    pub(crate) host: String,
    pub(crate) identity: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lent {
    pub(super) note: ShimNote,
    /// The sockets lead to the broker, and not to a process such as ssh.
    pub(super) is_relayed: bool,
}

/// What one controller of a shim tells the next.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShimNote {
    pub(crate) nonce: Nonce,
    #[serde(with = "CpuName")]
    pub(crate) cpu: Cpu,
    pub(crate) path: Option<String>,
    pub(crate) printed: String,
    pub(crate) login: LoginTimes,
    pub(crate) heard_at: SystemTime,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cpu")]
enum CpuName {
    X86_64,
    Aarch64,
    Armv7,
    Riscv64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum DuringLoan {
    /// A delegated login follows. If that succeeds, the broker then sends the pipe's sockets, and
    /// when the pipe ends, an optional `Failure` that says how it was cut.
    LogIn { caller: u64 },
    /// The relay's pipe is to be [widened](crate::transport::Pipe::widen). There is no answer.
    Widen { extra: u64 },
    /// It comes with the shim's sockets, and ends the loan.
    Keep { note: ShimNote, until: SystemTime },
}

/// A running broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its process id.
    pub pid: u32,
    /// The version of bsup that it is.
    pub version: String,
    /// How many shims are in use now, or are being started.
    pub in_use: usize,
    /// The idle shims, in order of host.
    pub kept: Vec<KeptShim>,
}

/// An idle shim that a broker keeps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeptShim {
    /// Its host's name, as its last user gave it.
    pub host: String,
    /// Whom it runs commands as.
    pub identity: String,
    /// How much longer it is kept, unless it is used.
    pub time_left: Duration,
}
