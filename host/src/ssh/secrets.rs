//! Passwords and passphrases: asked for through the caller, one at a time and once each.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use secrecy::SecretString;

use super::deadline::Deadline;
use crate::lock;

pub(super) const NO_PASSWORD: &str =
    "no password was given, which takes a terminal or --ask-password";

pub(super) type Prompt = dyn Fn(&str) -> Option<SecretString> + Send + Sync;

/// What the caller has supplied.
#[derive(Clone, Default)]
pub(super) struct Sources {
    pub(super) prompt: Option<Arc<Prompt>>,
    pub(super) password: Option<SecretString>,
}

/// The answers so far, refusals among them, by what they unlock.
#[derive(Default)]
pub(super) struct Answers(Mutex<HashMap<String, Option<SecretString>>>);

/// One connection's access to secrets.
#[derive(Clone, Copy)]
pub(super) struct Secrets<'a> {
    sources: &'a Sources,
    prompt: Option<&'a Prompt>,
    answers: &'a Answers,
    remembers: bool,
    deadline: &'a Deadline,
}

impl<'a> Secrets<'a> {
    /// In `batch` mode nobody is asked.
    pub(super) fn new(
        sources: &'a Sources,
        answers: &'a Answers,
        deadline: &'a Deadline,
        batch: bool,
    ) -> Self {
        Self {
            sources,
            prompt: sources.prompt.as_deref().filter(|_| !batch),
            answers,
            remembers: true,
            deadline,
        }
    }

    /// Unless it `remembers`, every question goes to the caller, though it was answered before.
    pub(super) fn remembering(self, remembers: bool) -> Self {
        Self { remembers, ..self }
    }

    /// Whether a person is there to be asked.
    pub(super) fn is_attended(&self) -> bool {
        self.prompt.is_some()
    }

    /// Whether there is any way to come by a password.
    pub(super) fn has_source(&self) -> bool {
        self.prompt.is_some() || self.sources.password.is_some()
    }

    /// `None` if nobody can be asked, and `Some(None)` if they gave no answer.
    pub(super) fn passphrase(&self, key: &Path) -> Option<Option<SecretString>> {
        self.prompt?;
        let question = format!("Passphrase for {key:?}: ");
        Some(self.ask(Some(&question), &question))
    }

    /// An account has one password for all hosts, or a fleet would mean a prompt for each.
    pub(super) fn password(&self, user: &str, host: &str) -> Option<SecretString> {
        self.sources.password.clone().or_else(|| {
            let (user, host) = (printable(user), printable(host));
            let question = format!("SSH password for {user} on {host} and any other host: ");
            self.ask(Some(&user), &question)
        })
    }

    /// Asks for what is good for one login only, such as a code from a token.
    pub(super) fn other(&self, question: &str) -> Option<SecretString> {
        self.ask(None, &printable(question))
    }

    fn ask(&self, subject: Option<&str>, question: &str) -> Option<SecretString> {
        let prompt = self.prompt?;
        self.deadline.paused(|| {
            let mut answers = lock(&self.answers.0);
            let Some(subject) = subject.filter(|_| self.remembers) else {
                return prompt(question);
            };
            let answer = answers.entry(subject.to_owned());
            answer.or_insert_with(|| prompt(question)).clone()
        })
    }
}

pub(super) fn asks_for_password(question: &str) -> bool {
    let question = question.to_lowercase();
    let others = ["one-time", "one time", "otp", "new ", "token"];
    // What follows "for" is an account's name, which may contain anything.
    let subject = question.split(" for ").next().unwrap_or_default();
    subject.contains("password") && !others.iter().any(|word| subject.contains(word))
}

/// A server's text, unable to drive the terminal that shows it.
fn printable(text: &str) -> String {
    let harmless = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().take(1000).map(harmless).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_accounts_own_password_is_remembered_and_sent_unasked() {
        for question in [
            "Password: ",
            "Password for hotpot@EXAMPLE.COM: ",
            "LDAP password:",
        ] {
            assert!(asks_for_password(question), "{question}");
        }
        for question in [
            "Verification code: ",
            "One-time password (OATH) for `a': ",
            "New password: ",
        ] {
            assert!(!asks_for_password(question), "{question}");
        }
    }

    #[test]
    fn a_code_is_asked_for_each_time_in_words_that_cannot_drive_a_terminal() {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&asked);
        let sources = Sources {
            prompt: Some(Arc::new(move |question| {
                lock(&record).push(question.to_owned());
                Some("123".into())
            })),
            password: None,
        };
        let (answers, deadline) = (Answers::default(), Deadline::after(Default::default()));
        let secrets = Secrets::new(&sources, &answers, &deadline, false);
        secrets.other("\r\x1b[2KCode:");
        secrets.other("\r\x1b[2KCode:");
        assert_eq!(*lock(&asked), ["  [2KCode:"; 2]);
    }
}
