//! One host's commands, in order, sent ahead wherever that is safe.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::future::poll_fn;
use std::path::Path;
use std::pin::Pin;
use std::task::Poll;

use futures_lite::AsyncBufRead;
use futures_lite::future::block_on;
use futures_util::future::join_all;

use super::connect::{Login, unless_cancelled};
use super::{may_go_on, skipped};
use crate::driver::{AFTER_FAILURE, InputSource};
use crate::request::Action;
use crate::{Canceller, Child, Command, Control, Error, Job, OutputStream, Report};

/// The most commands that are sent and not yet reported on.
pub(super) const WINDOW: usize = 64;

/// Commands that run in order. More can be pushed between reports.
///
/// A connection that fails is tried again with growing pauses, before any request is risked on it.
/// Commands of one host and identity are sent ahead, and so cost one round trip together. After an
/// [account](crate::Identity::Account)'s last command, its shim is gone before the next command starts,
/// so that one can remove the account.
///
/// ```
/// # use bsup_host::{Host, Outcome, Timeout, fleet::Chain};
/// let (host, mut chain) = (Host::local(), Chain::new());
/// chain.push(host.command("false", Timeout::NONE), false);
/// chain.push(host.command("true", Timeout::NONE), true);
/// assert_eq!(chain.next_report(|_, _| ()).unwrap().code, Some(1));
/// assert_eq!(chain.next_report(|_, _| ()).unwrap().outcome, Outcome::Skipped);
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Chain {
    pub(super) cancellers: Vec<Canceller>,
    live: bool,
    waiting: VecDeque<WaitingStep>,
    /// The latest is first, and so is dropped first. Otherwise cancelling one step would let the
    /// next start.
    sent: VecDeque<Sent>,
    /// The last command, if it was sent.
    last: Option<(Control, Login)>,
    last_failed: bool,
    last_is_detached: bool,
    /// The accounts whose shims we have used and not closed.
    accounts: Vec<Login>,
    /// Accounts that commands will need which have not been pushed yet.
    pub(super) needed_later: Vec<Login>,
}

#[derive(Debug)]
struct Sent {
    child: Child,
    /// For a put that renames a new file into place: that file's name, without its folder.
    writes_only: Option<OsString>,
}

#[derive(Debug)]
struct WaitingStep {
    command: Command,
    after_success: bool,
    /// Its result, where that is settled without sending it.
    verdict: Option<Box<Report>>,
}

/// How soon a caller needs each report.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wake {
    AtOnce,
    /// The caller wants all of the reports, so it is woken only once.
    AtTheEnd,
}

impl Chain {
    /// An empty chain, which collects each command's output into its report.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hands output to [`next_report`](Self::next_report)'s closure, and keeps none of it.
    pub fn live(mut self, live: bool) -> Self {
        self.live = live;
        self
    }

    /// Lets `canceller` stop the chain, as well as any given before and each command's own.
    pub fn cancel_on(mut self, canceller: &Canceller) -> Self {
        self.cancellers.push(canceller.clone());
        self
    }

    /// Adds a command. With `after_success` it is skipped unless the one before it
    /// [succeeded](Report::work_succeeded), and if the connection has been lost since.
    pub fn push(&mut self, command: Command, after_success: bool) {
        self.waiting.push_back(WaitingStep {
            command,
            after_success,
            verdict: None,
        });
    }

    /// Adds commands as all of the steps that `job` has on their host. Each is skipped unless the
    /// one before it in the job succeeded. Under a job's name, only steps that have not run start.
    pub fn push_job(&mut self, job: &Job, commands: impl IntoIterator<Item = Command>) {
        let commands: Vec<_> = commands.into_iter().collect();
        let places = job.steps(commands.iter().map(Command::request));
        for (index, (mut command, place)) in commands.into_iter().zip(places).enumerate() {
            command.job(place);
            self.push(command, index > 0);
        }
    }

    /// Adds a command that will be reported as skipped, for `reason`, in its turn.
    pub fn push_skipped(&mut self, command: Command, reason: &str) {
        let verdict = Some(skipped(command.host.name(), reason).into());
        self.waiting.push_back(WaitingStep {
            command,
            after_success: false,
            verdict,
        });
    }

    /// Stops keeping connections open. Whether the last command succeeded is remembered.
    pub fn release(&mut self) {
        if self.sent.is_empty() {
            self.last = None;
            self.accounts.clear();
        }
    }

    /// Waits for the oldest command that has not been reported on, if there is one.
    pub fn next_report(&mut self, output: impl FnMut(OutputStream, &[u8])) -> Option<Report> {
        block_on(self.next_report_async(output))
    }

    /// [`next_report`](Self::next_report) as a future. Dropping only this future loses nothing.
    pub async fn next_report_async(
        &mut self,
        output: impl FnMut(OutputStream, &[u8]),
    ) -> Option<Report> {
        self.advance(Wake::AtOnce, output).await
    }

    pub(super) async fn advance(
        &mut self,
        wake: Wake,
        output: impl FnMut(OutputStream, &[u8]),
    ) -> Option<Report> {
        if self.sent.is_empty() {
            let obstacle = self.prepare_next().await;
            let step = self.waiting.pop_front()?;
            if let Some(report) = obstacle {
                (self.last, self.last_failed) = (None, true);
                return Some(placed(report, &step.command));
            }
            self.send(step);
        }
        while self.sent.len() < WINDOW
            && self.read_next_file_early()
            && let Some((_, login)) = &self.last
            && let Some(step) = self.waiting.pop_front_if(|step| {
                // A step that is sent ahead would wait on the target until the detached command had
                // ended.
                let would_wait_needlessly = self.last_is_detached && !step.after_success;
                login.serves(&step.command) && step.verdict.is_none() && !would_wait_needlessly
            })
        {
            self.send(step);
        }
        if wake == Wake::AtTheEnd && self.waiting.is_empty() {
            _ = self.sent.front()?.child.control().wait_async().await;
        }
        let child = &mut self.sent.back_mut()?.child;
        relay(child, output).await;
        let report = child.wait_async().await.unwrap_or_else(Error::into_report);
        self.sent.pop_back();
        self.last_failed = !may_go_on(&report);
        Some(report)
    }

    /// Reads the next step's file now, if that is a small one to put and nothing ahead can change
    /// it. The target may be this very machine, so any command could. Returns false if the step
    /// should stay here until that can be ruled out.
    fn read_next_file_early(&mut self) -> bool {
        let Some(WaitingStep { command, .. }) = self.waiting.front_mut() else {
            return true;
        };
        let (Action::Put(_), Some(input @ InputSource::Path(path, _))) =
            (&command.request.action, &command.input)
        else {
            return true;
        };
        let written: Option<Vec<_>> = self
            .sent
            .iter()
            .map(|it| it.writes_only.as_deref())
            .collect();
        let Some((written, real)) = written.and_then(|it| Some((it, path.canonicalize().ok()?)))
        else {
            return false;
        };
        if written.iter().any(|&name| real.file_name() == Some(name)) {
            return false;
        }
        if let Some(content) = input.read_if_small() {
            command.input = Some(content);
        }
        true
    }

    /// Has the shim of `command`'s account closed once no step needs it.
    pub(super) fn note_account(&mut self, command: &Command) {
        let login = Login::of(command);
        if login.is_account() && !self.accounts.contains(&login) {
            self.accounts.push(login);
        }
    }

    /// Connects for the next step, which nothing is ahead of, or reports why it can't be sent.
    async fn prepare_next(&mut self) -> Option<Report> {
        let step = self.waiting.front_mut()?;
        if step.after_success && self.last_failed {
            return Some(skipped(step.command.host.name(), AFTER_FAILURE));
        }
        if let Some(verdict) = step.verdict.take() {
            return Some(*verdict);
        }
        let login = Login::of(&step.command);
        let cancellers = [&self.cancellers[..], &step.command.cancellers].concat();
        let opened = async {
            match login.host.is_local() {
                true => None,
                false => login.open().await.err(),
            }
        };
        // A cancelled step is sent all the same, and ends at once with the usual report.
        let prepared = async {
            // The new account's shim is opened before the old ones are closed. Otherwise the login
            // that they share would end with its last shim.
            let failure = opened.await;
            self.close_finished_accounts().await;
            failure
        };
        let report = unless_cancelled(&cancellers, prepared)
            .await??
            .into_report();
        // Later steps need the same connection, and should not each wait for it to fail.
        for later in self.waiting.iter_mut().skip(1) {
            if login.serves(&later.command) {
                later.verdict.get_or_insert_with(|| report.clone().into());
            }
        }
        Some(report)
    }

    /// Closes the shims of accounts that no waiting step needs. An idle one would fail `userdel`.
    async fn close_finished_accounts(&mut self) {
        let finished = |account: &Login| {
            let mut steps = self.waiting.iter();
            !steps.any(|step| account.serves(&step.command)) && !self.needed_later.contains(account)
        };
        // The next step must not take this closing for a connection that its chain lost.
        self.last
            .take_if(|(_, login)| login.is_account() && finished(login));
        let closing = self.accounts.iter().filter(|account| finished(account));
        join_all(closing.cloned().map(Login::close).collect::<Vec<_>>()).await;
        self.accounts.retain(|account| !finished(account));
    }

    fn send(&mut self, step: WaitingStep) {
        let (login, mut command) = (Login::of(&step.command), step.command);
        self.note_account(&command);
        match &self.last {
            Some((last, _)) if step.after_success => _ = command.after_success(last),
            Some((last, _)) if !self.sent.is_empty() => _ = command.after(last),
            _ => {}
        }
        command.cancellers.extend_from_slice(&self.cancellers);
        let live = self.live
            && command.save_as.is_none()
            && !command.copies_a_tree()
            && !matches!(command.request.action, Action::Put(_));
        if live && command.input.is_none() {
            command.input([]);
        }
        let child = if live {
            command.spawn()
        } else {
            command.start()
        };
        self.last = Some((child.control().clone(), login));
        self.last_is_detached = command.detached;
        let writes_only = match &command.request.action {
            Action::Put(put) if !put.in_place => Path::new(&put.path).file_name().map(Into::into),
            _ => None,
        };
        self.sent.push_front(Sent { child, writes_only });
    }
}

/// Makes the report of a command that was never sent say where that belonged.
pub(super) fn placed(report: Report, command: &Command) -> Report {
    let job = command.job.as_ref().map(|step| step.job());
    Report {
        job: Some(job.unwrap_or_else(|| command.host.job()).name().into()),
        destination: Some(command.host.settings().launcher.destination()),
        identity: command.request.identity.name().map(Into::into),
        ..report
    }
}

/// Hands a spawned command's output over until both streams end.
async fn relay(child: &mut Child, mut output: impl FnMut(OutputStream, &[u8])) {
    poll_fn(|context| {
        let mut ended = Poll::Ready(());
        for (stream, open) in [
            (OutputStream::Stdout, &mut child.stdout),
            (OutputStream::Stderr, &mut child.stderr),
        ] {
            let Some(mut reader) = open.as_mut().map(Pin::new) else {
                continue;
            };
            match reader.as_mut().poll_fill_buf(context) {
                // The report says why a stream broke off.
                Poll::Ready(Ok([]) | Err(_)) => *open = None,
                Poll::Pending => ended = Poll::Pending,
                Poll::Ready(Ok(bytes)) => {
                    output(stream, bytes);
                    let count = bytes.len();
                    reader.consume(count);
                    // Other hosts get their turn before this one reads on.
                    context.waker().wake_by_ref();
                    ended = Poll::Pending;
                }
            }
        }
        ended
    })
    .await;
}
