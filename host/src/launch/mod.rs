//! Getting from nothing to a running shim: transport, then sudo, then placement.

mod caller;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod line;
mod local;
mod shims;
mod startup;
mod sudo;

use std::ffi::OsString;
use std::io::ErrorKind::WouldBlock;
use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;

use crate::report::{ErrorKind, Failure};
use crate::request::Identity;
use crate::ssh;
use crate::time::later;
use crate::transport::{Bell, Pipe, ProcessPipe};
pub(crate) use caller::CallerState;
pub(crate) use line::{CACHE_FOLDERS, Token, placement};
pub use shims::Shims;
pub(crate) use shims::names;
pub use startup::Connected;
pub(crate) use startup::Greeting;
use startup::{Event, Stage, Startup};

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
}

/// A transport that has been opened, and where its start-up stands.
struct Opened {
    pipe: Box<dyn Pipe>,
    /// It will say when it has reached the target.
    announces: bool,
    /// What to write to it first.
    preamble: String,
}

/// Whether this host has been reached before.
#[derive(Clone, Copy)]
pub(crate) enum Attempt {
    First,
    /// A lost connection is being replaced, and no stage may take longer than this.
    Again(Duration),
}

/// A launch whose transport is open.
pub(crate) struct Begun {
    opened: Opened,
    startup: Startup,
    attempt: Attempt,
    span: tracing::Span,
    host: String,
    identity: Identity,
}

/// A pipe to a shim that has started.
pub(crate) struct Launched {
    pub(crate) pipe: Box<dyn Pipe>,
    pub(crate) greeting: Greeting,
}

pub(crate) fn cancelled() -> Failure {
    Failure::new(ErrorKind::Cancelled, "the caller closed the connection")
}

impl Launcher {
    /// Has every login be a real one, even where an SSH master listens.
    pub(crate) fn avoid_master(&mut self) {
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
    pub(crate) fn begin(
        &self,
        host: &str,
        identity: &Identity,
        attempt: Attempt,
    ) -> Result<Begun, Failure> {
        let span = tracing::info_span!("connect", host);
        let token = Token::new();
        let sudo = self.sudo(identity, &token)?;
        let elevated = !sudo.is_empty();
        let opened =
            span.in_scope(|| self.open(sudo, &token, self.patience(Stage::Connecting, attempt)))?;
        let startup = Startup::new(token, opened.announces, elevated);
        Ok(Begun {
            opened,
            startup,
            attempt,
            span,
            host: host.into(),
            identity: identity.clone(),
        })
    }

    /// Goes on until the shim has started. `wanted` is asked whether to, whenever `bell` rings.
    pub(crate) fn complete(
        &self,
        begun: Begun,
        bell: &Bell,
        wanted: &dyn Fn() -> bool,
    ) -> Result<Launched, Failure> {
        let Begun {
            opened: Opened {
                mut pipe, preamble, ..
            },
            mut startup,
            attempt,
            span,
            host,
            identity,
        } = begun;
        let mut span = span.entered();
        // It may hold the password.
        let mut unwritten = Zeroizing::new(preamble.into_bytes());
        let mut buffer = vec![0; 1024];
        let mut stage = None;
        let mut deadline = Instant::now();
        loop {
            if stage.replace(startup.stage()) != Some(startup.stage()) {
                let patience = self.patience(startup.stage(), attempt);
                deadline = later(Instant::now(), patience);
                span = match (startup.stage(), span.exit()) {
                    (Stage::Connecting, span) => span,
                    (Stage::Elevating, _) => tracing::info_span!("elevate", host, %identity),
                    (Stage::Placing, _) => tracing::info_span!("place", host, %identity),
                }
                .entered();
            }
            if let Some(event) = startup.next_event()? {
                match event {
                    Event::Progress => {}
                    Event::PasswordWanted => unwritten = self.password_line(),
                    Event::ShimWanted(cpu) => {
                        tracing::info!(?cpu, "sending the shim");
                        unwritten = self.shims.image(cpu)?.to_vec().into();
                    }
                    Event::Started(greeting) => {
                        tracing::info!(shim = %greeting.shim, "started");
                        return Ok(Launched { pipe, greeting });
                    }
                }
                continue;
            }
            while !unwritten.is_empty() {
                match pipe.write(&unwritten) {
                    Ok(count) => drop(unwritten.drain(..count)),
                    Err(error) if error.kind() == WouldBlock => break,
                    // The reads below will find the end, and the reason for it.
                    Err(_) => unwritten.clear(),
                }
            }
            let complaint = pipe.read_stderr(&mut buffer);
            let complained = *complaint.as_ref().unwrap_or(&0);
            startup.feed_stderr(&buffer[..complained]);
            match pipe.read(&mut buffer) {
                Ok(count @ 1..) => startup.feed_stdout(&buffer[..count]),
                _ if complained > 0 => {}
                Err(error) if error.kind() == WouldBlock => {
                    if Instant::now() >= deadline {
                        let mut failure =
                            startup.timed_out(self.patience(startup.stage(), attempt));
                        // It has worked before, so the network is the likely cause, and that may pass.
                        if let Attempt::Again(_) = attempt {
                            failure.kind = ErrorKind::Connect;
                        }
                        return Err(failure);
                    }
                    if let Some(ready) = pipe.readiness(!unwritten.is_empty()) {
                        bell.wait_or(ready, deadline);
                    }
                    if !wanted() {
                        return Err(cancelled());
                    }
                }
                _ => return Err(self.explain_end(&mut *pipe, &mut startup, &mut buffer)),
            }
        }
    }

    /// Why the pipe ended before the sentinel.
    fn explain_end(
        &self,
        pipe: &mut dyn Pipe,
        startup: &mut Startup,
        buffer: &mut [u8],
    ) -> Failure {
        // The reason may be a moment behind the end of stdout.
        let give_up = Instant::now() + Duration::from_millis(500);
        while Instant::now() < give_up {
            match pipe.read_stderr(buffer) {
                Ok(count @ 1..) => startup.feed_stderr(&buffer[..count]),
                Err(error) if error.kind() == WouldBlock => {
                    _ = pipe.readiness(false).map(|ready| ready.wait(Some(give_up)))
                }
                _ => break,
            }
        }
        if let Err(failure) = startup.next_event() {
            return failure;
        }
        match startup.stage() {
            Stage::Connecting => pipe.explain(&startup.noise()),
            Stage::Elevating | Stage::Placing => {
                let printed = startup.noise();
                if let Some(explain) = self
                    .explain_start
                    .as_ref()
                    .filter(|_| !printed.trim().is_empty())
                {
                    return explain(&printed);
                }
                let installed = matches!(self.shim, ShimSource::Started(_));
                startup.ended(pipe.was_cut(), self.sudo_password.is_some(), installed)
            }
        }
    }

    fn patience(&self, stage: Stage, attempt: Attempt) -> Duration {
        let chosen = match stage {
            Stage::Connecting => self.connect_timeout,
            Stage::Elevating | Stage::Placing => self.elevate_timeout,
        };
        match attempt {
            Attempt::First => chosen,
            Attempt::Again(most) => chosen.min(most),
        }
    }

    fn open(
        &self,
        mut argv: Vec<OsString>,
        token: &Token,
        patience: Duration,
    ) -> Result<Opened, Failure> {
        let direct = argv.is_empty();
        let opened = |pipe, announces, preamble| {
            Ok(Opened {
                pipe,
                announces,
                preamble,
            })
        };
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
                let pipe = client.open(destination, &line::for_shell(token, &argv)?, patience)?;
                opened(pipe, true, String::new())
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
fn spawn(argv: &[OsString], kind: ErrorKind) -> Result<Box<dyn Pipe>, Failure> {
    let mut command = std::process::Command::new(&argv[0]);
    command.args(&argv[1..]);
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
