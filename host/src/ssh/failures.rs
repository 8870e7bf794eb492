//! What both transports say when a login fails.
//!
//! `Connect` and `Dropped` are the only kinds that the library tries again, so no failure has
//! either of them once the server may have turned us down.

use crate::report::quoted;
use crate::{ErrorKind, Failure, Remedy};

pub(super) const HOW_TO_ACCEPT: &str = "if that is the host's key, accept it by logging in once \
    with ssh, or set `StrictHostKeyChecking accept-new` in ssh_config";

pub(super) const AFTER_EARLY_HANG_UP: &str = "the server may be over its MaxStartups, or be \
    penalising this address for failed logins, so try again later or with fewer hosts at once";

pub(super) const AFTER_LATE_HANG_UP: &str = "check that the account has not expired and may log \
    in, and see the server's log";

pub(super) const AFTER_NO_VERDICT: &str = "either the network failed or the server gave no reason, \
    so check that the account has not expired and may log in, and see the server's log";

pub(super) const AFTER_NO_COMMAND: &str =
    "the server would run no command, so check its MaxSessions and its log";

/// Whether a login failed without a word against our credentials. It does that when the network is
/// cut, and when the server is short of processes for a moment.
pub(crate) fn had_no_verdict(failure: &Failure) -> bool {
    let ends_with = |advice| failure.message.ends_with(advice);
    failure.kind == ErrorKind::Login && (ends_with(AFTER_NO_VERDICT) || ends_with(AFTER_NO_COMMAND))
}

pub(super) const AFTER_TOO_MANY_KEYS: &str =
    "name the right key with IdentityFile and IdentitiesOnly";

pub(super) fn no_password() -> String {
    format!(
        "no password was given, so run on a terminal or {}",
        Remedy::LoginPassword
    )
}

pub(crate) fn shell_ended(stderr: &str) -> Failure {
    let message = format!(
        "the login succeeded, and its shell ended without running our command, saying {}; \
         check the account's shell and any ForceCommand",
        quoted(stderr.as_bytes())
    );
    Failure::new(ErrorKind::Login, message)
}

/// The server may be making us wait as its way of saying no, so the login is not repeated.
pub(super) fn unanswered_credentials() -> Failure {
    let message = format!(
        "timed out after the server had heard our credentials, which a longer connect timeout may cure; {AFTER_NO_VERDICT}"
    );
    Failure::new(ErrorKind::Login, message)
}
