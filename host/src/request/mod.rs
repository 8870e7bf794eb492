//! What to do, as plain data that names no host.
//!
//! The builder, `bsupctl`'s flags and its JSON all produce a [`Request`].
//! [`Host::request`](crate::Host::request) makes a command of one.
//!
//! ```
//! use bsup_host::request::{Program, Request};
//! use bsup_host::{Host, Timeout};
//!
//! let mut program = Program::new(["echo", "hello"]);
//! program.max_procs = Some(4);
//! let saved = serde_json::to_string(&Request::new(program, Timeout::NONE))?;
//!
//! let request: Request = serde_json::from_str(&saved)?;
//! assert_eq!(Host::local().request(request).run()?.stdout, b"hello\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod encoded;
mod files;
mod options;
mod program;
mod word;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use encoded::{Context, Encoded, milliseconds};
pub use files::{Get, Put};
pub use options::{
    Capture, Environment, Identity, Leftovers, OnDisconnect, OutputStream, Pty, Timeout,
};
pub(crate) use program::program_setters;
pub use program::{Program, Variable};
pub use word::Word;

use crate::report::{ErrorKind, Failure};

/// One piece of work, with the options that every kind of work has.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Request {
    /// What to do.
    pub action: Action,
    /// Who does it.
    #[serde(default)]
    pub identity: Identity,
    /// The deadline, counted on the target from the start.
    pub timeout: Option<Duration>,
    /// The time between SIGTERM and SIGKILL. The default is 10 s.
    pub grace: Option<Duration>,
    /// The working directory, and what a relative path starts from.
    pub directory: Option<Word>,
    /// What becomes of the run when the controller is lost.
    pub on_disconnect: Option<OnDisconnect>,
}

/// A kind of work. Each has its own options, so that a put with a terminal can't be written.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Runs a program.
    Execute(Program),
    /// Replaces a file with the run's input.
    Put(Put),
    /// Sends a file as the run's stdout.
    Get(Get),
}

impl Request {
    const DEFAULT_GRACE: Duration = Duration::from_secs(10);

    /// A request with every other option at its default.
    pub fn new(action: impl Into<Action>, timeout: impl Into<Timeout>) -> Self {
        Self {
            action: action.into(),
            identity: Identity::default(),
            timeout: timeout.into().0,
            grace: None,
            directory: None,
            on_disconnect: None,
        }
    }

    /// The program's name, or the file's path.
    pub fn subject(&self) -> &std::ffi::OsStr {
        match &self.action {
            Action::Execute(program) => program.argv.first().map_or("".as_ref(), |word| word),
            Action::Put(Put { path, .. }) | Action::Get(Get { path, .. }) => path,
        }
    }

    /// Finds what would make the request invalid on any host. Starting it checks this too.
    pub fn check(&self) -> Result<(), Failure> {
        self.encode(Context::default()).map(drop)
    }

    /// Whose shim serves the request, and the account that the command then changes to.
    pub(crate) fn identities(&self) -> (&Identity, Option<&str>) {
        match (&self.identity, &self.action) {
            (Identity::Account(name), Action::Execute(program))
                if program.root.is_some() && program.drop_to.is_none() =>
            {
                (&Identity::Root, Some(name))
            }
            (identity, Action::Execute(program)) => (identity, program.drop_to.as_deref()),
            (identity, _) => (identity, None),
        }
    }

    pub(crate) fn encode(&self, context: Context) -> Result<Encoded, Failure> {
        let mut encoded = Encoded::default();
        encoded.fields.timeout_ms = self.timeout.map(milliseconds);
        encoded.fields.grace_ms = milliseconds(self.grace.unwrap_or(Self::DEFAULT_GRACE));
        encoded.fields.finish_on_disconnect = self.on_disconnect == Some(OnDisconnect::Finish);
        let directory = self.directory.as_deref();
        match &self.action {
            Action::Execute(program) => {
                let confined = self.identities().1.is_some();
                program.encode(directory, confined, context, &mut encoded)
            }
            Action::Put(put) => put.encode(directory, context, &mut encoded),
            Action::Get(get) => get.encode(directory, context, &mut encoded),
        }?;
        Ok(encoded)
    }
}

impl From<Program> for Action {
    fn from(program: Program) -> Self {
        Self::Execute(program)
    }
}

impl From<Put> for Action {
    fn from(put: Put) -> Self {
        Self::Put(put)
    }
}

impl From<Get> for Action {
    fn from(get: Get) -> Self {
        Self::Get(get)
    }
}

/// Arguments and variables are left out, since they may hold secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.action {
            Action::Execute(_) => "Execute",
            Action::Put(_) => "Put",
            Action::Get(_) => "Get",
        };
        f.debug_tuple(name)
            .field(&self.subject())
            .finish_non_exhaustive()
    }
}

/// The failure of a request that can't be run as written.
pub(crate) fn invalid(reason: impl Into<String>) -> Failure {
    Failure::new(ErrorKind::InvalidRequest, reason)
}
