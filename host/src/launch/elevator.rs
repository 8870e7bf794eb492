//! sudo or doas, and what to make of its refusal.

use crate::report::Remedy;

const CHECK_ACCOUNT: &str = "check the account's name with `id` on the target";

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
