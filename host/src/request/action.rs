//! The request, and the kinds of work that it can ask for.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Encoded, EncodingContext, Fetch, Follow, Get, Identity, List, OnDisconnect, Program, Put,
    SyncFolder, Timeout, Word, milliseconds,
};
use crate::report::Failure;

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
    /// Makes a folder on the target hold what a local one does.
    Sync(SyncFolder),
    /// Copies files and folders from the target.
    Fetch(Fetch),
    /// Follows an earlier run.
    Follow(Follow),
    /// Lists the receipts of earlier runs.
    List(List),
}

impl Request {
    const DEFAULT_GRACE: Duration = Duration::from_secs(10);

    /// How long a run with no deadline goes on when nobody comes back for it.
    const DEFAULT_UNATTENDED: Duration = Duration::from_secs(60 * 60);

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
        self.action.subject()
    }

    /// One line of at most 300 bytes that says what it does. It has arguments, and no variables.
    pub fn summary(&self) -> String {
        const MOST: usize = 300;
        let (verb, words) = match &self.action {
            Action::Execute(program) => (None, &program.argv[..]),
            Action::Put(put) => (Some("put"), std::slice::from_ref(&put.path)),
            Action::Get(get) => (Some("get"), std::slice::from_ref(&get.path)),
            Action::Sync(sync) if sync.compare => (Some("compare"), std::slice::from_ref(&sync.to)),
            Action::Sync(sync) => (Some("sync"), std::slice::from_ref(&sync.to)),
            Action::Fetch(fetch) => (Some("get"), &fetch.paths[..]),
            Action::Follow(_) | Action::List(_) => return self.subject().to_string_lossy().into(),
        };
        let shown = words.iter().take(MOST).map(|word| {
            let start: String = word.to_string_lossy().chars().take(MOST).collect();
            let plain = !start.is_empty()
                && !start.contains(|c: char| c.is_whitespace() || c.is_control() || c == '"');
            if plain { start } else { format!("{start:?}") }
        });
        let mut line = Vec::from_iter(verb.map(String::from).into_iter().chain(shown)).join(" ");
        if line.len() > MOST {
            line.replace_range(line.floor_char_boundary(MOST - 3).., "...");
        }
        line
    }

    /// Finds what would make the request invalid on any host. Starting it checks this too.
    pub fn check(&self) -> Result<(), Failure> {
        self.encode(EncodingContext::default()).map(drop)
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

    pub(crate) fn encode(&self, context: EncodingContext) -> Result<Encoded, Failure> {
        let mut encoded = Encoded::default();
        encoded.fields.timeout_ms = self.timeout.map(milliseconds);
        encoded.fields.grace_ms = milliseconds(self.grace.unwrap_or(Self::DEFAULT_GRACE));
        encoded.fields.unattended_ms = milliseconds(match self.on_disconnect {
            Some(OnDisconnect::Stop) => Duration::ZERO,
            Some(OnDisconnect::Finish) => Duration::MAX,
            Some(OnDisconnect::StopAfter(time)) => time,
            None if !context.goes_on => Duration::ZERO,
            None => self
                .timeout
                .map_or(Self::DEFAULT_UNATTENDED, |_| Duration::MAX),
        });
        let directory = self.directory.as_deref();
        match &self.action {
            Action::Execute(program) => {
                let confined = self.identities().1.is_some();
                program.encode(directory, confined, context, &mut encoded)
            }
            Action::Put(put) => put.encode(directory, context, &mut encoded),
            Action::Get(get) => get.encode(directory, context, &mut encoded),
            Action::Sync(sync) => sync.encode(directory, context, &mut encoded),
            Action::Fetch(fetch) => fetch.encode(directory, context, &mut encoded),
            Action::Follow(follow) => follow.encode(context, &mut encoded),
            Action::List(list) => list.encode(context, &mut encoded),
        }?;
        Ok(encoded)
    }
}

impl Action {
    fn subject(&self) -> &std::ffi::OsStr {
        match self {
            Self::Execute(program) => program.argv.first().map_or("".as_ref(), |word| word),
            Self::Put(Put { path, .. }) | Self::Get(Get { path, .. }) => path,
            Self::Sync(sync) => &sync.to,
            Self::Fetch(fetch) => fetch.paths.first().map_or("".as_ref(), |word| word),
            Self::Follow(follow) => follow.summary.as_ref(),
            Self::List(_) => "the receipts".as_ref(),
        }
    }
}

/// Lets each kind of work be given where an [`Action`] is wanted.
macro_rules! actions_from {
    ($($options:ty => $variant:ident),*) => {$(
        impl From<$options> for Action {
            fn from(options: $options) -> Self {
                Self::$variant(options)
            }
        }
    )*};
}

actions_from! {
    Program => Execute, Put => Put, Get => Get, SyncFolder => Sync, Fetch => Fetch,
    Follow => Follow, List => List
}

/// Arguments and variables are left out, since they may hold secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.action.fmt(f)
    }
}

/// Arguments and variables are left out, since they may hold secrets.
impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Execute(_) => "Execute",
            Self::Put(_) => "Put",
            Self::Get(_) => "Get",
            Self::Sync(_) => "Sync",
            Self::Fetch(_) => "Fetch",
            Self::Follow(_) => "Follow",
            Self::List(_) => "List",
        };
        f.debug_tuple(name)
            .field(&self.subject())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::Variable;

    #[test]
    fn debug_output_has_no_argument_and_no_value() {
        let mut program = Program::new(["login", "secret"]);
        let variable = Variable::Set(Word::new("secret"));
        program.variables.push((Word::new("KEY"), variable.clone()));
        let request = Request::new(program.clone(), Timeout::NONE);
        assert_eq!(
            format!("{request:?} {:?} {program:?} {variable:?}", request.action),
            r#"Execute("login", ..) Execute("login", ..) Program("login", ..) Set(..)"#
        );
    }
}
