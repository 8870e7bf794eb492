//! What a test can do to the world that it runs in.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, OnceLock};
use std::{fs, thread};

use rustix::mount::MountFlags;

use crate::{ACCOUNT, OPERATOR, Relay, Rig, Server, Sudo, files, privilege};

/// A private machine for one test. See the [crate's documentation](crate).
///
/// It has the accounts `root`, [`OPERATOR`] and [`ACCOUNT`]. `/etc`, `/home`, `/root`, `/opt`,
/// `/run`, `/tmp`, `/usr/local`, `/var/log` and `/var/tmp` are its own, and end with it. The test
/// starts in `/tmp`.
pub struct World {
    real: bool,
    pub(crate) user: &'static str,
    pub(crate) account_ids: Mutex<HashMap<String, u32>>,
    pub(crate) login_key: OnceLock<PathBuf>,
    pub(crate) servers: Mutex<Vec<Server>>,
    relays: Mutex<Vec<Relay>>,
    next_port: AtomicU16,
}

impl World {
    pub(crate) fn new(rig: &Rig) -> Self {
        let world = Self {
            real: rig.real,
            user: if rig.root { "root" } else { OPERATOR },
            account_ids: Mutex::default(),
            login_key: OnceLock::new(),
            servers: Mutex::default(),
            relays: Mutex::default(),
            next_port: AtomicU16::new(2201),
        };
        for name in ["root", OPERATOR, ACCOUNT] {
            world.account(name);
        }
        world.sudo(Sudo::NoPassword);
        world
    }

    /// Whether accounts, sudo and SSH are real.
    pub fn is_real(&self) -> bool {
        self.real
    }

    /// Does `work` with root's powers. Programs that it starts have them too.
    pub fn as_root<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let raised = || {
            privilege::raise(self.real);
            work()
        };
        let done = thread::scope(|scope| scope.spawn(raised).join());
        done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Writes a file as root, making the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) {
        let (path, content) = (path.as_ref(), content.as_ref());
        self.as_root(|| files::write(path, content, mode));
    }

    /// Puts a shell script first on every account's `PATH`, in place of any stub of that name.
    pub fn script(&self, name: &str, text: &str) -> PathBuf {
        let path = Path::new("/usr/local/bin").join(name);
        let new = path.with_added_extension("new");
        self.write(&new, format!("#!/bin/sh\n{text}\n"), 0o755);
        self.as_root(|| fs::rename(new, &path)).unwrap();
        path
    }

    /// Reads anyone's file. `None` means that there is none.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let path = path.as_ref();
        match self.as_root(|| fs::read(path)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            read => Some(read.unwrap()),
        }
    }

    /// Mounts an empty tmpfs, with options such as `size=64k,mode=1777`.
    pub fn mount_tmpfs(&self, at: impl AsRef<Path>, flags: MountFlags, options: &str) {
        let at = at.as_ref();
        self.as_root(|| {
            fs::create_dir_all(at).unwrap();
            files::mount_tmpfs(at, flags, options);
        });
    }

    /// Shows the file or folder `source` at `at`, which may be one of the machine's paths.
    pub fn bind(&self, source: impl AsRef<Path>, at: impl AsRef<Path>) {
        let (source, at) = (source.as_ref(), at.as_ref());
        self.as_root(|| files::bind(source, at));
    }

    /// Gives the world a `/dev` of its own, with the usual devices, in which it can make `/dev/log`.
    pub fn own_dev(&self) {
        let dev = Path::new("/opt/.dev");
        self.mount_tmpfs(dev, MountFlags::empty(), "mode=755");
        for device in ["null", "zero", "urandom", "random", "tty"] {
            self.write(dev.join(device), "", 0o666);
            self.bind(Path::new("/dev").join(device), dev.join(device));
        }
        self.as_root(|| rustix::mount::mount_bind_recursive(dev, "/dev"))
            .unwrap();
    }

    /// A port that nothing in this world has used.
    pub fn free_port(&self) -> u16 {
        self.next_port.fetch_add(1, Ordering::Relaxed)
    }

    /// Starts a relay to `port` on loopback. A host key trusted there is trusted here too.
    pub fn relay(&self, port: u16) -> Relay {
        let relay = Relay::start(self.free_port(), port);
        let servers = self.servers.lock().unwrap();
        if let Some(server) = servers
            .iter()
            .find(|server| server.port() == port && server.trusted)
        {
            self.trust(server, relay.port());
        }
        self.relays.lock().unwrap().push(relay.clone());
        relay
    }

    /// Stops what the rig started. Logins that are still open are left for the leak check.
    pub(crate) fn close(self) {
        self.relays.lock().unwrap().iter().for_each(Relay::close);
        let servers = self.servers.lock().unwrap();
        self.as_root(|| servers.iter().for_each(Server::stop));
        // The leak check must see every account's processes.
        privilege::raise(self.real);
    }
}
