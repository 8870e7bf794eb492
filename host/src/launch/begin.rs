//! The first half of a launch: borrowing a shim, or opening a transport towards a new one.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::launcher::{Attempt, Launched, Launcher, Route, ShimSource};
use super::line::{self, Token};
use super::local;
use super::startup::{Stage, Startup};
use crate::broker::Loan;
use crate::report::{ErrorKind, Failure};
use crate::request::Identity;
use crate::ssh::{self, LoginTimes, Reuse};
use crate::transport::{Pipe, ProcessPipe, withhold_inherited};

/// A transport that has been opened, and where its start-up stands.
pub(super) struct Opened {
    pub(super) pipe: Box<dyn Pipe>,
    /// It will say when it has reached the target.
    pub(super) announces: bool,
    /// What to write to it first.
    pub(super) preamble: String,
    /// The SSH login that carries it, if one does.
    pub(super) login: Option<LoginTimes>,
}

/// A launch that has got as far as the caller's own thread has to take it.
pub(crate) enum Begun {
    Starting(Box<Starting>),
    Borrowed(Box<Launched>),
}

/// A launch whose transport is open.
pub(crate) struct Starting {
    pub(super) opened: Opened,
    pub(super) startup: Startup,
    pub(super) attempt: Attempt,
    pub(super) began_at: Instant,
    pub(super) loan: Option<Loan>,
    pub(super) span: tracing::Span,
    pub(super) host: String,
    pub(super) identity: Identity,
}

impl Launcher {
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

    pub(super) fn patience(&self, stage: Stage, attempt: Attempt) -> Duration {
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
