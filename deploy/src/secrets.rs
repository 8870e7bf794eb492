//! Passwords, from the terminal or a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bsup_host::SecretString;
use zeroize::Zeroizing;

use crate::console::bar;
use crate::error::{Error, Result};

/// This is longer than any password that sudo reads.
const MAX_FILE_BYTES: usize = 4096;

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
pub fn read(path: &Path) -> Result<SecretString> {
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
