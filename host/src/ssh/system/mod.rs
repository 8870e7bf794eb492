//! SSH through a child process: the system's `ssh`, or a `ProxyCommand`.

mod askpass;
mod child;
mod diagnosis;
mod installation;
mod login_log;
mod master;
mod settings;

use std::io;
use std::path::Path;
use std::process::Command;

use super::deadline::Deadline;
use super::description::Description;
use super::destination::Destination;
use super::login_slot::{LatestLogin, Opened, Reuse};
use super::secrets::Secrets;
use crate::report::quoted;
use crate::transport::{Fingerprint, Pipe};
use crate::{ErrorKind, Failure};
use child::{Program, StartedChild};
use installation::output_within;
use login_log::LoginLog;
use master::Role;
use settings::ResolvedSettings;

pub(super) use installation::Installation;
pub(super) use master::Master;

/// These keep ssh_config from putting anything but the command's own bytes on the pipe, and
/// from silencing the errors that we diagnose. Each comes
/// with the first version of OpenSSH that accepts it, where that is a recent one.
const OPTIONS: [(&str, (u32, u32)); 10] = [
    ("-T", (0, 0)),
    ("-x", (0, 0)),
    ("-oClearAllForwardings=yes", (0, 0)),
    ("-oEscapeChar=none", (0, 0)),
    ("-oLogLevel=INFO", (0, 0)),
    ("-oPermitLocalCommand=no", (0, 0)),
    ("-oRemoteCommand=none", (7, 6)),
    ("-oForkAfterAuthentication=no", (8, 7)),
    ("-oSessionType=default", (8, 7)),
    ("-oStdinNull=no", (8, 7)),
];

/// More jump hosts than this are a loop, which ssh will report.
const MAX_JUMP_HOSTS: usize = 16;

/// The system's ssh, for one host.
pub(super) struct SystemSsh<'a> {
    pub(super) installation: &'a Installation,
    pub(super) config_file: Option<&'a Path>,
    /// The caller's own `-o` options.
    pub(super) options: &'a [String],
    pub(super) avoids_master: bool,
    pub(super) destination: &'a Destination,
    /// Why it was chosen, as a clause to follow "because".
    pub(super) reason: String,
}

impl SystemSsh<'_> {
    /// Gives `line` to a login shell: on the host's latest login, or else on a new one.
    pub(super) fn open(
        &self,
        line: &str,
        reuse: Reuse,
        secrets: Secrets,
        deadline: &Deadline,
    ) -> Result<Opened, Failure> {
        let mut turn = reuse.take_turn(deadline);
        if let Some(rider) = turn.latest.master.as_ref().and_then(Master::rider) {
            let (sooner, _pause) = turn.latest.time_to_join(deadline);
            if let Ok(pipe) = self.start(line, rider, secrets, &sooner) {
                tracing::info!("joining the login that is open");
                let login = turn.end();
                return Ok(Opened { pipe, login });
            }
        }
        let finds_none = |settings: ResolvedSettings| !settings.may_find_master();
        let may_be_master = self.avoids_master || self.settings(deadline).is_ok_and(finds_none);
        let (master, role) = may_be_master.then(Master::new).flatten().unzip();
        let role = role.unwrap_or_else(|| Role::alone(self.avoids_master));
        turn.latest.master = None;
        let pipe = self.start(line, role, secrets, deadline)?;
        turn.latest = LatestLogin::finished(deadline);
        turn.latest.master = master;
        let login = turn.end();
        Ok(Opened { pipe, login })
    }

    fn start(
        &self,
        line: &str,
        role: Role,
        secrets: Secrets,
        deadline: &Deadline,
    ) -> Result<Box<dyn Pipe>, Failure> {
        let logging = LoginLog::option(self.installation);
        let mut options = Vec::from_iter(logging.iter().chain(&role.options).map(String::as_str));
        if secrets.has_password() {
            options.push("-oBatchMode=no");
        } else if !secrets.has_source() {
            options.push("-oNumberOfPasswordPrompts=0");
        }
        let mut ssh = self.command(&options);
        ssh.arg(line);
        let child = StartedChild::spawn(Program::Ssh, ssh, role.sharing);
        let child = child.map_err(|error| self.unstarted(error))?;
        child.log_in(self.installation, secrets, deadline)
    }

    pub(super) fn describe(self, deadline: &Deadline) -> Result<Description, Failure> {
        Ok(self.settings(deadline)?.describe(self.reason))
    }

    /// The fingerprint of the host and of its jump hosts.
    pub(super) fn fingerprint(&self, deadline: &Deadline) -> Result<Fingerprint, Failure> {
        let mut fingerprint = Fingerprint::default();
        let (mut hops, mut count) = (vec![self.settings(deadline)?], 0);
        while let Some(hop) = hops.pop().filter(|_| count < MAX_JUMP_HOSTS) {
            hop.add_to(&mut fingerprint);
            #[cfg(feature = "ssh2")]
            if let Some(path) = hop.agent() {
                super::native::Agent(&path).add_to(&mut fingerprint, deadline);
            }
            for jump_host in hop.jump_hosts() {
                let ssh = SystemSsh {
                    destination: &jump_host.parse()?,
                    options: &[],
                    reason: self.reason.clone(),
                    ..*self
                };
                hops.push(ssh.settings(deadline)?);
                count += 1;
            }
        }
        Ok(fingerprint)
    }

    /// Asks ssh what it makes of ssh_config.
    fn settings(&self, deadline: &Deadline) -> Result<ResolvedSettings, Failure> {
        let output = output_within(&mut self.command(&["-G"]), deadline.left());
        let output = output.map_err(|error| match error.kind() {
            io::ErrorKind::TimedOut => deadline.missed("ssh to read its configuration"),
            _ => self.unstarted(error),
        })?;
        if !output.status.success() {
            let said = quoted(&output.stderr);
            let message = format!("ssh failed, saying {said}; check ssh_config");
            return Err(Failure::new(ErrorKind::Config, message));
        }
        Ok(ResolvedSettings(
            String::from_utf8_lossy(&output.stdout).into(),
        ))
    }

    /// `ssh` with `options`, up to and including the host.
    fn command(&self, options: &[&str]) -> Command {
        let version = self.installation.version();
        let accepted = |(option, since)| version.is_none_or(|it| it >= since).then_some(option);
        let mut ssh = Command::new("ssh");
        ssh.args(OPTIONS.into_iter().filter_map(accepted));
        ssh.args(options);
        if let Some(path) = self.config_file {
            ssh.arg("-F").arg(path);
        }
        if let Some(path) = &self.destination.identity_file {
            ssh.arg("-i").arg(path);
        }
        if let Some(user) = &self.destination.user {
            ssh.args(["-l", user]);
        }
        if let Some(port) = self.destination.port {
            ssh.args(["-p", &port.to_string()]);
        }
        // These come last, since the first value wins.
        ssh.args(self.options.iter().flat_map(|option| ["-o", option]));
        ssh.args(["--", &self.destination.host]);
        ssh
    }

    fn unstarted(&self, error: io::Error) -> Failure {
        let what = format!("ssh, which is needed because {}", self.reason);
        unstarted(&what, error, "install OpenSSH's client")
    }
}

/// `advice` is for a program that is missing. Any other error is a lack of resources.
fn unstarted(what: &str, error: io::Error, advice: &str) -> Failure {
    let (kind, advice) = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => (ErrorKind::Config, advice),
        _ => (ErrorKind::Connect, "check this process's limits"),
    };
    Failure::new(kind, format!("can't start {what}: {error}; {advice}"))
}

/// A command from ssh_config, run by the user's shell as ssh runs it.
#[cfg(feature = "ssh2")]
pub(super) fn shell(text: &str) -> Command {
    let program = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let mut command = Command::new(program.unwrap_or("/bin/sh".into()));
    command.args(["-c", text]);
    command
}

/// Starts a `ProxyCommand`, which is often an ssh with questions of its own, and waits for the
/// first bytes of the server behind it.
#[cfg(feature = "ssh2")]
pub(super) fn start_proxy(
    text: &str,
    installation: &Installation,
    secrets: Secrets,
    deadline: &Deadline,
) -> Result<Box<dyn Pipe>, Failure> {
    let child = StartedChild::spawn(
        Program::ProxyCommand,
        shell(&format!("exec {text}")),
        crate::transport::Sharing::Alone,
    );
    let child = child.map_err(|error| unstarted("a shell for ProxyCommand", error, "check $SHELL"));
    child?.log_in(installation, secrets, deadline)
}
