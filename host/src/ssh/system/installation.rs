//! Facts about the `ssh` on this machine. Each is found out once, when it is first needed.

use std::io;
use std::os::unix::process::CommandExt;
#[cfg(feature = "ssh2")]
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

/// How long ssh may take to answer. Every host of a client waits for the answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(in crate::ssh) struct Installation {
    version: OnceLock<Option<(u32, u32)>>,
    #[cfg(feature = "ssh2")]
    program: OnceLock<Option<PathBuf>>,
}

/// What ssh prints when given `arguments`, if it ends in time.
fn ask(arguments: &[&str]) -> Option<Output> {
    output_within(Command::new("ssh").args(arguments), PATIENCE).ok()
}

/// Runs an ssh that only prints something. The command of a `Match exec` can make it hang.
pub(super) fn output_within(ssh: &mut Command, patience: Duration) -> io::Result<Output> {
    ssh.stdin(Stdio::null()).process_group(0);
    let child = ssh.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (group, (sender, output)) = (Pid::from_child(&child), mpsc::channel());
    std::thread::Builder::new().spawn(move || sender.send(child.wait_with_output()))?;
    output.recv_timeout(patience).unwrap_or_else(|_| {
        // The child is reaped only after its output has ended, so the group is still its own.
        let _ = kill_process_group(group, Signal::KILL);
        Err(io::ErrorKind::TimedOut.into())
    })
}

impl Installation {
    /// OpenSSH's major and minor version, if `ssh -V` tells them.
    pub(super) fn version(&self) -> Option<(u32, u32)> {
        *self.version.get_or_init(|| {
            let said = ask(&["-V"])?.stderr;
            let digits = str::from_utf8(&said).ok()?.split_once("OpenSSH_")?.1;
            let mut numbers = digits.split(|c: char| !c.is_ascii_digit());
            let mut number = || numbers.next()?.parse().ok();
            number().zip(number())
        })
    }

    /// Since 8.5, ssh puts the account before a server's words. With an older one, a server can
    /// word its question as ssh's own and ask for a key's passphrase.
    pub(super) fn labels_questions(&self) -> bool {
        self.version() >= Some((8, 5))
    }
}

#[cfg(feature = "ssh2")]
impl Installation {
    /// The `ssh` that `PATH` leads to.
    pub(in crate::ssh) fn program(&self) -> Option<&Path> {
        let find = || {
            let folders = std::env::var_os("PATH")?;
            let mut paths = std::env::split_paths(&folders).map(|folder| folder.join("ssh"));
            paths.find(|path| path.is_file())?.canonicalize().ok()
        };
        self.program.get_or_init(find).as_deref()
    }

    /// The folder in which ssh looks for the system's ssh_config and known hosts.
    pub(in crate::ssh) fn system_folder(&self) -> PathBuf {
        // Asking takes a process, which the distribution's own ssh can be spared.
        let elsewhere = self.program().filter(|path| *path != "/usr/bin/ssh");
        let asked = elsewhere.and_then(|_| {
            let said = ask(&["-G", "-F", "/dev/null", "localhost"])?;
            let said = String::from_utf8(said.stdout).ok()?;
            let files = said.split_once("\nglobalknownhostsfile ")?.1;
            Some(files.split_once("/ssh_known_hosts")?.0.into())
        });
        asked.unwrap_or_else(|| "/etc/ssh".into())
    }
}
