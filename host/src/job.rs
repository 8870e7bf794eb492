//! Checking a command, and turning it into what goes on the wire.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bsup::{Action, Environment, Field, Keep, MAX_TAIL, MAX_TEXT, Request};

use crate::child::Delivery;
use crate::engine::Edition;
use crate::{Capture, Identity, Leftovers, OnDisconnect, Pty, Timeout};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Task {
    #[default]
    Execute,
    Put,
    Get,
    /// Only connects, and describes the shim.
    Place,
}

pub(crate) type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Input {
    Bytes(SharedBytes),
    /// With a cell, every run must find the file as the first did.
    Path(PathBuf, Option<Arc<OnceLock<Edition>>>),
    Reader(Arc<Mutex<Option<Box<dyn Read + Send>>>>),
    /// The shim for the target's CPU.
    Shim,
}

#[derive(Clone)]
pub(crate) enum Variable {
    Set(OsString),
    Removed,
    Passed,
}

/// Everything that the builder's methods set.
#[derive(Clone, Default)]
pub(crate) struct Spec {
    pub(crate) task: Task,
    pub(crate) argv: Vec<OsString>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) identity: Identity,
    pub(crate) environment: Environment,
    pub(crate) variables: BTreeMap<OsString, Variable>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) input: Option<Input>,
    pub(crate) capture: [Option<Capture>; 2],
    pub(crate) merge: bool,
    pub(crate) save_as: Option<PathBuf>,
    pub(crate) grace: Duration,
    pub(crate) drain: Duration,
    pub(crate) leftovers: Leftovers,
    pub(crate) on_disconnect: OnDisconnect,
    pub(crate) pty: Pty,
    pub(crate) cpu_time: Option<Duration>,
    pub(crate) max_procs: Option<u32>,
    pub(crate) root: Option<PathBuf>,
    pub(crate) drop_to: Option<String>,
    pub(crate) mode: Option<u32>,
    pub(crate) owner: Option<String>,
}

/// A checked request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    pub(crate) task: Task,
    pub(crate) request: Request,
    pub(crate) text: Vec<u8>,
}

/// Rounds up, so that no limit comes early, and stays clear of the wire's "none".
pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1_000_000)
        .min(u128::from(u64::MAX - 1)) as u64
}

impl Job {
    pub(crate) fn push(&mut self, field: Field, parts: &[&OsStr]) -> Result<(), String> {
        self.text.push(field as u8);
        for part in parts {
            if part.as_bytes().contains(&0) {
                return Err(
                    "an argument, variable or path holds a NUL byte, which Linux can't \
                            pass; send such data as input"
                        .into(),
                );
            }
            if self.text.len() + part.len() >= MAX_TEXT {
                return Err(
                    "the arguments and environment take more than 8 MiB; send the data \
                            as input"
                        .into(),
                );
            }
            self.text.extend_from_slice(part.as_bytes());
        }
        self.text.push(0);
        self.request.text_len = self.text.len() as u32;
        Ok(())
    }

    /// The first string of a field, for messages.
    pub(crate) fn first(&self, wanted: Field) -> &OsStr {
        let found = bsup::fields(&self.text).find(|(field, _)| *field == wanted);
        OsStr::from_bytes(found.map_or(&[], |(_, string)| string.to_bytes()))
    }
}

impl Spec {
    pub(crate) fn new(task: Task, subject: &OsStr, timeout: Timeout) -> Self {
        Self {
            task,
            argv: vec![subject.into()],
            timeout: timeout.0,
            grace: Duration::from_secs(10),
            drain: Duration::from_secs(1),
            ..Self::default()
        }
    }

    pub(crate) fn set_variable(&mut self, name: &OsStr, value: Option<&OsStr>) {
        let variable = value.map_or(Variable::Removed, |value| Variable::Set(value.into()));
        self.variables.insert(name.into(), variable);
    }

    pub(crate) fn pass_variable(&mut self, name: &OsStr) {
        self.variables.insert(name.into(), Variable::Passed);
    }

    /// Who the shim runs as, and the account that it then becomes for this command.
    pub(crate) fn identities(&self) -> (&Identity, Option<&str>) {
        match (&self.identity, &self.root, &self.drop_to) {
            (Identity::Account(name), Some(_), None) => (&Identity::Root, Some(name)),
            (identity, _, account) => (identity, account.as_deref()),
        }
    }

    /// The error is the reason, with the next step.
    pub(crate) fn job(&self, local: bool, delivery: Delivery) -> Result<Job, String> {
        self.check(delivery)?;
        let mut job = Job {
            task: self.task,
            request: self.request(delivery),
            text: Vec::new(),
        };
        for (name, variable) in &self.variables {
            if name.is_empty() || name.as_bytes().contains(&b'=') {
                return Err(format!(
                    "{name:?} can't name a variable; use a name without ="
                ));
            }
            match variable {
                Variable::Set(value) => job.push(Field::Variable, &[name, "=".as_ref(), value]),
                Variable::Removed => job.push(Field::Variable, &[name]),
                Variable::Passed => job.push(Field::Passed, &[name]),
            }?;
        }
        // The caller may have changed directory since the shim started.
        let here = (local && self.root.is_none()).then(std::env::current_dir);
        // One that has been removed has no other name.
        let removed = |_| format!("/proc/{}/cwd", std::process::id()).into();
        let here = here
            .map(|here| here.unwrap_or_else(removed))
            .unwrap_or_default();
        let directory = self
            .directory
            .as_ref()
            .map(|directory| here.join(directory));
        if self.task != Task::Execute {
            let path = directory.unwrap_or(here).join(&self.argv[0]);
            job.push(Field::Argument, &[path.as_ref()])?;
            return Ok(job);
        }
        if let Some(root) = &self.root {
            let root = if local {
                std::path::absolute(root).unwrap_or_default()
            } else {
                root.clone()
            };
            job.push(Field::Root, &[root.as_ref()])?;
        }
        match directory {
            Some(directory) => job.push(Field::Directory, &[directory.as_ref()])?,
            None if here.is_absolute() => job.push(Field::PreferredDirectory, &[here.as_ref()])?,
            None => {}
        }
        self.argv
            .iter()
            .try_for_each(|argument| job.push(Field::Argument, &[argument]))?;
        Ok(job)
    }

    fn check(&self, delivery: Delivery) -> Result<(), String> {
        let too_long =
            |capture: &Capture| matches!(capture.0, Keep::Tail(bytes) if bytes > MAX_TAIL);
        let confined = self.root.is_some() || self.drop_to.is_some();
        let reason = if self.capture.iter().flatten().any(too_long) {
            "a tail can't be longer than 1 GiB; ask for less, or stream the output"
        } else if self.task == Task::Put && self.input.is_none() && delivery == Delivery::Collected
        {
            "a put with no input would empty the file; give it input, even if that is empty"
        } else if self.max_procs == Some(0) {
            "the limit on processes counts the command itself; make it at least 1"
        } else if self.mode.is_some_and(|mode| mode > 0o7777) {
            "a mode is at most 7777 in octal"
        } else if self.task != Task::Put && (self.mode.is_some() || self.owner.is_some()) {
            "a mode or an owner is only for a put; leave it out"
        } else if self.task != Task::Execute && confined {
            "only a program can have a chroot or drop to an account; choose an identity instead"
        } else {
            return Ok(());
        };
        Err(reason.into())
    }

    fn request(&self, delivery: Delivery) -> Request {
        let keep = |index: usize| match (self.capture[index], delivery) {
            (Some(capture), _) => capture.0,
            (None, Delivery::Live) => Keep::All,
            (None, Delivery::Collected) if index == 0 && self.save_as.is_some() => Keep::All,
            (None, Delivery::Collected) => Keep::Limit(Capture::DEFAULT_LIMIT),
        };
        let limited = self.cpu_time.is_some() || self.max_procs.is_some();
        let program = self.task == Task::Execute;
        Request {
            action: match self.task {
                Task::Execute | Task::Place => Action::Execute,
                Task::Put => Action::Put,
                Task::Get => Action::Get,
            },
            timeout_ms: self.timeout.map(milliseconds),
            grace_ms: milliseconds(self.grace),
            drain_ms: milliseconds(self.drain),
            kill_leftovers: limited || self.leftovers == Leftovers::Kill,
            finish_on_disconnect: self.on_disconnect == OnDisconnect::Finish,
            environment: self.environment,
            keep: [keep(0), keep(1)],
            merge: self.merge,
            pty_input: program && self.pty == Pty::InputAndOutput,
            pty_output: program && self.pty != Pty::None,
            cpu_ms: self.cpu_time.map(milliseconds),
            max_procs: self.max_procs,
            mode: self.mode,
            ..Request::default()
        }
    }
}
