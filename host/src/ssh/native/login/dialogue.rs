//! Answering a server's keyboard-interactive questions.

use secrecy::SecretString;

use crate::ssh::native::config::HostConfig;
use crate::ssh::native::ffi::Respondent;
use crate::ssh::secrets::{Secrets, asks_for_password};

pub(super) struct Dialogue<'a> {
    pub(super) config: &'a HostConfig,
    pub(super) secrets: Secrets<'a>,
    pub(super) answered: bool,
    pub(super) password_sent: bool,
    /// A question that nobody would answer.
    pub(super) unanswered: Option<String>,
    /// The latest words that came with no question, as PAM's reason for a refusal does.
    pub(super) notice: Option<String>,
}

impl Respondent for Dialogue<'_> {
    fn notice(&mut self, words: &str) {
        if !words.trim().is_empty() {
            self.notice = Some(words.into());
        }
    }

    fn answer(&mut self, instructions: &str, question: &str) -> Option<SecretString> {
        let HostConfig { user, host, .. } = self.config;
        let answer = if !asks_for_password(question) {
            let question = format!("{instructions} {question}");
            self.secrets
                .other(&format!("({user}@{host}) {}", question.trim_start()))
        } else if std::mem::replace(&mut self.password_sent, true) {
            None
        } else {
            self.secrets.password(user, host)
        };
        match answer {
            Some(_) => self.answered = true,
            None => self.unanswered = Some(question.into()),
        }
        answer
    }
}
