//! Finding the broker's socket, and starting a broker if nothing listens there.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketAddrUnix};
use serde::de::DeserializeOwned;

use super::handle::Broker;
use super::messages::{self, Request};
use crate::transport::{Fingerprint, Messenger, reap_later, runtime_folder, withhold_inherited};
use crate::{lock, platform};

/// How long a broker may take to answer what needs no network.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// How long a broker that took longer is then done without.
const AVOIDED_FOR: Duration = Duration::from_secs(60);

/// A broker that is exiting drops the calls that reach it. The next try starts another.
const TRIES: usize = 3;

const PREFIX: &str = "broker-";

/// All that a broker needs of the environment. The rest may hold its first caller's secrets.
const VARIABLES: [&str; 6] = [
    "HOME",
    "LD_LIBRARY_PATH",
    "OPENSSL_CONF",
    "OPENSSL_MODULES",
    "PATH",
    "XDG_CACHE_HOME",
];

/// libssh2 frees its copies of a password without wiping them. This has glibc's allocator overwrite
/// all that is freed, which it would skip for blocks that go to a thread's cache.
const WIPE_FREED_MEMORY: (&str, &str) = (
    "GLIBC_TUNABLES",
    "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0",
);

/// Another version has a broker of its own, and so has a process to which the same paths and
/// addresses mean other things.
pub(super) fn socket_in(folder: &Path) -> PathBuf {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let mut kind = Fingerprint::default();
        kind.add((env!("CARGO_PKG_VERSION"), messages::VERSION, bsup::VERSION));
        kind.add(platform::namespaces());
        let digits = kind.digest().map(|byte| format!("{byte:02x}"));
        [PREFIX, &digits[..8].concat()].concat()
    });
    folder.join(&*NAME)
}

pub(super) fn all_sockets(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    Ok(ours.map(|entry| entry.path()).collect())
}

/// Returns `None` if no broker is there.
pub(super) fn ask_if_running<T: DeserializeOwned>(
    socket: &Path,
    request: &Request,
) -> io::Result<Option<T>> {
    match connect(socket).and_then(|broker| ask(&broker, request)) {
        Err(error) if is_absent(&error) || is_hang_up(&error) => Ok(None),
        answer => answer.map(|(answer, _)| Some(answer)),
    }
}

fn connect(socket: &Path) -> io::Result<Messenger> {
    // A broker that has hung fills its backlog, and a connect that may block would then never end.
    let (address, socket) = (
        SocketAddrUnix::new(socket)?,
        platform::stream_socket(AddressFamily::UNIX)?,
    );
    rustix::net::connect(&socket, &address)?;
    let socket = UnixStream::from(socket);
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket.into())
}

fn ask<T: DeserializeOwned>(
    broker: &Messenger,
    request: &Request,
) -> io::Result<(T, Vec<OwnedFd>)> {
    broker.send(request)?;
    broker.receive_with()
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// A broker's first answer, on a connection that is still open.
pub(super) struct Answered<T> {
    pub(super) broker: Messenger,
    pub(super) socket: PathBuf,
    pub(super) answer: T,
    pub(super) descriptors: Vec<OwnedFd>,
}

impl Broker {
    /// Makes a request, and starts a broker for it if need be.
    pub(super) fn call<T: DeserializeOwned>(&self, request: &Request) -> io::Result<Answered<T>> {
        if lock(&self.hung_at).is_some_and(|at| at.elapsed() < AVOIDED_FOR) {
            return Err(ErrorKind::TimedOut.into());
        }
        let folder = runtime_folder::prepare().map_err(io::Error::other)?;
        let socket = socket_in(&folder);
        for _ in 0..TRIES {
            let broker = match connect(&socket) {
                Err(error) if is_absent(&error) => self.launch(&folder, &socket)?,
                connected => connected?,
            };
            match ask(&broker, request) {
                Err(error) if is_hang_up(&error) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    *lock(&self.hung_at) = Some(Instant::now());
                    return Err(ErrorKind::TimedOut.into());
                }
                Err(error) => return Err(error),
                Ok((answer, descriptors)) => {
                    return Ok(Answered {
                        broker,
                        socket,
                        answer,
                        descriptors,
                    });
                }
            }
        }
        let command = self.command.join(" ".as_ref());
        let message = format!("{command:?} ends without answering; check that it is this version");
        Err(io::Error::other(message))
    }

    /// The caller makes the socket and the broker inherits it, so nobody waits for it to be ready.
    fn launch(&self, folder: &Path, socket: &Path) -> io::Result<Messenger> {
        // Of many callers that find no broker, the first starts one and the rest find that.
        let lock = File::open(folder)?;
        lock.lock()?;
        match connect(socket) {
            Err(error) if is_absent(&error) => {}
            connected => return connected,
        }
        let _ = fs::remove_file(socket);
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o600))?;
        let broker = connect(socket)?;

        let program = &self.command[0];
        let mut command = Command::new(program);
        command.args(&self.command[1..]).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| VARIABLES.iter().any(|it| name == it)));
        command
            .envs([WIPE_FREED_MEMORY])
            .stdin(OwnedFd::from(listener));
        withhold_inherited(command.stdout(Stdio::null()).stderr(Stdio::null()));
        let child = command.spawn();
        reap_later(child.map_err(|error| io::Error::other(format!("{program:?}: {error}")))?);
        Ok(broker)
    }
}
