//! Answering a server's keyboard-interactive questions.

use secrecy::ExposeSecret;
use ssh2::{KeyboardInteractivePrompt, Prompt};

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

impl KeyboardInteractivePrompt for Dialogue<'_> {
    fn prompt(&mut self, _: &str, instructions: &str, questions: &[Prompt]) -> Vec<String> {
        let Settings { user, host, .. } = self.settings;
        let mut answers = Vec::new();
        for Prompt { text, .. } in questions {
            let answer = if !asks_for_password(text) {
                let question = format!("{instructions} {text}");
                self.secrets
                    .other(&format!("({user}@{host}) {}", question.trim_start()))
            } else if std::mem::replace(&mut self.password_sent, true) {
                None
            } else {
                self.secrets.password(user, host)
            };
            let Some(answer) = answer else {
                self.unanswered = Some(text.to_string());
                return Vec::new();
            };
            self.answered = true;
            answers.push(answer.expose_secret().to_owned());
        }
        answers
    }
}
