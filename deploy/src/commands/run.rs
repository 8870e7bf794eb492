//! `run`: a program, shell text or a list of steps.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bsup_host::Job;
use bsup_host::fleet::Work;
use clap::{ArgGroup, Args};

use super::fleet::{FleetFlags, JobOptions};
use crate::error::{Error, Result};
use crate::flags::options::shell_words;
use crate::flags::units;
use crate::input::{self, Input, Readers, stdin, whole};
use crate::request::{self, Keys, RequestFlags, Step};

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
    #[arg(long, group = "what", value_name = "FILE", value_parser = stdin::or_file())]
    steps: Option<PathBuf>,

    #[command(flatten)]
    fleet: FleetFlags,

    #[command(flatten)]
    request: RequestFlags,

    /// The input of every host's command [default: our own stdin]
    #[arg(long, value_name = "FILE", help_heading = "Run", value_parser = stdin::or_file())]
    stdin: Option<PathBuf>,

    /// Give the commands empty input, and leave our own stdin unread
    #[arg(short, long, conflicts_with = "stdin", help_heading = "Run")]
    no_stdin: bool,

    /// Start the work, print the job's id and return; attach gives its output and results
    #[arg(long, help_heading = "Job")]
    detach: bool,

    /// Name the job, so that it runs at most once on each host; a repeat gets the first one's results
    #[arg(long, value_name = "NAME", value_parser = Job::named, help_heading = "Job")]
    job: Option<Job>,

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
    pub fn run(mut self) -> Result<u8> {
        let options = JobOptions {
            name: self.job.clone(),
            detach: self.detach,
            has_check: self.check.is_some(),
        };
        if self.detach && options.has_check {
            return Err(Error::usage(
                "--check needs a controller to repeat it; leave it or --detach out",
            ));
        }
        let targets = self.fleet.select_for(&options)?;
        let steps = match (&self.steps, &self.shell) {
            (Some(path), _) => read_steps(path, &mut self.request)?,
            (None, Some(text)) => vec![self.request.program(&shell_words(text)?)?],
            (None, None) => vec![self.request.program(&self.argv)?],
        };
        if self.detach {
            self.fleet.check_detachable(&steps)?;
        }
        let input = self.input(&steps, targets.len())?;
        let steps: Vec<_> = steps.into_iter().map(|it| it.or_input(&input)).collect();
        let check = self.check.as_deref();
        let check = check.map(|it| self.request.health_check(it)).transpose()?;
        if !steps.iter().chain(&check).any(Step::runs_a_program)
            && let Some(flag) = self.request.program.first_given()
        {
            return Err(Error::Usage(format!(
                "{flag} is for programs, and every step is a put; leave it out"
            )));
        }
        let all = steps.iter().chain(&check).collect();
        self.fleet.perform_as(&options, &targets, all, |host| {
            let work = match self.steps {
                Some(_) => Work::steps(steps.iter().map(|step| step.on(host))),
                None => Work::command(steps[0].on(host)),
            };
            match &check {
                Some(check) => work.check(check.on(host), self.check_timeout),
                None => work,
            }
        })
    }

    /// The input of the steps that have none of their own.
    fn input(&self, steps: &[Step], hosts: usize) -> Result<Input> {
        let readers = match steps.iter().filter(|step| step.input.is_none()).count() {
            0 if self.stdin.is_some() => {
                return Err(Error::usage(
                    "no step would read --stdin, since each has its own input; leave it out",
                ));
            }
            0 => return Ok(Input::Empty),
            1 if steps.len() == 1 => Readers::Hosts(hosts),
            _ => Readers::Steps,
        };
        let like_ssh = self.steps.is_none() && self.fleet.targets.name_one_host();
        // A name stands for its input too, which must be known to be compared.
        let needs_all = (self.detach.then_some("--detach")).or(self.job.as_ref().map(|_| "--job"));
        match (&self.stdin, needs_all) {
            (Some(path), Some(flag)) => Input::whole(path, flag),
            (Some(path), None) => Input::open(path, readers),
            (None, _) if self.no_stdin => Ok(Input::Empty),
            (None, Some(flag))
                if whole::stdin_is_offered() && (self.detach || !whole::stdin_is_idle()) =>
            {
                Input::whole("-".as_ref(), flag)
            }
            (None, _) if self.detach => Ok(Input::Empty),
            (None, _) if like_ssh => Ok(Input::as_ssh_would()),
            (None, _) => Ok(Input::for_many(readers)),
        }
    }
}

fn read_steps(path: &Path, flags: &mut RequestFlags) -> Result<Vec<Step>> {
    let mut read = |mut keys: Keys| {
        if keys.contains("host") {
            return Err("a step runs on every host; remove its host, or use batch".into());
        }
        if keys.contains("after_success") && !keys.switch("after_success")? {
            return Err("a step always needs the one before it; remove after_success".into());
        }
        if let Some(key) = ["job", "detach"].into_iter().find(|key| keys.contains(key)) {
            return Err(format!(
                "the steps are one job; remove {key}, and pass --{key}"
            ));
        }
        flags.step(keys)
    };
    let mut steps = Vec::new();
    for line in request::lines(input::lines_of(path)?) {
        let line = line.map_err(|error| Error::unreadable(path, &error))?;
        let named = |why| Error::Usage(format!("{}: line {}: {why}", path.display(), line.number));
        let step = line.keys.and_then(&mut read).map_err(named)?;
        let id = Some(line.id);
        steps.push(Step { id, ..step });
    }
    if steps.is_empty() {
        return Err(Error::Usage(format!(
            "{}: it has no steps; write one a line",
            path.display()
        )));
    }
    Ok(steps)
}
