//! What one host of a fleet has to do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};

use super::connect::{Login, unless_cancelled};
use super::earlier::{EarlierJob, Purpose};
use super::sum::{succeeded, sum_up};
use super::{Chain, Event, check_detachable, health, may_go_on, skipped};
use crate::driver::AFTER_FAILURE;
use crate::request::{List, invalid};
use crate::{
    Canceller, Command, ErrorKind, Failure, Host, Identity, Job, Outcome, Report, Request, Timeout,
};

/// One command or a chain of steps, and then perhaps a health check.
#[derive(Clone, Debug)]
pub struct Work {
    /// A first step that only connects.
    login: Option<Login>,
    /// The job whose steps come first, for work that goes back to one.
    earlier: Option<(EarlierJob, Purpose)>,
    steps: Vec<Step>,
    /// The report lists each step, even if there is only one.
    itemised: bool,
    check: Option<(Command, Duration)>,
    pub(super) job: Option<Job>,
    detached: bool,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every step is a command")]
enum Step {
    Command(Command),
    Task(Task),
}

#[derive(Clone)]
struct Task(Arc<dyn Fn(TaskContext) -> BoxFuture<'static, Report> + Send + Sync>);

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Task")
    }
}

/// What a [task](Work::task) is told when its turn comes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskContext {
    /// The task should end soon once one of these has fired. Give them to its commands.
    pub cancellers: Vec<Canceller>,
}

impl Work {
    /// One command, whose report is the host's.
    pub fn command(command: Command) -> Self {
        Self {
            itemised: false,
            ..Self::steps([command])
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
            steps: steps.into_iter().map(Step::Command).collect(),
            itemised: true,
            check: None,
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

    /// One step that is no single command. `start` is called when its turn comes, and its future
    /// must not block. It leaves no receipt, so it runs again even under a job's name.
    pub fn task<F: Future<Output = Report> + Send + 'static>(
        start: impl Fn(TaskContext) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            itemised: false,
            ..Self::steps([]).then_task(start)
        }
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
    pub fn then(self, step: Command) -> Self {
        self.with_step(Step::Command(step))
    }

    /// Like [`then`](Self::then), for a [`task`](Self::task).
    pub fn then_task<F: Future<Output = Report> + Send + 'static>(
        self,
        start: impl Fn(TaskContext) -> F + Send + Sync + 'static,
    ) -> Self {
        let boxed = move |context| start(context).boxed();
        self.with_step(Step::Task(Task(Arc::new(boxed))))
    }

    fn with_step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self.itemised = true;
        self
    }

    /// Once the work has succeeded, repeats `command` until that is `ok` or `patience` has passed.
    /// It is no step of the work's job, and really runs each time.
    pub fn check(mut self, command: Command, patience: Duration) -> Self {
        self.check = Some((command, patience));
        self
    }

    /// Gives each step its place in `job`, unless it has a job of its own.
    pub fn job(mut self, job: &Job) -> Self {
        self.job = Some(job.clone());
        self
    }

    /// Has the work end here, as `running`, once the target holds all of its steps and their input.
    ///
    /// Work that needs the controller is then `not_started`: a health check, a task, and what
    /// [`check_detachable`] refuses.
    pub fn detach(mut self, detach: bool) -> Self {
        self.detached = detach;
        self
    }

    /// Makes each command a part of the job, and detaches it if the work is detached.
    fn prepare_steps(&mut self) -> Result<(), Failure> {
        // A task takes up a place too, so that receipts number the steps as the report does.
        let no_request = Request::new(List::default(), Timeout::NONE);
        let requests = self.steps.iter().map(|step| match step {
            Step::Command(command) => &command.request,
            Step::Task(_) => &no_request,
        });
        if self.detached {
            if self.check.is_some() {
                return Err(invalid(
                    "a health check needs the controller, so the work can't be detached",
                ));
            }
            check_detachable(requests.clone())?;
        }
        let mut places = (self.job.iter()).flat_map(|job| job.steps(requests.clone()));
        let places: Vec<_> = self.steps.iter().map(|_| places.next()).collect();
        for (step, place) in self.steps.iter_mut().zip(places) {
            if let Step::Command(command) = step {
                command.job = command.job.take().or(place);
                command.detached |= self.detached;
            }
        }
        Ok(())
    }

    pub(super) async fn perform(
        mut self,
        host: &str,
        index: usize,
        mut chain: Chain,
        tell: impl Fn(Event<'_>),
    ) -> Report {
        let prepared = self.prepare_steps();
        let job = self.job.as_ref().map(|job| job.name().to_owned());
        if let Err(Failure { kind, message }) = prepared {
            let failure = Failure::new(kind, format!("{host}: {message}"));
            return Report {
                job,
                ..Report::new(host, Outcome::NotStarted, Some(failure))
            };
        }
        let mut reports = Vec::new();
        let mut record = |mut report: Report| {
            report.job = report.job.or_else(|| job.clone());
            tell(Event::StepEnded {
                index,
                step: reports.len(),
                report: &report,
            });
            let goes_on = may_go_on(&report);
            reports.push(report);
            goes_on
        };
        let output = |stream, bytes: &[u8]| {
            tell(Event::Output {
                index,
                stream,
                bytes,
            });
        };
        if let Some(login) = &self.login {
            chain.last_failed = !record(connect(login, &chain.cancellers).await);
        }
        if let Some((earlier, purpose)) = &self.earlier {
            let mut succeeded = true;
            let ended = |report: Report| {
                succeeded &= report.work_succeeded();
                record(report);
            };
            earlier.revisit(*purpose, &mut chain, output, ended).await;
            chain.last_failed = !succeeded;
        }
        let mut steps = self.steps.into_iter();
        loop {
            // The commands before a task are sent ahead together.
            let task = steps.find_map(|step| match step {
                Step::Command(command) => {
                    chain.push(command, true);
                    None
                }
                Step::Task(task) => Some(task),
            });
            while let Some(report) = chain.next_report_async(output).await {
                record(report);
            }
            let Some(Task(start)) = task else { break };
            let cancellers = chain.cancellers.clone();
            chain.last_failed = !record(match chain.last_failed {
                true => skipped(host, AFTER_FAILURE),
                false => start(TaskContext { cancellers }).await,
            });
        }
        let is_alone = !self.itemised && reports.len() == 1;
        let mut report = match reports.pop_if(|_| is_alone) {
            Some(only) => only,
            None => sum_up(host, reports, usize::from(self.login.is_some())),
        };
        if let Some((earlier, _)) = &self.earlier {
            earlier.amend(&mut report);
        }
        if let Some((mut command, patience)) = self.check.filter(|_| report.work_succeeded()) {
            command.cancellers.append(&mut chain.cancellers);
            health::check(command, patience, &mut report).await;
        }
        report
    }
}

async fn connect(login: &Login, cancellers: &[Canceller]) -> Report {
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
