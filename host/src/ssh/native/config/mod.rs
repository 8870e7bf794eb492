//! ssh_config, read once and resolved for each host without starting a process.
//!
//! Whatever is not understood here is never guessed at: it is a reason to use the system's ssh.

mod algorithms;
mod controller;
mod fingerprint;
mod host;
mod keywords;
mod parse;
mod resolve;

use std::fs::File;
use std::path::{Path, PathBuf};

use super::files;
use crate::ssh::deadline::Deadline;
use crate::ssh::destination::Destination;
use crate::transport::Fingerprint;
use crate::{ErrorKind, Failure};
use controller::Controller;
use parse::{Line, Parser};
use resolve::Values;

pub(super) use algorithms::List;
pub(super) use host::{Checking, Family, HostConfig, LoginConfig, Proxy};

pub(super) struct Config {
    controller: Controller,
    /// The lines that stand for `ssh -o`.
    options: Vec<Line>,
    lines: Vec<Line>,
    final_pass: bool,
    needs_ssh: Option<String>,
    /// The machine has a system-wide crypto policy, as Red Hat's and SUSE's do.
    crypto_policy: bool,
}

/// A host's part in a connection, which decides what is on the command line of its ssh.
#[derive(Clone, Copy)]
pub(super) enum Hop<'a> {
    Target,
    /// `through` stands for `ssh -J`. ssh gives a jump host none of its `-o` options.
    JumpHost {
        through: Option<&'a String>,
    },
}

impl Config {
    /// Reads the file that `ssh -F` would be given, or else the user's and the system's.
    pub(super) fn load(
        chosen: Option<&Path>,
        options: &[String],
        system_folder: PathBuf,
    ) -> Result<Self, Failure> {
        Self::parsed_by(options, system_folder, |parser, controller| match chosen {
            Some(path) if path == "none" => Ok(Vec::new()),
            Some(path) => {
                let file = File::open(path).map_err(|error| files::unreadable(path, &error))?;
                parser.file(&file, path, &controller.include_home().join(".ssh"), 0)
            }
            None => {
                let mut files = Vec::new();
                let path = &controller.home.join(".ssh/config");
                if let Some(file) = files::optional(path, File::open(path))? {
                    let base = controller.include_home().join(".ssh");
                    files.push(Line::Include(parser.guarded_file(&file, path, &base, 0)?));
                }
                let path = &controller.system_config();
                if let Some(file) = files::optional(path, File::open(path))? {
                    let base = &controller.system_folder;
                    files.push(Line::Include(parser.file(&file, path, base, 0)?));
                }
                Ok(files)
            }
        })
    }

    /// Parses `bytes` alone, and follows no `Include`.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Failure> {
        Self::parsed_by(&[], "/etc/ssh".into(), |parser, _| {
            parser.lines(bytes, Path::new("-"))
        })
    }

    fn parsed_by(
        options: &[String],
        system_folder: PathBuf,
        parse: impl FnOnce(&mut Parser, &Controller) -> Result<Vec<Line>, Failure>,
    ) -> Result<Self, Failure> {
        let controller = Controller::discover(system_folder).map_err(|error| {
            let message = format!("can't look up this account: {error}; check that `id` works");
            Failure::new(ErrorKind::Config, message)
        })?;
        let mut parser = Parser::new(&controller);
        Ok(Self {
            options: parser.options(options),
            lines: parse(&mut parser, &controller)?,
            final_pass: parser.final_pass,
            needs_ssh: parser.needs_ssh,
            crypto_policy: parser.crypto_policy || Path::new("/etc/crypto-policies").is_dir(),
            controller,
        })
    }

    /// The settings for a host, or why only ssh can tell them.
    ///
    /// Without a deadline, `Match exec` runs nothing and fails.
    pub(super) fn resolve(
        &self,
        destination: &Destination,
        hop: Hop,
        deadline: Option<&Deadline>,
    ) -> Result<HostConfig, String> {
        HostConfig::new(
            &self.values(destination, hop, deadline)?,
            self.crypto_policy,
        )
    }

    /// Whether no host could have a `ControlPath`.
    pub(super) fn names_no_master(&self) -> bool {
        fn names_one(lines: &[Line]) -> bool {
            lines.iter().any(|line| match line {
                Line::Include(lines) => names_one(lines),
                Line::Set(keyword, _) => keyword.name == "ControlPath",
                Line::Host(_) | Line::Match(_) => false,
            })
        }
        self.needs_ssh.is_none() && !names_one(&self.options) && !names_one(&self.lines)
    }

    /// Adds a host's settings to `fingerprint`, and returns how the host is reached.
    pub(super) fn add_hop(
        &self,
        fingerprint: &mut Fingerprint,
        destination: &Destination,
        hop: Hop,
        deadline: &Deadline,
    ) -> Result<Proxy, String> {
        let values = self.values(destination, hop, Some(deadline))?;
        fingerprint::add_hop(fingerprint, &values, deadline)
    }

    fn values<'a>(
        &'a self,
        destination: &'a Destination,
        hop: Hop<'a>,
        deadline: Option<&Deadline>,
    ) -> Result<Values<'a>, String> {
        if let Some(reason) = &self.needs_ssh {
            return Err(reason.clone());
        }
        let mut values = Values::new(&self.controller, destination);
        match hop {
            Hop::Target => values.apply(&self.options, deadline)?,
            Hop::JumpHost { through } => {
                if let Some((hops, keyword)) = through.zip(keywords::find("ProxyJump")) {
                    values.set(keyword, std::slice::from_ref(hops));
                }
            }
        }
        values.apply(&self.lines, deadline)?;
        values.settle()?;
        if self.final_pass {
            values.apply(&self.lines, deadline)?;
        }
        Ok(values)
    }
}
