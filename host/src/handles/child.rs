//! A run that has been started.

use std::fmt;

use bsup::Stream;
use futures_lite::future::block_on;

use super::start::Delivery;
use super::{ChildOutput, ChildStdin, Command};
use crate::driver::{Reading, RunHandle};
use crate::report::{Error, Report};
use crate::request::{Action, Capture};
use crate::session::Urgency;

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
#[must_use = "dropping a child stops its run"]
pub struct Child {
    /// The command's input, if it was spawned and given no other.
    pub stdin: Option<ChildStdin>,
    /// Its stdout, if it was spawned.
    pub stdout: Option<ChildOutput>,
    /// Its stderr, if it was spawned.
    pub stderr: Option<ChildOutput>,
    control: Control,
    /// Whether stdout, and stderr, go into the report.
    collected: [bool; 2],
}

/// Waits for a run, signals it and stops it, from any thread. Dropping this does nothing.
#[derive(Clone)]
pub struct Control {
    pub(super) handle: RunHandle,
}

impl Child {
    pub(super) fn start(command: &Command, delivery: Delivery) -> Self {
        let mut child = Self::without_streams(command.submit(delivery));
        let (handle, sinks) = (&child.control.handle, command.sinks());
        let has_no_sink = sinks.map(|sink| sink.is_none());
        if delivery == Delivery::Collected {
            child.collected = has_no_sink;
            return child;
        }
        let is_put = matches!(command.request.action, Action::Put(_));
        let output =
            |stream: Stream| has_no_sink[stream as usize].then(|| ChildOutput::new(handle, stream));
        child.stdin = command
            .input
            .is_none()
            .then(|| ChildStdin::new(handle, is_put));
        (child.stdout, child.stderr) = (output(Stream::Stdout), output(Stream::Stderr));
        child
    }

    pub(super) fn without_streams(control: Control) -> Self {
        Self {
            stdin: None,
            stdout: None,
            stderr: None,
            control,
            collected: [false; 2],
        }
    }

    /// A handle that can be cloned for other threads.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Closes [`stdin`](Self::stdin) if it is still here, and waits for the run's end.
    ///
    /// Collected output is moved into the first report that this returns. A live stream that is still
    /// here holds nothing up meanwhile: its first 16 MiB are kept, to be read afterwards.
    pub fn wait(&mut self) -> Result<Report, Error> {
        block_on(self.wait_async())
    }

    /// [`wait`](Self::wait) as a future. Dropping only this future stops nothing.
    pub async fn wait_async(&mut self) -> Result<Report, Error> {
        self.stdin.take().into_iter().for_each(ChildStdin::close);
        let unread = [&self.stdout, &self.stderr].into_iter().flatten();
        let kept = Reading::Kept(Capture::DEFAULT_LIMIT);
        let _unpaced: Vec<_> = unread.map(|stream| stream.read_meanwhile(kept)).collect();
        self.control.handle.ended().await;
        self.try_wait().expect("the run has ended")
    }

    /// The result, if the run has ended.
    pub fn try_wait(&mut self) -> Option<Result<Report, Error>> {
        let handle = &self.control.handle;
        let mut report = handle.report()?;
        let collected =
            |stream: Stream| self.collected[stream as usize].then(|| handle.take_output(stream));
        report.stdout = collected(Stream::Stdout).unwrap_or(report.stdout);
        report.stderr = collected(Stream::Stderr).unwrap_or(report.stderr);
        Some(report.into_result())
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
        self.handle.ended().await;
        self.try_wait().expect("the run has ended")
    }

    /// The result, if the run has ended.
    pub fn try_wait(&self) -> Option<Result<Report, Error>> {
        self.handle.report().map(Report::into_result)
    }

    /// Sends a signal, by the target's number for it, to the command's own process.
    ///
    /// One sent before the command starts waits for its start.
    pub fn signal(&self, number: u8) {
        self.handle.signal(number);
    }

    /// Stops the run: SIGTERM to the whole tree, then SIGKILL after the grace. It does not wait.
    pub fn cancel(&self) {
        self.handle.cancel(Urgency::Graceful, None);
    }

    /// Stops the run with no grace, or cuts short one that has begun. It does not wait.
    pub fn kill(&self) {
        self.handle.cancel(Urgency::Now, None);
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}
