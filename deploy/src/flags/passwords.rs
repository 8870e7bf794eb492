//! Passwords, from the terminal or a file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bsup_host::SecretString;
use clap::Args;
use zeroize::Zeroizing;

use crate::console::bar;
use crate::error::{Error, Result};

/// This is longer than any password that sudo reads.
const MAX_FILE_BYTES: usize = 4096;

#[derive(Args, Debug)]
#[command(next_help_heading = "Identity")]
pub struct PasswordFlags {
    /// Ask for sudo's password, once for all hosts
    #[arg(long, conflicts_with = "sudo_password_file")]
    ask_sudo_password: bool,

    /// Read sudo's password from a file
    #[arg(long, value_name = "FILE", value_parser = crate::input::stdin::or_file())]
    sudo_password_file: Option<PathBuf>,

    /// Ask for the SSH password, once for all hosts
    #[arg(long)]
    ask_password: bool,
}

#[derive(Default)]
pub struct Passwords {
    pub login: Option<SecretString>,
    pub sudo: Option<SecretString>,
}

impl PasswordFlags {
    pub fn are_given(&self) -> bool {
        self.ask_sudo_password || self.sudo_password_file.is_some() || self.ask_password
    }

    /// Refuses a password that nothing would use, since another flag was probably forgotten.
    pub fn check_used(&self, uses_sudo: bool, uses_ssh: bool) -> Result<()> {
        if (self.ask_sudo_password || self.sudo_password_file.is_some()) && !uses_sudo {
            Err(Error::usage(
                "sudo's password is given, and nothing runs through sudo; add --sudo or --as, or leave it out",
            ))
        } else if self.ask_password && !uses_ssh {
            Err(Error::usage(
                "--ask-password is for an SSH login, and no target is reached by SSH; leave it out",
            ))
        } else {
            Ok(())
        }
    }

    pub fn obtain(&self) -> Result<Passwords> {
        let ask_if = |wanted: bool, question| wanted.then(|| ask(question)).transpose();
        let from_file = self.sudo_password_file.as_deref().map(read).transpose()?;
        Ok(Passwords {
            login: ask_if(self.ask_password, "SSH password: ")?,
            sudo: from_file.or(ask_if(self.ask_sudo_password, "sudo password: ")?),
        })
    }
}

/// Asks on the terminal, and fails at once if there is none.
pub fn ask(question: &str) -> Result<SecretString> {
    let answer = bar::suspend(|| rpassword::prompt_password(question)).map(Zeroizing::new);
    let answer = answer.map_err(|error| {
        Error::Usage(format!(
            "can't ask for a password on the terminal: {error}; \
             in a script, use a key and --sudo-password-file"
        ))
    })?;
    Ok(answer.as_str().into())
}

/// The one line of a file, without the white space around it, as Ansible reads it.
fn read(path: &Path) -> Result<SecretString> {
    let invalid = |why: &dyn std::fmt::Display| {
        Error::Usage(format!(
            "{}: {why}; it should hold only the password",
            path.display()
        ))
    };
    // A string that had to grow would leave a copy of the password in freed memory.
    let mut text = Zeroizing::new(String::with_capacity(2 * MAX_FILE_BYTES));
    let file = File::open(path).map_err(|error| invalid(&error))?;
    let read = file.take(MAX_FILE_BYTES as u64).read_to_string(&mut text);
    if read.map_err(|error| invalid(&error))? == MAX_FILE_BYTES {
        return Err(invalid(&"it is too long"));
    }
    match text.trim_start_matches('\u{feff}').trim_ascii() {
        "" => Err(invalid(&"it is empty")),
        line if line.contains(['\r', '\n', '\0']) => Err(invalid(&"it is not one line of text")),
        line => Ok(line.into()),
    }
}
