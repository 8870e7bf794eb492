//! Asking the target for the ids of an account, so that directory accounts work too.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bsup::{Environment, Field};

use super::settings::HostSettings;
use crate::report::{ErrorKind, Failure, Outcome, Report, quoted};
use crate::request::{Action, Capture, Encoded, EncodingContext, Program, Request, Variable, Word};

/// Prints the uid, the gid, all groups, and the home, a line each.
const ACCOUNT: &str = r#"set -e; id -u -- "$1"; id -g -- "$1"; id -G -- "$1"
{ getent passwd "$1" || awk -F: '$1 == ENVIRON["NAME"]' /etc/passwd; } 2>/dev/null | cut -d: -f6"#;

/// Prints the uid and the gid of `USER:GROUP`, a line each, empty where none was named.
pub(crate) const OWNER: &str = r#"set -e; user=${1%%:*}; group=${1#"$user"}; export NAME="${group#:}"
case $user in *[!0-9]*) id -u -- "$user";; *) echo "$user";; esac
case $NAME in *[!0-9]*) { getent group -- "$NAME" || awk -F: '$1 == ENVIRON["NAME"]' /etc/group; } 2>/dev/null |
cut -d: -f3 | grep . || { echo "no such group" >&2; exit 1; };; *) echo "$NAME";; esac"#;

const PATIENCE: Duration = Duration::from_secs(30);

/// A look-up's failure, as that of the run which needed it, and which will name the host itself.
fn failure_of(answer: &Report) -> Option<Failure> {
    let (failure, host) = (answer.error.as_ref()?, format!("{}: ", answer.host));
    Some(Failure::new(
        failure.kind,
        failure.message.replacen(&host, "", 1),
    ))
}

/// Why a look-up could not reach the target, if it could not.
pub(super) fn never_asked(answer: &Report) -> Option<(Outcome, Failure)> {
    let was_kept_out = matches!(answer.outcome, Outcome::Unreachable | Outcome::Refused);
    was_kept_out
        .then_some(answer.outcome)
        .zip(failure_of(answer))
}

/// A name in a request that the shim needs as numbers.
pub(crate) enum Lookup {
    /// The account that a program changes to.
    Account(String),
    /// The owner of a put's file.
    Owner(String),
}

impl Lookup {
    pub(crate) fn needed_by(request: &Request) -> Option<Self> {
        match &request.action {
            Action::Put(put) => put.owner.clone().map(Self::Owner),
            _ => request
                .identities()
                .1
                .map(|name| Self::Account(name.into())),
        }
    }

    fn name(&self) -> &str {
        let (Self::Account(name) | Self::Owner(name)) = self;
        name
    }

    /// The request that asks.
    pub(super) fn request(&self, settings: &HostSettings) -> Result<Encoded, Failure> {
        let script = match self {
            Self::Account(_) => ACCOUNT,
            Self::Owner(_) => OWNER,
        };
        let mut program = Program::new(["/bin/sh", "-c", script, "sh", self.name()]);
        program.variables = vec![(Word::new("NAME"), Variable::Set(Word::new(self.name())))];
        (program.stdout, program.stderr) =
            (Some(Capture::limit(1 << 20)), Some(Capture::tail(1024)));
        let mut encoded = Request::new(program, PATIENCE).encode(EncodingContext::default())?;
        encoded.fields.unattended_ms = crate::request::milliseconds(settings.return_within());
        encoded.fields.repeatable = true;
        Ok(encoded)
    }

    /// Puts the ids from the look-up's `answer` into `request`.
    pub(super) fn complete(
        &self,
        request: &mut Encoded,
        answer: Report,
    ) -> Result<(), (Outcome, Failure)> {
        if self.fill(request, &answer).is_some() {
            return Ok(());
        }
        // The name is not to blame if the question never reached the target.
        never_asked(&answer).map_or(Ok(()), Err)?;
        let said = failure_of(&answer).map_or(answer.stderr, |it| it.message.into_bytes());
        let reason = format!(
            "can't find the ids of {:?}: {}; check the name with `id` on the target",
            self.name(),
            quoted(&said)
        );
        Err((
            Outcome::NotStarted,
            Failure::new(ErrorKind::Account, reason),
        ))
    }

    fn fill(&self, request: &mut Encoded, answer: &Report) -> Option<()> {
        let mut lines = str::from_utf8(&answer.stdout)
            .ok()
            .filter(|_| answer.ok())?
            .lines();
        let mut id = || match (lines.next()?, self) {
            ("", Self::Owner(_)) => Some(None),
            (digits, _) => digits.parse().ok().filter(|&id| id != u32::MAX).map(Some),
        };
        (request.fields.uid, request.fields.gid) = (id()?, id()?);
        let Self::Account(name) = self else {
            return Some(());
        };
        let mut added = Encoded::default();
        for group in lines.next()?.split_whitespace() {
            added.push(Field::Group, &[group.as_ref()]).ok()?;
        }
        // The shim's own values would name root.
        let basic = request.fields.environment == Environment::Basic;
        for (variable, value) in [
            ("USER", &**name),
            ("LOGNAME", name),
            ("HOME", lines.next().unwrap_or("/")),
        ] {
            let name_of =
                |text: &[u8]| text.split(|&byte| byte == b'=').next() == Some(variable.as_bytes());
            if basic
                && !request
                    .strings(Field::Variable)
                    .any(|text| name_of(text.as_bytes()))
            {
                added
                    .push(
                        Field::Variable,
                        &[variable.as_ref(), "=".as_ref(), value.as_ref()],
                    )
                    .ok()?;
            }
        }
        request.prepend(added).ok()
    }
}
