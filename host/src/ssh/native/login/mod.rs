//! Logging in: keys first, then one attempt with a password.

mod dialogue;
mod progress;
mod signing;

use std::ffi::CString;

use secrecy::ExposeSecret;
use ssh2::MethodType;

use super::blob::{self, CERTIFICATE};
use super::config::HostConfig;
use super::connection::Connection;
use super::ffi;
use super::keyring::{Candidate, Holder, Keyring};
use super::obstacle::{Obstacle, broken};
use super::trust::Trusted;
use crate::ssh::deadline::Deadline;
use crate::ssh::failures::{no_password, unanswered_credentials};
use crate::ssh::secrets::{Secrets, no_answer_to};
use crate::{ErrorKind, Failure};
use dialogue::Dialogue;
use progress::{ANSWER, LoginProgress, PASSWORD, ServerWords};
use signing::{requested_algorithm, sign};

const AWAITED: &str = "the login";

pub(super) struct Login<'a> {
    pub(super) connection: &'a mut Connection,
    pub(super) config: &'a HostConfig,
    pub(super) secrets: Secrets<'a>,
    pub(super) deadline: &'a Deadline,
    pub(super) keyring: Keyring,
    pub(super) trusted: Trusted,
    /// The system's ssh can take over, if it has a way in that we lack.
    pub(super) may_use_ssh: bool,
    /// ssh may have a Kerberos ticket, which matters if the server offers GSSAPI.
    pub(super) may_have_ticket: bool,
}

/// What came of an attempt that did not complete the login.
enum Attempt {
    /// The method has nothing more to try.
    Exhausted,
    Rejected,
    /// libssh2 does not tell a rejection from a first factor that was accepted.
    Unclear,
}

impl Login<'_> {
    /// Once the server has been asked for a login, its hanging up is a refusal: that is how sshd
    /// turns away an account that has expired.
    pub(super) async fn run(mut self) -> Result<(), Obstacle> {
        let mut progress = LoginProgress {
            user: CString::new(&*self.config.user).map_err(broken)?,
            ..LoginProgress::default()
        };
        let interruption = match self.attempt_all(&mut progress).await {
            Ok(()) if self.connection.session.authenticated() => return Ok(()),
            Ok(()) => return Err(self.refusal(&progress).into()),
            Err(Obstacle::Failed(failure)) if failure.kind != ErrorKind::Login => failure,
            Err(obstacle) => return Err(obstacle),
        };
        let wire = &self.connection.wire;
        let failure = if wire.ended || wire.goodbye.is_some() {
            self.refusal(&progress)
        } else if !self.deadline.left().is_zero() {
            Failure::new(ErrorKind::Login, interruption.message)
        } else if progress.secret_sent || !progress.rejected.is_empty() {
            unanswered_credentials()
        } else {
            interruption
        };
        Err(failure.into())
    }

    /// Whether to save a round trip by offering keys without first asking which methods there are.
    ///
    /// Asking later counts against MaxAuthTries, so no other way in may depend on the answer.
    fn starts_with_keys(&self) -> bool {
        let mut methods = self.config.login.methods.iter();
        let has_password = self.secrets.has_source()
            && methods.any(|method| matches!(*method, "keyboard-interactive" | "password"));
        !has_password && !self.may_have_ticket && (1..=2).contains(&self.keyring.candidates.len())
    }

    async fn attempt_all(&mut self, progress: &mut LoginProgress) -> Result<(), Obstacle> {
        if !self.starts_with_keys() {
            self.ask_for_methods(progress).await?;
        }
        if self.may_have_ticket && progress.offers("gssapi-with-mic") {
            return Err(Obstacle::NeedsSsh("the server offers GSSAPI".into()));
        }
        let mut methods = self.config.login.methods.clone();
        methods.retain(|method| *method != "gssapi-with-mic");
        let candidates = std::mem::take(&mut self.keyring.candidates);
        let mut keys = candidates.iter();
        while !self.connection.session.authenticated() && self.connection.wire.goodbye.is_none() {
            if progress.offered.is_none() && keys.len() == 0 {
                self.ask_for_methods(progress).await?;
                if !progress.offers("publickey") {
                    // Their turn may come after another factor.
                    keys = candidates.iter();
                }
                continue;
            }
            let offers = |method| progress.offers(method);
            let method = methods.iter().copied().find(|method| offers(method));
            let attempt = match method {
                None => return Ok(()),
                Some("publickey") => match keys.next() {
                    Some(key) => self.offer(key, progress).await?,
                    None => Attempt::Exhausted,
                },
                Some(_) if !self.may_send_password() => Attempt::Exhausted,
                Some("password") => self.send_password(progress).await?,
                Some(_) => self.converse(progress).await?,
            };
            // A key can turn out to be of a kind that only ssh knows when its file is unlocked.
            if let Some(reason) = self.keyring.needs_ssh.take().filter(|_| self.may_use_ssh) {
                return Err(Obstacle::NeedsSsh(reason));
            }
            if matches!(attempt, Attempt::Exhausted) || method != Some("publickey") {
                methods.retain(|other| Some(*other) != method);
            }
            if matches!(attempt, Attempt::Unclear) && !self.connection.session.authenticated() {
                let before = progress.offered.clone();
                self.ask_for_methods(progress).await?;
                if progress.offered != before {
                    progress.rejected.pop();
                } else if method != Some("publickey") {
                    // A wrong password is not tried again by the other method.
                    methods.retain(|other| *other == "publickey");
                }
            }
        }
        Ok(())
    }

    /// Repeats a call until the server has answered it.
    async fn ask<T>(
        &mut self,
        call: impl FnMut(&mut ssh2::Session) -> Result<T, ssh2::Error>,
    ) -> Result<Result<T, ssh2::Error>, Failure> {
        self.connection.complete(self.deadline, AWAITED, call).await
    }

    async fn ask_for_methods(&mut self, progress: &mut LoginProgress) -> Result<(), Failure> {
        let ask = |session: &mut _| ffi::login_methods(session, &progress.user);
        let offered = self.ask(ask).await?;
        progress.offered = Some(offered.map_err(broken)?);
        Ok(())
    }

    async fn offer(
        &mut self,
        key: &Candidate,
        progress: &mut LoginProgress,
    ) -> Result<Attempt, Failure> {
        let public = match (&key.public, &key.holder) {
            (Some(public), _) | (None, Holder::Agent(_, public)) => public,
            (None, Holder::File(path, file)) => match file.unlock(path, &self.secrets) {
                Ok(key) => &key.public,
                Err(defect) => {
                    self.keyring.note(path, defect);
                    return Ok(Attempt::Rejected);
                }
            },
        };
        let accepted = self.config.algorithms.user_keys.iter();
        let fitting = accepted.filter(|name| blob::key_type(name) == public.kind());
        let algorithms: Vec<_> = fitting.map(|n| n.trim_end_matches(CERTIFICATE)).collect();
        if algorithms.is_empty() || public.is_rsa_below(self.config.min_rsa_bits) {
            let note = format!("ssh_config rules out {}", public.fingerprint());
            self.keyring.notes.push(note);
            return Ok(Attempt::Rejected);
        }
        let session = &self.connection.session;
        let preference = session.method_pref(MethodType::SignAlgo, &algorithms.join(","));
        preference.map_err(broken)?;

        let (keyring, secrets, deadline) = (&mut self.keyring, &self.secrets, self.deadline);
        let (mut wanted, mut signed) = (false, false);
        let mut signer = |data: &[u8]| {
            wanted = true;
            let algorithm = requested_algorithm(data).filter(|name| algorithms.contains(name));
            let signature = sign(key, public, algorithm, data, keyring, secrets, deadline);
            signed = signature.is_some();
            signature
        };
        let offer =
            |session: &mut _| ffi::login_with_key(session, &progress.user, &public.0, &mut signer);
        let result = self.connection.complete(deadline, AWAITED, offer).await?;
        if result.is_err() && wanted == signed {
            progress.rejected.push(match &key.holder {
                Holder::File(path, _) if !public.is_certificate() => format!("{path:?}"),
                _ => public.fingerprint(),
            });
        }
        Ok(if signed {
            Attempt::Unclear
        } else {
            Attempt::Rejected
        })
    }

    fn may_send_password(&mut self) -> bool {
        let note = match self.trusted {
            Trusted::Fully if self.secrets.has_source() => return true,
            Trusted::Fully => no_password(),
            Trusted::WithoutPasswords => {
                "no password is sent to a host whose key has changed".into()
            }
        };
        if self.keyring.notes.last().is_none_or(|last| *last != note) {
            self.keyring.notes.push(note);
        }
        false
    }

    async fn send_password(&mut self, progress: &mut LoginProgress) -> Result<Attempt, Failure> {
        let HostConfig { user, host, .. } = self.config;
        let Some(password) = self.secrets.password(user, host) else {
            self.keyring.notes.push(no_password());
            return Ok(Attempt::Exhausted);
        };
        progress.secret_sent = true;
        let (user, password) = (&progress.user, password.expose_secret());
        let send = |session: &mut _| ffi::login_with_password(session, user, password);
        if self.ask(send).await?.is_err() {
            progress.rejected.push(PASSWORD.into());
        }
        Ok(Attempt::Unclear)
    }

    async fn converse(&mut self, progress: &mut LoginProgress) -> Result<Attempt, Failure> {
        let mut dialogue = Dialogue {
            config: self.config,
            secrets: self.secrets,
            answered: false,
            password_sent: false,
            unanswered: None,
            notice: None,
        };
        let go_on = |session: &mut _| {
            let result = ffi::login_by_dialogue(session, &progress.user, &mut dialogue);
            if dialogue.unanswered.is_some() {
                Ok(())
            } else {
                result
            }
        };
        let result = self.ask(go_on).await;
        progress.secret_sent |= dialogue.answered;
        progress.notice = dialogue.notice.or(progress.notice.take());
        let result = result?;
        if let Some(question) = dialogue.unanswered {
            // The refusal drops the empty answer that libssh2 has queued, which would be a failed login.
            self.keyring.notes.push(no_answer_to(&question));
            return Err(self.refusal(progress));
        }
        if !dialogue.answered {
            return Ok(Attempt::Exhausted);
        }
        if result.is_err() {
            let what = if dialogue.password_sent {
                PASSWORD
            } else {
                ANSWER
            };
            progress.rejected.push(what.into());
        }
        Ok(Attempt::Unclear)
    }

    /// Ends the connection, and returns the server's latest banner, which is where PAM's words go.
    fn last_banner(&mut self, progress: &LoginProgress) -> Option<Vec<u8>> {
        self.connection.wire.abandon();
        // Only this request makes libssh2 look at the banners that it holds, one for each call.
        // sshd sends at most two, and the request itself is never sent.
        for _ in 0..4 {
            let _ = self
                .connection
                .call(|session| ffi::login_methods(session, &progress.user));
        }
        self.connection.wire.abandon();
        ffi::login_banner(&self.connection.session)
    }

    fn refusal(&mut self, progress: &LoginProgress) -> Failure {
        let hung_up = self.connection.wire.ended;
        let words = ServerWords {
            banner: self.last_banner(progress),
            goodbye: self.connection.wire.goodbye.clone(),
            hung_up,
        };
        progress.refusal(&self.config.user, &self.keyring.notes, &words)
    }
}
