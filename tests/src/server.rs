//! SSH servers on loopback: OpenSSH, dropbear and a stub.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::{OPERATOR, World, stdout_of, wait_until};

/// Where `tests/install` puts OpenSSH 10.5, with the Kerberos that it is built against.
const OPENSSH_10: &str = "/var/cache/bsup-tests/openssh";

/// Lines from [`Sshd::config`] come first, and so win.
const SSHD_DEFAULTS: &str = "PidFile none\nUsePAM yes\nPrintMotd no\nPrintLastLog no\n\
                             PasswordAuthentication no\nKbdInteractiveAuthentication no\n\
                             LogLevel VERBOSE\nSubsystem sftp internal-sftp\n";

/// A running SSH server. It stops when the test ends.
///
/// It listens on every loopback address. Unless it is [untrusted](Sshd::untrusted),
/// `ssh -p PORT operator@127.0.0.1` works with no more set-up, and so does `localhost`.
#[derive(Clone)]
pub struct Server {
    port: u16,
    host_keys: Vec<PathBuf>,
    log: PathBuf,
    listener: Arc<Mutex<Child>>,
    pub(crate) trusted: bool,
}

/// The settings of an OpenSSH server. In a stub world, the stub server starts and ignores them.
#[must_use = "nothing happens until `start`"]
pub struct Sshd<'w> {
    world: &'w World,
    port: u16,
    program: PathBuf,
    config: String,
    host_keys: Vec<PathBuf>,
    trusted: bool,
}

impl World {
    /// Prepares an OpenSSH server, with a new Ed25519 host key unless it is given others.
    pub fn sshd(&self) -> Sshd<'_> {
        Sshd {
            world: self,
            port: self.free_port(),
            program: "/usr/sbin/sshd".into(),
            config: String::new(),
            host_keys: Vec::new(),
            trusted: true,
        }
    }

    /// Puts these programs of OpenSSH 10.5's, or of its Kerberos, first on `PATH`.
    ///
    /// A test that uses that version has `openssh_10` in its name.
    pub fn use_openssh_10(&self, programs: &[&str]) {
        for name in programs {
            let (program, link) = (openssh_10(name), Path::new("/usr/local/bin").join(name));
            let linked = self.as_root(|| std::os::unix::fs::symlink(program, link));
            linked.unwrap();
        }
    }

    /// Starts dropbear, with more of its command-line options.
    pub fn dropbear(&self, options: &[&str]) -> Server {
        let port = self.free_port();
        let key = self.keygen(format!("/tmp/.rig/host-{port}"), &["-t", "ed25519"]);
        let converted = key.with_extension("dropbear");
        stdout_of(
            Command::new("dropbearconvert")
                .args(["openssh", "dropbear"])
                .args([&key, &converted]),
        );
        let mut dropbear = Command::new("dropbear");
        dropbear.args(["-F", "-E", "-P", "/dev/null", "-p", &port.to_string()]);
        dropbear.arg("-r").arg(converted).args(options);
        self.serve(dropbear, "Not backgrounding", port, vec![key], true)
    }

    /// Makes a key pair with `ssh-keygen` and returns `path`. It has no passphrase unless
    /// `options` has `-N`. The public half is beside it, with `.pub` added.
    pub fn keygen(&self, path: impl AsRef<Path>, options: &[&str]) -> PathBuf {
        let path = path.as_ref();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut keygen = Command::new("ssh-keygen");
        stdout_of(
            keygen
                .args(["-q", "-N", "", "-C", ""])
                .args(options)
                .arg("-f")
                .arg(path),
        );
        path.into()
    }

    /// The test's `~/.ssh/id_ed25519`, which is made on first use.
    pub fn login_key(&self) -> &Path {
        let path = self.account(self.user).home().join(".ssh/id_ed25519");
        self.login_key
            .get_or_init(|| self.keygen(path, &["-t", "ed25519"]))
    }

    /// Writes the test's `~/.ssh/config`, and returns its path.
    pub fn ssh_config(&self, text: &str) -> PathBuf {
        self.account(self.user).write(".ssh/config", text)
    }

    /// Adds the server's keys to the test's `~/.ssh/known_hosts`, as reached at `port`.
    pub(crate) fn trust(&self, server: &Server, port: u16) {
        let user = self.account(self.user);
        let mut known = self
            .read(user.home().join(".ssh/known_hosts"))
            .unwrap_or_default();
        let names = ["127.0.0.1", "localhost"];
        let names = names.map(|name| {
            if port == 22 {
                name.into()
            } else {
                format!("[{name}]:{port}")
            }
        });
        for key in server.public_keys() {
            known.extend(format!("{} {key}\n", names.join(",")).bytes());
        }
        user.write(".ssh/known_hosts", known);
    }

    fn serve(
        &self,
        mut command: Command,
        ready: &str,
        port: u16,
        host_keys: Vec<PathBuf>,
        trusted: bool,
    ) -> Server {
        let log = PathBuf::from(format!("/var/log/server-{port}"));
        self.write(&log, "", 0o644);
        let listener = self.as_root(|| {
            let log = fs::File::options().append(true).open(&log).unwrap();
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
        });
        let listener =
            listener.unwrap_or_else(|error| panic!("{command:?}: {error}; run tests/install"));
        let server = Server {
            port,
            host_keys,
            log,
            listener: Arc::new(Mutex::new(listener)),
            trusted,
        };
        wait_until("the server to listen", || {
            let ended = server.listener.lock().unwrap().try_wait().unwrap();
            assert!(ended.is_none(), "{command:?} ended:\n{}", server.log());
            server.log().contains(ready)
        });
        if self.is_real()
            && !self
                .account(OPERATOR)
                .home()
                .join(".ssh/authorized_keys")
                .exists()
        {
            self.account(OPERATOR).authorize();
        }
        if trusted {
            self.trust(&server, port);
        }
        self.servers.lock().unwrap().push(server.clone());
        server
    }
}

impl Sshd<'_> {
    /// Adds lines of sshd_config. By default, only keys can log in.
    pub fn config(mut self, lines: &str) -> Self {
        self.config.extend([lines, "\n"]);
        self
    }

    /// Runs OpenSSH 10.5, which has no PAM, in place of the system's version.
    pub fn openssh_10(mut self) -> Self {
        self.program = openssh_10("sshd");
        self
    }

    /// Adds a host key, such as one from [`World::keygen`].
    pub fn host_key(mut self, path: impl Into<PathBuf>) -> Self {
        self.host_keys.push(path.into());
        self
    }

    /// Listens on this port. The world has its own network, so a real one can use 22.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Leaves its keys out of known_hosts.
    pub fn untrusted(mut self) -> Self {
        self.trusted = false;
        self
    }

    /// Starts it, and returns once it listens.
    pub fn start(self) -> Server {
        let Self {
            world,
            port,
            program,
            config,
            mut host_keys,
            trusted,
        } = self;
        let mut command;
        if world.is_real() {
            if host_keys.is_empty() {
                host_keys.push(world.keygen(format!("/tmp/.rig/host-{port}"), &["-t", "ed25519"]));
            }
            // An included file's `Match` blocks end with it.
            let path = format!("/etc/ssh/sshd_config.{port}");
            world.write(format!("{path}.own"), config, 0o644);
            world.write(&path, format!("Include {path}.own\n{SSHD_DEFAULTS}"), 0o644);
            command = Command::new(program);
            command.args(["-D", "-e", "-f", &path, "-p", &port.to_string()]);
            for key in &host_keys {
                command.arg("-h").arg(key);
            }
        } else {
            command = Command::new("rig");
            command.args(["sshd", &port.to_string()]);
        }
        world.serve(command, "Server listening on", port, host_keys, trusted)
    }
}

impl Server {
    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `operator@127.0.0.1:PORT`.
    pub fn destination(&self) -> String {
        destination_at(self.port)
    }

    /// Its host keys as known_hosts has them: the type, a space and the key.
    pub fn public_keys(&self) -> Vec<String> {
        let public = |key: &PathBuf| fs::read_to_string(key.with_added_extension("pub")).unwrap();
        self.host_keys
            .iter()
            .map(|key| public(key).trim().into())
            .collect()
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// How many logins it has accepted.
    pub fn logins(&self) -> usize {
        let accepted = |line: &&str| {
            line.starts_with("Accepted ") && line.contains(" for ")
                || line.contains("auth succeeded")
        };
        self.log().lines().filter(accepted).count()
    }

    /// Stops listening, and leaves open logins alone. Call it within [`World::as_root`].
    pub fn stop(&self) {
        let mut listener = self.listener.lock().unwrap();
        listener.kill().unwrap();
        listener.wait().unwrap();
    }
}

fn openssh_10(program: &str) -> PathBuf {
    let paths = ["bin", "sbin"].map(|folder| Path::new(OPENSSH_10).join(folder).join(program));
    let found = paths.into_iter().find(|path| path.exists());
    found.expect("OpenSSH 10.5 is missing: install micromamba and run tests/install")
}

pub(crate) fn destination_at(port: u16) -> String {
    format!("{OPERATOR}@127.0.0.1:{port}")
}
