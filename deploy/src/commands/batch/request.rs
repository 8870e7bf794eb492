//! A request while it waits in its host's queue.

use std::sync::Arc;

use bsup_host::fleet::{Chain, HostQueues, Queued};
use bsup_host::{Canceller, Host, Job, OutputStream};

use super::backlog::Share;
use super::routes::HostRoute;
use crate::request::{Id, PreparedStep};
use crate::show::collected::{Collected, policies};

pub type Queues = HostQueues<usize, BatchRequest>;

/// A line's request, for one of its hosts.
pub struct BatchRequest {
    /// Its id, and what to run.
    pub line: Arc<(Id, PreparedStep)>,
    pub route: HostRoute,
    pub after_success: bool,
    pub job: Job,
    pub detach: bool,
    pub canceller: Option<Arc<Canceller>>,
    /// The number of a bad line that it depends on.
    pub blocked_by: Option<u64>,
    pub output: Collected,
    pub share: Share,
}

impl Queued for BatchRequest {
    type Route = (usize, String);

    fn route(&self) -> Self::Route {
        (self.route.transport, self.route.target.name.clone())
    }

    fn host(&self) -> Host {
        self.route.connector.host(&self.route.target)
    }

    fn add_to(&self, chain: &mut Chain, host: &Host) {
        // Live output can spill to disk. One request's fits in memory, which saves it a wake-up.
        *chain = std::mem::take(chain).live(!self.share.is_alone());
        let mut command = self.line.1.on(host);
        command.job(&self.job).detach(self.detach);
        if let Some(canceller) = &self.canceller {
            command.cancel_on(canceller);
        }
        match self.blocked_by {
            Some(number) => {
                let reason = format!("not attempted, because line {number} was bad; mend it");
                chain.push_skipped(command, &reason);
            }
            None => chain.push(command, self.after_success),
        }
    }

    fn output(&mut self, stream: OutputStream, bytes: &[u8]) {
        // What can't be kept is counted, and the result says so.
        _ = (self.output).add(stream, bytes, &[policies(&self.line.1.request)]);
    }
}
