//! Work on many hosts: a sliding window, canaries and waves, steps, health checks and retries.
//!
//! ```
//! use bsup_host::fleet::{Event, Fleet, Plan, Work};
//! use bsup_host::{Host, Timeout};
//!
//! let hosts = ["a", "b", "c"].map(|name| Host::local().named(name));
//! let work = |host: &Host| {
//!     let mut command = host.command("test", Timeout::NONE);
//!     command.args([host.name(), "!=", "a"]);
//!     Work::command(command)
//! };
//! let fleet = Fleet::new(Plan { canary: 1, ..Plan::default() });
//! let tally = fleet.run(hosts, work, |event| {
//!     if let Event::Finished { report, .. } = event {
//!         println!("{}: {}", report.host, report.outcome);
//!     }
//! });
//! assert_eq!((tally.failed, tally.skipped, tally.exit_code()), (1, 2, 1));
//! ```

mod chain;
mod connect;
mod health;
mod rollout;
pub(crate) mod run_chain;
mod saved;
mod tally;
mod work;

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

pub use chain::Chain;
pub use rollout::{Amount, Plan};
pub use saved::{LeftOut, Saved, SavedError, SavedResults};
pub use tally::Tally;
pub use work::Work;

use crate::{Canceller, ErrorKind, Failure, Host, Outcome, OutputStream, Report, lock};
use rollout::{Halt, Rollout, Turn};

/// Something that happened on the host at `index` in the order given.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum Event<'a> {
    /// Work on `host` is starting. A host that is skipped has no such event.
    Started { index: usize, host: &'a str },
    /// Its command wrote `bytes`. Only a [live](Fleet::live) fleet has these.
    Output {
        index: usize,
        stream: OutputStream,
        bytes: &'a [u8],
    },
    /// It is done with. Every host has exactly one of these.
    Finished { index: usize, report: Box<Report> },
}

/// Runs [`Work`] on many hosts, as a [`Plan`] says.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    plan: Plan,
    canceller: Canceller,
    live: bool,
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

    /// Lets `canceller` stop the running hosts and skip the rest.
    pub fn cancel_on(mut self, canceller: &Canceller) -> Self {
        self.canceller = canceller.clone();
        self
    }

    /// Does `work` for each host, and returns once all have been reported to `observe`.
    ///
    /// Each host is taken when its turn comes and dropped when it ends, so connections and memory
    /// follow the fan-out. Each slot is a thread. `observe` is called by one of them at a time.
    pub fn run(
        &self,
        hosts: impl IntoIterator<Item = Host, IntoIter: ExactSizeIterator + Send>,
        work: impl Fn(&Host) -> Work + Sync,
        observe: impl FnMut(Event<'_>) + Send,
    ) -> Tally {
        let hosts = hosts.into_iter();
        let slots = self
            .plan
            .stages(hosts.len())
            .max()
            .unwrap_or(0)
            .min(self.plan.fanout.get());
        let turns = Turns {
            state: Mutex::new((Rollout::new(self.plan, hosts.len()), hosts)),
            changed: Condvar::new(),
            canceller: self.canceller.clone(),
        };
        let audience = Mutex::new((observe, Tally::default()));
        let tell = |event: Event<'_>| {
            let (observe, tally) = &mut *lock(&audience);
            if let Event::Finished { report, .. } = &event {
                tally.add(report);
            }
            observe(event);
        };
        let serve = || {
            while let Some((turn, host)) = turns.take() {
                match turn {
                    Turn::Skip(index, halt) => {
                        let reason = format!("not attempted, because {halt}; retry it");
                        let report = skipped(host.name(), &reason).into();
                        tell(Event::Finished { index, report });
                    }
                    Turn::Start(index) => {
                        let mut slot = Slot {
                            turns: &turns,
                            index,
                            ok: false,
                        };
                        tell(Event::Started {
                            index,
                            host: host.name(),
                        });
                        let chain = Chain::new().live(self.live).cancel_on(&self.canceller);
                        let report = work(&host).perform(host.name(), chain, |stream, bytes| {
                            tell(Event::Output {
                                index,
                                stream,
                                bytes,
                            });
                        });
                        slot.ok = report.ok();
                        // The slot is freed after this, so an observer can stop the next wave.
                        tell(Event::Finished {
                            index,
                            report: report.into(),
                        });
                    }
                }
            }
        };
        thread::scope(|scope| {
            // If the system has no more threads, the window is only narrower.
            let spawn = || {
                thread::Builder::new()
                    .name("bsup-fleet".into())
                    .spawn_scoped(scope, serve)
            };
            (1..slots).map_while(|_| spawn().ok()).for_each(drop);
            serve();
        });
        lock(&audience).1
    }
}

/// The rollout and the hosts that it has yet to reach, shared by the slots.
struct Turns<I> {
    state: Mutex<(Rollout, I)>,
    changed: Condvar,
    canceller: Canceller,
}

/// A host at work. Dropping it frees its place, so that no slot waits for one that panicked.
struct Slot<'a, I> {
    turns: &'a Turns<I>,
    index: usize,
    ok: bool,
}

impl<I: ExactSizeIterator<Item = Host>> Turns<I> {
    /// Waits for the next host's turn. `None` means that every host has had one.
    fn take(&self) -> Option<(Turn, Host)> {
        let mut state = lock(&self.state);
        while state.1.len() > 0 {
            if self.canceller.is_cancelled() {
                state.0.halt(Halt::Interrupted);
            }
            if let Some(turn) = state.0.turn() {
                return Some((turn, state.1.next()?));
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        None
    }
}

impl<I> Drop for Slot<'_, I> {
    fn drop(&mut self) {
        let rollout = &mut lock(&self.turns.state).0;
        if thread::panicking() || self.turns.canceller.is_cancelled() {
            rollout.halt(Halt::Interrupted);
        }
        rollout.finished(self.index, self.ok);
        self.turns.changed.notify_all();
    }
}

fn skipped(host: &str, reason: &str) -> Report {
    let failure = Failure::new(ErrorKind::Skipped, format!("{host}: {reason}"));
    Report::new(host, Outcome::Skipped, Some(failure))
}
