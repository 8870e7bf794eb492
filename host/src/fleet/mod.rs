//! Work on many hosts: a sliding window, canaries and waves, steps, health checks, retries and jobs.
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
mod check;
mod connect;
mod detach;
mod earlier;
mod event;
mod pool;
mod queues;
mod reboot;
mod release;
mod rollout;
pub(crate) mod run_chain;
mod saved;
mod scheduler;
mod step;
mod sum;
mod tally;
mod work;

pub use chain::Chain;
pub use detach::check_detachable;
pub use earlier::EarlierJob;
pub use event::Event;
pub use pool::Pool;
pub use queues::{HostQueues, Queued};
pub use rollout::{Amount, Plan};
pub use saved::{LeftOut, Saved, SavedError, SavedResults};
pub use scheduler::{Fleet, Hold};
pub use step::{Step, TaskContext};
pub use tally::Tally;
pub use work::Work;

use crate::{ErrorKind, Failure, Outcome, Report};

fn skipped(host: &str, reason: &str) -> Report {
    let failure = Failure::new(ErrorKind::Skipped, format!("{host}: {reason}"));
    Report::new(host, Outcome::Skipped, Some(failure))
}

/// Whether what depends on a run may follow it. The target itself holds back the steps behind one
/// that is still running.
fn may_go_on(report: &Report) -> bool {
    report.work_succeeded() || report.outcome == Outcome::Running
}
