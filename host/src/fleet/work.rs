//! What one host of a fleet has to do.

use std::time::Duration;

use super::connect::{Login, unless_cancelled};
use super::earlier::{EarlierJob, Purpose};
use super::release::{Cancellers, Log, Release};
use super::step::{Kind, Step, TaskContext};
use super::sum::{succeeded, sum_up, with_verdict};
use super::{Chain, Event, check_detachable};
use crate::request::{JobStep, List, invalid};
use crate::{
    Canceller, Command, ErrorKind, Failure, Host, Identity, Job, Outcome, Report, Request, Timeout,
};

/// One command or a chain of steps, and then perhaps a health check.
#[derive(Clone, Debug)]
#[must_use = "work does nothing until a fleet runs it"]
pub struct Work {
    /// A first step that only connects.
    login: Option<Login>,
    /// The job whose steps come first, for work that goes back to one.
    earlier: Option<(EarlierJob, Purpose)>,
    steps: Vec<Step>,
    /// The report lists each step, even if there is only one.
    itemised: bool,
    check: Option<Box<Step>>,
    host_timeout: Option<Duration>,
    pub(super) job: Option<Job>,
    detached: bool,
}

impl Work {
    /// One command or other step, whose report is the host's.
    pub fn command(command: impl Into<Step>) -> Self {
        Self {
            steps: vec![command.into()],
            itemised: false,
            ..Self::steps([])
        }
    }

    /// Commands that each run only if the one before [succeeded](Report::work_succeeded).
    ///
    /// The host's report has theirs in [`steps`](Report::steps), and sums of their times and
    /// counts. Its outcome and output are those of the step that failed, else of the first that
    /// lost output, else of the last. If a step could not start after another had run, the outcome
    /// is [`Partial`](Outcome::Partial).
    pub fn steps(steps: impl IntoIterator<Item = Command>) -> Self {
        Self {
            login: None,
            earlier: None,
            steps: steps.into_iter().map(Step::new).collect(),
            itemised: true,
            check: None,
            host_timeout: None,
            job: None,
            detached: false,
        }
    }

    /// Only connects, which also places the shim. The report's stdout is a line about that shim.
    pub fn connect(host: &Host, identity: Identity) -> Self {
        let host = host.clone();
        Self {
            login: Some(Login { host, identity }),
            itemised: false,
            ..Self::steps([])
        }
    }

    /// One [task](Step::task), whose report is the host's.
    pub fn task<F: Future<Output = Report> + Send + 'static>(
        start: impl Fn(TaskContext) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::command(Step::task(start))
    }

    /// Follows each step of an earlier job in order, with the output that the target has kept.
    ///
    /// A canceller only lets go, and the outcome is then `running`. A host that the fleet skips was
    /// not asked, so its `skipped` says nothing of the job.
    pub fn attach(earlier: EarlierJob) -> Self {
        Self::go_back(earlier, Purpose::Attach)
    }

    /// Stops the steps of an earlier job, each with its grace, and waits. No output is fetched.
    pub fn cancel(earlier: EarlierJob) -> Self {
        Self::go_back(earlier, Purpose::Cancel)
    }

    /// Reports how an earlier job stands, without its output and without waiting for its end.
    pub fn ask(earlier: EarlierJob) -> Self {
        Self::go_back(earlier, Purpose::Ask)
    }

    fn go_back(earlier: EarlierJob, purpose: Purpose) -> Self {
        Self {
            job: Some(earlier.job.clone()),
            earlier: Some((earlier, purpose)),
            itemised: false,
            ..Self::steps([])
        }
    }

    /// Adds a step, and so makes this a list of [`steps`](Self::steps).
    pub fn then(mut self, step: impl Into<Step>) -> Self {
        self.steps.push(step.into());
        self.itemised = true;
        self
    }

    /// Like [`then`](Self::then), for a [`task`](Self::task).
    pub fn then_task<F: Future<Output = Report> + Send + 'static>(
        self,
        start: impl Fn(TaskContext) -> F + Send + Sync + 'static,
    ) -> Self {
        self.then(Step::task(start))
    }

    /// Once the work has succeeded, repeats `command` as a [check](Step::check) does, for at most
    /// `patience`. That comes before any cleanup steps at the end. It is no step of the work's job,
    /// and really runs each time.
    pub fn check(self, command: Command, patience: Duration) -> Self {
        self.check_by(Step::check(command, patience, Duration::ZERO))
    }

    /// Like [`check`](Self::check), for a check with more options.
    pub fn check_by(mut self, check: Step) -> Self {
        self.check = Some(check.into());
        self
    }

    /// [Waits for the host](Step::wait_for_host) before the first step that runs on it.
    pub fn wait_for_host(mut self, timeout: Duration) -> Self {
        self.host_timeout = Some(timeout);
        self
    }

    /// Gives each step its place in `job`, unless it has a job of its own.
    ///
    /// No receipt on the host vouches for a check, a reboot, a step on another host or a saved file,
    /// and none says whether a cleanup step was due. Under a job's name, such work is `not_started`.
    pub fn job(mut self, job: &Job) -> Self {
        self.job = Some(job.clone());
        self
    }

    /// Has the work end here, as `running`, once the target holds all of its steps and their input.
    ///
    /// Work that needs the controller is then `not_started`: that work, a task, and what
    /// [`check_detachable`] refuses.
    pub fn detach(mut self, detach: bool) -> Self {
        self.detached = detach;
        self
    }

    /// Makes each command a part of the job, and detaches it if the work is detached.
    fn prepare_steps(&mut self, host: &Host) -> Result<(), Failure> {
        let is_here = |command: &Command| command.host.name() == host.name();
        if let Some(first) = self
            .steps
            .iter_mut()
            .find(|it| it.command().is_none_or(is_here))
        {
            first.host_timeout = first.host_timeout.or(self.host_timeout);
        }
        let is_chain = self.steps.len() > 1;
        for step in &mut self.steps {
            step.label.is_outside_job = match &step.kind {
                Kind::Once(it) => !is_here(it) || is_chain && it.save_as.is_some(),
                Kind::Check(..) | Kind::Reboot(..) => true,
                Kind::Task(_) => false,
            };
        }
        let needs_controller = |it: &Step| it.label.is_outside_job || it.label.when.is_some();
        let is_named = (self.job.as_ref()).is_some_and(|job| JobStep::from(job).is_at_most_once());
        if (self.detached || is_named) && self.steps.iter().any(needs_controller) {
            return Err(invalid(
                "its steps need the controller, so the work can't be detached or named",
            ));
        } else if self.detached && self.check.is_some() {
            return Err(invalid(
                "a health check needs the controller, so the work can't be detached",
            ));
        }
        // Every step takes up a place, so that receipts number the steps as the report does.
        let no_request = Request::new(List::default(), Timeout::NONE);
        let requests =
            (self.steps.iter()).map(|it| it.command().map_or(&no_request, Command::request));
        if self.detached {
            check_detachable(requests.clone())?;
        }
        let places = self.job.as_ref().map(|job| job.steps(requests));
        let mut places = places.into_iter().flatten();
        for step in &mut self.steps {
            let place = places.next().filter(|_| !step.label.is_outside_job);
            if let Some(command) = step.command_mut() {
                command.job = command.job.take().or(place);
                command.detached |= self.detached;
            }
        }
        Ok(())
    }

    pub(super) async fn perform(
        mut self,
        host: &Host,
        index: usize,
        live: bool,
        cancellers: &Cancellers,
        tell: &impl Fn(Event<'_>),
    ) -> Report {
        let (name, job) = (
            host.name(),
            self.job.as_ref().map(|job| job.name().to_owned()),
        );
        if let Err(Failure { kind, message }) = self.prepare_steps(host) {
            let failure = Failure::new(kind, format!("{name}: {message}"));
            return Report {
                job,
                ..Report::new(name, Outcome::NotStarted, Some(failure))
            };
        }
        let mut log = Log {
            host,
            index,
            job,
            tell,
            reports: Vec::new(),
        };
        let mut chain = Chain::new().live(live);
        chain.cancellers.clone_from(&cancellers.of_work);
        // Rare kinds of work are boxed, since every host's future is as large as its largest part.
        if let Some(login) = &self.login {
            log.record(Box::pin(connect(login, self.host_timeout, &chain.cancellers)).await);
        }
        if let Some((earlier, purpose)) = &self.earlier {
            let output = log.output();
            let record = |report| log.record(report);
            Box::pin(earlier.revisit(*purpose, &mut chain, output, record)).await;
        }
        let (mut reports, check) = Release::new(log, chain, cancellers)
            .run(self.steps, self.check)
            .await;
        let is_alone = !self.itemised && reports.len() == 1;
        let mut report = match reports.pop_if(|_| is_alone) {
            Some(only) => with_verdict(only, check),
            None => Report {
                // The deciding step may have run elsewhere.
                destination: Some(host.settings().launcher.destination()),
                ..sum_up(name, reports, usize::from(self.login.is_some()), check)
            },
        };
        if let Some((earlier, _)) = &self.earlier {
            earlier.amend(&mut report);
        }
        report
    }
}

async fn connect(login: &Login, timeout: Option<Duration>, cancellers: &[Canceller]) -> Report {
    if let Some(timeout) = timeout
        && let Some(obstacle) = login.wait(timeout, cancellers).await
    {
        return obstacle;
    }
    let host = login.host.name();
    match unless_cancelled(cancellers, login.open()).await {
        Some(Ok(shim)) => Report {
            stdout: format!("{shim}\n").into(),
            ..succeeded(host)
        },
        Some(Err(error)) => error.into_report(),
        None => {
            let message = format!("{host}: cancelled while it was connecting");
            let failure = Failure::new(ErrorKind::Cancelled, message);
            Report::new(host, Outcome::Cancelled, Some(failure))
        }
    }
}
