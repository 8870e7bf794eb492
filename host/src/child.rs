//! A run that has been started.

use std::fmt;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use bsup::{Field, Stream};
use futures_lite::future::block_on;

use crate::engine::{Edition, Link, Lookup, Plan, Run, Sink, Source, Urgency};
use crate::job::{Input, Task};
use crate::{ChildOutput, ChildStdin, Command, Error, ErrorKind, Failure, Outcome, Report, lock};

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

type Reader = Box<dyn Read + Send>;

/// Starts a run that no drop will cancel.
pub(crate) fn submit(command: &Command, delivery: Delivery) -> Control {
    let (identity, account) = command.spec.identities();
    let link = command.host.link(identity);
    let mut plan = Plan::default();
    let prepared = prepare(command, delivery, &mut plan);
    if prepared.is_ok() {
        plan.lookup = Lookup::start(command, identity, account);
    }
    let after = command.after.as_ref();
    let run = Run::new(
        &link,
        plan,
        after.map(|(before, gated)| (&before.run, *gated)),
    );
    let control = Control { run, _link: link };
    match prepared {
        Err(failure) => control.run.refuse(Outcome::NotStarted, failure),
        Ok(Some(reader)) => feed(reader, &control),
        Ok(None) => {}
    }
    if let Some(canceller) = &command.canceller {
        canceller.enrol(&control.run);
    }
    control.run.submit();
    control
}

impl Child {
    pub(crate) fn start(command: &Command, delivery: Delivery) -> Self {
        let control = submit(command, delivery);
        let live = delivery == Delivery::Live;
        let output = |stream| live.then(|| ChildOutput::new(&control, stream));
        Self {
            stdin: (live && command.spec.input.is_none()).then(|| ChildStdin::new(&control)),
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
        self.control.ended().await;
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
        self.ended().await;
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

    async fn ended(&self) {
        poll_fn(|context| self.run.poll_end(context)).await;
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.run.fmt(f)
    }
}

/// Fills in the plan. Returns a reader that needs a thread, if the input is one.
fn prepare(
    command: &Command,
    delivery: Delivery,
    plan: &mut Plan,
) -> Result<Option<Reader>, Failure> {
    let invalid = |reason: String| Failure::new(ErrorKind::InvalidRequest, reason);
    let local = command.host.settings().launcher.is_local();
    plan.job = command.spec.job(local, delivery).map_err(invalid)?;
    plan.live = delivery == Delivery::Live;
    plan.sink = command
        .spec
        .save_as
        .as_deref()
        .map(Sink::create)
        .transpose()?;
    let mut reader = None;
    plan.source = match &command.spec.input {
        None if plan.live => Source::Piped,
        None => Source::default(),
        Some(Input::Bytes(bytes)) => Source::Bytes(Arc::clone(bytes)),
        Some(Input::Shim) => Source::Shim,
        Some(Input::Reader(shared)) => {
            let used = "the input is a reader that an earlier run used; give this run its own";
            reader = Some(lock(shared).take().ok_or_else(|| invalid(used.into()))?);
            Source::Piped
        }
        Some(Input::Path(path, first)) => {
            let unreadable = |error| {
                let reason =
                    format!("can't read {path:?}: {error}; check the path and its permissions");
                Failure::new(ErrorKind::Input, reason)
            };
            let file = File::open(path).map_err(unreadable)?;
            match file.metadata().map_err(unreadable)? {
                status if status.is_file() => {
                    let now = Edition::of(&status);
                    let first = first
                        .as_ref()
                        .map_or(now, |first| *first.get_or_init(|| now));
                    let changed =
                        |error| Failure::new(ErrorKind::Input, format!("{path:?}: {error}"));
                    first.check(now, plan.job.task).map_err(changed)?;
                    if plan.job.task == Task::Put {
                        let mode = (status.mode() & 0o777).to_string();
                        plan.job
                            .push(Field::SourceMode, &[mode.as_ref()])
                            .map_err(invalid)?;
                    }
                    Source::File(file, now)
                }
                status if status.is_dir() => {
                    return Err(unreadable(io::ErrorKind::IsADirectory.into()));
                }
                // A read of a pipe or a device may block.
                _ => {
                    reader = Some(Box::new(file));
                    Source::Piped
                }
            }
        }
    };
    Ok(reader)
}

fn feed(mut reader: Reader, control: &Control) {
    let run = Arc::clone(&control.run);
    let copy = move || {
        let mut buffer = vec![0; 256 * 1024];
        loop {
            let mut bytes = match reader.read(&mut buffer) {
                Ok(0) => return run.end_input(),
                Ok(count) => &buffer[..count],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return run.fail_input(&error),
            };
            while !bytes.is_empty() {
                match block_on(poll_fn(|context| run.poll_write(context, bytes))) {
                    Ok(count) => bytes = &bytes[count..],
                    Err(_) => return,
                }
            }
        }
    };
    if let Err(error) = std::thread::Builder::new()
        .name("bsup-input".into())
        .spawn(copy)
    {
        control.run.fail_input(&error);
    }
}
