//! A command's part in a release.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};

use crate::{Canceller, Command, Report, When};

/// One step of a host's [`Work`](super::Work). A [`Command`] alone makes an ordinary one.
///
/// The command may be for any host, such as a load balancer. Give every turn a clone of one
/// [`Host`](crate::Host) for that, and they share its connection.
///
/// ```
/// # use bsup_host::fleet::{Event, Fleet, Step, Work};
/// # use bsup_host::{Host, Rollback, Timeout, When};
/// let work = |host: &Host| {
///     let command = |program| host.command(program, Timeout::NONE);
///     Work::command(Step::new(command("false")).named("deploy"))
///         .then(Step::new(command("true")).when(When::Failed))
/// };
/// Fleet::default().run([Host::local()], work, |event| {
///     if let Event::Finished { report, .. } = event {
///         assert_eq!((report.code, report.rollback), (Some(1), Some(Rollback::Ok)));
///     }
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(super) kind: Kind,
    pub(super) label: Label,
    pub(super) fresh: bool,
    pub(super) host_timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Once(Command),
    Check(Command, Patience),
    Reboot(Command, Duration),
    Task(Task),
}

/// What a step adds to its report.
#[derive(Clone, Debug, Default)]
pub(super) struct Label {
    pub(super) name: Option<String>,
    pub(super) when: Option<When>,
    /// No receipt on the job's host could give its result, so it has no place in the job.
    pub(super) is_outside_job: bool,
}

/// How long a check has to pass, and how long it must then go on passing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) soak: Duration,
}

#[derive(Clone)]
pub(super) struct Task(
    pub(super) Arc<dyn Fn(TaskContext) -> BoxFuture<'static, Report> + Send + Sync>,
);

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Task")
    }
}

/// What a [task](Step::task) is told when its turn comes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskContext {
    /// The task should end soon once one of these has fired. Give them to its commands.
    pub cancellers: Vec<Canceller>,
}

impl Step {
    fn of(kind: Kind) -> Self {
        Self {
            kind,
            label: Label::default(),
            fresh: false,
            host_timeout: None,
        }
    }

    /// A step that runs `command` once, if nothing has failed.
    pub fn new(command: Command) -> Self {
        Self::of(Kind::Once(command))
    }

    /// A step that repeats `command` until it is `ok`, for at most `timeout`. It must then be `ok`
    /// about once a second for as long as `soak`.
    ///
    /// Unless it is told not to be [fresh](Self::fresh), it runs over a new login, and passes
    /// only if a login still works then. Other steps keep the old connection, so they can undo a
    /// lock-out.
    pub fn check(command: Command, timeout: Duration, soak: Duration) -> Self {
        Self::of(Kind::Check(command, Patience { timeout, soak })).fresh(true)
    }

    /// A step whose `command` restarts its host, and so may lose its connection or be killed.
    ///
    /// It succeeds when the host answers from a new boot, within `timeout` of the command's end.
    /// If the host does not answer at all, its outcome is `unknown`.
    pub fn reboot(command: Command, timeout: Duration) -> Self {
        Self::of(Kind::Reboot(command, timeout))
    }

    /// A step that is no single command, and sees to its own logins. `start` is called when its
    /// turn comes, and its future must not block. It leaves no receipt, so it runs again even under
    /// a job's name.
    pub fn task<F: Future<Output = Report> + Send + 'static>(
        start: impl Fn(TaskContext) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::of(Kind::Task(Task(Arc::new(move |it| start(it).boxed()))))
    }

    /// Gives its report a [name](Report::name).
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.label.name = Some(name.into());
        self
    }

    /// Makes it a cleanup step. That runs even once the fleet has been
    /// [cancelled](super::Fleet::cancel_on), and never while an earlier step may still be running.
    pub fn when(mut self, when: When) -> Self {
        self.label.when = Some(when);
        self
    }

    /// Logs in anew first, as after a change of groups. Later steps use the new login.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.fresh = fresh;
        self
    }

    /// Waits this long for its host to take a login, for a machine that is still starting.
    pub fn wait_for_host(mut self, timeout: Duration) -> Self {
        self.host_timeout = Some(timeout);
        self
    }

    pub(super) fn command(&self) -> Option<&Command> {
        match &self.kind {
            Kind::Once(command) | Kind::Check(command, _) | Kind::Reboot(command, _) => {
                Some(command)
            }
            Kind::Task(_) => None,
        }
    }

    pub(super) fn command_mut(&mut self) -> Option<&mut Command> {
        match &mut self.kind {
            Kind::Once(command) | Kind::Check(command, _) | Kind::Reboot(command, _) => {
                Some(command)
            }
            Kind::Task(_) => None,
        }
    }

    /// Whether the target can decide by itself if its command follows the one before it.
    pub(super) fn can_be_sent_ahead(&self) -> bool {
        let is_ordinary = self.label.when.is_none() && !self.fresh && self.host_timeout.is_none();
        is_ordinary && matches!(self.kind, Kind::Once(_))
    }
}

impl From<Command> for Step {
    fn from(command: Command) -> Self {
        Self::new(command)
    }
}
