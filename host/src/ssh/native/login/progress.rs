//! How far a login has come, and what to say if it goes no further.

use std::ffi::CString;

use crate::report::quoted;
use crate::ssh::failures::{AFTER_LATE_HANG_UP, AFTER_NO_VERDICT, AFTER_TOO_MANY_KEYS};
use crate::{ErrorKind, Failure};

/// The names of the credentials that are not keys.
pub(super) const PASSWORD: &str = "the password";
pub(super) const ANSWER: &str = "the answer";

/// How the server ended a login.
pub(super) struct ServerWords {
    pub(super) banner: Option<Vec<u8>>,
    /// Its reason for disconnecting, quoted.
    pub(super) goodbye: Option<String>,
    pub(super) hung_up: bool,
}

#[derive(Default)]
pub(super) struct LoginProgress {
    pub(super) user: CString,
    /// The server's methods, once it has been asked.
    pub(super) offered: Option<String>,
    /// What the server has turned down.
    pub(super) rejected: Vec<String>,
    /// A password or another answer has gone to the server.
    pub(super) secret_sent: bool,
    /// The server's latest words in a keyboard-interactive login.
    pub(super) notice: Option<String>,
}

impl LoginProgress {
    pub(super) fn offers(&self, method: &str) -> bool {
        match &self.offered {
            Some(list) => list.split(',').any(|name| name == method),
            None => method == "publickey",
        }
    }

    /// `notes` say why credentials were left out.
    pub(super) fn refusal(&self, user: &str, notes: &[String], words: &ServerWords) -> Failure {
        let mut parts = vec![format!("can't log in as {user}")];
        if let Some(offered) = &self.offered {
            parts[0] += &format!(" (the server takes {})", offered.escape_debug());
        }
        let hung_up = words.hung_up || words.goodbye.is_some();
        if !self.rejected.is_empty() {
            parts.push(format!("it turned down {}", self.rejected.join(", ")));
        } else if notes.is_empty() && !hung_up {
            parts.push("there is no key to offer".into());
        }
        let said = self.notice.as_ref().map(String::as_bytes);
        let said = said.or(words.banner.as_deref());
        parts.extend(said.map(|said| format!("the server said {}", quoted(said))));
        parts.extend(notes.iter().cloned());
        match &words.goodbye {
            Some(goodbye) => parts.push(format!("it hung up, saying {goodbye}")),
            None if hung_up => parts.push("it hung up".into()),
            None => {}
        }
        let mut goodbye = words.goodbye.iter();
        let out_of_tries = goodbye.any(|words| words.contains("authentication failures"));
        let advice = match self.rejected.last().map(String::as_str) {
            Some(PASSWORD | ANSWER) if hung_up && !out_of_tries => AFTER_LATE_HANG_UP,
            _ if words.hung_up && words.goodbye.is_none() && said.is_none() => AFTER_NO_VERDICT,
            _ if self.notice.is_some() || hung_up && !out_of_tries => AFTER_LATE_HANG_UP,
            Some(PASSWORD) => "check the user and the password",
            Some(ANSWER) => "check the user and the answer",
            _ if out_of_tries && self.rejected.len() > 1 => AFTER_TOO_MANY_KEYS,
            _ => "check the user, and that the key is in its authorized_keys",
        };
        parts.push(advice.into());
        Failure::new(ErrorKind::Login, parts.join("; "))
    }
}
