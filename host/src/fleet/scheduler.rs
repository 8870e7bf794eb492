//! The scheduler: every host at work is a future, and one thread polls them all.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, ready};

use futures_lite::future::block_on;
use futures_util::FutureExt;
use futures_util::stream::{self, FuturesUnordered, Stream, StreamExt};
use futures_util::task::AtomicWaker;

use super::release::Cancellers;
use super::rollout::{Halt, Rollout, Turn};
use super::{Event, Plan, Tally, Work, skipped};
use crate::{Canceller, Host, Job, Outcome, Report, lock};

/// Runs [`Work`] on many hosts, as a [`Plan`] says.
///
/// Clones share a [halt](Self::halt) and [holds](Self::hold), so another thread can ask for them.
#[derive(Clone, Debug, Default)]
#[must_use = "a fleet does nothing until it is run"]
pub struct Fleet {
    plan: Plan,
    cancellers: Cancellers,
    live: bool,
    job: Option<Job>,
    brake: Arc<Brake>,
}

#[derive(Debug, Default)]
struct Brake {
    halted_because: OnceLock<String>,
    holds: AtomicUsize,
    released: AtomicWaker,
}

/// While this exists, no more hosts of its fleet get their turn. See [`Fleet::hold`].
#[derive(Debug)]
#[must_use = "dropping it lets the fleet go on"]
pub struct Hold(Arc<Brake>);

impl Drop for Hold {
    fn drop(&mut self) {
        if self.0.holds.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.released.wake();
        }
    }
}

impl Fleet {
    /// A fleet that collects each host's output into its report.
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            ..Self::default()
        }
    }

    /// Hands output over as it arrives, and keeps none of it.
    pub fn live(mut self, live: bool) -> Self {
        self.live = live;
        self
    }

    /// Makes this the [job](Work::job) of all work that has no other. Skipped hosts name it too.
    pub fn job(mut self, job: &Job) -> Self {
        self.job = Some(job.clone());
        self
    }

    /// Lets `canceller` stop the running hosts and skip the rest, as well as any given before.
    /// Their [cleanup steps](super::Step::when) still run.
    pub fn cancel_on(mut self, canceller: &Canceller) -> Self {
        self.cancellers.of_work.push(canceller.clone());
        self
    }

    /// Like [`cancel_on`](Self::cancel_on), and stops or skips the cleanup steps too.
    pub fn abort_on(mut self, canceller: &Canceller) -> Self {
        self.cancellers.of_cleanup.push(canceller.clone());
        self.cancel_on(canceller)
    }

    /// Skips every host that has not started, as "not attempted, because `reason`". Those that are
    /// running go on. It can't be undone.
    pub fn halt(&self, reason: impl Into<String>) {
        self.brake.halted_because.get_or_init(|| reason.into());
    }

    /// Puts off the hosts that have not started, say until a slow reader has caught up with the
    /// results. Those that are running go on.
    pub fn hold(&self) -> Hold {
        self.brake.holds.fetch_add(1, Ordering::SeqCst);
        Hold(Arc::clone(&self.brake))
    }

    /// Does `work` for each host, and returns once all have been reported to `observe`.
    ///
    /// Each host is taken when it is next in line and dropped when it ends, so connections and
    /// memory follow the fan-out. Both closures are called on this thread. While one of them
    /// blocks, nothing more starts and no live output is read; commands go on under their limits.
    pub fn run(
        &self,
        hosts: impl IntoIterator<Item = Host, IntoIter: ExactSizeIterator>,
        work: impl FnMut(&Host) -> Work,
        observe: impl FnMut(Event<'_>),
    ) -> Tally {
        block_on(self.run_async(hosts, work, observe))
    }

    /// [`run`](Self::run) as a future, for any runtime. Dropping it stops the running hosts.
    pub async fn run_async(
        &self,
        hosts: impl IntoIterator<Item = Host, IntoIter: ExactSizeIterator>,
        mut work: impl FnMut(&Host) -> Work,
        observe: impl FnMut(Event<'_>),
    ) -> Tally {
        let observer = Mutex::new((observe, Tally::default()));
        let tell = &|event: Event<'_>| {
            let (observe, tally) = &mut *lock(&observer);
            if let Event::Finished { report, .. } = &event {
                tally.add(report);
            }
            observe(event);
        };
        let take_turn = |turn, host: Host| {
            let index = match turn {
                Turn::Start(index) => index,
                Turn::Skip(index, halt) => {
                    let reason = format!("not attempted, because {halt}; retry it");
                    let report = Box::new(Report {
                        job: self.job.as_ref().map(|job| job.name().into()),
                        destination: Some(host.settings().launcher.destination()),
                        ..skipped(host.name(), &reason)
                    });
                    tell(Event::Finished { index, report });
                    return None;
                }
            };
            tell(Event::Started {
                index,
                host: host.name(),
            });
            let mut work = work(&host);
            work.job = work.job.or_else(|| self.job.clone());
            Some(async move {
                let performing = work.perform(&host, index, self.live, &self.cancellers, tell);
                let mut report = Box::new(performing.await);
                tell(Event::Ending {
                    index,
                    report: &mut report,
                });
                let ok = report.ok() || report.outcome == Outcome::Running;
                tell(Event::Finished { index, report });
                ok
            })
        };
        let hosts = hosts.into_iter();
        let announce = |hosts| tell(Event::Stage { hosts });
        self.schedule(hosts.len(), stream::iter(hosts), announce, take_turn)
            .await;
        lock(&observer).1
    }

    /// Paces work that is not a list of commands, such as a sandbox. `work` says whether an item
    /// was `ok`, and must not block. Returns the items that were skipped.
    pub async fn for_each<T, F: Future<Output = bool>>(
        &self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut work: impl FnMut(T) -> F,
    ) -> Vec<T> {
        let (items, mut skipped) = (items.into_iter(), Vec::new());
        self.schedule(
            items.len(),
            stream::iter(items),
            drop,
            |turn, item| match turn {
                Turn::Start(_) => Some(work(item)),
                Turn::Skip(..) => {
                    skipped.push(item);
                    None
                }
            },
        )
        .await;
        skipped
    }

    /// Gives each of at most `total` items its turn, and waits for the work that those start.
    /// `take_turn` returns work for a [`Turn::Start`] and for nothing else.
    pub(super) async fn schedule<T, F: Future<Output = bool>>(
        &self,
        total: usize,
        items: impl Stream<Item = T>,
        mut announce_stage: impl FnMut(Range<usize>),
        mut take_turn: impl FnMut(Turn, T) -> Option<F>,
    ) {
        let mut rollout = Rollout::new(self.plan, total);
        let mut items = pin!(items.peekable());
        let mut running = FuturesUnordered::new();
        poll_fn(|context| {
            self.brake.released.register(context.waker());
            // Every result that is ready counts before another host starts.
            while let Poll::Ready(Some((index, ok))) = running.poll_next_unpin(context) {
                self.apply_halt(&mut rollout);
                rollout.finished(index, ok);
            }
            while ready!(items.as_mut().poll_peek(context)).is_some() {
                self.apply_halt(&mut rollout);
                if self.is_held() {
                    return Poll::Pending;
                }
                if let Some(stage) = rollout.begin_stage() {
                    announce_stage(stage);
                    self.apply_halt(&mut rollout);
                }
                let Some(turn) = rollout.turn() else {
                    return Poll::Pending;
                };
                let (Turn::Start(index) | Turn::Skip(index, _)) = turn;
                let item = ready!(items.poll_next_unpin(context));
                if let Some(work) = item.and_then(|item| take_turn(turn, item)) {
                    // `map` is used because an async block would store `work` twice, and so double
                    // each host's memory.
                    running.push(work.map(move |ok| (index, ok)));
                    // `running` was polled before this push, so we ask to be polled again to start
                    // the new work.
                    context.waker().wake_by_ref();
                }
            }
            match running.is_empty() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }

    pub(super) fn is_held(&self) -> bool {
        self.brake.holds.load(Ordering::SeqCst) > 0
    }

    fn apply_halt(&self, rollout: &mut Rollout) {
        if let Some(reason) = self.brake.halted_because.get() {
            rollout.halt(Halt::Requested(reason.clone()));
        } else if self.cancellers.of_work.iter().any(Canceller::is_cancelled) {
            rollout.halt(Halt::Interrupted);
        }
    }
}
