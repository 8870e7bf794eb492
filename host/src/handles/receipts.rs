//! Finding out from a target what runs there, and what has run.

use std::time::{Duration, SystemTime};

use futures_lite::future::block_on;

use super::{Command, Host};
use crate::driver::{receipt_report, time_of};
use crate::report::{Error, Report};
use crate::request::{Follow, Identity, Job, Label, List, Request, RunReference, Timeout};

/// How long a target may take to list its receipts.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a target keeps of one run. Its text comes from the target, and may hold anything.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The name or id of its job.
    pub job: String,
    /// What its controller called the host.
    pub host: String,
    /// Its place in its chain, from 0.
    pub step: usize,
    /// The length of that chain.
    pub steps: usize,
    /// The start of its command line, or its file.
    pub summary: String,
    /// When it started. A step that waits for its turn has no time yet.
    pub started_at: Option<SystemTime>,
    /// Its result, without output. The outcome is `running` until it has ended.
    pub report: Report,
    /// Whose receipt it is.
    pub identity: Identity,
    number: u64,
}

impl Receipt {
    /// The request that follows this run, after cancelling it if `stop` is set.
    pub fn follow(&self, stop: bool) -> Request {
        let follow = Follow {
            job: self.job.clone(),
            run: RunReference {
                number: self.number,
                shim: None,
            },
            summary: self.summary.clone(),
            stop,
            ..Follow::default()
        };
        let mut request = Request::new(follow, Timeout::NONE);
        request.identity = self.identity.clone();
        request
    }

    /// `None` for a receipt that can't be read, or that only marks a request as never to start.
    fn read(bytes: &[u8], listing: &Report, identity: &Identity) -> Option<Self> {
        let stored = bsup::Receipt::decode(bytes).ok()?;
        let Label {
            host,
            step,
            steps,
            summary,
        } = serde_json::from_slice(&stored.label).ok()?;
        let job = String::from_utf8_lossy(&stored.job).into_owned();
        let started_at = stored.started_at_ms.and_then(time_of);
        let mut report = receipt_report(&listing.host, &summary, stored.result.as_ref());
        (report.job, report.started_at) = (Some(job.clone()), started_at);
        (report.identity, report.destination) =
            (listing.identity.clone(), listing.destination.clone());
        let (identity, number) = (identity.clone(), stored.id.number);
        Some(Self {
            job,
            host,
            step,
            steps,
            summary,
            started_at,
            report,
            identity,
            number,
        })
    }
}

impl Host {
    /// The receipts that `identity` has here, of one job or of all. A job's are together and in
    /// order, and the jobs are in the order of their starts.
    ///
    /// ```no_run
    /// # use bsup_host::{Host, Identity, Job, Outcome, Timeout};
    /// let (host, job) = (Host::local(), Job::new());
    /// let mut command = host.command("sh", Timeout::NONE);
    /// let started = command.args(["-c", "echo late; exit 3"]).job(&job).detach(true).run()?;
    /// assert_eq!(started.outcome, Outcome::Running);
    ///
    /// let receipts = host.receipts(Identity::Operator, Some(&job))?;
    /// let report = host.attach(&receipts[0]).run()?;
    /// assert_eq!((report.code, &report.stdout[..]), (Some(3), &b"late\n"[..]));
    /// # Ok::<(), bsup_host::Error>(())
    /// ```
    pub fn receipts(&self, identity: Identity, job: Option<&Job>) -> Result<Vec<Receipt>, Error> {
        block_on(self.receipts_async(identity, job))
    }

    /// [`receipts`](Self::receipts) as a future.
    pub fn receipts_async(
        &self,
        identity: Identity,
        job: Option<&Job>,
    ) -> impl Future<Output = Result<Vec<Receipt>, Error>> + Send + use<> {
        let list = List {
            job: job.map(|job| job.name().into()),
        };
        let listed = self
            .request(Request::new(list, PATIENCE))
            .identity(identity.clone())
            .run_async();
        async move {
            let listing = listed.await?;
            if !listing.ok() {
                return Err(Error::Failed(listing.into()));
            }
            let each = listing.stdout.chunks(bsup::Receipt::LEN);
            let mut receipts: Vec<_> = each
                .filter_map(|it| Receipt::read(it, &listing, &identity))
                .collect();
            let mut starts = std::collections::HashMap::new();
            for receipt in &receipts {
                let start = starts
                    .entry(receipt.job.clone())
                    .or_insert(receipt.started_at);
                *start = [*start, receipt.started_at].into_iter().flatten().min();
            }
            receipts.sort_by_cached_key(|it| (starts[&it.job], it.job.clone(), it.number));
            Ok(receipts)
        }
    }

    /// A command that follows an earlier run, and ends with its result. Its output is what the
    /// target has kept, and then what comes. Cancelling it leaves that run alone.
    pub fn attach(&self, receipt: &Receipt) -> Command {
        self.request(receipt.follow(false))
    }

    /// As [`attach`](Self::attach), after stopping the run with its grace.
    pub fn cancel(&self, receipt: &Receipt) -> Command {
        self.request(receipt.follow(true))
    }
}
