//! A machine to run commands on, and the connections to it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_lite::future::block_on;
use secrecy::SecretString;

use super::links::Links;
use super::{Child, Command, Control};
use crate::broker::Broker;
use crate::driver::{HostSettings, InputSource, Link, RunHandle, Submission};
use crate::launch::{Connected, Persistence, Route, ShimSource, Shims};
use crate::lock::lock;
use crate::report::{Error, Failure};
use crate::request::{Get, Identity, Job, Program, Put, Request, Timeout};
use crate::ssh;

/// A machine to run commands on.
///
/// It connects on first use and keeps one connection for each identity, which its clones share.
/// Over SSH those are channels of one login, as far as the server allows.
/// A connection closes when the last clone and the last running command are dropped, or after five
/// idle minutes. Once it is an hour old, new runs get a new one.
///
/// The methods that take `self` change a setting, and return a host with no connection yet.
#[derive(Clone)]
#[must_use]
pub struct Host(Arc<Inner>);

struct Inner {
    settings: Arc<HostSettings>,
    links: Mutex<Links>,
    job: OnceLock<Job>,
}

impl Host {
    fn new(route: Route) -> Self {
        Self::with(HostSettings::new(route.to_string(), route))
    }

    fn with(settings: HostSettings) -> Self {
        Self(Arc::new(Inner {
            settings: settings.into(),
            links: Mutex::default(),
            job: OnceLock::new(),
        }))
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut HostSettings)) -> Self {
        let mut settings = self.settings().clone();
        settings.launcher.login = Arc::default();
        change(&mut settings);
        Self::with(settings)
    }

    /// This machine. Its name is `local`.
    pub fn local() -> Self {
        Self::new(Route::Local)
    }

    /// This machine, for a caller that is already root and has nobody to ask for a password.
    ///
    /// [`Identity::Root`] needs no sudo, an account is reached by `sudo -n -u`, and
    /// [`Identity::Operator`] is refused.
    pub fn in_daemon() -> Self {
        Self::new(Route::InDaemon)
    }

    /// `[user@]host[:port]` or an `ssh://` URL, reached as ssh_config says.
    pub fn ssh(destination: &str) -> Result<Self, Failure> {
        Ok(Self::ssh_with(
            &ssh::Client::default(),
            destination.parse()?,
        ))
    }

    /// A destination reached through `client`, whose settings and secrets many hosts can share.
    pub fn ssh_with(client: &ssh::Client, destination: ssh::Destination) -> Self {
        Self::new(Route::Ssh(client.clone(), destination))
    }

    /// Whatever a command such as `docker exec -i web` reaches. `/bin/sh` is added as its last
    /// word, and it must pass stdin and stdout through unchanged.
    pub fn via(argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let argv: Vec<OsString> = argv.into_iter().map(|word| word.as_ref().into()).collect();
        Self::new(Route::Via(argv))
    }

    /// The name that reports and messages use.
    pub fn name(&self) -> &str {
        &self.0.settings.name
    }

    /// Changes that name.
    pub fn named(self, name: impl Into<String>) -> Self {
        self.change(|settings| settings.name = name.into())
    }

    /// The password to give sudo, only if it asks. Without one, sudo is told not to ask.
    pub fn sudo_password(self, password: impl Into<SecretString>) -> Self {
        self.change(|settings| settings.launcher.sudo_password = Some(password.into()))
    }

    /// Runs the shim that is installed at this path on the target, and places none.
    ///
    /// sudo then runs exactly that path with no arguments, so one sudoers line can allow it.
    pub fn shim_path(self, path: impl Into<PathBuf>) -> Self {
        let argv = vec![path.into().into_os_string()];
        self.change(|settings| settings.launcher.shim = ShimSource::Started(argv))
    }

    /// The shims to place, for targets with CPUs that this build has none for.
    pub fn shims(self, shims: Shims) -> Self {
        self.change(|settings| settings.launcher.shims = shims)
    }

    /// How long connecting and logging in may take. The default is 15 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.change(|settings| settings.launcher.connect_timeout = timeout)
    }

    /// How long sudo may take, and then placing the shim. The default is 20 s.
    pub fn elevate_timeout(self, timeout: Duration) -> Self {
        self.change(|settings| settings.launcher.elevate_timeout = timeout)
    }

    /// How long a run may wait for one of a connection's 128 slots. The default is 10 minutes.
    pub fn slot_timeout(self, timeout: Duration) -> Self {
        self.change(|settings| settings.timing.slot_timeout = timeout)
    }

    /// How long a silence either end bears before it takes the other for lost.
    ///
    /// The default is 60 s, and none on this machine. [`Duration::MAX`] is none, and less than
    /// 100 ms is 100 ms.
    pub fn lease(self, lease: Duration) -> Self {
        let lease = Timeout::after(lease.max(Duration::from_millis(100))).0;
        self.change(|settings| settings.timing.lease = lease)
    }

    /// How long to go on logging in again when a connection is lost under its runs. The default is
    /// 5 minutes, and zero is never. A run's deadline may end the wait for it sooner.
    pub fn reconnect_timeout(self, timeout: Duration) -> Self {
        self.change(|settings| settings.timing.reconnect_timeout = timeout)
    }

    /// Tells `observer` the cause whenever that begins. It is called on a thread of its own.
    pub fn on_reconnect(self, observer: impl Fn(&Failure) + Send + Sync + 'static) -> Self {
        self.change(|settings| settings.on_reconnect = Some(Arc::new(observer)))
    }

    /// How long an unused connection stays open.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.change(|settings| settings.timing.idle_timeout = timeout)
    }

    /// The age past which a connection takes no new run, so that a changed sudo rule or
    /// a revoked key takes effect.
    pub fn max_age(self, age: Duration) -> Self {
        self.change(|settings| settings.timing.max_age = age)
    }

    /// Has `broker` keep each connection for `keep_for` after its last use, and uses those that it
    /// kept for earlier programs. A connection goes there when it is dropped or idle, and not when
    /// it is [closed](Self::close).
    ///
    /// While an elevated shim is kept, any program of this account can use it with no password.
    pub fn persist(self, broker: &Broker, keep_for: Duration) -> Self {
        let broker = broker.clone();
        let persistence = (!keep_for.is_zero()).then_some(Persistence { broker, keep_for });
        self.change(|settings| settings.launcher.persistence = persistence)
    }

    /// Whether a broker has a connection to this host, idle or in use, for any identity. None is started.
    pub fn is_persisted(&self) -> bool {
        self.0.settings.launcher.is_known_to_broker(false)
    }

    /// Has the broker close its connections to this host as soon as they are idle, so that the next
    /// program logs in anew. Returns what [`is_persisted`](Self::is_persisted) would have.
    pub fn forget_persisted(&self) -> bool {
        self.0.settings.launcher.is_known_to_broker(true)
    }

    /// Whether this is the machine that we run on.
    pub fn is_local(&self) -> bool {
        self.0.settings.launcher.is_local()
    }

    /// Connects now, which also places the shim. Commands do that by themselves when they need to.
    pub fn connect(&self) -> Result<Connected, Error> {
        self.connect_as(Identity::Operator)
    }

    /// [`connect`](Self::connect), for another identity's commands.
    pub fn connect_as(&self, identity: Identity) -> Result<Connected, Error> {
        block_on(self.connect_async(identity))
    }

    /// [`connect_as`](Self::connect_as) as a future. The login begins at once, and goes on while
    /// this host is kept, even if the future is dropped.
    pub fn connect_async(
        &self,
        identity: Identity,
    ) -> impl Future<Output = Result<Connected, Error>> + Send + use<> {
        let (link, origin) = (self.link(&identity), self.origin(&identity));
        let handle = RunHandle::new(link, origin, false, Default::default());
        handle.submit(Submission {
            request: None,
            input: InputSource::Written,
            sinks: [None, None],
            after: None,
            lookup: None,
            probe: None,
        });
        let mut child = Child::without_streams(Control {
            handle,
            subject: None,
        });
        async move {
            let _connected = child.wait_async().await?;
            Ok(child
                .control()
                .handle
                .connected()
                .expect("it has ended well"))
        }
    }

    /// A command that carries out `request` here.
    pub fn request(&self, request: Request) -> Command {
        Command::new(self, request)
    }

    /// A command that runs `program`. A bare name is looked up in the command's own `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>, timeout: impl Into<Timeout>) -> Command {
        self.request(Request::new(Program::new([program]), timeout))
    }

    /// A command that replaces the file `remote` with its [input](Command::input_file).
    ///
    /// It is atomic and durable: whatever happens, `remote` is the old file or the whole new one,
    /// and no temporary file stays. The old file's mode, owner and ACL are kept, unless
    /// [`mode`](Command::mode) or [`owner`](Command::owner) say otherwise. A new file has the
    /// input file's permissions, less the umask. A `remote` that is a symbolic link, a folder or a
    /// device is refused.
    ///
    /// A file that is right already is left alone, and the report says that nothing
    /// [changed](crate::Report::changed). From 1 MiB on it is not sent either.
    ///
    /// ```
    /// # use bsup_host::{Host, Timeout};
    /// # let folder = tempfile::tempdir()?;
    /// # let (there, here) = (folder.path().join("motd"), folder.path().join("copy"));
    /// let host = Host::local();
    /// assert!(host.put(&there, Timeout::NONE).input("hello\n").mode(0o644).run()?.ok());
    /// assert!(host.get(&there, Timeout::NONE).save_as(&here).run()?.ok());
    /// assert_eq!(std::fs::read(here)?, b"hello\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put(&self, remote: impl AsRef<Path>, timeout: impl Into<Timeout>) -> Command {
        self.request(Request::new(Put::new(remote.as_ref()), timeout))
    }

    /// A command whose stdout is the regular file `remote`. See [`Command::save_as`].
    pub fn get(&self, remote: impl AsRef<Path>, timeout: impl Into<Timeout>) -> Command {
        self.request(Request::new(Get::new(remote.as_ref()), timeout))
    }

    /// Closes every connection, and waits until that is done. Runs in progress become `unknown`,
    /// and the target treats them as it does any lost controller's. A later command reconnects.
    pub fn close(&self) {
        block_on(self.close_async());
    }

    /// [`close`](Self::close) with a future that waits. The closing begins at once.
    pub fn close_async(&self) -> impl Future<Output = ()> + Send + use<> {
        let links = std::mem::take(&mut *lock(&self.0.links)).into_all();
        links.iter().for_each(|link| link.close());
        async move {
            for link in links {
                link.gone().await;
            }
        }
    }

    /// Closes one identity's connection unless runs are using it. The future waits for its shim to
    /// exit, as a step that deletes the account needs.
    pub fn release_as(&self, identity: &Identity) -> impl Future<Output = ()> + Send + use<> {
        let gone = lock(&self.0.links).remove_idle(identity).map(|link| {
            link.close();
            link.gone()
        });
        async move {
            if let Some(gone) = gone {
                gone.await;
            }
        }
    }

    /// The job of the commands that are given no other.
    pub fn job(&self) -> &Job {
        self.0.job.get_or_init(Job::new)
    }

    pub(crate) fn settings(&self) -> &HostSettings {
        &self.0.settings
    }

    pub(super) fn link(&self, identity: &Identity) -> Arc<Link> {
        lock(&self.0.links).get(&self.0.settings, identity)
    }
}

/// A host is equal to its clones, which share its connections.
impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Host {}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.name()).finish()
    }
}
