//! What would be done for a host, without connecting to it.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use super::config::Route;
use super::deadline::Deadline;
use super::{Client, Destination, Setback, Transport, system};
use crate::report::quoted;
use crate::{ErrorKind, Failure};

/// For the command of a `Match exec`.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A host as ssh_config resolves it. See [`Client::describe`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// The real name or address.
    pub host: String,
    /// The account to log in as.
    pub user: String,
    /// The server's port.
    pub port: u16,
    /// The last jump host, or the `ProxyCommand`.
    pub proxy: Option<String>,
    /// The key files to try, whether or not they exist.
    pub identity_files: Vec<PathBuf>,
    /// The user's known_hosts files, then the system's.
    pub known_hosts_files: Vec<PathBuf>,
    /// [`Transport::Ssh2`] or [`Transport::OpenSsh`]. What the server says can still lead
    /// [`Transport::Auto`] from the first to the second.
    pub transport: Transport,
    /// Why that transport, as a clause to follow "because".
    pub reason: String,
}

impl Client {
    /// Resolves a host as a connection would, and makes none.
    ///
    /// ```
    /// use bsup_host::ssh::{Client, Transport};
    ///
    /// let host = Client::default().config_file("none").describe(&"app@web01".parse()?)?;
    /// assert_eq!((&*host.user, &*host.host, host.port), ("app", "web01", 22));
    /// assert_eq!(host.transport, Transport::Ssh2);
    /// # Ok::<(), bsup_host::Failure>(())
    /// ```
    pub fn describe(&self, destination: &Destination) -> Result<Description, Failure> {
        let settings = match self.plan(destination, &Deadline::after(TIMEOUT)) {
            Ok(plan) => plan.settings,
            Err(setback) => return self.ask_ssh(destination, setback),
        };
        let trust = settings.trust;
        Ok(Description {
            host: settings.host,
            user: settings.user,
            port: settings.port,
            proxy: match settings.route {
                Route::Direct => None,
                Route::Command(command) => Some(command),
                Route::Jump { last, .. } => Some(last.to_string()),
            },
            identity_files: settings.login.identity_files,
            known_hosts_files: [trust.user_files, trust.global_files].concat(),
            transport: Transport::Ssh2,
            reason: self.reason_for_ssh2().into(),
        })
    }

    fn ask_ssh(&self, destination: &Destination, setback: Setback) -> Result<Description, Failure> {
        let reason = self.reason_for_ssh(setback)?;
        let output = system::ssh(self, destination, &["-G"])
            .stdin(Stdio::null())
            .output();
        let output = output.map_err(|error| system::unstarted(&reason, error));
        let output = output.map_err(|message| Failure::new(ErrorKind::Config, message))?;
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
            reason,
        })
    }
}
