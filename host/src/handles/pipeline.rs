//! Feeding one run's stdout to another, on any hosts.

use std::io;
use std::time::Duration;

use futures_lite::future::{block_on, or, yield_now};
use futures_lite::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use futures_util::future::join_all;

use super::start::Delivery;
use super::{Child, ChildOutput, ChildStdin, Command, Control};
use crate::report::{Error, ErrorKind, Outcome, Report};
use crate::request::invalid;
use crate::wait::sleep;

/// A writer whose reader has succeeded may be about to end by itself, and its own result is worth
/// more than a cancel's. It gets this long, and may write as much as a pipe would hold.
const LAST_MOMENT: Duration = Duration::from_secs(1);
const LAST_BYTES: u64 = 64 * 1024;

/// Commands that run at once, each reading the stdout of the one before it. See [`Command::pipe`].
///
/// The bytes pass through this process, at the reader's pace. A reader sees the end of its input
/// only after its writer has succeeded, and is otherwise cancelled: a put keeps the old file.
///
/// A writer is stopped within a second of its reader's end. That is no failure if the reader
/// succeeded, as `head` does, and the report then has a [`warning`](Report::warning).
///
/// ```
/// # use bsup_host::{Host, Timeout};
/// let (here, there) = (Host::local(), Host::local());
/// let mut count = there.command("wc", Timeout::NONE);
/// count.arg("-l");
/// assert_eq!(here.command("seq", Timeout::NONE).arg("5").pipe(&count).read()?, "5\n");
/// assert!(here.command("false", Timeout::NONE).pipe(&count).read().is_err());
/// # Ok::<(), bsup_host::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline(Vec<Command>);

impl Command {
    /// A pipeline in which `reader`, on any host, gets this command's stdout as its input.
    pub fn pipe(&self, reader: &Self) -> Pipeline {
        Pipeline(vec![self.clone()]).pipe(reader)
    }
}

impl Pipeline {
    /// Adds a command, which reads the stdout of the last.
    pub fn pipe(mut self, reader: &Command) -> Self {
        self.0.push(reader.clone());
        self
    }

    /// Runs every command to its end, and returns as [`Command::run`] does.
    ///
    /// The result is that of the first command that failed, or else of the last. Its
    /// [`steps`](Report::steps) hold every command's report, without stdout.
    pub fn run(&self) -> Result<Report, Error> {
        block_on(self.run_async())
    }

    /// [`run`](Self::run) as a future. Dropping it stops every command.
    pub fn run_async(&self) -> impl Future<Output = Result<Report, Error>> + Send + use<> {
        let pipeline = self.clone();
        async move {
            pipeline.check()?;
            let mut children = pipeline.start();
            let joints = (1..children.len()).map(|index| {
                let [writer, reader] = &mut children[index - 1..=index] else {
                    unreachable!("the range has two")
                };
                Joint::new(writer, reader).carry()
            });
            let stopped = join_all(joints.collect::<Vec<_>>()).await;
            let results = join_all(children.iter_mut().map(Child::wait_async)).await;
            let reports = results
                .into_iter()
                .map(|result| result.unwrap_or_else(Error::into_report));
            overall(reports.collect(), &stopped).into_result()
        }
    }

    /// Runs the pipeline, and returns the last command's stdout as [`Command::read`] does.
    pub fn read(&self) -> Result<String, Error> {
        block_on(self.read_async())
    }

    /// [`read`](Self::read) as a future.
    pub fn read_async(&self) -> impl Future<Output = Result<String, Error>> + Send + use<> {
        let last = self.0.last().expect("a pipeline has two commands or more");
        let (readable, run) = (last.check_stdout_is_free(), self.run_async());
        async move {
            readable?;
            run.await?.into_text()
        }
    }

    fn delivery(&self, index: usize) -> Delivery {
        Delivery {
            live_input: index > 0,
            live_output: [index + 1 < self.0.len(), false],
        }
    }

    /// Finds a command that can't take its place, before any other has started.
    fn check(&self) -> Result<(), Error> {
        for (index, command) in self.0.iter().enumerate() {
            let delivery = self.delivery(index);
            if delivery.live_output[0] {
                command.check_stdout_is_free()?;
            }
            let checked = if delivery.live_input && command.input.is_some() {
                Err(invalid("it reads a pipe, so it can't have other input"))
            } else if delivery.live_input && !command.takes_input() {
                Err(invalid("only a program or a put can read a pipe"))
            } else {
                command.check(delivery).and(command.request.check())
            };
            checked.map_err(|failure| command.refusal(failure))?;
        }
        Ok(())
    }

    fn start(&self) -> Vec<Child> {
        let start = |(index, command)| Child::start(command, self.delivery(index));
        self.0.iter().enumerate().map(start).collect()
    }
}

/// The meeting of two neighbours.
struct Joint {
    writer: Control,
    reader: Control,
    output: ChildOutput,
    input: ChildStdin,
}

impl Joint {
    fn new(writer: &mut Child, reader: &mut Child) -> Self {
        let mut input = reader.stdin.take().expect("it was started with a pipe");
        input.must_be_closed = true;
        Self {
            output: writer.stdout.take().expect("it was started with a pipe"),
            input,
            writer: writer.control().clone(),
            reader: reader.control().clone(),
        }
    }

    /// Copies until either side has ended. Returns whether the reader went first.
    async fn carry(mut self) -> bool {
        let reader = self.reader.clone();
        let reader_gone = async {
            reader.handle.ended().await;
            None
        };
        match or(reader_gone, async { Some(self.copy().await) }).await {
            Some(Ok(())) => self.input.close(),
            Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
                self.reader.handle.fail_input(&error);
            }
            _ => {
                self.stop_writer().await;
                return true;
            }
        }
        false
    }

    /// Succeeds only if the writer did, and all of its output has been passed on.
    async fn copy(&mut self) -> io::Result<()> {
        while let bytes @ [_, ..] = self.output.fill_buf().await? {
            let count = self.input.write(bytes).await?;
            self.output.consume(count);
            // Two fast ends would otherwise keep the runtime's thread to themselves.
            yield_now().await;
        }
        match succeeded(&self.writer).await {
            true => Ok(()),
            false => Err(io::Error::other("the command that wrote it failed")),
        }
    }

    async fn stop_writer(self) {
        if succeeded(&self.reader).await {
            let rest = self.output.take(LAST_BYTES);
            // An error only says how the writer ended, and so does its report.
            let drained =
                async { _ = futures_lite::io::copy(rest, futures_lite::io::sink()).await };
            or(drained, sleep(LAST_MOMENT)).await;
        }
        self.writer.cancel();
    }
}

async fn succeeded(run: &Control) -> bool {
    let result = run.wait_async().await;
    result.is_ok_and(|report| report.work_succeeded())
}

/// The pipeline's result. `stopped` says of each writer whether its reader ended first.
fn overall(mut steps: Vec<Report>, stopped: &[bool]) -> Report {
    let was_stopped = |index: usize| {
        stopped.get(index) == Some(&true) && steps[index].error_kind() == Some(ErrorKind::Cancelled)
    };
    let mut failures = (0..steps.len()).filter(|&index| !steps[index].ok());
    let blamed = (failures.clone().find(|&index| !was_stopped(index)))
        .or(failures.clone().find(|&index| !steps[index].may_have_run()));
    let cut_short = failures.next().filter(|_| blamed.is_none());

    let chosen = blamed.unwrap_or(steps.len() - 1);
    let stdout = std::mem::take(&mut steps[chosen].stdout);
    steps.iter_mut().for_each(|step| step.stdout = Vec::new());
    let mut report = steps[chosen].clone();
    if let Some(writer) = cut_short.map(|index| steps[index].title()) {
        report.warning = Some(format!(
            "{writer} was stopped, because its reader had ended"
        ));
    }
    if !report.may_have_run() && steps.iter().any(Report::may_have_run) {
        report.outcome = Outcome::Partial;
    }
    (report.stdout, report.steps) = (stdout, steps);
    report
}
