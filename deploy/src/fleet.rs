//! What `run`, `put`, `get`, `sync` and `push` have in common: doing some work on the chosen hosts.

use std::cell::OnceCell;

use bsup_host::fleet::{Event, Fleet, Plan, Saved, Tally, Work, check_detachable};
use bsup_host::request::Action;
use bsup_host::targets::Target;
use bsup_host::{Canceller, Host, Identity, Job, Report, Request};
use clap::Args;

use crate::console::{Console, note};
use crate::error::{Error, Result};
use crate::flags::connect::{Connector, TransportFlags, is_local};
use crate::flags::pace::PaceFlags;
use crate::flags::passwords::PasswordFlags;
use crate::flags::route;
use crate::history::{Header, HostEntry, Recorder, StepEntry};
use crate::interrupt;
use crate::request::PreparedStep;
use crate::show::confirm::Terminal;
use crate::show::stages::{self, Describe};
use crate::show::{Invocation, Presenter, ShowFlags};
use crate::targets::{TargetFlags, retry};

/// What kind of job an invocation is.
#[derive(Default)]
pub struct JobOptions<'a> {
    /// The name from `--job`. Without one, the job gets a new id.
    pub name: Option<Job>,
    pub detach: bool,
    /// The last step is the health check of `--check`, which the controller must stay to repeat.
    pub has_check: bool,
    /// Some steps leave no receipt on their host, so the job can't finish without the controller.
    pub needs_controller: bool,
    /// The other hosts that its steps run on.
    pub elsewhere: Vec<Target>,
    /// For `--dry-run`, where each host has steps of its own.
    pub describe: Option<Describe<'a>>,
}

#[derive(Args)]
pub struct FleetFlags {
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub transport: TransportFlags,
    #[command(flatten)]
    passwords: PasswordFlags,
    #[command(flatten)]
    pub show: ShowFlags,
    #[command(flatten)]
    pub pace: PaceFlags,
    /// The connector is made only once, so that no password is asked for twice.
    #[arg(skip)]
    connector: OnceCell<Connector>,
}

impl FleetFlags {
    /// The chosen hosts. Under `--retry`, those whose result nobody has seen are asked for it first.
    pub fn select(&self) -> Result<Vec<Target>> {
        self.select_for(&JobOptions::default())
    }

    pub fn select_for(&self, options: &JobOptions) -> Result<Vec<Target>> {
        self.targets
            .select_asking(&|unseen| match self.pace.dry_run {
                true => Ok(Vec::new()),
                false => self.ask(unseen, options),
            })
    }

    fn ask(&self, unseen: &[(Target, Saved)], options: &JobOptions) -> Result<Vec<Report>> {
        let targets: Vec<_> = unseen.iter().map(|(target, _)| target.clone()).collect();
        self.check_routes(&targets, &[])?;
        let plan = Plan {
            fanout: self.pace.plan(targets.len()).fanout,
            ..Plan::default()
        };
        let connector = self.connector()?;
        let host_of = |target: &Target| connector.host(target);
        let answers = retry::ask(&Fleet::new(plan), unseen, host_of, options.has_check);
        // A host that turns out to be ok is not retried, so its result is written here. Otherwise saved
        // results would go on calling it unknown.
        for mut report in answers.iter().filter(|it| it.ok()).cloned() {
            report.warning = Some("its output is left out; attach to the job for it".into());
            self.show
                .write_result(&report, &self.targets.retried_files())?;
        }
        Ok(answers)
    }

    /// The transport flags. Under `--retry`, the retried job's route fills in those that were not
    /// given.
    fn transport(&self) -> TransportFlags {
        route::follow(&self.transport, &self.targets.retried().route)
    }

    fn connector(&self) -> Result<&Connector> {
        if let Some(connector) = self.connector.get() {
            return Ok(connector);
        }
        let connector = self.transport().connector(&self.passwords.obtain()?)?;
        Ok(self.connector.get_or_init(|| connector))
    }

    /// The host that a step's `host` key names. Call it only from the `work` of
    /// [`perform`](Self::perform), by when the connector exists.
    pub fn host(&self, target: &Target) -> Host {
        self.connector
            .get()
            .expect("work is made after the connector")
            .host(target)
    }

    fn check_routes(&self, targets: &[Target], elsewhere: &[Target]) -> Result<()> {
        let is_other = |other: &&Target| !targets.iter().take(1).any(|it| it == *other);
        let all = targets.iter().chain(elsewhere.iter().filter(is_other));
        let remote = Vec::from_iter(all.filter(|it| !is_local(it)).cloned());
        let transport = self.transport();
        transport.check_used(&remote)?;
        transport.check_reaches(&remote)?;
        self.targets.check_retried_routes(targets, &transport)
    }

    /// Does `work` on each of `targets`, shows the results, and gives the exit code.
    ///
    /// `steps` are those that `work` makes its commands from, in order.
    pub fn perform(
        &self,
        targets: &[Target],
        steps: Vec<&PreparedStep>,
        work: impl Fn(&Host) -> Work,
    ) -> Result<u8> {
        self.perform_as(&JobOptions::default(), targets, steps, &work)
    }

    /// [`perform`](Self::perform), as a job that may be named or detached.
    pub fn perform_as(
        &self,
        options: &JobOptions,
        targets: &[Target],
        steps: Vec<&PreparedStep>,
        work: &dyn Fn(&Host) -> Work,
    ) -> Result<u8> {
        self.check_routes(targets, &options.elsewhere)?;
        if !steps.is_empty() {
            let uses_sudo = |step: &&PreparedStep| step.request.identity != Identity::Operator;
            let remote = options.elsewhere.iter().find(|it| !is_local(it));
            self.check_passwords(
                remote.map_or(targets, std::slice::from_ref),
                steps.iter().any(uses_sudo),
            )?;
        }
        let plan = self.pace.plan(targets.len());
        if self.pace.dry_run {
            return stages::print(plan, targets, options.describe, self.show.json).map(|()| 0);
        }
        let mut terminal = self.pace.confirm.then(Terminal::open).transpose()?;
        let connector = self.connector()?;
        self.show
            .prepare(targets, &steps, &self.targets.retried_files())?;
        let (job, canceller) = (options.name.clone().unwrap_or_default(), Canceller::new());
        let of_cleanup = Canceller::new();
        interrupt::watch_with_cleanup(&canceller, &of_cleanup)?;
        let fleet = Fleet::new(plan)
            .live(true)
            .job(&job)
            .cancel_on(&canceller)
            .abort_on(&of_cleanup);
        let invocation = Invocation {
            targets,
            steps: &steps,
            step_ids: steps.iter().filter_map(|step| step.id.clone()).collect(),
            single: self.targets.name_one_host(),
            route_of: &|target| self.targets.route_of(target, connector.flags()),
            fanout: plan.fanout.get(),
            fleet: &fleet,
            canceller: &canceller,
        };
        let mut presenter = Presenter::new(&self.show, invocation);
        let mut history = (!steps.is_empty()).then(|| self.record(&job, options, targets, &steps));
        let (mut tally, mut has_run) = (Tally::default(), false);
        let hosts = targets.iter().map(|target| connector.host(target));
        let work = |host: &Host| {
            let work = work(host).detach(options.detach);
            self.pace
                .wait_for_host
                .into_iter()
                .fold(work, Work::wait_for_host)
        };
        let mut stages = stages::of(plan, targets);
        fleet.run(hosts, work, |event| {
            if let (Event::Stage { .. }, Some(terminal)) = (&event, &mut terminal) {
                if !stages
                    .next()
                    .is_some_and(|it| terminal.confirms(&it.to_string(), &canceller))
                {
                    fleet.halt("its stage was not confirmed");
                }
            } else if let Event::Started { host, .. } = event {
                history.iter_mut().for_each(|it| it.sending(host));
            } else if let Event::Finished { report, .. } = &event {
                history.iter_mut().for_each(|it| it.ended(report));
                tally.add(report);
                has_run |= report.may_have_run();
                for input in steps.iter().filter_map(|step| step.input.as_ref()) {
                    input.release(&report.host);
                    if input.has_failed() {
                        fleet.halt("the input broke off");
                    }
                }
            }
            presenter.show(event);
        });
        history.iter_mut().for_each(Recorder::finish);
        let code = presenter.finish()?;
        if let Some(history) = history.filter(|_| tally.running + tally.unknown > 0) {
            note(&match history.is_whole() {
                true => format!("to come back: bsupctl attach {job}"),
                false => format!(
                    "the history could not be written; to come back, give bsupctl attach {job} the same \
                     targets and identity"
                ),
            });
        }
        if options.detach && has_run && !self.show.json {
            Console::stdout().write(format!("{job}\n"))?;
        }
        Ok(interrupt::exit_code(code, &canceller))
    }

    /// Refuses to detach work that needs the controller.
    pub fn check_detachable<'a>(&self, steps: impl Iterator<Item = &'a Request>) -> Result<()> {
        let outdir = self.show.outdir.as_ref().map(|_| "--outdir");
        let shows_output = self.show.gather.then_some("--gather").or(outdir);
        if let Some(flag) = self.pace.needs_results() {
            Err(Error::Usage(format!(
                "{flag} needs a controller to wait for results; leave it or --detach out"
            )))
        } else if let Some(flag) = shows_output {
            Err(Error::Usage(format!(
                "--detach fetches no output for {flag}; give that to attach"
            )))
        } else {
            check_detachable(steps).map_err(Error::usage)
        }
    }

    /// Starts the job's history, before any request leaves.
    fn record(
        &self,
        job: &Job,
        options: &JobOptions,
        targets: &[Target],
        steps: &[&PreparedStep],
    ) -> Recorder {
        let route = route::for_history(self.targets.inventory().as_deref(), &self.transport());
        let own_steps = &steps[..steps.len() - usize::from(options.has_check)];
        let header = Header {
            is_named: options.name.is_some(),
            host_count: targets.len(),
            is_single: self.targets.name_one_host(),
            steps: own_steps.iter().copied().map(StepEntry::of).collect(),
            is_get: steps
                .iter()
                .all(|it| matches!(it.request.action, Action::Get(_) | Action::Fetch(_))),
            needed_controller: options.needs_controller,
            has_check: options.has_check,
            retries: self.targets.retried().jobs.iter().cloned().collect(),
            ..Header::new(job, route)
        };
        Recorder::start(header, targets.iter().map(HostEntry::of))
    }

    /// Refuses a password that nothing would use.
    pub fn check_passwords(&self, targets: &[Target], uses_sudo: bool) -> Result<()> {
        let uses_ssh = self.transport.uses_ssh(targets);
        self.passwords.check_used(uses_sudo, uses_ssh)
    }
}
