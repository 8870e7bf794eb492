//! Facts about the `ssh` on this machine. Each is found out once, when it is first needed.

#[cfg(feature = "ssh2")]
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// How long ssh may take to answer. Every host of a client waits for the answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(in crate::ssh) struct Installation {
    version: OnceLock<Option<(u32, u32)>>,
    #[cfg(feature = "ssh2")]
    program: OnceLock<Option<PathBuf>>,
}

/// What ssh prints when given `arguments`, which must fit in a pipe. `None` if it does not end in time.
fn ask(arguments: &[&str]) -> Option<Output> {
    let mut ssh = Command::new("ssh");
    ssh.args(arguments).stdin(Stdio::null());
    ssh.stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, started) = (ssh.spawn().ok()?, Instant::now());
    while child.try_wait().ok()?.is_none() {
        if started.elapsed() > PATIENCE {
            let _ = child.kill().and_then(|()| child.wait());
            return None;
        }
        std::thread::sleep(Duration::from_micros(200) + started.elapsed() / 16);
    }
    child.wait_with_output().ok()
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
