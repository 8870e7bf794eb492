//! What is said to sudo or doas.

use std::ffi::OsString;

use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;

use super::launcher::{Launcher, Route};
use super::line::{Token, sudo_if_needed};
use crate::report::{ErrorKind, Failure};
use crate::request::Identity;

impl Launcher {
    pub(super) fn password_line(&self) -> Zeroizing<Vec<u8>> {
        let password = self
            .sudo_password
            .as_ref()
            .map_or("", ExposeSecret::expose_secret);
        Zeroizing::new([password.as_bytes(), b"\n"].concat())
    }

    /// The words that lead to `identity`, if it takes any.
    pub(super) fn sudo(
        &self,
        identity: &Identity,
        token: &Token,
    ) -> Result<Vec<OsString>, Failure> {
        let unavailable = |reason: &str| Err(Failure::new(ErrorKind::Identity, reason));
        let in_daemon = matches!(self.route, Route::InDaemon);
        let is_root = self.is_local() && rustix::process::geteuid().is_root();
        let account = match identity {
            _ if in_daemon && !is_root => {
                return unavailable(
                    "the in-daemon mode is for a caller that is root; use Host::local",
                );
            }
            Identity::Operator if in_daemon => {
                return unavailable("a daemon has no operator; run as root or as a named account");
            }
            Identity::Operator => return Ok(Vec::new()),
            Identity::Root if is_root => return Ok(Vec::new()),
            Identity::Root => "root",
            Identity::Account(name)
                if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) =>
            {
                return unavailable(&format!("{name:?} can't name an account; check the name"));
            }
            Identity::Account(name) => name,
        };
        let prompt = token.prompt_option();
        let asking = match self.sudo_password.as_ref().filter(|_| !in_daemon) {
            Some(password) if password.expose_secret().contains(['\n', '\r', '\0']) => {
                let reason = "the sudo password holds a line break or a NUL, which sudo can't read; remove it";
                return Err(Failure::new(ErrorKind::WrongPassword, reason));
            }
            Some(_) => &["-S", "-p", &prompt][..],
            None => &["-n"],
        };
        let sudo = [&["sudo"], asking, &["-u", account, "--"]].concat();
        // Only the target knows who logged in, and asking it would cost a round trip.
        let script = sudo_if_needed(token, sudo.len(), account == "root");
        let words = [&["/bin/sh", "-c", &script, "sh", account], &sudo[..]].concat();
        Ok(words.into_iter().map(Into::into).collect())
    }
}
