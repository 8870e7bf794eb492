//! Logging in: keys first, then one attempt with a password.

use std::ffi::CString;
use std::time::Duration;

use secrecy::ExposeSecret;
use ssh2::MethodType;

use super::agent::Agent;
use super::dialogue::Dialogue;
use super::ffi;
use super::keyring::{Candidate, Holder, Keyring};
use super::link::{Link, broken};
use crate::ssh::blob::{self, Blob, CERTIFICATE};
use crate::ssh::config::Settings;
use crate::ssh::deadline::Deadline;
use crate::ssh::secrets::{NO_PASSWORD, Secrets};
use crate::ssh::trust::Trusted;
use crate::ssh::{Pace, Setback};
use crate::{ErrorKind, Failure};

const AWAITED: &str = "the login";
const CONFIRMATION: Duration = Duration::from_secs(60);

pub(super) struct Login<'a> {
    pub(super) link: &'a mut Link,
    pub(super) settings: &'a Settings,
    pub(super) secrets: Secrets<'a>,
    pub(super) deadline: &'a Deadline,
    pub(super) keyring: Keyring,
    pub(super) trusted: Trusted,
    /// The system's ssh can take over, if it has a way in that we lack.
    pub(super) may_defer: bool,
}

/// How far a login has come.
#[derive(Default)]
struct Progress {
    user: CString,
    /// The server's methods, once it has been asked.
    offered: Option<String>,
    /// What the server has turned down.
    rejected: Vec<String>,
    password_sent: bool,
}

impl Progress {
    fn offers(&self, method: &str) -> bool {
        match &self.offered {
            Some(list) => list.split(',').any(|name| name == method),
            None => method == "publickey",
        }
    }
}

/// What came of an attempt that did not complete the login.
enum Step {
    /// The method has nothing more to try.
    Exhausted,
    Rejected,
    /// libssh2 does not tell a rejection from a first factor that was accepted.
    Unclear,
}

impl Login<'_> {
    /// At a quick pace, a key or two are offered without first asking which methods there are.
    pub(super) fn run(mut self, pace: Pace) -> Result<(), Setback> {
        let mut progress = Progress {
            user: CString::new(&*self.settings.user).map_err(broken)?,
            ..Progress::default()
        };
        let mut methods = self.settings.login.methods.iter();
        let first = methods.find(|method| **method != "gssapi-with-mic");
        let quick = pace == Pace::Quick
            && first == Some(&"publickey")
            && (1..=2).contains(&self.keyring.candidates.len());
        match self.attempt_all(&mut progress, quick) {
            Ok(()) if self.link.session.authenticated() => Ok(()),
            Ok(()) => Err(self.failure(&progress).into()),
            Err(Setback::Failed(failure))
                if matches!(failure.kind, ErrorKind::Connect | ErrorKind::Dropped)
                    && !progress.rejected.is_empty()
                    && !self.deadline.left().is_zero() =>
            {
                // Asking late for the methods counts against MaxAuthTries.
                if quick && !progress.password_sent {
                    return Err(Setback::Hasty);
                }
                let note = "the server then hung up, as it does past MaxAuthTries, so name the \
                            right key with IdentityFile and IdentitiesOnly";
                self.keyring.notes.push(note.into());
                Err(self.failure(&progress).into())
            }
            Err(setback) => Err(setback),
        }
    }

    fn attempt_all(&mut self, progress: &mut Progress, quick: bool) -> Result<(), Setback> {
        let mut methods = self.settings.login.methods.clone();
        let gssapi = methods.contains(&"gssapi-with-mic");
        methods.retain(|method| *method != "gssapi-with-mic");
        let candidates = std::mem::take(&mut self.keyring.candidates);
        let mut keys = candidates.iter();
        if !quick {
            self.ask_for_methods(progress)?;
        }
        while !self.link.session.authenticated() {
            if progress.offered.is_none() && keys.len() == 0 {
                self.ask_for_methods(progress)?;
                if !progress.offers("publickey") {
                    // Their turn may come after another factor.
                    keys = candidates.iter();
                }
                continue;
            }
            let offers = |method| progress.offers(method);
            let method = methods.iter().copied().find(|method| offers(method));
            if method != Some("publickey") && self.may_defer && !progress.password_sent {
                if gssapi && offers("gssapi-with-mic") {
                    return Err(Setback::NeedsSsh("the server offers GSSAPI".into()));
                }
                if let Some(reason) = self.keyring.foreign.take().filter(|_| offers("publickey")) {
                    return Err(Setback::NeedsSsh(reason));
                }
            }
            let step = match method {
                None => return Ok(()),
                Some("publickey") => match keys.next() {
                    Some(key) => self.offer(key, progress)?,
                    None => Step::Exhausted,
                },
                Some(_) if !self.may_send_password() => Step::Exhausted,
                Some("password") => self.send_password(progress)?,
                Some(_) => self.converse(progress)?,
            };
            if matches!(step, Step::Exhausted) || method != Some("publickey") {
                methods.retain(|other| Some(*other) != method);
            }
            if matches!(step, Step::Unclear) && !self.link.session.authenticated() {
                let before = progress.offered.clone();
                self.ask_for_methods(progress)?;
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

    fn ask_for_methods(&mut self, progress: &mut Progress) -> Result<(), Failure> {
        let ask = |session: &mut _| ffi::login_methods(session, &progress.user);
        let offered = self.link.complete(self.deadline, AWAITED, ask)?;
        progress.offered = Some(offered.map_err(broken)?);
        Ok(())
    }

    fn offer(&mut self, key: &Candidate, progress: &mut Progress) -> Result<Step, Failure> {
        let public = match (&key.public, &key.holder) {
            (Some(public), _) | (None, Holder::Agent(_, public)) => public,
            (None, Holder::File(path, file)) => match file.unlock(path, &self.secrets) {
                Ok(key) => &key.public,
                Err(flaw) => {
                    self.keyring.note(path, flaw);
                    return Ok(Step::Rejected);
                }
            },
        };
        let accepted = self.settings.algorithms.user_keys.iter();
        let fitting = accepted.filter(|name| blob::key_type(name) == public.kind());
        let algorithms: Vec<_> = fitting.map(|n| n.trim_end_matches(CERTIFICATE)).collect();
        if self.settings.algorithms.wants_sha1 && public.plain().kind() == "ssh-rsa" {
            self.keyring.foreign = Some("PubkeyAcceptedAlgorithms has ssh-rsa".into());
        }
        if algorithms.is_empty() || public.is_rsa_below(self.settings.min_rsa_bits) {
            let note = format!("ssh_config rules out {}", public.fingerprint());
            self.keyring.notes.push(note);
            return Ok(Step::Rejected);
        }
        let session = &self.link.session;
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
        let result = self.link.complete(deadline, AWAITED, |session| {
            ffi::login_with_key(session, &progress.user, &public.0, &mut signer)
        })?;
        if result.is_err() && wanted == signed {
            progress.rejected.push(match &key.holder {
                Holder::File(path, _) if !public.is_certificate() => format!("{path:?}"),
                _ => public.fingerprint(),
            });
        }
        Ok(if signed {
            Step::Unclear
        } else {
            Step::Rejected
        })
    }

    fn may_send_password(&mut self) -> bool {
        let note = match self.trusted {
            Trusted::Fully if self.secrets.has_source() => return true,
            Trusted::Fully => NO_PASSWORD,
            Trusted::WithoutPasswords => "no password is sent to a host whose key has changed",
        };
        if self.keyring.notes.last().is_none_or(|last| last != note) {
            self.keyring.notes.push(note.into());
        }
        false
    }

    fn send_password(&mut self, progress: &mut Progress) -> Result<Step, Failure> {
        let Settings { user, host, .. } = self.settings;
        let Some(password) = self.secrets.password(user, host) else {
            self.keyring.notes.push(NO_PASSWORD.into());
            return Ok(Step::Exhausted);
        };
        progress.password_sent = true;
        let result = self.link.complete(self.deadline, AWAITED, |session| {
            ffi::login_with_password(session, &progress.user, password.expose_secret())
        })?;
        if result.is_err() {
            progress.rejected.push("the password".into());
        }
        Ok(Step::Unclear)
    }

    fn converse(&mut self, progress: &mut Progress) -> Result<Step, Failure> {
        let mut dialogue = Dialogue {
            settings: self.settings,
            secrets: self.secrets,
            answered: false,
            password_sent: false,
            unanswered: None,
        };
        let result = self.link.complete(self.deadline, AWAITED, |session| {
            let mut answer =
                |instructions: &_, question: &_| dialogue.answer(instructions, question);
            let result = ffi::login_by_dialogue(session, &progress.user, &mut answer);
            if dialogue.unanswered.is_some() {
                Ok(())
            } else {
                result
            }
        })?;
        progress.password_sent |= dialogue.answered;
        if let Some(question) = dialogue.unanswered {
            // libssh2 has queued an empty answer, which would count as a failed login.
            self.link.wire.abandon();
            let note = format!("the server asks {question:?}, and {NO_PASSWORD}");
            self.keyring.notes.push(note);
            return Err(self.failure(progress));
        }
        if !dialogue.answered {
            return Ok(Step::Exhausted);
        }
        if result.is_err() {
            let what = if dialogue.password_sent {
                "the password"
            } else {
                "the answer"
            };
            progress.rejected.push(what.into());
        }
        Ok(Step::Unclear)
    }

    fn failure(&self, progress: &Progress) -> Failure {
        let mut parts = vec![format!("can't log in as {}", self.settings.user)];
        if let Some(offered) = &progress.offered {
            parts[0] += &format!(" (the server takes {})", offered.escape_debug());
        }
        match &progress.rejected[..] {
            [] if self.keyring.notes.is_empty() => parts.push("there is no key to offer".into()),
            [] => {}
            rejected => parts.push(format!("it turned down {}", rejected.join(", "))),
        }
        parts.extend(self.keyring.notes.iter().cloned());
        parts.push("check the user, and that the key is in its authorized_keys".into());
        Failure::new(ErrorKind::Login, parts.join("; "))
    }
}

/// The signature algorithm that libssh2 settled on, from the request that it wants signed.
fn requested_algorithm(mut request: &[u8]) -> Option<&str> {
    // The session's id, a message number, user, service and method, and a flag come first.
    blob::take(&mut request)?;
    request = request.get(1..)?;
    (0..3).try_for_each(|_| blob::take(&mut request).map(drop))?;
    let name = str::from_utf8(blob::take(&mut request.get(1..)?)?).ok()?;
    Some(name.trim_end_matches(CERTIFICATE))
}

fn sign(
    key: &Candidate,
    public: &Blob,
    algorithm: Option<&str>,
    data: &[u8],
    keyring: &mut Keyring,
    secrets: &Secrets,
    deadline: &Deadline,
) -> Option<Vec<u8>> {
    let note = match (algorithm, &key.holder) {
        (None, _) => "PubkeyAcceptedAlgorithms has none of the server's signatures for".into(),
        (Some(algorithm), Holder::File(path, file)) => {
            let signature = file
                .unlock(path, secrets)
                .and_then(|key| key.sign(algorithm, data));
            return signature.map_err(|flaw| keyring.note(path, flaw)).ok();
        }
        (Some(algorithm), Holder::Agent(path, held)) => {
            // The agent may be asking the user to confirm.
            let sign = |deadline: &_| Agent(path).sign(held, algorithm, data, deadline);
            let signature = match secrets.is_attended() {
                true => deadline.paused(|| sign(&Deadline::after(CONFIRMATION))),
                false => sign(deadline),
            };
            match signature {
                Ok(signature) => return Some(signature),
                // A key that is restricted to some hosts signs only for ssh itself.
                Err(error) => format!("the agent gave no signature ({error}) for"),
            }
        }
    };
    let note = format!("{note} {}", public.fingerprint());
    keyring.notes.push(note.clone());
    keyring.foreign = Some(note);
    None
}
