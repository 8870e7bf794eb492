//! ssh_config, read once and resolved for each host without starting a process.
//!
//! Whatever is not understood here is never guessed at: it is a reason to use the system's ssh.

mod algorithms;
mod keywords;
mod local;
mod parse;
mod resolve;
mod settings;

use std::fs::File;
use std::path::Path;

use super::deadline::Deadline;
use super::{Destination, files};
use crate::{ErrorKind, Failure};
use local::Local;
use parse::{Line, Parser};
use resolve::Values;

pub(super) use algorithms::List;
pub(super) use settings::{Checking, Family, Login, Route, Settings};

pub(super) struct Config {
    local: Local,
    lines: Vec<Line>,
    final_pass: bool,
    foreign: Option<String>,
    /// Options that the system's ssh needs, to undo what would break a pipe.
    pub(super) overrides: Vec<&'static str>,
}

impl Config {
    /// Reads the file that `ssh -F` would be given, or else the user's and the system's.
    pub(super) fn load(chosen: Option<&Path>) -> Result<Self, Failure> {
        Self::parsed_by(|parser, local| match chosen {
            Some(path) if path == "none" => Ok(Vec::new()),
            Some(path) => {
                let file = File::open(path).map_err(|error| files::unreadable(path, &error))?;
                parser.file(&file, path, &local.include_home().join(".ssh"), 0)
            }
            None => {
                let mut files = Vec::new();
                let path = &local.home.join(".ssh/config");
                if let Some(file) = files::optional(path, File::open(path))? {
                    let base = local.include_home().join(".ssh");
                    files.push(Line::Include(parser.guarded_file(&file, path, &base, 0)?));
                }
                let path = Path::new("/etc/ssh/ssh_config");
                if let Some(file) = files::optional(path, File::open(path))? {
                    let base = Path::new("/etc/ssh");
                    files.push(Line::Include(parser.file(&file, path, base, 0)?));
                }
                Ok(files)
            }
        })
    }

    /// Parses `bytes` alone, and follows no `Include`.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Failure> {
        Self::parsed_by(|parser, _| parser.lines(bytes, Path::new("-")))
    }

    fn parsed_by(
        parse: impl FnOnce(&mut Parser, &Local) -> Result<Vec<Line>, Failure>,
    ) -> Result<Self, Failure> {
        let local = Local::discover().map_err(|error| {
            let message = format!("can't look up this account: {error}; check that `id` works");
            Failure::new(ErrorKind::Config, message)
        })?;
        let mut parser = Parser::new(&local);
        Ok(Self {
            lines: parse(&mut parser, &local)?,
            final_pass: parser.final_pass,
            foreign: parser.foreign,
            overrides: parser.overrides,
            local,
        })
    }

    /// The settings for a host, or why only ssh can tell them.
    ///
    /// `jump` stands for `ssh -J`. Without a deadline, `Match exec` runs nothing and fails.
    pub(super) fn resolve(
        &self,
        destination: &Destination,
        jump: Option<&String>,
        deadline: Option<&Deadline>,
    ) -> Result<Settings, String> {
        if let Some(reason) = &self.foreign {
            return Err(reason.clone());
        }
        let mut values = Values::new(&self.local, destination);
        if let Some((hops, keyword)) = jump.zip(keywords::find("ProxyJump")) {
            values.set(keyword, std::slice::from_ref(hops));
        }
        values.apply(&self.lines, deadline)?;
        values.settle()?;
        if self.final_pass {
            values.apply(&self.lines, deadline)?;
        }
        Settings::new(&values)
    }
}
