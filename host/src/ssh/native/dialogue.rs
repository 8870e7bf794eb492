//! Answering a server's keyboard-interactive questions.

use secrecy::SecretString;

use crate::ssh::config::Settings;
use crate::ssh::secrets::{Secrets, asks_for_password};

pub(super) struct Dialogue<'a> {
    pub(super) settings: &'a Settings,
    pub(super) secrets: Secrets<'a>,
    pub(super) answered: bool,
    pub(super) password_sent: bool,
    /// A question that nobody would answer.
    pub(super) unanswered: Option<String>,
}

impl Dialogue<'_> {
    pub(super) fn answer(&mut self, instructions: &str, question: &str) -> Option<SecretString> {
        let Settings { user, host, .. } = self.settings;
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
