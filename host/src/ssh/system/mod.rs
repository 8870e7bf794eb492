//! SSH through a child process: the system's `ssh`, or a `ProxyCommand`.

mod askpass;
mod child;
mod diagnosis;
mod installation;
mod login_log;

use std::io;
use std::path::Path;
use std::process::Command;

use super::deadline::Deadline;
use super::description::{Description, Transport};
use super::destination::Destination;
use super::secrets::Secrets;
use crate::report::quoted;
use crate::transport::Pipe;
use crate::{ErrorKind, Failure};
use child::{Program, StartedChild};
use login_log::LoginLog;

pub(super) use installation::Installation;

/// These keep ssh_config from putting anything but the command's own bytes on the pipe, from
/// leaving a master process behind, and from silencing the errors that we diagnose. Each comes
/// with the first version of OpenSSH that accepts it, where that is a recent one.
const OPTIONS: [(&str, (u32, u32)); 11] = [
    ("-T", (0, 0)),
    ("-x", (0, 0)),
    ("-oClearAllForwardings=yes", (0, 0)),
    ("-oControlMaster=no", (0, 0)),
    ("-oEscapeChar=none", (0, 0)),
    ("-oLogLevel=INFO", (0, 0)),
    ("-oPermitLocalCommand=no", (0, 0)),
    ("-oRemoteCommand=none", (7, 6)),
    ("-oForkAfterAuthentication=no", (8, 7)),
    ("-oSessionType=default", (8, 7)),
    ("-oStdinNull=no", (8, 7)),
];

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
    /// Logs in and gives `line` to the login shell.
    pub(super) fn open(
        &self,
        line: &str,
        secrets: Secrets,
        deadline: &Deadline,
    ) -> Result<Box<dyn Pipe>, Failure> {
        let logging = LoginLog::option(self.installation);
        let mut options = Vec::from_iter(logging.as_deref());
        options.extend(self.avoids_master.then_some("-oControlPath=none"));
        if secrets.has_password() {
            options.push("-oBatchMode=no");
        } else if !secrets.has_source() {
            options.push("-oNumberOfPasswordPrompts=0");
        }
        let mut ssh = self.command(&options);
        ssh.arg(line);
        let child = StartedChild::spawn(Program::Ssh, ssh).map_err(|error| self.unstarted(error));
        child?.log_in(self.installation, secrets, deadline)
    }

    /// Asks ssh what it makes of ssh_config.
    pub(super) fn describe(self) -> Result<Description, Failure> {
        let output = self.command(&["-G"]).output();
        let output = output.map_err(|error| self.unstarted(error))?;
        if !output.status.success() {
            let said = quoted(&output.stderr);
            let message = format!("ssh failed, saying {said}; check ssh_config");
            return Err(Failure::new(ErrorKind::Config, message));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let all = |key: &'static str| {
            let lines = text.lines().filter_map(|line| line.split_once(' '));
            lines.filter_map(move |(name, value)| (name == key).then_some(value))
        };
        let one = |key| all(key).next().unwrap_or_default();
        let last_hop = all("proxyjump").filter_map(|hops| hops.rsplit(',').next());
        let known_hosts = [one("userknownhostsfile"), one("globalknownhostsfile")];
        let known_hosts = known_hosts.iter().flat_map(|list| list.split(' '));
        Ok(Description {
            host: one("hostname").into(),
            user: one("user").into(),
            port: one("port").parse().unwrap_or(22),
            proxy: last_hop.chain(all("proxycommand")).next().map(Into::into),
            identity_files: all("identityfile").map(Into::into).collect(),
            known_hosts_files: known_hosts.map(Into::into).collect(),
            transport: Transport::OpenSsh,
            reason: self.reason,
        })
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
    let child = StartedChild::spawn(Program::ProxyCommand, shell(&format!("exec {text}")));
    let child = child.map_err(|error| unstarted("a shell for ProxyCommand", error, "check $SHELL"));
    child?.log_in(installation, secrets, deadline)
}
