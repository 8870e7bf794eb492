//! `run`: a program, shell text or a list of steps.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bsup_host::fleet::Work;
use clap::{ArgGroup, Args};
use serde_json::Value;

use super::fleet::FleetFlags;
use crate::error::{Error, Result};
use crate::flags::options::{OnDisconnect, Options};
use crate::flags::units;
use crate::input::{self, Input};
use crate::request::{self, Reader, Step};

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
#[command(
    override_usage = "bsupctl run TARGETS [OPTIONS] -- PROGRAM [ARG]...\n       \
                            bsupctl run TARGETS [OPTIONS] -c TEXT\n       \
                            bsupctl run TARGETS [OPTIONS] --steps FILE"
)]
pub struct Run {
    /// The program and its arguments, which no shell reads
    #[arg(group = "what", value_name = "PROGRAM", last = true)]
    argv: Vec<OsString>,

    /// Text for /bin/sh -c on the target
    #[arg(short = 'c', long, group = "what", value_name = "TEXT")]
    shell: Option<OsString>,

    /// A file of JSON requests, one a line; each runs only if the one before it was ok
    #[arg(long, group = "what", value_name = "FILE", value_parser = crate::stdin::or_file())]
    steps: Option<PathBuf>,

    #[command(flatten)]
    fleet: FleetFlags,

    #[command(flatten)]
    options: Options,

    /// The input of every host's command; - is our own
    #[arg(long, value_name = "FILE", help_heading = "Run", value_parser = crate::stdin::or_file())]
    stdin: Option<PathBuf>,

    /// Give the command empty input, even on a single host
    #[arg(short, long, conflicts_with = "stdin", help_heading = "Run")]
    no_stdin: bool,

    /// Shell text to repeat on a host, once its work is ok, until it exits 0
    #[arg(long, value_name = "TEXT", help_heading = "Fleet")]
    check: Option<OsString>,

    /// How long a host has to pass its check
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "60s",
        requires = "check"
    )]
    #[arg(value_parser = units::positive_duration, help_heading = "Fleet")]
    check_timeout: Duration,
}

impl Run {
    pub fn run(self) -> Result<u8> {
        let targets = self.fleet.targets.select()?;
        let input = self.input(targets.len())?;
        let (steps, ids) = match (&self.steps, &self.shell) {
            (Some(path), _) => read_steps(path, &self.options, &input)?,
            (None, shell) => {
                let command = match shell {
                    Some(text) => self.options.shell(text),
                    None => self.options.program(&self.argv[0], &self.argv[1..]),
                };
                (vec![Step::new(command?, input)], Vec::new())
            }
        };
        let check = |text| self.options.for_check().shell(text);
        let check = self.check.as_deref().map(check).transpose()?;
        self.fleet.perform(&targets, ids, |host| {
            let work = match self.steps {
                Some(_) => Work::steps(steps.iter().map(|step| step.on(host))),
                None => Work::command(steps[0].on(host)),
            };
            match check.clone() {
                Some(mut check) => work.check(check.host(host).clone(), self.check_timeout),
                None => work,
            }
        })
    }

    fn input(&self, hosts: usize) -> Result<Input> {
        let has_steps = self.steps.is_some();
        match &self.stdin {
            Some(path) => Input::open(path, (hosts > 1 || has_steps) && !self.fleet.pace.dry_run),
            None if self.no_stdin || has_steps || !self.fleet.targets.name_one_host() => {
                Ok(Input::Empty)
            }
            // A run finishes only if its input has ended, and a terminal's would not have.
            None if self.options.run.on_disconnect == Some(OnDisconnect::Finish)
                && std::io::stdin().is_terminal() =>
            {
                Ok(Input::Empty)
            }
            None => Ok(Input::inherited()),
        }
    }
}

/// The steps of a file, and their ids.
fn read_steps(path: &Path, options: &Options, input: &Input) -> Result<(Vec<Step>, Vec<Value>)> {
    let (mut steps, mut ids) = (Vec::new(), Vec::new());
    for line in request::lines(input::lines_of(path)?) {
        let line = line.map_err(|error| Error::unreadable(path, &error))?;
        let step = line.keys.map(Reader).and_then(|mut keys| {
            ids.push(keys.0.remove("id").unwrap_or_default());
            if keys.0.contains_key("host") {
                return Err("a step runs on every host; remove its host, or use batch".into());
            }
            if !keys.switch("after_success", true)? {
                return Err("a step always needs the one before it; remove after_success".into());
            }
            keys.step(options, input)
        });
        let named = |why| Error::Usage(format!("{}: line {}: {why}", path.display(), line.number));
        steps.push(step.map_err(named)?);
    }
    if steps.is_empty() {
        return Err(Error::Usage(format!(
            "{}: it has no steps; write one a line",
            path.display()
        )));
    }
    Ok((steps, ids))
}
