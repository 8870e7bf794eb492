//! A request that is ready to run, and the command that it becomes on a host.

use std::path::{Path, PathBuf};

use bsup_host::request::{Action, Word};
use bsup_host::targets::file_name;
use bsup_host::{Command, Host, Request, Script};

use super::Id;
use crate::console::bar;
use crate::error::{Error, Result};
use crate::flags::options::is_folder;
use crate::input::Input;

/// A request that is valid, and its input.
#[derive(Clone)]
pub struct PreparedStep {
    pub request: Request,
    /// The step's own input. With `None`, it gets the input that the command line gives.
    pub input: Option<Input>,
    /// Only a step from a file of steps has an id.
    pub id: Option<Id>,
    /// What runs in place of the request's program.
    pub script: Option<Script>,
    /// Where a get's file goes: a file, or a folder if it ends in `/`.
    pub save_as: Option<PathBuf>,
    /// The step runs on another host than the target that it is part of the work for.
    pub is_elsewhere: bool,
}

impl PreparedStep {
    pub fn new(request: Request, input: Option<Input>) -> Result<Self> {
        request.check().map_err(Error::usage)?;
        Ok(Self {
            request,
            input,
            id: None,
            script: None,
            save_as: None,
            is_elsewhere: false,
        })
    }

    /// Gives the step `input`, unless it has its own or takes none.
    pub fn or_input(mut self, input: &Input) -> Self {
        if self.runs_a_program() {
            self.input.get_or_insert_with(|| input.clone());
        }
        self
    }

    pub fn runs_a_program(&self) -> bool {
        matches!(self.request.action, Action::Execute(_))
    }

    /// Whether it moves files and prints nothing.
    pub fn only_copies(&self) -> bool {
        match &self.request.action {
            Action::Sync(sync) => !sync.compare,
            Action::Get(_) => self.save_as.is_some(),
            action => matches!(action, Action::Put(_) | Action::Fetch(_)),
        }
    }

    /// The file of this machine that it writes, when it runs on `host`.
    pub fn saved_file(&self, host: &str) -> Option<PathBuf> {
        let path = self.save_as.as_deref()?;
        Some(match is_folder(path) {
            true => path
                .join(file_name(host))
                .join(Path::new(self.request.subject()).file_name()?),
            false => path.into(),
        })
    }

    pub fn on(&self, host: &Host) -> Command {
        let input = self.input.as_ref().unwrap_or(&Input::Empty);
        let mut request = self.request.clone();
        // Each host's files go into a folder of their own.
        if let Action::Fetch(fetch) = &mut request.action {
            fetch.to = Word::new(Path::new(&*fetch.to).join(file_name(host.name())));
        }
        let mut command = input.command(host, request);
        if let Some(copies) = bar::copies() {
            command.progress(copies);
        }
        if let Some(file) = self.saved_file(host.name()) {
            if self.save_as.as_deref().is_some_and(is_folder) {
                // An error is ignored here, because the copy then fails too and reports why.
                _ = file.parent().map(std::fs::create_dir_all);
            }
            command.save_as(file);
        }
        match &self.script {
            Some(script) => script.run_by(command),
            None => command,
        }
    }
}
