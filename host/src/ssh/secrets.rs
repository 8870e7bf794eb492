//! Passwords and passphrases: asked for through the caller, one at a time and once each.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use secrecy::SecretString;

use super::deadline::Deadline;
use super::failures::no_password;
use crate::lock::lock;

/// It is given what the answer unlocks, if that may be remembered, and the question.
pub(super) type Prompt = dyn Fn(Option<&str>, &str) -> Option<SecretString> + Send + Sync;

/// What the caller has supplied.
#[derive(Clone, Default)]
pub(super) struct SecretSources {
    pub(super) prompt: Option<Arc<Prompt>>,
    pub(super) password: Option<SecretString>,
}

/// The answers so far, refusals among them, by what they unlock.
#[derive(Default)]
pub(super) struct Answers(Mutex<HashMap<String, Option<SecretString>>>);

/// One connection's access to secrets.
#[derive(Clone, Copy)]
pub(super) struct Secrets<'a> {
    sources: &'a SecretSources,
    prompt: Option<&'a Prompt>,
    answers: &'a Answers,
    remembers: bool,
    for_jump_host: bool,
    deadline: &'a Deadline,
}

impl<'a> Secrets<'a> {
    pub(super) fn new(
        sources: &'a SecretSources,
        answers: &'a Answers,
        deadline: &'a Deadline,
    ) -> Self {
        Self {
            sources,
            prompt: sources.prompt.as_deref(),
            answers,
            remembers: true,
            for_jump_host: false,
            deadline,
        }
    }

    /// In `batch` mode nobody is asked.
    #[cfg(feature = "ssh2")]
    pub(super) fn in_batch_mode(self, batch: bool) -> Self {
        let prompt = self.prompt.filter(|_| !batch);
        Self { prompt, ..self }
    }

    /// A password that is typed for a jump host goes to no other host, nor the reverse.
    pub(super) fn for_jump_host(self, for_jump_host: bool) -> Self {
        Self {
            for_jump_host,
            ..self
        }
    }

    /// Unless it `remembers`, every question goes to the caller, though it was answered before.
    pub(super) fn remembering(self, remembers: bool) -> Self {
        Self { remembers, ..self }
    }

    /// Whether a person is there to be asked.
    #[cfg(feature = "ssh2")]
    pub(super) fn is_attended(&self) -> bool {
        self.prompt.is_some()
    }

    /// Whether there is any way to come by a password.
    pub(super) fn has_source(&self) -> bool {
        self.prompt.is_some() || self.has_password()
    }

    /// Whether the caller supplied a password, so that nobody need be asked for it.
    pub(super) fn has_password(&self) -> bool {
        self.sources.password.is_some()
    }

    #[cfg(feature = "ssh2")]
    pub(super) fn given_password(&self) -> Option<&SecretString> {
        self.sources.password.as_ref()
    }

    /// `None` if nobody can be asked, and `Some(None)` if they gave no answer.
    pub(super) fn passphrase(&self, key: &Path) -> Option<Option<SecretString>> {
        self.prompt?;
        let question = format!("Passphrase for {key:?}: ");
        Some(self.ask(Some(&question), &question))
    }

    /// An account has one password for all targets, or a fleet would mean a prompt for each.
    pub(super) fn password(&self, user: &str, host: &str) -> Option<SecretString> {
        self.sources.password.clone().or_else(|| {
            let (user, host) = (printable(user), printable(host));
            if self.for_jump_host {
                let question = format!("SSH password for {user} on the jump host {host}: ");
                return self.ask(Some(&question), &question);
            }
            let question = format!("SSH password for {user} on {host} and any other target: ");
            self.ask(Some(&user), &question)
        })
    }

    /// Asks for what is good for one login only, such as a code from a token.
    pub(super) fn other(&self, question: &str) -> Option<SecretString> {
        self.ask(None, &printable(question))
    }

    pub(super) fn ask(&self, subject: Option<&str>, question: &str) -> Option<SecretString> {
        let prompt = self.prompt?;
        self.deadline.paused(|| {
            let mut answers = lock(&self.answers.0);
            let Some(subject) = subject.filter(|_| self.remembers) else {
                return prompt(None, question);
            };
            let answer = answers.entry(subject.to_owned());
            answer
                .or_insert_with(|| prompt(Some(subject), question))
                .clone()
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

/// Says that a server's question got no answer, and how one could be given.
pub(super) fn no_answer_to(question: &str) -> String {
    let shown = printable(question);
    match asks_for_password(question) {
        true => format!("the server asks {shown:?}, and {}", no_password()),
        false => format!("the server asks {shown:?}, which takes someone at a terminal to answer"),
    }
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
        let sources = SecretSources {
            prompt: Some(Arc::new(move |_, question| {
                lock(&record).push(question.to_owned());
                Some("123".into())
            })),
            password: None,
        };
        let (answers, deadline) = (Answers::default(), Deadline::after(Default::default()));
        let secrets = Secrets::new(&sources, &answers, &deadline);
        secrets.other("\r\x1b[2KCode:");
        secrets.other("\r\x1b[2KCode:");
        assert_eq!(*lock(&asked), ["  [2KCode:"; 2]);
    }
}
