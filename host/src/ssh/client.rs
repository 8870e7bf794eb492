//! SSH settings, and the choice of a transport for each host.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;

use super::deadline::Deadline;
use super::description::{ASKED_FOR, Description, Transport};
use super::destination::Destination;
use super::login_slot::{Opened, Reuse};
#[cfg(feature = "ssh2")]
use super::native::{self, Obstacle};
use super::secrets::{Answers, SecretSources, Secrets};
use super::system::{Installation, SystemSsh};
use crate::transport::Fingerprint;
use crate::wait::blocking;
use crate::{ErrorKind, Failure, Remedy};

/// SSH settings, and what many hosts can share. Clones share it too.
///
/// A client reads ssh_config once, on first use. It reads known_hosts and key files again when
/// they change. It keeps the secrets that it was given, and wipes them when its last clone goes.
///
/// ```
/// use bsup_host::ssh::{Client, Transport};
///
/// let client = Client::default()
///     .config_file("deploy/ssh_config")
///     .transport(Transport::Ssh2);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Client {
    config_file: Option<PathBuf>,
    options: Vec<String>,
    transport: Transport,
    secret_sources: SecretSources,
    avoids_master: bool,
    shared: Arc<ClientCaches>,
}

#[derive(Default)]
struct ClientCaches {
    answers: Answers,
    installation: Installation,
    #[cfg(feature = "ssh2")]
    native: native::Caches,
}

impl Client {
    /// Reads this file in place of the user's and the system's ssh_config, as `ssh -F` does.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self.unshared()
    }

    /// Adds a line of ssh_config, such as `Port=2222`, as `ssh -o` does.
    ///
    /// The first value for a keyword wins, and options come before any file. Only what the
    /// [`Destination`] names comes before them. They do not apply to jump hosts. A bad one is an
    /// error when a host is described or reached.
    ///
    /// ```
    /// use bsup_host::ssh::Client;
    ///
    /// let client = Client::default().config_file("none").option("Port=2222");
    /// assert_eq!(client.describe(&"app@web01".parse()?)?.port, 2222);
    /// # Ok::<(), bsup_host::Failure>(())
    /// ```
    pub fn option(mut self, line: impl Into<String>) -> Self {
        self.options.push(line.into());
        self.unshared()
    }

    /// Chooses the implementation.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self.unshared()
    }

    /// Asks `prompt` for the secrets that a login turns out to need. Without it, nobody is asked.
    ///
    /// It is given the question, which is safe to print, and is called by one thread at a time:
    /// once for each key's passphrase, once for each account's password, and every time for a
    /// one-time code. `None` declines. The time that it takes counts against no timeout.
    pub fn prompt(
        mut self,
        prompt: impl Fn(&str) -> Option<SecretString> + Send + Sync + 'static,
    ) -> Self {
        self.secret_sources.prompt = Some(Arc::new(move |_, question| prompt(question)));
        self.unshared()
    }

    /// Tries this password, once, on any trusted host that accepts none of the keys.
    pub fn password(mut self, password: SecretString) -> Self {
        self.secret_sources.password = Some(password);
        self.unshared()
    }

    /// Has every login be a real one, even where a `ControlMaster` listens.
    pub(crate) fn avoid_master(&mut self) {
        self.avoids_master = true;
    }

    /// What was learnt under other settings stays with the clones that have them.
    fn unshared(mut self) -> Self {
        self.shared = Arc::default();
        self
    }

    /// Resolves a host as a connection would, and makes none.
    ///
    /// ```
    /// use bsup_host::ssh::Client;
    ///
    /// let host = Client::default().config_file("none").describe(&"app@web01".parse()?)?;
    /// assert_eq!((&*host.user, &*host.host, host.port), ("app", "web01", 22));
    /// # Ok::<(), bsup_host::Failure>(())
    /// ```
    pub fn describe(&self, destination: &Destination) -> Result<Description, Failure> {
        self.validate(destination)?;
        // Only the agent, or the command of a `Match exec`, can keep us waiting.
        let deadline = Deadline::after(Duration::from_secs(10));
        #[cfg(feature = "ssh2")]
        let reason = match self.native(&deadline).describe(destination) {
            Ok(description) => return Ok(description),
            Err(obstacle) => self.reason_for_ssh(obstacle)?,
        };
        #[cfg(not(feature = "ssh2"))]
        let reason = self.reason_for_ssh()?;
        self.system(destination, reason).describe(&deadline)
    }

    /// What must be the same for a connection to `destination` to be used again.
    pub(crate) fn fingerprint(
        &self,
        destination: &Destination,
        timeout: Duration,
    ) -> Result<Fingerprint, Failure> {
        self.validate(destination)?;
        let deadline = Deadline::after(timeout);
        let by_ssh = |reason| self.system(destination, reason).fingerprint(&deadline);
        #[cfg(feature = "ssh2")]
        let mut fingerprint = match self.native(&deadline).fingerprint(destination) {
            Ok(fingerprint) => fingerprint,
            Err(obstacle) => by_ssh(self.reason_for_ssh(obstacle)?)?,
        };
        #[cfg(not(feature = "ssh2"))]
        let mut fingerprint = by_ssh(self.reason_for_ssh()?)?;
        fingerprint.add(self.transport);
        Ok(fingerprint)
    }

    /// Gives `line` to a login shell. A login may take `timeout`, and so may the wait for another's.
    pub(crate) async fn open(
        &self,
        destination: &Destination,
        line: &str,
        timeout: Duration,
        reuse: Reuse<'_>,
        #[cfg(feature = "ssh2")] broker: Option<&dyn native::Delegate>,
    ) -> Result<Opened, Failure> {
        self.validate(destination)?;
        let deadline = Deadline::after(timeout);
        #[cfg(feature = "ssh2")]
        let reason = match self
            .native(&deadline)
            .open(destination, line, reuse, broker)
            .await
        {
            Ok(opened) => return Ok(opened),
            Err(obstacle) => self.reason_for_ssh(obstacle)?,
        };
        #[cfg(not(feature = "ssh2"))]
        let reason = self.reason_for_ssh()?;
        reuse.allow_new_login()?;
        tracing::info!("{destination}: using the system's ssh, because {reason}");
        #[cfg_attr(not(feature = "ssh2"), expect(unused_mut))]
        let mut ssh = self.system(destination, reason);
        #[cfg(feature = "ssh2")]
        {
            // That spares asking ssh whether the user has a master.
            ssh.avoids_master |= self.native(&deadline).names_no_master();
        }
        blocking(async { ssh.open(line, reuse, self.secrets(&deadline), &deadline) })
    }

    fn validate(&self, destination: &Destination) -> Result<(), Failure> {
        let mut options = self.options.iter();
        if let Some(option) = options.find(|option| option.contains(['\0', '\n', '\r'])) {
            let message = format!("the SSH option {option:?} is not one line of text");
            return Err(Failure::new(ErrorKind::Config, message));
        }
        destination.validate()
    }

    fn secrets<'a>(&'a self, deadline: &'a Deadline) -> Secrets<'a> {
        Secrets::new(&self.secret_sources, &self.shared.answers, deadline)
    }

    fn system<'a>(&'a self, destination: &'a Destination, reason: String) -> SystemSsh<'a> {
        SystemSsh {
            installation: &self.shared.installation,
            config_file: self.config_file.as_deref(),
            options: &self.options,
            avoids_master: self.avoids_master,
            destination,
            reason,
        }
    }

    #[cfg(feature = "ssh2")]
    fn native<'a>(&'a self, deadline: &'a Deadline) -> native::Connector<'a> {
        native::Connector {
            caches: &self.shared.native,
            installation: &self.shared.installation,
            config_file: self.config_file.as_deref(),
            options: &self.options,
            transport: self.transport,
            secrets: self.secrets(deadline),
            deadline,
        }
    }

    /// Why the system's ssh takes over after `obstacle`, or the failure if it may not.
    #[cfg(feature = "ssh2")]
    fn reason_for_ssh(&self, obstacle: Obstacle) -> Result<String, Failure> {
        match (obstacle, self.transport) {
            (Obstacle::Failed(failure), _) => Err(failure),
            (Obstacle::NeedsSsh(reason), Transport::Auto) => Ok(reason),
            (Obstacle::NeedsSsh(_), Transport::OpenSsh) => Ok(ASKED_FOR.into()),
            (Obstacle::NeedsSsh(reason), Transport::Ssh2) => Err(ssh2_unusable(&reason)),
        }
    }

    #[cfg(not(feature = "ssh2"))]
    fn reason_for_ssh(&self) -> Result<String, Failure> {
        let reason = "bsup-host was built without its ssh2 feature";
        match self.transport {
            Transport::Auto => Ok(reason.into()),
            Transport::OpenSsh => Ok(ASKED_FOR.into()),
            Transport::Ssh2 => Err(ssh2_unusable(reason)),
        }
    }
}

fn ssh2_unusable(reason: &str) -> Failure {
    let message = format!("ssh2 can't be used: {reason}; {}", Remedy::AutoTransport);
    Failure::new(ErrorKind::Config, message)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("config_file", &self.config_file)
            .field("options", &self.options)
            .field("transport", &self.transport)
            .finish_non_exhaustive()
    }
}
