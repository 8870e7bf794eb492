//! Asking the target for the ids of an account, so that directory accounts work too.

use std::sync::Arc;
use std::time::Duration;

use bsup::{Environment, Field};

use super::Run;
use super::job::Job;
use crate::handles::child::{Delivery, submit};
use crate::report::quoted;
use crate::{Capture, Command, ErrorKind, Failure, Identity, Report, Timeout};

/// Prints the uid, the gid, all groups, and the home, a line each.
const ACCOUNT: &str = r#"set -e; id -u -- "$1"; id -g -- "$1"; id -G -- "$1"
{ getent passwd "$1" || awk -F: '$1 == ENVIRON["NAME"]' /etc/passwd; } 2>/dev/null | cut -d: -f6"#;

/// Prints the uid and the gid of `USER:GROUP`, a line each, empty where none was named.
const OWNER: &str = r#"set -e; user=${1%%:*}; group=${1#"$user"}; export NAME="${group#:}"
case $user in *[!0-9]*) id -u -- "$user";; *) echo "$user";; esac
case $NAME in *[!0-9]*)
  { getent group -- "$NAME" || awk -F: '$1 == ENVIRON["NAME"]' /etc/group; } 2>/dev/null |
    cut -d: -f3 | grep . || { echo "no such group" >&2; exit 1; };;
*) echo "$NAME";; esac"#;

/// A run on the same connection, whose output completes another's request.
pub(crate) struct Lookup {
    name: String,
    /// Not a `Child`, whose drop takes locks that may be held when this is dropped.
    run: Arc<Run>,
}

impl Lookup {
    /// Starts the look-up that `command` needs, if it needs one.
    pub(crate) fn start(
        command: &Command,
        identity: &Identity,
        account: Option<&str>,
    ) -> Option<Self> {
        let owner = match &command.request.action {
            crate::request::Action::Put(put) => put.owner.as_deref().map(|owner| (OWNER, owner)),
            _ => None,
        };
        let (script, name) = account.map(|account| (ACCOUNT, account)).or(owner)?;
        let mut lookup = command
            .host
            .command("/bin/sh", Timeout::after(Duration::from_secs(30)));
        lookup
            .args(["-c", script, "sh", name])
            .env("NAME", name)
            .identity(identity.clone());
        lookup
            .stdout(Capture::limit(1 << 20))
            .stderr(Capture::tail(1024));
        // An earlier step may be what makes the account.
        (lookup.after, lookup.cancellers) = (command.after.clone(), command.cancellers.clone());
        Some(Self {
            name: name.into(),
            run: submit(&lookup, Delivery::Collected).run,
        })
    }

    /// `job` with the ids filled in, or `None` while they are not known.
    pub(super) fn complete(&self, job: &Job) -> Option<Result<Job, Failure>> {
        let report = self.run.report(true)?;
        Some(self.fill(job, &report).ok_or_else(|| {
            let said = report
                .error
                .map_or(report.stderr, |error| error.message.into_bytes());
            let reason = format!(
                "can't find the ids of {:?}: {}; check the name with `id` on the target",
                self.name,
                quoted(&said)
            );
            Failure::new(ErrorKind::Account, reason)
        }))
    }

    fn fill(&self, job: &Job, report: &Report) -> Option<Job> {
        let mut lines = std::str::from_utf8(&report.stdout)
            .ok()
            .filter(|_| report.ok())?
            .lines();
        let mut id = || match lines.next()? {
            "" if job.fields.action == bsup::Action::Put => Some(None),
            digits => digits.parse().ok().filter(|&id| id != u32::MAX).map(Some),
        };
        let mut filled = Job {
            text: Vec::new(),
            ..*job
        };
        (filled.fields.uid, filled.fields.gid) = (id()?, id()?);
        for group in lines.next().unwrap_or_default().split_whitespace() {
            filled.push(Field::Group, &[group.as_ref()]).ok()?;
        }
        if job.fields.action == bsup::Action::Execute
            && job.fields.environment == Environment::Basic
        {
            // The shim's own values would name root.
            let home = lines.next().unwrap_or("/");
            for (name, value) in [
                ("USER", &*self.name),
                ("LOGNAME", &self.name),
                ("HOME", home),
            ] {
                let named =
                    |text: &[u8]| text.split(|&byte| byte == b'=').next() == Some(name.as_bytes());
                if !bsup::fields(&job.text)
                    .any(|(field, text)| field == Field::Variable && named(text.to_bytes()))
                {
                    filled
                        .push(
                            Field::Variable,
                            &[name.as_ref(), "=".as_ref(), value.as_ref()],
                        )
                        .ok()?;
                }
            }
        }
        filled.text.extend_from_slice(&job.text);
        filled.fields.text_len = u32::try_from(filled.text.len()).ok()?;
        (filled.text.len() <= bsup::MAX_TEXT).then_some(filled)
    }
}
