//! All that comes before a run's request: its turn in a chain, any look-up, and its files.

use std::ffi::OsStr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bsup::{Action, Field, Stream};
use futures_lite::future::{block_on, or};

use super::handle::RunHandle;
use super::link::{Link, SendAheadPermit};
use super::lookup::{Lookup, never_asked};
use super::queue::{QueuedRun, obstacle};
use super::run::{Origin, Run, Stage};
use super::sink::{self, OpenSink};
use super::source::{InputSource, LargeContent, OpenInput};
use super::streams::Reading;
use super::tasks::{run_inline, spawn_thread, then_wake};
use crate::report::{ErrorKind, Failure, Outcome, Report};
use crate::request::Encoded;
use crate::session::Urgency;

/// A run, as its caller has described it.
pub(crate) struct Submission {
    /// With no request, the run only connects.
    pub(crate) request: Option<Encoded>,
    pub(crate) input: InputSource,
    pub(crate) sinks: [Option<OpenSink>; 2],
    pub(crate) after: Option<Predecessor>,
    pub(crate) lookup: Option<Lookup>,
    /// For a put: asks first whether large content need be sent.
    pub(crate) probe: Option<Probe>,
}

/// The run before another in a chain.
#[derive(Clone)]
pub(crate) struct Predecessor {
    pub(crate) handle: RunHandle,
    pub(crate) must_succeed: bool,
}

/// Given a put's path and content, makes the question for a run of its own to ask.
pub(crate) type Probe =
    Box<dyn FnOnce(&OsStr, LargeContent, &RunHandle) -> Result<Question, Failure> + Send>;

/// Whether the file of a put has its content already.
pub(crate) struct Question {
    pub(crate) request: Encoded,
    /// It takes the run's stdout, and writes its stdin.
    pub(crate) sink: OpenSink,
    /// The file's version, once the answer is yes.
    pub(crate) kept_version: Arc<OnceLock<u64>>,
}

/// The most that is kept of what a look-up prints.
const MAX_ANSWER: u64 = 1 << 20;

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

    /// Gives it its place in a chain, which it keeps even if it is refused or cancelled.
    pub(crate) fn place_after(&self, before: &Self) {
        self.run.state().ahead = Some(Arc::clone(&before.run));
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
            let prepared = prepare(&handle, submission);
            handle.unless_cancelled(prepared).await;
        });
    }

    /// Does `work`, unless the run ends first, and ends the run if that fails.
    async fn unless_cancelled(&self, work: impl Future<Output = Result<(), Refusal>>) {
        let cancelled = async {
            self.run.reached(Stage::Reported).await;
            Ok(())
        };
        if let Err((outcome, failure)) = or(cancelled, work).await {
            then_wake(|wakeups| self.run.end_unsent(outcome, failure, wakeups));
        }
    }
}

async fn prepare(handle: &RunHandle, mut submission: Submission) -> Result<(), Refusal> {
    // An earlier step may yet write a file that this one reads, or make the account that it names.
    let uses_files = matches!(submission.input, InputSource::Path(..))
        || submission.sinks.iter().any(Option::is_some)
        || submission.probe.is_some() && submission.input.is_large_in_memory();
    let may_go_ahead = !uses_files && submission.lookup.is_none();
    let waits = submission.after.is_some() || submission.lookup.is_some();
    let permit = match &submission.after {
        Some(before) => take_turn(handle, before, may_go_ahead).await?,
        None => None,
    };
    if let Some((lookup, request)) = submission.lookup.take().zip(submission.request.as_mut()) {
        let settings = handle.link.settings();
        let found = ask(handle, |_| Ok((lookup.request(settings)?, None))).await;
        lookup.complete(request, found)?;
    }
    let before = submission
        .after
        .as_ref()
        .map(|before| Arc::clone(&before.handle.run));
    if waits && uses_files {
        // This may be a connection's thread, which no disk may hold up.
        let handle = handle.clone();
        let open = move || {
            open_and_queue(&handle, submission).unwrap_or_else(|it| handle.refuse(it));
        };
        return on_a_thread(open).map_err(not_started);
    }
    open_and_queue(handle, submission).map_err(not_started)?;
    if let Some((before, _permit)) = before.zip(permit) {
        before.reached(Stage::Reported).await;
    }
    Ok(())
}

fn on_a_thread(work: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    spawn_thread("bsup-open", work)
        .map_err(|error| Failure::new(ErrorKind::Start, format!("can't start a thread: {error}")))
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
    // The target can judge the earlier run only if it has no sink, since only this end knows
    // whether a sink took all of the output.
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
    if let Some(failure) = obstacle(earlier, before.must_succeed)
        && !(detached && same_link)
    {
        return Err((Outcome::Skipped, failure));
    }
    let mut ended = Arc::clone(earlier);
    while let Some(ahead) = ended.still_ahead() {
        ahead.reached(Stage::Ended).await;
        ended = ahead;
    }
    Ok(None)
}

/// Runs a look-up on the same connection, and gives its result with its output. `question` makes its
/// request, and any sink that is to converse with it.
async fn ask(
    handle: &RunHandle,
    question: impl FnOnce(&RunHandle) -> Result<(Encoded, Option<OpenSink>), Failure>,
) -> Report {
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
    let reading = [Reading::Kept(MAX_ANSWER); 2];
    let asking = Asking(RunHandle::new(
        Arc::clone(&handle.link),
        origin,
        false,
        reading,
    ));
    let submission = |(request, sink): (_, Option<_>)| Submission {
        request: Some(request),
        input: match sink {
            Some(_) => InputSource::Written,
            None => InputSource::Bytes(Default::default()),
        },
        sinks: [sink, None],
        after: None,
        lookup: None,
        probe: None,
    };
    let queued = question(&asking.0).and_then(|it| open_and_queue(&asking.0, submission(it)));
    queued.unwrap_or_else(|failure| asking.0.refuse(failure));
    asking.0.run.reached(Stage::Ended).await;
    let mut report = *asking.0.run.state().report.clone().expect("it has ended");
    [report.stdout, report.stderr] =
        [Stream::Stdout, Stream::Stderr].map(|it| asking.0.take_output(it));
    report
}

/// Notes in `put` whether its file has `content` already. A question that fails only means that the
/// content is sent.
async fn compare(
    handle: &RunHandle,
    put: &mut Encoded,
    probe: Probe,
    content: LargeContent,
) -> Result<(), Refusal> {
    let mut kept_version = Arc::default();
    let answer = ask(handle, |asking| {
        let question = probe(put.first(Field::Argument), content, asking)?;
        kept_version = question.kept_version;
        Ok((question.request, Some(question.sink)))
    });
    if let Some(refusal) = never_asked(&answer.await) {
        return Err(refusal);
    }
    put.fields.kept_version = kept_version.get().copied();
    Ok(())
}

fn open_and_queue(handle: &RunHandle, mut submission: Submission) -> Result<(), Failure> {
    let input = submission.input.clone().open()?;
    let with_content = |probe| Some((probe, input.large_content(submission.input.clone())?));
    let Some((probe, content)) = submission.probe.take().and_then(with_content) else {
        return queue(handle, submission, input);
    };
    let handle = handle.clone();
    on_a_thread(move || {
        block_on(handle.unless_cancelled(async {
            if let Some(put) = &mut submission.request {
                compare(&handle, put, probe, content).await?;
            }
            queue(&handle, submission, input).map_err(not_started)
        }));
    })
}

fn queue(handle: &RunHandle, submission: Submission, mut input: OpenInput) -> Result<(), Failure> {
    let Submission {
        mut request,
        sinks,
        after,
        ..
    } = submission;
    let sends_shim = matches!(submission.input, InputSource::Shim);
    let unreadable =
        |error| Failure::new(ErrorKind::Input, format!("can't read the input: {error}"));
    if let Some(request) = &mut request {
        let fields = &mut request.fields;
        fields.after_success = after.as_ref().is_some_and(|before| before.must_succeed);
        fields.source_mode = input.mode.filter(|_| fields.action == Action::Put);
        if let Some(digest) = &mut fields.digest {
            let mut hash = hmac_sha256::Hash::new();
            hash.update(*digest);
            input.hash(&mut hash).map_err(unreadable)?;
            *digest = crate::request::shortened(hash);
        }
        for (&stream, open) in Stream::ALL.iter().zip(sinks) {
            if let Some(open) = open {
                sink::drain(handle, stream, open()?, fields.action == Action::Get)?;
            }
        }
        if fields.action == Action::Put {
            input = input.for_put(request).map_err(unreadable)?;
        }
    }
    input.feed(handle);
    handle.link.enqueue(QueuedRun {
        run: Arc::clone(&handle.run),
        request: request.map(Arc::new),
        sends_shim,
        before: after.map(|before| before.handle.run),
        queued_at: Instant::now(),
    });
    Ok(())
}
