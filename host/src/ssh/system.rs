//! SSH through a child process: the system's `ssh`, or a `ProxyCommand`.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::process::{Command, ExitStatus};

use super::askpass::Askpass;
use super::deadline::Deadline;
use super::secrets::Secrets;
use super::trust::HOW_TO_ACCEPT;
use super::{Client, Destination, shell, shell_ended};
use crate::transport::{Pipe, ProcessPipe, Readiness};
use crate::{ErrorKind, Failure};

const MAX_STDERR: usize = 64 << 10;

/// These keep ssh_config from putting anything but the command's own bytes on the pipe, from
/// leaving a master process behind, and from silencing the errors that we classify.
const OPTIONS: [&str; 7] = [
    "-T",
    "-x",
    "-oClearAllForwardings=yes",
    "-oControlMaster=no",
    "-oEscapeChar=none",
    "-oLogLevel=INFO",
    "-oPermitLocalCommand=no",
];

/// `ssh` with `options`, up to and including the host.
pub(super) fn ssh(client: &Client, destination: &Destination, options: &[&str]) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(OPTIONS).args(options);
    if let Some(path) = &client.config_file {
        ssh.arg("-F").arg(path);
    }
    if let Some(path) = &destination.identity_file {
        ssh.arg("-i").arg(path);
    }
    if let Some(user) = &destination.user {
        ssh.args(["-l", user]);
    }
    if let Some(port) = destination.port {
        ssh.args(["-p", &port.to_string()]);
    }
    ssh.args(["--", &destination.host]);
    ssh
}

/// Starts `ssh` and sees it through the login. `reason` is why it was chosen.
pub(super) fn start(
    ssh: Command,
    reason: &str,
    secrets: Secrets,
    deadline: &Deadline,
) -> Result<Started, Failure> {
    let explain = |stderr: &str, status: Option<ExitStatus>| match status.and_then(|s| s.code()) {
        Some(255) | None => classify("ssh", stderr),
        Some(_) => shell_ended(stderr),
    };
    Started::spawn(
        ssh,
        explain,
        |error| unstarted(reason, error),
        secrets,
        deadline,
    )
}

pub(super) fn unstarted(reason: &str, error: io::Error) -> String {
    format!("can't start ssh, which is needed because {reason}: {error}; install OpenSSH's client")
}

/// Starts a `ProxyCommand`, which is often an ssh with questions of its own.
pub(super) fn proxy(text: &str, secrets: Secrets, deadline: &Deadline) -> Result<Started, Failure> {
    let explain = |stderr: &str, _| classify("the ProxyCommand", stderr);
    let unstarted = |error| format!("can't start a shell for ProxyCommand: {error}; check $SHELL");
    let command = shell(&format!("exec {text}"));
    Started::spawn(command, explain, unstarted, secrets, deadline)
}

/// OpenSSH's messages are never translated. The last lines decide, as a banner may come first.
fn classify(who: &str, stderr: &str) -> Failure {
    const HOST_KEY: &[&str] = &["Host key verification failed", "Bad server host key"];
    const LOGIN: &[&str] = &[
        "Permission denied (",
        "authentication failures",
        "request failed on",
    ];
    const DROPPED: &[&str] = &[
        "Connection closed by",
        "Connection reset by",
        "_exchange_identification: ",
        "Permanently added",
    ];
    const CONFIG: &[&str] = &[
        "bad configuration option",
        "Bad owner or permissions",
        "Can't open user config",
        "command-line",
        "environment variable",
        "jumphost loop",
        " line ",
        "not found",
        "percent_",
        "Unable to negotiate",
    ];
    let lines = stderr
        .lines()
        .map(|line| line.trim_matches(['@', ' ', '\r']));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let last = |count: usize| lines[lines.len().saturating_sub(count)..].join(" ");
    let says = |count, phrases: &[&str]| phrases.iter().any(|phrase| last(count).contains(phrase));
    // A proxy that has a complaint of its own also ends in a closed connection.
    let dropped = |line: &&str| DROPPED.iter().any(|phrase| line.contains(phrase));
    // Each jump host on the way adds two lines about the lost connection.
    let (kind, next) = if says(8, HOST_KEY) && says(20, &["HAS CHANGED", "REVOKED", "revoked"]) {
        let next = "if the change is genuine, remove the old key with `ssh-keygen -R`";
        (ErrorKind::HostKey, next)
    } else if says(8, HOST_KEY) {
        (ErrorKind::HostKey, HOW_TO_ACCEPT)
    } else if says(8, LOGIN) || says(1, &["open failed"]) {
        (
            ErrorKind::Login,
            "check the user and the key, or give a password",
        )
    } else if says(1, CONFIG) || says(8, &["Unable to negotiate"]) {
        (ErrorKind::Config, "check ssh_config")
    } else if lines.iter().all(dropped) && !lines.is_empty() {
        (
            ErrorKind::Dropped,
            "the server may be over its MaxStartups, so try again",
        )
    } else {
        (ErrorKind::Connect, "check that `ssh HOST true` works")
    };
    let said: String = last(20).chars().take(2000).collect();
    let message = match said.is_empty() {
        true => format!("{who} lost the connection before the login was complete; {next}"),
        false => format!("{who} failed, saying {said:?}; {next}"),
    };
    Failure::new(kind, message)
}

/// A child that has written its first output, which it gives again to the first read.
pub(super) struct Started {
    pipe: ProcessPipe,
    stdout: VecDeque<u8>,
    stderr: VecDeque<u8>,
}

impl Started {
    fn spawn(
        mut command: Command,
        explain: fn(&str, Option<ExitStatus>) -> Failure,
        unstarted: impl FnOnce(io::Error) -> String,
        secrets: Secrets,
        deadline: &Deadline,
    ) -> Result<Self, Failure> {
        let mut askpass = Askpass::attach(&mut command)
            .inspect_err(|error| tracing::warn!("ssh can ask for no secret: {error}"))
            .ok();
        let pipe = ProcessPipe::spawn(command).map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => ErrorKind::Config,
                _ => ErrorKind::Connect,
            };
            Failure::new(kind, unstarted(error))
        });
        let mut pipe = pipe?.explained_by(Box::new(explain));
        let mut stderr = Vec::new();
        let mut buffer = [0; 4096];
        loop {
            let said = pipe.read_stderr(&mut buffer).unwrap_or(0);
            stderr.extend(&buffer[..said]);
            if let Some(askpass) = &mut askpass {
                askpass.serve(&mut stderr, &secrets)?;
            }
            let count = match pipe.read(&mut buffer) {
                Ok(count @ 1..) => count,
                // The reader of a flood has its own way to give up.
                _ if stderr.len() > MAX_STDERR => 0,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    deadline.check("ssh to log in")?;
                    if let Some(readiness) = pipe.readiness(false).filter(|_| said == 0) {
                        let _ = readiness.wait(Some(deadline.end()));
                    }
                    continue;
                }
                Ok(0) | Err(_) => break,
            };
            return Ok(Self {
                pipe,
                stdout: buffer[..count].to_vec().into(),
                stderr: stderr.into(),
            });
        }
        // It has said why by the time that it closes its output.
        while let Ok(count @ 1..) = pipe.read_stderr(&mut buffer)
            && stderr.len() < MAX_STDERR
        {
            stderr.extend(&buffer[..count]);
        }
        let mut failure = pipe.explain(&String::from_utf8_lossy(&stderr));
        if let Some(key) = askpass.and_then(|askpass| askpass.unknown_key) {
            let message = format!("the host key is not known: {key}; {HOW_TO_ACCEPT}");
            failure = Failure::new(ErrorKind::HostKey, message);
        }
        Err(failure)
    }
}

impl Pipe for Started {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.stdout.is_empty() {
            true => self.pipe.read(buffer),
            false => self.stdout.read(buffer),
        }
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.stderr.is_empty() {
            true => self.pipe.read_stderr(buffer),
            false => self.stderr.read(buffer),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe.write(bytes)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        self.pipe
            .readiness(unwritten)
            .filter(|_| self.stdout.is_empty())
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        self.pipe.explain(stderr)
    }

    fn was_cut(&mut self) -> bool {
        self.pipe.was_cut()
    }

    fn release(self: Box<Self>) {
        Box::new(self.pipe).release();
    }
}
