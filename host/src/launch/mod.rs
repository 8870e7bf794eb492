//! Getting from nothing to a running shim: transport, then sudo, then placement.

mod borrow;
mod caller;
mod complete;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod line;
mod local;
mod shims;
mod startup;
mod sudo;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use secrecy::SecretString;
use tracing::Instrument;

use crate::broker::Loan;
use crate::report::{ErrorKind, Failure};
use crate::request::Identity;
use crate::ssh::{self, LoginSlot, LoginTimes, Reuse};
use crate::transport::{Pipe, ProcessPipe, withhold_inherited};
pub(crate) use borrow::{Persistence, note_for_next_controller};
pub(crate) use caller::CallerState;
pub(crate) use line::{CACHE_FOLDERS, Token, placement};
pub use shims::Shims;
pub(crate) use shims::names;
pub use startup::Connected;
pub(crate) use startup::Greeting;
use startup::{Stage, Startup};

/// How the target is reached.
#[derive(Clone)]
pub(crate) enum Route {
    Local,
    InDaemon,
    Ssh(ssh::Client, ssh::Destination),
    Via(Vec<OsString>),
}

impl Route {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local | Self::InDaemon)
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local | Self::InDaemon => f.write_str("local"),
            Self::Ssh(_, destination) => destination.fmt(f),
            Self::Via(words) => f.write_str(&words.join(" ".as_ref()).to_string_lossy()),
        }
    }
}

#[derive(Clone)]
pub(crate) enum ShimSource {
    /// It runs from memory on this machine. Elsewhere it is placed on first use, and cached.
    Placed,
    /// It is cached in a file, even on this machine.
    Cached,
    /// This command starts it.
    Started(Vec<OsString>),
}

type ExplainStart = dyn Fn(&str) -> Failure + Send + Sync;

#[derive(Clone)]
pub(crate) struct Launcher {
    route: Route,
    pub(crate) shim: ShimSource,
    pub(crate) shims: Shims,
    pub(crate) sudo_password: Option<SecretString>,
    pub(crate) connect_timeout: Duration,
    pub(crate) elevate_timeout: Duration,
    /// Makes the failure of a shim's command that printed something and ended, in place of ours.
    pub(crate) explain_start: Option<Arc<ExplainStart>>,
    pub(crate) persistence: Option<Persistence>,
    /// The login that this host's identities share.
    pub(crate) login: Arc<LoginSlot>,
}

/// A transport that has been opened, and where its start-up stands.
struct Opened {
    pipe: Box<dyn Pipe>,
    /// It will say when it has reached the target.
    announces: bool,
    /// What to write to it first.
    preamble: String,
    /// The SSH login that carries it, if one does.
    login: Option<LoginTimes>,
}

/// What one launch may use, and how patient it is.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// It joins no login that was made before this time.
    pub(crate) oldest_login: SystemTime,
    /// Without this, it only adds a channel to a libssh2 login that is open.
    pub(crate) may_log_in: bool,
    pub(crate) may_use_broker: bool,
    /// When a lost connection is being replaced, no stage may take longer than this.
    pub(crate) hurry: Option<Duration>,
}

/// A launch that has got as far as the caller's own thread has to take it.
pub(crate) enum Begun {
    Starting(Box<Starting>),
    Borrowed(Box<Launched>),
}

/// A launch whose transport is open.
pub(crate) struct Starting {
    opened: Opened,
    startup: Startup,
    attempt: Attempt,
    began_at: Instant,
    loan: Option<Loan>,
    span: tracing::Span,
    host: String,
    identity: Identity,
}

/// A pipe to a shim that has started.
pub(crate) struct Launched {
    pub(crate) pipe: Box<dyn Pipe>,
    pub(crate) greeting: Greeting,
    /// `took` is the time from nothing to this shim.
    pub(crate) login: LoginTimes,
    /// For a shim that has had a controller before: when that last heard from it.
    pub(crate) idle_since: Option<SystemTime>,
    pub(crate) loan: Option<Loan>,
}

pub(crate) fn cancelled() -> Failure {
    Failure::new(ErrorKind::Cancelled, "the caller closed the connection")
}

impl Launcher {
    /// Has the next login be a real one, even where an SSH master or a broker listens.
    pub(crate) fn avoid_master(&mut self) {
        self.persistence = None;
        if let Route::Ssh(client, _) = &mut self.route {
            client.avoid_master();
        }
    }

    pub(crate) fn new(route: Route) -> Self {
        Self {
            route,
            shim: ShimSource::Placed,
            shims: Shims::default(),
            sudo_password: None,
            connect_timeout: Duration::from_secs(15),
            elevate_timeout: Duration::from_secs(20),
            explain_start: None,
            persistence: None,
            login: Arc::default(),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.route.is_local()
    }

    /// Where commands run, for reports.
    pub(crate) fn destination(&self) -> String {
        self.route.to_string()
    }

    /// Opens the transport towards a shim for `identity`. Over SSH that includes the login.
    pub(crate) async fn begin(
        &self,
        host: &str,
        identity: &Identity,
        attempt: Attempt,
    ) -> Result<Begun, Failure> {
        if self.is_local() && cfg!(not(target_os = "linux")) {
            let reason = "commands can run only on Linux, and this machine is not Linux; name a host to run them on";
            return Err(Failure::new(ErrorKind::Unsupported, reason));
        }
        let (span, began_at) = (tracing::info_span!("connect", host), Instant::now());
        let token = Token::new();
        let sudo = self.sudo(identity, &token)?;
        let elevated = !sudo.is_empty();
        // A plain local shim starts sooner than a broker could be asked for one.
        let borrows = attempt.may_use_broker && (elevated || !self.is_local());
        let borrow = || self.borrow(host, identity, attempt.oldest_login);
        let (loan, lent) = borrows.then(borrow).flatten().unzip();
        let loan = match (loan, lent.flatten()) {
            (Some(loan), Some(lent)) => {
                span.in_scope(|| tracing::info!(%identity, "the broker had a shim"));
                return Ok(Begun::Borrowed(Launched::lent(lent, loan).into()));
            }
            (loan, _) => loan,
        };
        let opening = self.open(sudo, &token, attempt, loan.as_ref());
        let opened = opening.instrument(span.clone()).await?;
        Ok(Begun::Starting(Box::new(Starting {
            startup: Startup::new(token, opened.announces, elevated),
            opened,
            attempt,
            began_at,
            loan,
            span,
            host: host.into(),
            identity: identity.clone(),
        })))
    }

    fn patience(&self, stage: Stage, attempt: Attempt) -> Duration {
        let chosen = match stage {
            Stage::Connecting => self.connect_timeout,
            Stage::Elevating | Stage::Placing => self.elevate_timeout,
        };
        attempt.hurry.map_or(chosen, |most| chosen.min(most))
    }

    async fn open(
        &self,
        mut argv: Vec<OsString>,
        token: &Token,
        attempt: Attempt,
        loan: Option<&Loan>,
    ) -> Result<Opened, Failure> {
        let direct = argv.is_empty();
        let opened = |pipe, announces, preamble| {
            Ok(Opened {
                pipe,
                announces,
                preamble,
                login: None,
            })
        };
        let spawn = |argv: &[OsString], kind| spawn(argv, kind, loan.is_some());
        match &self.shim {
            source @ (ShimSource::Placed | ShimSource::Cached) => {
                // Where memory may not be executed, the shim is cached as on any other target.
                if let Some(pipe) =
                    (direct && self.is_local() && matches!(source, ShimSource::Placed))
                        .then(|| local::start(&self.shims))
                        .flatten()
                {
                    return opened(Box::new(pipe), false, String::new());
                }
                argv.extend(
                    ["/bin/sh", "-c", &line::placement(token, &self.shims)].map(Into::into),
                );
            }
            ShimSource::Started(words) => argv.extend_from_slice(words),
        }
        match &self.route {
            Route::Local | Route::InDaemon => {
                opened(spawn(&argv, ErrorKind::Placement)?, false, String::new())
            }
            Route::Ssh(client, destination) => {
                let reuse = Reuse {
                    slot: &self.login,
                    oldest: attempt.oldest_login,
                    may_log_in: attempt.may_log_in,
                };
                let line = line::for_shell(token, &argv)?;
                let opening = client.open(
                    destination,
                    &line,
                    self.patience(Stage::Connecting, attempt),
                    reuse,
                    #[cfg(feature = "ssh2")]
                    loan.map(|loan| loan as _),
                );
                let ssh::Opened { pipe, login } = opening.await?;
                let login = Some(login);
                opened(pipe, true, String::new()).map(|it| Opened { login, ..it })
            }
            Route::Via(wrapper) if wrapper.is_empty() => Err(Failure::new(
                ErrorKind::Config,
                "the wrapper command is empty; name one",
            )),
            // A target with an installed shim need have no shell.
            Route::Via(wrapper) if direct && argv.len() == 1 => opened(
                spawn(&[&wrapper[..], &argv].concat(), ErrorKind::Config)?,
                true,
                String::new(),
            ),
            // The line goes by stdin, since some wrappers keep words apart and others join them.
            Route::Via(wrapper) => {
                let preamble = line::for_shell(token, &argv)? + "\n";
                opened(
                    spawn(
                        &[&wrapper[..], &["/bin/sh".into()]].concat(),
                        ErrorKind::Config,
                    )?,
                    true,
                    preamble,
                )
            }
        }
    }
}

/// `kind` is what it means if the program is missing.
fn spawn(
    argv: &[OsString],
    kind: ErrorKind,
    may_outlive_us: bool,
) -> Result<Box<dyn Pipe>, Failure> {
    let mut command = std::process::Command::new(&argv[0]);
    command.args(&argv[1..]);
    if may_outlive_us {
        withhold_inherited(&mut command);
    }
    let pipe = ProcessPipe::spawn(command).map_err(|error| {
        let (kind, advice) = match error.kind() {
            std::io::ErrorKind::NotFound | std::io::ErrorKind::PermissionDenied => {
                (kind, "check that it is installed")
            }
            _ => (ErrorKind::Connect, "check this process's limits"),
        };
        Failure::new(
            kind,
            format!("can't start {:?}: {error}; {advice}", argv[0]),
        )
    })?;
    Ok(Box::new(pipe))
}
