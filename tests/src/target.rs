//! A [`Host`] that is set up for one pair, and the things that tests do to it.

use std::ffi::OsStr;
use std::process;
use std::time::Duration;

use bsup_host::ssh::{Client, Transport};
use bsup_host::{Command, Host, Identity, OnDisconnect, Timeout};
use rustix::mount::MountFlags;
use rustix::process::Signal;

use crate::{
    Fault, OPERATOR, PASSWORD, Pair, Process, Relay, Route, Server, Sudo, World, wait_until,
};

/// A folder that every account can write in.
pub const SHARED: &str = "/opt/shared";

/// The post-quantum default would be most of each test's time.
const QUICK_EXCHANGE: &str = "KexAlgorithms curve25519-sha256";

/// A host to run commands on as a pair's identity. It connects on first use.
pub struct Target<'w> {
    /// The world that holds both ends.
    pub world: &'w World,
    /// The identity and transport.
    pub pair: Pair,
    /// The host, which has the sudo password if the pair needs one.
    pub host: Host,
    network: Option<(Server, Relay)>,
    on_disconnect: Option<OnDisconnect>,
}

impl<'w> Target<'w> {
    /// Sets `world` up for `pair`.
    pub fn new(world: &'w World, pair: Pair) -> Self {
        world.mount_tmpfs(SHARED, MountFlags::empty(), "mode=777");
        if pair.sudo_rs {
            world.use_sudo_rs();
        }
        let networked = match pair.route {
            Route::Local | Route::Daemon => false,
            Route::Ssh2 | Route::OpenSsh => true,
            Route::Via => pair.real,
        };
        let network = networked.then(|| {
            let server = match pair.dropbear {
                true => world.dropbear(&[]),
                false => world.sshd().config(QUICK_EXCHANGE).start(),
            };
            let relay = world.relay(server.port());
            (server, relay)
        });
        let mut target = Self {
            world,
            pair,
            host: Host::local(),
            network,
            on_disconnect: None,
        };
        target.host = target.host_at(target.network.as_ref().map_or(0, |(_, relay)| relay.port()));
        target.sudoers("");
        target
    }

    /// The same target, with a host that never reconnects and commands that stop when it is lost.
    pub fn tethered(&self) -> Self {
        Self {
            world: self.world,
            pair: self.pair.clone(),
            host: self.host.clone().reconnect_timeout(Duration::ZERO),
            network: self.network.clone(),
            on_disconnect: Some(OnDisconnect::Stop),
        }
    }

    /// A new host like this one, whose SSH server is at `port`.
    pub fn host_at(&self, port: u16) -> Host {
        let ssh = |transport| {
            let destination = crate::server::destination_at(port).parse().unwrap();
            Host::ssh_with(&Client::default().transport(transport), destination)
        };
        let host = match self.pair.route {
            Route::Local => Host::local(),
            Route::Daemon => Host::in_daemon(),
            Route::Ssh2 => ssh(Transport::Ssh2),
            Route::OpenSsh => ssh(Transport::OpenSsh),
            Route::Via => Host::via(self.wrapper(port).split(' ')),
        };
        if self.pair.password {
            host.sudo_password(PASSWORD)
        } else {
            host
        }
    }

    fn wrapper(&self, port: u16) -> String {
        if self.pair.real {
            format!("ssh -p {port} 127.0.0.1")
        } else {
            "env".into()
        }
    }

    /// Adds lines to the sudoers that the pair needs.
    pub fn sudoers(&self, more: &str) {
        let rule = if self.pair.password {
            Sudo::Password
        } else {
            Sudo::NoPassword
        };
        self.world.sudo_with(rule, more);
    }

    /// The name of the account that commands run as.
    pub fn account(&self) -> &str {
        match &self.pair.identity {
            Identity::Operator => OPERATOR,
            Identity::Root => "root",
            Identity::Account(name) => name,
        }
    }

    /// The SSH server of a networked pair.
    pub fn server(&self) -> &Server {
        &self.network.as_ref().expect("the pair has no network").0
    }

    /// The relay that carries a networked pair's connection.
    pub fn relay(&self) -> &Relay {
        &self.network.as_ref().expect("the pair has no network").1
    }

    /// Whether the pair has a [`server`](Self::server) and a [`relay`](Self::relay).
    pub fn is_networked(&self) -> bool {
        self.network.is_some()
    }

    /// Runs `program` as the pair's identity, with no deadline.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.as_identity(self.host.command(program, Timeout::NONE))
    }

    /// Runs `sh -c text` in [`SHARED`], with no deadline.
    pub fn sh(&self, text: &str) -> Command {
        self.sh_within(Duration::MAX, text)
    }

    /// As [`sh`](Self::sh), with a deadline.
    pub fn sh_within(&self, deadline: Duration, text: &str) -> Command {
        let mut command = self.host.command("sh", Timeout::after(deadline));
        command.args(["-c", text]).current_dir(SHARED);
        self.as_identity(command)
    }

    /// Gives a command the pair's identity.
    pub fn as_identity(&self, mut command: Command) -> Command {
        command.identity(self.pair.identity.clone());
        if let Some(rule) = self.on_disconnect {
            command.on_disconnect(rule);
        }
        command
    }

    /// Shows that `host` runs a command as the pair's identity, with exact streams.
    #[track_caller]
    pub fn assert_works(&self, host: &Host) {
        let mut command = self.as_identity(host.command("sh", Timeout::NONE));
        let report = command
            .args(["-c", "id -un; cat"])
            .input(b"\0\xff\r\n\x03\x04")
            .run()
            .unwrap();
        assert!(report.ok() && report.stderr.is_empty(), "{report:?}");
        assert_eq!(
            report.stdout,
            [self.account().as_bytes(), b"\n\0\xff\r\n\x03\x04"].concat()
        );
    }

    /// Connects, so that what follows is warm.
    #[track_caller]
    pub fn connect(&self) {
        self.assert_works(&self.host);
    }

    /// `bsupctl SUBCOMMAND` with the flags that choose this pair. A daemon has none.
    pub fn bsupctl(&self, subcommand: &str) -> process::Command {
        let mut bsupctl = process::Command::new("bsupctl");
        bsupctl.arg(subcommand);
        let port = self.network.as_ref().map_or(0, |(_, relay)| relay.port());
        let destination = crate::server::destination_at(port);
        match self.pair.route {
            Route::Local | Route::Daemon => bsupctl.arg("--local"),
            Route::Ssh2 => bsupctl.args(["--transport", "ssh2", "-w", &destination]),
            Route::OpenSsh => bsupctl.args(["--transport", "openssh", "-w", &destination]),
            Route::Via => bsupctl.args(["--via", &self.wrapper(port), "-w", "wrapped"]),
        };
        match &self.pair.identity {
            Identity::Operator => &mut bsupctl,
            Identity::Root => bsupctl.arg("--sudo"),
            Identity::Account(name) => bsupctl.args(["--as", name]),
        };
        if self.pair.password {
            let file = self
                .world
                .account(OPERATOR)
                .write("sudo-password", PASSWORD);
            bsupctl.arg("--sudo-password-file").arg(file);
        }
        bsupctl
    }

    /// The shim's first process, which serves the one open connection.
    pub fn shim(&self) -> Process {
        let all = Process::named("bsup");
        let mut first = all
            .iter()
            .filter(|shim| all.iter().all(|other| Some(other.pid) != shim.parent));
        let shim = first.next().expect("no shim is running");
        assert_eq!(first.next(), None, "more than one shim is running");
        shim.clone()
    }

    /// Sends a signal to any account's process.
    pub fn signal(&self, process: &Process, signal: Signal) {
        self.world.as_root(|| process.signal(signal));
    }

    /// Cuts the network or, where there is none, kills the shim's first process. It returns when
    /// nothing of the connection is left on the target.
    pub fn break_connection(&self) {
        match &self.network {
            Some((_, relay)) => relay.cause(Fault::Cut),
            None => self.signal(&self.shim(), Signal::KILL),
        }
        self.wait_disconnected();
    }

    /// Waits until no shim, sudo or ssh is left.
    #[track_caller]
    pub fn wait_disconnected(&self) {
        let gone = |name| Process::named(name).is_empty();
        wait_until("the connection to end", || {
            ["bsup", "sudo", "ssh"].into_iter().all(gone)
        });
    }

    /// How many bytes a process has written.
    pub fn written_by(&self, process: &Process) -> usize {
        let counters = self
            .world
            .read(format!("/proc/{}/io", process.pid))
            .unwrap();
        let counters = String::from_utf8(counters).unwrap();
        counters
            .lines()
            .find_map(|line| line.strip_prefix("wchar: ")?.parse().ok())
            .unwrap()
    }

    /// The text of a file in [`SHARED`], if it is there.
    pub fn shared(&self, name: &str) -> Option<String> {
        let bytes = self.world.read(format!("{SHARED}/{name}"))?;
        Some(String::from_utf8(bytes).unwrap())
    }
}

impl Drop for Target<'_> {
    /// The servers are about to stop, and a run that was only just cancelled would try to come back.
    fn drop(&mut self) {
        self.host.close();
    }
}
