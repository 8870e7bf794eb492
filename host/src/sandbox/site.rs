//! The target outside the container: its runtimes, the code and a shim that can be mounted.

use std::ffi::OsStr;
use std::time::Duration;

use futures_lite::future::{block_on, or};

use super::{Refusal, Runtime, Sandbox};
use crate::launch::ShimSource;
use crate::report::quoted;
use crate::{
    Capture, Child, Command, Error, ErrorKind, Failure, Host, Identity, Outcome, Report, Timeout,
};

/// How long each step around the command may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// Prints the paths of the shim and the code, and the runtimes, each ended by a NUL.
///
/// A cached shim is its owner's alone. Its folder stays so, and only a mount shows it to others.
const SURVEY: &str = r#"set -e; shim=$1; start=$PWD; [ -z "$3" ] || chmod 755 "$shim"
case $shim in /*) ;; */*) shim=./$shim;; *) shim=$(command -v "$shim");; esac
cd -P "${shim%/*}/"; printf '%s\0' "$PWD/${shim##*/}"
case $2 in /*) cd -P "$2";; *) cd -P "$start/$2";; esac; printf '%s\0' "$PWD"
for runtime in docker podman; do if command -v $runtime >/dev/null; then printf '%s\0' $runtime; fi; done"#;

/// Prints the first file or folder whose mode keeps out the user `$1` with the group `$2`.
const FIND_UNREADABLE: &str = r#"closed() { echo "( -type f ! -perm -$1+r -o -type d ! -perm -$1+rx )"; }
find . \( -user $1 $(closed u) -o ! -user $1 \( -group $2 $(closed g) -o ! -group $2 $(closed o) \) \) -print | head -n 1"#;

pub(super) struct Site {
    host: Host,
    identity: Identity,
    /// The absolute path of a shim that any user may execute.
    pub(super) shim: String,
    /// The absolute path of the code.
    pub(super) code: String,
    runtimes: Vec<String>,
    /// It goes on while the container starts.
    search: Option<Child>,
}

impl Site {
    pub(super) fn survey(sandbox: &Sandbox) -> Result<Self, Refusal> {
        let identity = &sandbox.identity;
        let (host, installed) = match &sandbox.host.settings().launcher.shim {
            ShimSource::Started(argv) => (sandbox.host.clone(), argv.first().cloned()),
            _ => (
                sandbox
                    .host
                    .change(|to| to.launcher.shim = ShimSource::Cached),
                None,
            ),
        };
        let connected = async {
            host.connect_async(identity.clone())
                .await
                .map_err(|error| error.into_report().into())
        };
        let cancelled = async {
            sandbox.canceller.cancelled().await;
            let failure = Failure::new(
                ErrorKind::Cancelled,
                format!("{}: cancelled before it started", host.name()),
            );
            Err(Refusal::from(Report::new(
                host.name(),
                Outcome::Cancelled,
                Some(failure),
            )))
        };
        let cached = block_on(or(cancelled, connected))?.path;

        let shim = installed.or(cached.as_ref().map(Into::into));
        let mut survey = script(&host, identity, SURVEY, PATIENCE);
        survey
            .arg(shim.unwrap_or_default())
            .arg(&sandbox.code)
            .args(cached.map(|_| "cached"));
        let report = finish(survey.start());
        let unusable = |why: &str| {
            let reason = format!("can't use the folder {:?}: {why}", sandbox.code);
            sandbox.refusal(Failure::new(ErrorKind::File, reason))
        };
        if !report.ok() {
            let why = complaint(&report);
            return Err(unusable(&format!("{why}; name a folder on the target")));
        }
        // A runtime's CSV and JSON would turn any other name into that of a different folder.
        let text = std::str::from_utf8(&report.stdout).ok();
        let text = text.filter(|text| !text.contains(|c: char| c != '\0' && c.is_control()));
        let mut words = text.unwrap_or_default().split('\0').map(String::from);
        let (shim, code) = words.next().zip(words.next()).ok_or_else(|| {
            unusable("its path, or the shim's, has a control character or is not UTF-8; rename it")
        })?;

        let mut search = script(&host, identity, FIND_UNREADABLE, PATIENCE);
        let ids = [sandbox.limits.uid, sandbox.limits.gid].map(|id| id.to_string());
        search.args(ids).current_dir(&code);
        Ok(Self {
            search: Some(search.cancel_on(&sandbox.canceller).start()),
            runtimes: words.collect(),
            identity: identity.clone(),
            host,
            shim,
            code,
        })
    }

    pub(super) fn has(&self, runtime: Runtime) -> bool {
        self.runtimes.contains(&runtime.to_string())
    }

    /// The connection to the target, and who to be there.
    pub(super) fn access(&self) -> (Host, Identity) {
        (self.host.clone(), self.identity.clone())
    }

    /// A test that fails for want of permission says nothing of the code.
    pub(super) fn require_readable(&mut self, sandbox: &Sandbox) -> Result<(), Refusal> {
        let Some(report) = self.search.take().map(finish) else {
            return Ok(());
        };
        let reason = if report.outcome == Outcome::Cancelled {
            return Err(report.into());
        } else if !report.stdout.is_empty() {
            format!(
                "the container's user, {}, can't read {} in {:?}; use `chmod -R a+rX`, or run as the owner with --user",
                sandbox.limits.uid,
                quoted(&report.stdout),
                self.code
            )
        } else if !report.ok() || !report.stderr.is_empty() {
            format!(
                "can't tell whether the container's user can read {:?}: {}; check it with `find`",
                self.code,
                complaint(&report)
            )
        } else {
            return Ok(());
        };
        Err(sandbox.refusal(Failure::new(ErrorKind::File, reason)))
    }
}

/// A command of ours outside the container. It has the whole environment, as the runtime's client
/// does, since that says which engine to call.
pub(super) fn chore(
    host: &Host,
    identity: &Identity,
    program: impl AsRef<OsStr>,
    patience: Duration,
) -> Command {
    let mut command = host.command(program, Timeout::after(patience));
    command
        .identity(identity.clone())
        .env_inherit()
        .grace(Duration::ZERO)
        .stderr(Capture::tail(1024));
    command
}

pub(super) fn script(host: &Host, identity: &Identity, text: &str, patience: Duration) -> Command {
    let mut command = chore(host, identity, "/bin/sh", patience);
    command.args(["-c", text, "sh"]);
    command
}

pub(super) fn finish(mut child: Child) -> Report {
    child.wait().unwrap_or_else(Error::into_report)
}

/// Why a chore failed, quoted.
pub(super) fn complaint(report: &Report) -> String {
    match (report.stderr.trim_ascii(), &report.error) {
        ([], Some(_)) if report.outcome == Outcome::TimedOut => "no answer in time".into(),
        ([], Some(failure)) => quoted(failure.message.as_bytes()),
        ([], None) => format!("exit code {}", report.exit_code()),
        (said, _) => quoted(said),
    }
}
