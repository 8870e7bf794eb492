//! What is said to sudo or doas, and what to make of a refusal.

use std::ffi::OsString;

use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;

use super::line::{Token, sudo_if_needed};
use super::{Launcher, Route};
use crate::report::{ErrorKind, Failure, Remedy};
use crate::request::Identity;

const CHECK_ACCOUNT: &str = "check the account's name with `id` on the target";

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

/// The program that a target uses to change account.
#[derive(Clone, Copy)]
pub(super) enum Elevator {
    Sudo,
    Doas,
}

impl Elevator {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sudo => "sudo",
            Self::Doas => "doas",
        }
    }

    /// What to do about a refusal, given what was printed. Those words only choose the advice.
    pub(super) fn advice(self, printed: &str, has_password: bool, installed: bool) -> String {
        match self {
            Self::Sudo => sudo_advice(printed, has_password, installed),
            Self::Doas => doas_advice(printed, installed),
        }
    }
}

/// doas reads a password only from a terminal, so giving bsup one is never the remedy.
fn doas_advice(printed: &str, installed: bool) -> String {
    let rule = "doas.conf needs a `permit nopass` rule";
    if printed.contains("unknown user") {
        CHECK_ACCOUNT.into()
    } else if installed && printed.contains("command not found") {
        format!("check the shim's path, or {}", Remedy::InstallShim)
    } else if installed {
        format!("{rule} that allows the shim, since bsup can't give doas a password")
    } else {
        format!(
            "{rule} that allows /bin/sh, since bsup can't give doas a password; where it allows \
             only an installed shim, {}",
            Remedy::InstalledShim
        )
    }
}

/// For sudo and sudo-rs. Their words may be translated, so the last choice covers every cause.
fn sudo_advice(printed: &str, has_password: bool, installed: bool) -> String {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| printed.contains(phrase));
    let rule = match installed {
        true => "check with `sudo -l` that it allows the shim".to_owned(),
        false => format!(
            "check with `sudo -l` that it allows /bin/sh; where it allows only an installed shim, {}",
            Remedy::InstalledShim
        ),
    };
    let (password, install) = (Remedy::SudoPassword, Remedy::InstallShim);
    if says(&["must have a tty"]) {
        "sudoers has `Defaults requiretty`, and bsup uses no terminal: add `Defaults:USER !requiretty`".into()
    } else if says(&["unknown user", "' not found"]) {
        CHECK_ACCOUNT.into()
    } else if says(&["no new privileges", "setuid", "nosuid"]) {
        "sudo can't become root there; log in as the account that you need".into()
    } else if installed && says(&["command not found", "No such file"]) {
        format!("check the shim's path, or {install}")
    } else if says(&[
        "not allowed to",
        "not in the sudoers",
        "may not run sudo",
        "can't do that",
    ]) {
        rule
    } else if says(&["password is required", "authentication is required"]) && !has_password {
        // sudo also asks for a password before it says that no rule matches.
        format!("{password}, or {rule}")
    } else if has_password {
        format!("check the account's name and that sudoers has no requiretty, and {rule}")
    } else {
        format!(
            "if it wants a password, {password}; else check the account's name and that sudoers has \
             no requiretty, and {rule}"
        )
    }
}
