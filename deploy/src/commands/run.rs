//! `run`: a program, shell text or a list of steps.

use std::ffi::OsString;
use std::path::PathBuf;

use bsup_host::request::Action;
use bsup_host::template::is_template;
use bsup_host::{Job, When};
use clap::{ArgGroup, Args};

use crate::error::{Error, Result};
use crate::flags::options::shell_words;
use crate::flags::release::{PatienceFlags, TemplateFlags};
use crate::fleet::{FleetFlags, JobOptions};
use crate::input::{Input, Readers, stdin};
use crate::request::{Defaults, Draft, DraftInput, RequestFlags};
use crate::steps::{self, Kind, Planned, Steps};

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
#[command(
    override_usage = "bsupctl run TARGETS [OPTIONS] -- PROGRAM [ARG]...\n       \
                            bsupctl run TARGETS [OPTIONS] -c TEXT\n       \
                            bsupctl run TARGETS [OPTIONS] --script FILE [-- ARG...]\n       \
                            bsupctl run TARGETS [OPTIONS] --steps FILE"
)]
pub struct Run {
    /// The program and its arguments, which no shell reads
    #[arg(group = "what", value_name = "PROGRAM", last = true)]
    argv: Vec<OsString>,

    /// Text for /bin/sh -c on the target
    #[arg(short = 'c', long, group = "what", value_name = "TEXT")]
    #[arg(conflicts_with_all = ["argv", "script", "steps"])]
    shell: Option<OsString>,

    /// A script or program of this machine, which runs on each host and is not left there
    #[arg(long, group = "what", value_name = "FILE", value_parser = stdin::or_file())]
    script: Option<PathBuf>,

    /// A list of steps, in YAML or as JSON lines; each runs only if the one before it was ok
    #[arg(long, group = "what", value_name = "FILE", value_parser = stdin::or_file())]
    #[arg(conflicts_with_all = ["argv", "script"])]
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

    /// Shell text to repeat over a new login, once a host's work is ok, until it exits 0
    #[arg(long, value_name = "TEXT", help_heading = "Fleet")]
    check: Option<OsString>,

    /// The command restarts the host, which is done only when it answers from a new boot
    #[arg(long, help_heading = "Fleet")]
    expect_reboot: bool,

    #[command(flatten)]
    patience: Defaults<PatienceFlags>,

    #[command(flatten)]
    templates: TemplateFlags,
}

impl Run {
    pub fn run(mut self) -> Result<u8> {
        let mut planned = self.steps()?;
        let options = self.job_options(&planned)?;
        if let Some(text) = &self.check {
            let draft = Draft::new(self.request.health_check(text)?);
            planned.push(Planned::of_flags(draft, Kind::check(&self.patience)));
        }
        self.refuse_idle_flags(&planned)?;
        let targets = self.fleet.select_for(&options)?;
        let is_one_run =
            planned.len() == 1 + usize::from(options.has_check) && !options.needs_controller;
        let is_filled_in =
            |path: &&PathBuf| self.templates.template && is_template(&path.to_string_lossy());
        let mut readers = Vec::from_iter(planned.iter_mut().filter(|it| it.takes_shared_input()));
        let input = match self.stdin.as_ref().filter(is_filled_in) {
            Some(path) if !readers.is_empty() => {
                (readers.iter_mut())
                    .for_each(|it| it.draft.source = Some(DraftInput::File(path.clone())));
                Input::Empty
            }
            _ => self.input(readers.len(), is_one_run.then_some(targets.len()))?,
        };
        let templates = &self.templates;
        Steps {
            planned,
            templates,
            input,
        }
        .perform(&self.fleet, &targets, options)
    }

    fn steps(&mut self) -> Result<Vec<Planned>> {
        let words = match (&self.steps, &self.shell, &self.script) {
            (Some(_), ..) if self.expect_reboot => {
                return Err(Error::usage(
                    "--expect-reboot does not say which step restarts the host; give that one expect_reboot: true",
                ));
            }
            (Some(path), ..) => {
                return steps::file::read(path, |keys, id, origin| {
                    match Planned::of_keys(keys, &mut self.request, &mut self.patience) {
                        Ok(step) => Ok(Planned {
                            id: Some(id),
                            origin,
                            ..step
                        }),
                        Err(why) => Err(origin.error(why)),
                    }
                });
            }
            (_, Some(text), _) => shell_words(text)?.into(),
            (_, _, Some(path)) if path == "-" => [&["/dev/stdin".into()], &self.argv[..]].concat(),
            (_, _, Some(path)) => [&[path.into()], &self.argv[..]].concat(),
            _ => std::mem::take(&mut self.argv),
        };
        let mut draft = Draft::new(self.request.program(words)?);
        draft.is_script = self.script.is_some();
        let kind = if self.expect_reboot {
            Kind::reboot(&self.patience)
        } else {
            Kind::Once
        };
        Ok(vec![Planned::of_flags(draft, kind)])
    }

    fn job_options(&self, steps: &[Planned]) -> Result<JobOptions<'static>> {
        let need = steps
            .iter()
            .find_map(|it| Some((it.need_of_controller()?, &it.origin)));
        if let Some(((what, origin), flag)) = need.zip(self.job_flag()) {
            return Err(origin.error(format!(
                "only a controller that stays can see to {what}, and no receipt vouches for it; leave {flag} out"
            )));
        } else if self.detach && self.check.is_some() {
            return Err(Error::usage(
                "--check needs a controller to repeat it; leave it or --detach out",
            ));
        } else if self.detach {
            self.fleet
                .check_detachable(steps.iter().map(|it| &it.draft.request))?;
        }
        Ok(JobOptions {
            name: self.job.clone(),
            detach: self.detach,
            has_check: self.check.is_some(),
            needs_controller: need.is_some(),
            ..JobOptions::default()
        })
    }

    /// `--detach` or `--job`, if either is given. With them, results must be readable from the targets'
    /// receipts.
    fn job_flag(&self) -> Option<&'static str> {
        (self.detach.then_some("--detach")).or(self.job.as_ref().map(|_| "--job"))
    }

    /// Refuses flags that could not do what they say. Any `--check` is the last of `steps`.
    fn refuse_idle_flags(&self, steps: &[Planned]) -> Result<()> {
        let has = |test: fn(&Planned) -> bool| steps.iter().any(test);
        let has_check = has(|it| matches!(it.role.kind, Kind::Check { .. }));
        let PatienceFlags {
            check_timeout,
            soak,
            reboot_timeout,
        } = *self.patience;
        let is_rollback = |it: &Planned| it.role.when == Some(When::Failed);
        let mut after_check = steps
            .iter()
            .rev()
            .skip(1)
            .take_while(|it| it.role.when.is_some());
        let problem = if !has_check && check_timeout.or(soak).is_some() {
            "--check-timeout and --soak need --check, or a step that is a check".into()
        } else if reboot_timeout.is_some() && !has(|it| matches!(it.role.kind, Kind::Reboot { .. }))
        {
            "--reboot-timeout needs --expect-reboot, or a step with expect_reboot".into()
        } else if self.check.is_some() && has(is_rollback) && !after_check.any(is_rollback) {
            "--check comes after the last ordinary step, so it could never cause a rollback; move the \
             step with when: failed to the end, or write the check as a step before it".into()
        } else if !has(|it| matches!(it.draft.request.action, Action::Execute(_)))
            && let Some(flag) = self.request.program.first_given()
        {
            format!("{flag} is for programs, and every step only copies files; leave it out")
        } else {
            return Ok(());
        };
        Err(Error::Usage(problem))
    }

    /// The input of the steps that have none of their own. `hosts` counts them if each has one run.
    fn input(&self, steps: usize, hosts: Option<usize>) -> Result<Input> {
        let readers = match steps {
            0 if self.stdin.is_some() => {
                return Err(Error::usage(
                    "no step would read --stdin, since each has its own input; leave it out",
                ));
            }
            0 => return Ok(Input::Empty),
            _ => hosts.map_or(Readers::Steps, Readers::Hosts),
        };
        let like_ssh = self.steps.is_none() && self.fleet.targets.name_one_host();
        // A repeat of a named job is compared with the first, input included, so the input is read
        // whole before anything starts.
        match (&self.stdin, self.job_flag()) {
            (Some(path), Some(flag)) => Input::whole(path, flag),
            (Some(path), None) => Input::open(path, readers),
            (None, _) if self.no_stdin => Ok(Input::Empty),
            (None, Some(flag)) if stdin::is_offered() && (self.detach || !stdin::is_idle()) => {
                Input::whole("-".as_ref(), flag)
            }
            (None, _) if self.detach => Ok(Input::Empty),
            (None, _) if like_ssh => Ok(Input::as_ssh_would()),
            (None, _) => Ok(Input::for_many(readers)),
        }
    }
}
