//! Answering the questions of an `ssh` that has no terminal.
//!
//! Its `SSH_ASKPASS` is a script in a private folder that lasts as long as the login. The script
//! writes the question to the stderr that it inherits, behind a random tag, and reads the answer
//! from a named pipe. No secret is ever in an argument, the environment or a file.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, CWD, Mode, access, mkfifoat};
use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;

use super::installation::Installation;
use crate::ssh::secrets::{Secrets, asks_for_password, no_answer_to};
use crate::{ErrorKind, Failure};

const SCRIPT: &str = r#"#!/bin/sh
[ "$SSH_ASKPASS_PROMPT" = none ] && exit
[ "$SSH_ASKPASS_PROMPT" = confirm ] && exit 1
printf '%s%s\000' "$BSUP_ASKPASS_TAG" "$1" >&2
IFS= read -r answer <"$0.answers" && [ -n "$answer" ] && printf '%s\n' "${answer#+}"
"#;

pub(super) struct Askpass {
    _folder: TempDir,
    tag: String,
    answers: File,
    /// Whose passwords have been given. Being asked again means they were wrong.
    given: HashSet<String>,
    /// The fingerprint of an unknown host key that ssh asked about.
    unknown_key: Option<String>,
}

/// Writes the script to a new folder in `parent`, unless that is mounted `noexec`.
fn install(parent: &Path) -> io::Result<(TempDir, PathBuf)> {
    let private = Permissions::from_mode(0o700);
    let mut builder = tempfile::Builder::new();
    let builder = builder.prefix("bsup-").permissions(private.clone());
    let folder = builder.tempdir_in(parent)?;
    let script = folder.path().join("askpass");
    fs::write(&script, SCRIPT)?;
    fs::set_permissions(&script, private)?;
    access(&script, Access::EXEC_OK)?;
    Ok((folder, script))
}

impl Askpass {
    /// Sends the questions of any ssh that `command` starts to us.
    pub(super) fn attach(command: &mut Command) -> io::Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let tag = format!("{:032x}", u128::from_ne_bytes(random));
        let others = [
            std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
            std::env::home_dir(),
        ];
        let (folder, script) = install(&std::env::temp_dir()).or_else(|error| {
            let mut installed = others.iter().flatten().map(|parent| install(parent));
            installed.find_map(Result::ok).ok_or(error)
        })?;
        let pipe = script.with_extension("answers");
        mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        // Opening a named pipe for reading too keeps the open from waiting for a reader.
        let answers = File::options().read(true).write(true).open(pipe)?;
        command
            .env("BSUP_ASKPASS_TAG", &tag)
            .env("SSH_ASKPASS", script)
            .env("SSH_ASKPASS_REQUIRE", "force");
        Ok(Self {
            _folder: folder,
            tag,
            answers,
            given: HashSet::new(),
            unknown_key: None,
        })
    }

    pub(super) fn gave_password(&self) -> bool {
        !self.given.is_empty()
    }

    pub(super) fn unknown_key(&self) -> Option<&str> {
        self.unknown_key.as_deref()
    }

    /// Takes each complete question out of `stderr` and answers it.
    pub(super) fn serve(
        &mut self,
        stderr: &mut Vec<u8>,
        secrets: Secrets,
        installation: &Installation,
    ) -> Result<(), Failure> {
        while let Some(start) = memchr::memmem::find(stderr, self.tag.as_bytes())
            && let Some(length) = memchr::memchr(0, &stderr[start..])
        {
            let tagged: Vec<_> = stderr.drain(start..=start + length).collect();
            let question = String::from_utf8_lossy(&tagged[self.tag.len()..length]);
            let answer = self.answer(
                &question,
                secrets.remembering(installation.labels_questions()),
            )?;
            let line = answer.as_ref().map(ExposeSecret::expose_secret);
            // ssh reads one line of at most 1,023 bytes. More could also block on the pipe.
            let parts = match line.filter(|line| line.len() < 1024 && !line.contains('\n')) {
                Some(line) => ["+", line, "\n"],
                None => ["", "", "\n"],
            };
            for part in parts {
                let _ = self.answers.write_all(part.as_bytes());
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        question: &str,
        secrets: Secrets,
    ) -> Result<Option<SecretString>, Failure> {
        let between = |start: &str, end: &str| question.strip_prefix(start)?.split_once(end);
        let (account, text) = if let Some(parts) = between("(", ") ") {
            parts
        } else if let Some(account) = question.strip_suffix("'s password: ") {
            (account, "Password: ")
        } else if let Some((path, _)) = between("Enter passphrase for key '", "': ") {
            return Ok(secrets.passphrase(Path::new(path)).flatten());
        } else if question.contains("(yes/no") {
            let mut words = question.split_whitespace();
            let hash = words.find(|word| word.starts_with("SHA256:") || word.starts_with("MD5:"));
            self.unknown_key = hash.map(|hash| hash.trim_end_matches('.').to_owned());
            return Ok(Some("no".into()));
        } else {
            return Ok(secrets.other(question));
        };
        // Left without an answer, ssh would try an empty one, which counts as a failed login.
        let stop = |why: &str| {
            let message = format!("can't log in as {}: {why}", account.escape_debug());
            Failure::new(ErrorKind::Login, message)
        };
        let (user, host) = account.rsplit_once('@').unwrap_or((account, ""));
        let answer = if !asks_for_password(text) {
            secrets.other(question)
        } else if self.given.insert(account.to_owned()) {
            secrets.password(user, host)
        } else {
            return Err(stop(
                "the server turned down the password; check it and the user",
            ));
        };
        answer.map(Some).ok_or_else(|| stop(&no_answer_to(text)))
    }
}
