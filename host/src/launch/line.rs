//! The shell text that starts a shim. It must pass through any login shell, fish and tcsh too.

use std::ffi::OsString;
use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use super::Shims;
use super::shims::names;
use crate::report::{ErrorKind, Failure};

/// Where a shim is cached when the identity has no usable home. Its uid follows each.
pub(crate) const CACHE_FOLDERS: &str = "/var/tmp/bsup- /tmp/bsup- /dev/shm/bsup-";

/// How the placement script begins and ends.
pub(super) const SCRIPT_ENDS: (&str, &str) = ("_m=bsup:;", "nowhere; exit 1");

/// Makes one start's markers and prompt unlike anything else that the target may print.
#[derive(Clone)]
pub(crate) struct Token(pub(super) String);

impl Token {
    pub(crate) fn new() -> Self {
        Self(format!("{:016x}", RandomState::new().hash_one(())))
    }

    /// What begins a marker's line. No command line holds it, so a quoted one is no marker.
    pub(super) fn marker(&self) -> String {
        format!("bsup:{}:", self.0)
    }

    /// The argument of `sudo -p`. sudo prints `%%` as `%`, so again a quotation is no prompt.
    pub(super) fn prompt_option(&self) -> String {
        format!("bsup%%{}:", self.0)
    }

    pub(super) fn prompt(&self) -> String {
        format!("bsup%{}:", self.0)
    }
}

/// A line that says it has been reached, and then becomes `argv`.
pub(super) fn for_shell(token: &Token, argv: &[OsString]) -> Result<String, Failure> {
    let mut line = format!("echo bsup:'{}':in; exec", token.0);
    for word in argv {
        let Some(text) = word
            .to_str()
            .filter(|text| !text.contains(char::is_control))
        else {
            let reason =
                format!("{word:?} can't pass through a login shell; use plain text on one line");
            return Err(Failure::new(ErrorKind::Config, reason));
        };
        line += " '";
        for character in text.chars() {
            match character {
                // Each is special to some shell inside quotes, and plain to all when escaped outside.
                '\'' | '\\' | '!' => line.extend(['\'', '\\', character, '\'']),
                _ => line.push(character),
            }
        }
        line += "'";
    }
    Ok(line)
}

/// A script that becomes its arguments after the first. Of those, `sudo_words` are sudo and its
/// options. They are skipped if the login is already the account that the first names, and doas
/// takes their place on a target that has it and no sudo.
pub(super) fn sudo_if_needed(token: &Token, sudo_words: usize, to_root: bool) -> String {
    let is_there = match to_root {
        true => r#"[ "$(id -u 2>/dev/null)" = 0 ]"#,
        false => r#"[ "$(id -un 2>/dev/null)" = "$1" ]"#,
    };
    let mark = format!(r#"echo bsup:"{}":"#, token.0);
    format!(
        "if {is_there}; then {mark}granted; shift {sudo_words}; \
         elif command -v sudo >/dev/null; then :; \
         elif command -v doas >/dev/null; then {mark}doas; _a=$1; shift {sudo_words}; shift; \
         exec doas -n -u \"$_a\" -- \"$@\"; \
         else {mark}nosudo; exit 1; fi; shift; exec \"$@\""
    )
}

/// The script that runs the cached shim, or asks for one first.
pub(crate) fn placement(token: &Token, shims: &Shims) -> String {
    let mut cases = String::new();
    for shim in shims.0.iter() {
        let (names, size) = (names(shim.cpu), shim.image.len());
        let _ = write!(
            cases,
            "Linux?{})_c={} _n={size} _h={};;",
            names.uname, names.ours, shim.sha256
        );
    }
    let lines = include_str!("place.sh").lines().map(str::trim);
    let script: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    script
        .join(" ")
        .replace("@TOKEN@", &token.0)
        .replace("@CASES@", &cases)
        .replace("@FOLDERS@", CACHE_FOLDERS)
}
