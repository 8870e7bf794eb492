//! Writing a run's output somewhere on this machine, on a thread of its own.

use std::future::poll_fn;
use std::sync::Arc;

use bsup::Stream;
use futures_lite::future::block_on;

use super::handle::RunHandle;
use super::run::Stage;
use super::streams::Reading;
use super::tasks::{spawn_thread, then_wake};
use crate::lock::lock;
use crate::report::{ErrorKind, Failure, Outcome, Report};
use crate::session::Urgency;

/// A place for one stream of one run.
pub(crate) trait Sink: Send {
    /// From now on the run can't end without [`finish`](Self::finish), even if this sink cancels it.
    fn begin(&mut self) {}

    /// After an error, the rest of the stream is dropped.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure>;

    /// The stream has ended, however that was. This is called before anybody sees the result.
    fn finish(self: Box<Self>, ending: &mut Ending) -> Result<(), Failure>;
}

/// What a sink is told at the end, and may add to.
pub(crate) struct Ending {
    pub(crate) report: Report,
    /// Every byte that the command wrote has been given to the sink.
    pub(crate) whole: bool,
    /// For a get, the permissions of the file on the target.
    pub(crate) file_mode: Option<u32>,
}

/// Opens a sink when a run's turn has come.
pub(crate) type OpenSink = Arc<dyn Fn() -> Result<Box<dyn Sink>, Failure> + Send + Sync>;

/// Copies a stream to `sink`. The run ends only when that has finished.
///
/// `is_get` says that the output is all of the work, so that there is no point in going on without it.
pub(super) fn drain(
    handle: &RunHandle,
    stream: Stream,
    sink: Box<dyn Sink>,
    is_get: bool,
) -> Result<(), Failure> {
    let mut state = handle.run.state();
    if state.stage >= Stage::Reported {
        return Ok(());
    }
    let theirs = handle.clone();
    spawn_thread("bsup-output", move || copy(theirs, stream, sink, is_get)).map_err(|error| {
        let reason = format!("can't start a thread: {error}; raise this process's limits");
        Failure::new(ErrorKind::Start, reason)
    })?;
    state.open_sinks += 1;
    Ok(())
}

fn copy(handle: RunHandle, stream: Stream, mut sink: Box<dyn Sink>, is_get: bool) {
    sink.begin();
    let mut taken = Vec::new();
    let written = loop {
        taken.clear();
        let read = block_on(poll_fn(|context| {
            handle.poll_output(context, stream, &mut taken)
        }));
        if taken.is_empty() {
            break Ok(read.is_ok());
        }
        if let Err(failure) = guarded(|| sink.write(&taken)) {
            handle.set_reading(stream, Reading::Discarded);
            if is_get {
                handle.cancel(Urgency::Now, Some(failure.clone()));
            }
            break Err(failure);
        }
    };
    block_on(handle.run.reached(Stage::Reported));
    // The caller may exit as soon as the run ends. Unless it is then the link's last holder, the shim
    // gets no goodbye and never goes back to its broker.
    let RunHandle { run, link } = handle;
    drop(link);
    // One sink at a time amends the result, and the run's own lock is not held while it does.
    let _turn = lock(&run.amending);
    let state = run.state();
    let report = state
        .report
        .as_deref()
        .expect("it has been reported")
        .clone();
    let mut ending = Ending {
        report,
        whole: written == Ok(true),
        file_mode: state.file_mode,
    };
    drop(state);
    let finished = guarded(|| sink.finish(&mut ending));
    let mut report = ending.report;
    if let Some(failure) = written.err().or(finished.err()) {
        if is_get && (report.ok() || report.error_kind() == Some(failure.kind)) {
            (report.outcome, report.code, report.error) = (Outcome::Failed, None, None);
        }
        report.error.get_or_insert(run.name_host(failure));
    }
    then_wake(|wakeups| {
        let mut state = run.state();
        state.report = Some(Box::new(report));
        state.open_sinks -= 1;
        if state.open_sinks == 0 {
            state.advance(Stage::Ended, wakeups);
        }
    });
}

/// A sink may call the caller's code, whose panic must not leave the run without an end.
fn guarded(work: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    caught.unwrap_or_else(|_| {
        Err(Failure::new(
            ErrorKind::Output,
            "the output's writer panicked",
        ))
    })
}
