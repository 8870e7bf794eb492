//! Talking to the copier on a thread of its own, and turning how that went into the run's result.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use bsup::tree::{Broken, GAVE_WAY, Link, Observer, Summary};
use bytes::{Buf, Bytes};
use futures_lite::future::block_on;

use super::start::NO_OWNER;
use crate::driver::{Counter, Ending, OpenSink, Progress, RunHandle, Sink, WeakRunHandle};
use crate::launch::Shims;
use crate::report::{Changes, ErrorKind, Failure, Outcome, Report};
use crate::session::Urgency;

/// How many pieces of output may wait for the thread.
const QUEUED_PIECES: usize = 8;

/// Why a conversation ended early.
pub(super) enum Stopped {
    Link(Broken),
    /// Nothing was copied.
    Refused(Failure),
}

impl From<Broken> for Stopped {
    fn from(broken: Broken) -> Self {
        Self::Link(broken)
    }
}

impl From<Failure> for Stopped {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

/// What a conversation that reached its end has found.
#[derive(Default)]
pub(super) struct Finding {
    pub(super) summary: Summary,
    /// The summary's problems, in words.
    pub(super) failure: Option<Failure>,
    pub(super) warning: Option<String>,
    /// The lines of a comparison, and how many bytes of them were left out.
    pub(super) lines: Vec<u8>,
    pub(super) dropped: u64,
}

/// The copier's stdin and stdout.
pub(super) struct Copier {
    handle: WeakRunHandle,
    output: Receiver<Bytes>,
    unread: Bytes,
    /// The thread is at work that changes nothing, and that the result need not wait for.
    is_listing: Arc<AtomicBool>,
}

/// All that a conversation is given.
pub(super) struct TalkContext {
    pub(super) copier: Copier,
    pub(super) shims: Shims,
    pub(super) counter: Counter,
}

pub(super) type Talk = Box<dyn FnOnce(&mut TalkContext) -> Result<Finding, Stopped> + Send>;

impl Copier {
    pub(super) fn while_listing<T>(&self, list: impl FnOnce() -> T) -> T {
        self.is_listing.store(true, SeqCst);
        let listed = list();
        self.is_listing.store(false, SeqCst);
        listed
    }
}

impl Link for Copier {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Broken> {
        while self.unread.is_empty() {
            self.unread = self.output.recv().or(Err(Broken::Closed))?;
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<(), Broken> {
        let handle = self.handle.upgrade().ok_or(Broken::Closed)?;
        while !bytes.is_empty() {
            let written = block_on(poll_fn(|context| handle.poll_write(context, bytes)));
            bytes = &bytes[written.or(Err(Broken::Closed))?..];
        }
        Ok(())
    }
}

impl Observer for Counter {
    fn expect(&mut self, files: u64, bytes: u64) {
        Counter::expect(self, files, bytes);
    }

    fn advance(&mut self, files: u64, bytes: u64) {
        Counter::advance(self, files, bytes);
    }
}

/// The sink of the copier's stdout.
struct Conversation {
    output: SyncSender<Bytes>,
    thread: JoinHandle<Result<Finding, Stopped>>,
    is_listing: Arc<AtomicBool>,
}

/// What takes the stdout of a run of the copier, and writes its stdin. `prepare` is called in the
/// run's turn.
pub(super) fn converse_in(
    handle: &RunHandle,
    shims: Shims,
    progress: Progress,
    prepare: impl Fn() -> Result<Talk, Failure> + Send + Sync + 'static,
) -> OpenSink {
    let handle = handle.downgrade();
    Arc::new(move || {
        let talk = prepare()?;
        let ((sender, output), is_listing) = (sync_channel(QUEUED_PIECES), Arc::default());
        let mut context = TalkContext {
            copier: Copier {
                handle: handle.clone(),
                output,
                unread: Bytes::new(),
                is_listing: Arc::clone(&is_listing),
            },
            shims: shims.clone(),
            counter: progress.counter(),
        };
        let converse = move || {
            // A failure that came before the sink had begun would be reported as a bare cancel.
            context.copier.output.recv().or(Err(Broken::Closed))?;
            let result = talk(&mut context);
            match (context.copier.handle.upgrade(), &result) {
                (None, _) | (_, Err(Stopped::Link(Broken::Closed))) => {}
                (Some(handle), Ok(_)) => handle.end_input(),
                (Some(handle), Err(_)) => handle.cancel(Urgency::Now, None),
            }
            result
        };
        let thread = thread::Builder::new()
            .name("bsup-copy".into())
            .spawn(converse);
        let thread = thread.map_err(|error| {
            let reason = format!("can't start a thread: {error}; raise this process's limits");
            Failure::new(ErrorKind::Start, reason)
        })?;
        Ok(Box::new(Conversation {
            output: sender,
            thread,
            is_listing,
        }))
    })
}

impl Sink for Conversation {
    fn begin(&mut self) {
        let _ = self.output.send(Bytes::new());
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        // A thread that has ended has its own result.
        let _ = self.output.send(Bytes::copy_from_slice(bytes));
        Ok(())
    }

    fn finish(self: Box<Self>, ending: &mut Ending) -> Result<(), Failure> {
        drop(self.output);
        let report = &mut ending.report;
        let ended_by_itself = matches!(report.outcome, Outcome::Exited | Outcome::Signaled);
        let result = match self.is_listing.load(SeqCst) && !ended_by_itself {
            true => Err(Broken::Closed.into()),
            false => self
                .thread
                .join()
                .unwrap_or_else(|it| std::panic::resume_unwind(it)),
        };
        report.changed = (!report.may_have_run()).then_some(false);
        let (outcome, failure) = match result {
            Ok(finding) => match finding.enter_in(report) {
                Some(failure) if ended_by_itself => (Outcome::Failed, failure),
                None if ended_by_itself && !report.work_succeeded() => {
                    (Outcome::Failed, ended_early(report))
                }
                _ if report.stdout_dropped > 0 => {
                    let reason = "the list of changes was cut at 16 MiB; its counts are whole";
                    return Err(Failure::new(ErrorKind::Output, reason));
                }
                _ => return Ok(()),
            },
            Err(Stopped::Refused(failure)) => {
                report.changed = Some(false);
                (Outcome::NotStarted, failure)
            }
            Err(Stopped::Link(Broken::Malformed)) => {
                let reason = "the target broke the protocol of a copy; check the host";
                (Outcome::Failed, Failure::new(ErrorKind::Protocol, reason))
            }
            Err(_) if report.code == Some(NO_OWNER) => {
                let reason = "can't find the owner's ids; check the name with `id` on the target";
                (
                    Outcome::NotStarted,
                    Failure::new(ErrorKind::Account, reason),
                )
            }
            Err(_) if ended_by_itself => (Outcome::Failed, ended_early(report)),
            Err(_) => return Ok(()),
        };
        (report.outcome, report.code, report.signal, report.error) = (outcome, None, None, None);
        Err(failure)
    }
}

impl Finding {
    fn enter_in(self, report: &mut Report) -> Option<Failure> {
        let counts = self.summary.counts;
        let [created, updated, deleted] = counts.entries;
        let (files, bytes) = (counts.files, counts.bytes);
        report.changed = Some(counts.entries != [0; 3]);
        report.changes = Some(Changes {
            created,
            updated,
            deleted,
            files,
            bytes,
        });
        (report.stdout, report.stdout_dropped) = (self.lines, self.dropped);
        report.warning = self.warning.or(report.warning.take());
        self.failure
    }
}

fn ended_early(report: &Report) -> Failure {
    let cause = match (report.code, report.signal) {
        (Some(code), _) if code == i32::from(GAVE_WAY) => {
            "gave way to another sync of the same folder".into()
        }
        (_, Some(signal)) => {
            format!("was ended by signal {signal}, as happens when memory runs out")
        }
        (code, _) => format!(
            "exited early with code {}, as one of another release does",
            code.unwrap_or_default()
        ),
    };
    Failure::new(
        ErrorKind::File,
        format!("the copier {cause}; run the copy again to finish it"),
    )
}
