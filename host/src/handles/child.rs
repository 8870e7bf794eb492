//! A run that has been started.

use std::fmt;
use std::sync::Arc;

use bsup::Stream;
use futures_lite::future::block_on;

use super::start::Delivery;
use super::{ChildOutput, ChildStdin, Command};
use crate::driver::RunHandle;
use crate::report::{Error, ErrorKind, Failure, Remedy, Report, Signal};
use crate::request::{Action, Capture};
use crate::session::Urgency;

/// A run in progress. Dropping it stops the whole tree, and does not block.
///
/// A stream that nobody reads holds the command up once 2 MiB are waiting, as a full pipe would.
/// On a long link, one whose reader has been quick may get up to 16 MiB ahead.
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
    pub(super) subject: Option<Arc<str>>,
}

/// How much of a live stream is kept while the caller waits. A policy that the caller chose is
/// applied on the target.
fn most_kept(command: &Command, stream: Stream) -> u64 {
    let chosen = match (&command.request.action, stream) {
        (Action::Execute(program), Stream::Stdout) => program.stdout,
        (Action::Execute(program), Stream::Stderr) => program.stderr,
        (Action::Get(get), Stream::Stdout) => get.capture,
        _ => None,
    };
    chosen.map_or(Capture::DEFAULT_LIMIT, |_| u64::MAX)
}

impl Child {
    pub(super) fn start(command: &Command, delivery: Delivery) -> Self {
        let mut child = Self::without_streams(command.submit(delivery));
        let handle = &child.control.handle;
        let has_no_sink = command.has_sinks().map(|has_sink| !has_sink);
        child.collected = [0, 1].map(|index| has_no_sink[index] && !delivery.live_output[index]);
        [child.stdout, child.stderr] = [Stream::Stdout, Stream::Stderr].map(|stream| {
            let is_live = has_no_sink[stream as usize] && delivery.live_output[stream as usize];
            is_live.then(|| ChildOutput::new(handle, stream, most_kept(command, stream)))
        });
        let is_put = matches!(command.request.action, Action::Put(_));
        let has_pipe = delivery.live_input && command.input.is_none() && !command.copies_a_tree();
        child.stdin = has_pipe.then(|| ChildStdin::new(handle, is_put));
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
    /// here holds nothing up meanwhile: it is kept, as far as it would be collected, to be read afterwards.
    /// To have it in the report, and so in an error, use [`wait_with_output`](Self::wait_with_output).
    pub fn wait(&mut self) -> Result<Report, Error> {
        block_on(self.wait_async())
    }

    /// [`wait`](Self::wait) as a future. Dropping only this future stops nothing.
    pub async fn wait_async(&mut self) -> Result<Report, Error> {
        self.stdin.take().into_iter().for_each(ChildStdin::close);
        let unread = [&self.stdout, &self.stderr].into_iter().flatten();
        let _unpaced: Vec<_> = unread.map(ChildOutput::keep_meanwhile).collect();
        self.control.handle.ended().await;
        self.try_wait().expect("the run has ended")
    }

    /// As [`wait`](Self::wait), with the unread part of each live stream that is still here
    /// collected into the report.
    ///
    /// ```
    /// # use std::io::Write;
    /// # use bsup_host::{Host, Timeout};
    /// let mut sort = Host::local().command("sort", Timeout::NONE).spawn();
    /// sort.stdin.as_mut().unwrap().write_all(b"b\na\n")?;
    /// assert_eq!(sort.wait_with_output()?.success()?.stdout, b"a\nb\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn wait_with_output(self) -> Result<Report, Error> {
        block_on(self.wait_with_output_async())
    }

    /// [`wait_with_output`](Self::wait_with_output) as a future. Dropping it stops the whole tree.
    pub async fn wait_with_output_async(mut self) -> Result<Report, Error> {
        let mut report = self.wait_async().await.unwrap_or_else(Error::into_report);
        let mut was_cut = false;
        for (stream, bytes, dropped) in [
            (
                self.stdout.take(),
                &mut report.stdout,
                report.stdout_dropped,
            ),
            (
                self.stderr.take(),
                &mut report.stderr,
                report.stderr_dropped,
            ),
        ] {
            if let Some(mut stream) = stream {
                *bytes = stream.take_rest();
                was_cut |= dropped > 0 && bytes.len() as u64 >= stream.most_kept;
            }
        }
        if was_cut && report.ok() {
            let message = format!(
                "{}: the command succeeded, and its output past 16 MiB a stream was dropped; read \
                 it as it comes, or {}",
                report.host,
                Remedy::OutputPolicy
            );
            report.error = Some(Failure::new(ErrorKind::Output, message));
        }
        report.into_result()
    }

    /// The result, if the run has ended.
    pub fn try_wait(&mut self) -> Option<Result<Report, Error>> {
        let handle = &self.control.handle;
        let mut report = self.control.report()?;
        let collected =
            |stream: Stream| self.collected[stream as usize].then(|| handle.take_output(stream));
        report.stdout = collected(Stream::Stdout).unwrap_or(report.stdout);
        report.stderr = collected(Stream::Stderr).unwrap_or(report.stderr);
        Some(report.into_result())
    }

    /// See [`Control::signal`].
    pub fn signal(&self, signal: impl Into<Signal>) {
        self.control.signal(signal);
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
    /// Waits for the run's end. The collected output is not in the report: that is the [`Child`]'s.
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
        self.report().map(Report::into_result)
    }

    fn report(&self) -> Option<Report> {
        let mut report = self.handle.report()?;
        report.subject = self.subject.as_deref().map(String::from);
        Some(report)
    }

    /// Sends a [`Signal`], or Linux's number for one, to the command's own process.
    ///
    /// One sent before the command starts waits for its start.
    pub fn signal(&self, signal: impl Into<Signal>) {
        self.handle.signal(signal.into().number());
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
