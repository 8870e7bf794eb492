//! A run that has been started.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bsup::Stream;
use futures_lite::future::block_on;

use crate::engine::Input;
use crate::engine::{Link, Lookup, Plan, Run, Urgency};
use crate::request::{Action, Context, Encoded, invalid};
use crate::{ChildOutput, ChildStdin, Command, Error, Failure, Outcome, Report};

/// Where a run's output goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Collected,
    Live,
}

/// A run in progress. Dropping it stops the whole tree, and does not block.
///
/// A stream that nobody reads holds the command up once 2 MiB are waiting, as a full pipe would.
/// It delays no deadline, no cancel and no other run. Drop a stream to discard it.
///
/// ```
/// # use std::io::{BufRead, Write};
/// # use bsup_host::{Host, Timeout};
/// let mut cat = Host::local().command("cat", Timeout::NONE).spawn();
/// let (mut ask, mut hear) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
/// let mut reply = String::new();
/// writeln!(ask, "ping")?;
/// hear.read_line(&mut reply)?;
/// assert_eq!(reply, "ping\n");
/// ask.close();
/// assert!(cat.wait()?.ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Child {
    /// The command's input, if it was spawned and given no other.
    pub stdin: Option<ChildStdin>,
    /// Its stdout, if it was spawned.
    pub stdout: Option<ChildOutput>,
    /// Its stderr, if it was spawned.
    pub stderr: Option<ChildOutput>,
    control: Control,
}

/// Waits for a run, signals it and stops it, from any thread. Dropping this does nothing.
#[derive(Clone)]
pub struct Control {
    pub(crate) run: Arc<Run>,
    /// Keeps the connection open.
    _link: Arc<Link>,
}

fn encode(command: &Command, delivery: Delivery) -> Result<Encoded, Failure> {
    if command.only_connects {
        return Ok(Encoded::default());
    }
    let collected = delivery == Delivery::Collected;
    if let Some(what) = command.misfit {
        return Err(invalid(format!(
            "this kind of command can't have {what}; leave that out"
        )));
    }
    if matches!(command.request.action, Action::Put(_)) && command.input.is_none() && collected {
        return Err(invalid(
            "a put with no input would empty the file; give it input, even if that is empty",
        ));
    }
    command.request.encode(Context {
        local: command.host.is_local(),
        collected: [collected && command.save_as.is_none(), collected],
    })
}

/// Starts a run that no drop will cancel.
pub(crate) fn submit(command: &Command, delivery: Delivery) -> Control {
    let (identity, account) = command.request.identities();
    let link = command.host.link(identity);
    let (job, lookup, refusal) = match encode(command, delivery) {
        Ok(job) => (job, Lookup::start(command, identity, account), None),
        Err(failure) => (Encoded::default(), None, Some(failure)),
    };
    // The caller may change directory before the files' turn comes.
    let anchored = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
    let plan = Plan {
        job,
        lookup,
        input: match &command.input {
            Some(Input::Path(path, first)) => Some(Input::Path(anchored(path), first.clone())),
            other => other.clone(),
        },
        save_as: command.save_as.as_ref().map(anchored),
        live: delivery == Delivery::Live,
    };
    let after = command.after.as_ref();
    let run = Run::new(
        &link,
        plan,
        after.map(|(before, gated)| (&before.run, *gated)),
    );
    if let Some(failure) = refusal {
        run.refuse(Outcome::NotStarted, failure);
    }
    for canceller in &command.cancellers {
        canceller.enrol(&run);
    }
    run.submit();
    Control { run, _link: link }
}

impl Child {
    pub(crate) fn start(command: &Command, delivery: Delivery) -> Self {
        let control = submit(command, delivery);
        let live = delivery == Delivery::Live;
        let output = |stream| live.then(|| ChildOutput::new(&control, stream));
        Self {
            stdin: (live && command.input.is_none()).then(|| {
                ChildStdin::new(&control, matches!(command.request.action, Action::Put(_)))
            }),
            stdout: output(Stream::Stdout),
            stderr: output(Stream::Stderr),
            control,
        }
    }

    /// A handle that can be cloned for other threads.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Closes [`stdin`](Self::stdin) if it is still here, and waits for the run's end.
    ///
    /// Collected output is moved into the first report that this returns.
    pub fn wait(&mut self) -> Result<Report, Error> {
        block_on(self.wait_async())
    }

    /// [`wait`](Self::wait) as a future. Dropping only this future stops nothing.
    pub async fn wait_async(&mut self) -> Result<Report, Error> {
        self.stdin.take().into_iter().for_each(ChildStdin::close);
        self.control.run.ended().await;
        self.try_wait().expect("the run has ended")
    }

    /// The result, if the run has ended.
    pub fn try_wait(&mut self) -> Option<Result<Report, Error>> {
        self.control.run.report(true).map(Report::into_result)
    }

    /// See [`Control::signal`].
    pub fn signal(&self, number: u8) {
        self.control.signal(number);
    }

    /// See [`Control::cancel`].
    pub fn cancel(&self) {
        self.control.cancel();
    }

    /// See [`Control::kill`].
    pub fn kill(&self) {
        self.control.kill();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Control {
    /// Waits for the run's end. The report has no output: that is the [`Child`]'s.
    pub fn wait(&self) -> Result<Report, Error> {
        block_on(self.wait_async())
    }

    /// [`wait`](Self::wait) as a future.
    pub async fn wait_async(&self) -> Result<Report, Error> {
        self.run.ended().await;
        self.try_wait().expect("the run has ended")
    }

    /// The result, if the run has ended.
    pub fn try_wait(&self) -> Option<Result<Report, Error>> {
        self.run.report(false).map(Report::into_result)
    }

    /// Sends a signal, by the target's number for it, to the command's own process.
    ///
    /// One sent before the command starts waits for its start.
    pub fn signal(&self, number: u8) {
        self.run.signal(number);
    }

    /// Stops the run: SIGTERM to the whole tree, then SIGKILL after the grace. It does not wait.
    pub fn cancel(&self) {
        self.run.cancel(Urgency::Graceful, None);
    }

    /// Stops the run with no grace, or cuts short one that has begun. It does not wait.
    pub fn kill(&self) {
        self.run.cancel(Urgency::Now, None);
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.run.fmt(f)
    }
}
