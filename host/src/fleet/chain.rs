//! One host's commands, in order, sent ahead wherever that is safe.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use futures_lite::AsyncBufRead;
use futures_lite::future::block_on;

use super::connect::connect;
use super::skipped;
use crate::engine::AFTER_FAILURE;
use crate::request::Action;
use crate::{Canceller, Child, Command, Control, Error, Identity, OutputStream, Report};

/// The most commands that are sent and not yet reported on.
const WINDOW: usize = 64;

/// Commands for one host, which run in order. More can be pushed between reports.
///
/// A connection that fails is tried again with growing pauses, before any request is risked on it.
/// Commands of one identity are sent ahead, and so cost one round trip together.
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
pub struct Chain {
    pub(super) canceller: Canceller,
    live: bool,
    waiting: VecDeque<Step>,
    /// The latest first, which is also the order to drop them in: none starts as another stops.
    sent: VecDeque<Child>,
    /// The last command, if it was sent, and who it runs as.
    last: Option<(Control, Identity)>,
    last_failed: bool,
}

#[derive(Debug)]
struct Step {
    command: Command,
    after_success: bool,
    /// Its result, where that is settled without sending it.
    verdict: Option<Box<Report>>,
}

impl Step {
    fn identity(&self) -> &Identity {
        self.command.request.identities().0
    }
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

    /// Lets `canceller` stop the chain.
    pub fn cancel_on(mut self, canceller: &Canceller) -> Self {
        self.canceller = canceller.clone();
        self
    }

    /// Adds a command. With `after_success` it is skipped unless the one before it was `ok`, and
    /// if the connection has been lost since.
    pub fn push(&mut self, command: Command, after_success: bool) {
        self.waiting.push_back(Step {
            command,
            after_success,
            verdict: None,
        });
    }

    /// Adds a command that will be reported as skipped, for `reason`, in its turn.
    pub fn push_skipped(&mut self, command: Command, reason: &str) {
        let verdict = Some(skipped(command.host.name(), reason).into());
        self.waiting.push_back(Step {
            command,
            after_success: false,
            verdict,
        });
    }

    /// Stops keeping the last command's connection open. Whether it was `ok` is remembered.
    pub fn release(&mut self) {
        if self.sent.is_empty() {
            self.last = None;
        }
    }

    /// Waits for the oldest command that has not been reported on, if there is one.
    pub fn next_report(&mut self, output: impl FnMut(OutputStream, &[u8])) -> Option<Report> {
        if self.sent.is_empty() {
            let mut step = self.waiting.pop_front()?;
            if let Some(report) = self.obstacle(&mut step) {
                (self.last, self.last_failed) = (None, true);
                return Some(report);
            }
            self.send(step);
        }
        while self.sent.len() < WINDOW
            && let Some((_, identity)) = &self.last
            && let Some(step) = self
                .waiting
                .pop_front_if(|step| step.identity() == identity && step.verdict.is_none())
        {
            self.send(step);
        }
        let child = self.sent.back_mut()?;
        relay(child, output);
        let report = child.wait().unwrap_or_else(Error::into_report);
        self.sent.pop_back();
        self.last_failed = !report.ok();
        Some(report)
    }

    /// Connects for a step that nothing is ahead of, or gives the report of why it can't be sent.
    fn obstacle(&mut self, step: &mut Step) -> Option<Report> {
        if step.after_success && self.last_failed {
            return Some(skipped(step.command.host.name(), AFTER_FAILURE));
        }
        if let Some(verdict) = step.verdict.take() {
            return Some(*verdict);
        }
        let report = connect(&step.command, &self.canceller).err()?.into_report();
        // They were waiting for the same connection, and should not each wait for it to fail.
        for later in self
            .waiting
            .iter_mut()
            .filter(|later| later.identity() == step.identity())
        {
            later.verdict.get_or_insert_with(|| report.clone().into());
        }
        Some(report)
    }

    fn send(&mut self, step: Step) {
        let identity = step.identity().clone();
        let mut command = step.command;
        match &self.last {
            Some((last, _)) if step.after_success => _ = command.after_success(last),
            Some((last, _)) if !self.sent.is_empty() => _ = command.after(last),
            _ => {}
        }

        command.cancel_on(&self.canceller);
        let live = self.live
            && command.save_as.is_none()
            && !matches!(command.request.action, Action::Put(_));
        if live && command.input.is_none() {
            command.input([]);
        }
        let child = if live {
            command.spawn()
        } else {
            command.start()
        };
        self.last = Some((child.control().clone(), identity));
        self.sent.push_front(child);
    }
}

/// Hands a spawned command's output over until both streams end.
fn relay(child: &mut Child, mut output: impl FnMut(OutputStream, &[u8])) {
    let mut streams = [
        (OutputStream::Stdout, child.stdout.take()),
        (OutputStream::Stderr, child.stderr.take()),
    ];
    while streams.iter().any(|(_, open)| open.is_some()) {
        block_on(poll_fn(|context| {
            let mut progress = Poll::Pending;
            for (stream, open) in &mut streams {
                let Some(mut reader) = open.as_mut().map(Pin::new) else {
                    continue;
                };
                match reader.as_mut().poll_fill_buf(context) {
                    Poll::Pending => continue,
                    Poll::Ready(Ok([]) | Err(_)) => *open = None,
                    Poll::Ready(Ok(bytes)) => {
                        output(*stream, bytes);
                        let count = bytes.len();
                        reader.consume(count);
                    }
                }
                progress = Poll::Ready(());
            }
            progress
        }));
    }
}
