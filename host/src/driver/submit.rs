//! All that comes before a run's request: its turn in a chain, any look-up, and its files.

use std::sync::Arc;
use std::time::Instant;

use bsup::{Action, Stream};
use futures_lite::future::or;

use super::handle::RunHandle;
use super::link::{Link, SendAheadPermit};
use super::lookup::Lookup;
use super::queue::{QueuedRun, obstacle};
use super::run::{Origin, Run, Stage};
use super::sink::{self, OpenSink};
use super::source::Input;
use super::streams::Reading;
use super::tasks::{run_inline, spawn_thread, then_wake};
use crate::report::{ErrorKind, Failure, Outcome};
use crate::request::Encoded;
use crate::session::Urgency;

/// A run, as its caller has described it.
pub(crate) struct Submission {
    /// With no request, the run only connects.
    pub(crate) request: Option<Encoded>,
    pub(crate) input: Input,
    pub(crate) sinks: [Option<OpenSink>; 2],
    pub(crate) after: Option<Predecessor>,
    pub(crate) lookup: Option<Lookup>,
}

/// The run before another in a chain.
#[derive(Clone)]
pub(crate) struct Predecessor {
    pub(crate) handle: RunHandle,
    pub(crate) must_succeed: bool,
}

/// Why a run ends before its request has left.
type Refusal = (Outcome, Failure);

impl RunHandle {
    /// A run that can be cancelled already, and does nothing until it is submitted.
    pub(crate) fn new(
        link: Arc<Link>,
        origin: Origin,
        goes_on: bool,
        reading: [Reading; 2],
    ) -> Self {
        Self {
            run: Arc::new(Run::new(origin, goes_on, reading)),
            link,
        }
    }

    /// Ends a run that can't be submitted.
    pub(crate) fn refuse(&self, failure: Failure) {
        then_wake(|wakeups| self.run.end_unsent(Outcome::NotStarted, failure, wakeups));
    }

    /// Starts the run as soon as it can. Unless it has to wait for another, its files are open by
    /// the time that this returns.
    pub(crate) fn submit(&self, submission: Submission) {
        let handle = self.clone();
        run_inline(async move {
            let cancelled = async {
                handle.run.reached(Stage::Reported).await;
                Ok(())
            };
            if let Err((outcome, failure)) = or(cancelled, prepare(&handle, submission)).await {
                then_wake(|wakeups| handle.run.end_unsent(outcome, failure, wakeups));
            }
        });
    }
}

async fn prepare(handle: &RunHandle, mut submission: Submission) -> Result<(), Refusal> {
    // An earlier step may yet write a file that this one reads, or make the account that it names.
    let uses_files =
        matches!(submission.input, Input::Path(..)) || submission.sinks.iter().any(Option::is_some);
    let may_go_ahead = !uses_files && submission.lookup.is_none();
    let waits = submission.after.is_some() || submission.lookup.is_some();
    let permit = match &submission.after {
        Some(before) => take_turn(handle, before, may_go_ahead).await?,
        None => None,
    };
    if let Some((lookup, request)) = submission.lookup.take().zip(submission.request.as_mut()) {
        let found = ask(handle, &lookup).await;
        lookup.complete(request, found)?;
    }
    let before = submission
        .after
        .as_ref()
        .map(|before| Arc::clone(&before.handle.run));
    if waits && uses_files {
        // This may be a connection's thread, which no disk may hold up.
        let handle = handle.clone();
        let open =
            move || open_and_queue(&handle, submission).unwrap_or_else(|it| handle.refuse(it));
        return spawn_thread("bsup-open", open).map_err(|error| {
            not_started(Failure::new(
                ErrorKind::Start,
                format!("can't start a thread: {error}"),
            ))
        });
    }
    open_and_queue(handle, submission).map_err(not_started)?;
    if let Some((before, _permit)) = before.zip(permit) {
        before.reached(Stage::Reported).await;
    }
    Ok(())
}

fn not_started(failure: Failure) -> Refusal {
    (Outcome::NotStarted, failure)
}

/// Waits until the run may be queued. With a permit, that is to wait on the target for its turn.
async fn take_turn(
    handle: &RunHandle,
    before: &Predecessor,
    may_go_ahead: bool,
) -> Result<Option<SendAheadPermit>, Refusal> {
    let (earlier, same_link) = (
        &before.handle.run,
        Arc::ptr_eq(&before.handle.link, &handle.link),
    );
    earlier.reached(Stage::Queued).await;
    // Only this end knows whether a sink has taken all of the output.
    let judged_there = same_link && earlier.state().open_sinks == 0;
    if may_go_ahead
        && judged_there
        && earlier.state().stage < Stage::Reported
        && let Some(permit) = handle.link.permit_sending_ahead()
    {
        return Ok(Some(permit));
    }
    earlier.reached(Stage::Ended).await;
    // A step behind one that is detached can still wait for it on the target.
    let detached = earlier
        .state()
        .report
        .as_ref()
        .is_some_and(|it| it.outcome == Outcome::Running);
    match obstacle(earlier, before.must_succeed) {
        Some(failure) if !(detached && same_link) => Err((Outcome::Skipped, failure)),
        _ => Ok(None),
    }
}

/// Runs a look-up on the same connection, and gives its result with its output.
async fn ask(handle: &RunHandle, lookup: &Lookup) -> crate::report::Report {
    /// Stops the look-up if the run that needs it is cancelled.
    struct Asking(RunHandle);
    impl Drop for Asking {
        fn drop(&mut self) {
            self.0.cancel(Urgency::Now, None);
        }
    }
    let origin = Origin {
        job: None,
        ..handle.run.origin.clone()
    };
    let reading = [Reading::Kept(u64::MAX); 2];
    let asking = Asking(RunHandle::new(
        Arc::clone(&handle.link),
        origin,
        false,
        reading,
    ));
    let submission = |request| Submission {
        request: Some(request),
        input: Input::Bytes(Default::default()),
        sinks: [None, None],
        after: None,
        lookup: None,
    };
    let queued = lookup
        .request(handle.link.settings())
        .and_then(|it| open_and_queue(&asking.0, submission(it)));
    queued.unwrap_or_else(|failure| asking.0.refuse(failure));
    asking.0.run.reached(Stage::Ended).await;
    let mut report = *asking.0.run.state().report.clone().expect("it has ended");
    [report.stdout, report.stderr] =
        [Stream::Stdout, Stream::Stderr].map(|it| asking.0.take_output(it));
    report
}

fn open_and_queue(handle: &RunHandle, submission: Submission) -> Result<(), Failure> {
    let Submission {
        mut request,
        input,
        sinks,
        after,
        ..
    } = submission;
    let sends_shim = matches!(input, Input::Shim);
    let mut input = input.open()?;
    if let Some(fields) = request.as_mut().map(|request| &mut request.fields) {
        fields.after_success = after.as_ref().is_some_and(|before| before.must_succeed);
        fields.source_mode = input.mode.filter(|_| fields.action == Action::Put);
        if let Some(digest) = &mut fields.digest {
            let mut hash = hmac_sha256::Hash::new();
            hash.update(*digest);
            let unreadable =
                |error| Failure::new(ErrorKind::Input, format!("can't read the input: {error}"));
            input.hash(&mut hash).map_err(unreadable)?;
            *digest = crate::request::shortened(hash);
        }
        for (&stream, open) in Stream::ALL.iter().zip(sinks) {
            if let Some(open) = open {
                sink::drain(handle, stream, open()?, fields.action == Action::Get)?;
            }
        }
    }
    input.feed(handle);
    handle.link.enqueue(QueuedRun {
        run: Arc::clone(&handle.run),
        request,
        sends_shim,
        before: after.map(|before| before.handle.run),
        queued_at: Instant::now(),
    });
    Ok(())
}
