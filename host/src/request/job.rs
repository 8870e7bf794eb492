//! Jobs: the names under which targets keep the receipts of runs.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bsup::{Field, JobId, RunId};
use serde::{Deserialize, Serialize};

use super::digest::{job_id, shortened};
use super::{Action, Encoded, Pty, Request, invalid};
use crate::report::Failure;

/// A group of runs that can be found again on their targets. Clones are the same job.
///
/// Every [`Host`](crate::Host) has a job of its own for commands that are given no other.
///
/// ```no_run
/// # use bsup_host::{Host, Job, Timeout};
/// let job = Job::named("migrate-42")?;
/// let mut command = Host::local().command("date", Timeout::NONE);
/// command.arg("+%N").job(&job);
/// assert_eq!(command.run()?.stdout, command.run()?.stdout, "it ran only once");
/// # Ok::<(), bsup_host::Error>(())
/// ```
#[derive(Clone)]
pub struct Job(Arc<JobState>);

struct JobState {
    name: String,
    id: JobId,
    at_most_once: bool,
    next_number: AtomicU64,
}

/// A place in a job, for [`Command::job`](crate::Command::job). A `&Job` is its only step.
#[derive(Clone, Debug)]
pub struct JobStep {
    job: Job,
    index: usize,
    count: usize,
    /// A hash of every step's request, if there are several.
    plan: Option<[u8; 16]>,
}

/// What a receipt says of its run to whoever lists it. Later releases must go on reading this.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Label {
    pub(crate) host: String,
    pub(crate) step: usize,
    pub(crate) steps: usize,
    pub(crate) summary: String,
}

impl Job {
    /// A job with a new random id of ten letters and digits.
    pub fn new() -> Self {
        const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        let random = RandomState::new().hash_one(std::time::SystemTime::now());
        let digit = |place: u64| char::from(DIGITS[(random >> (5 * place)) as usize % 32]);
        Self::with((0..10).map(digit).collect(), false)
    }

    /// A job that runs at most once on each host and identity, for as long as its receipt is kept.
    ///
    /// A repeat follows the run, or returns its result and output. A different request under the
    /// same name is refused. An earlier job's id is also a name, by which to list its receipts.
    pub fn named(name: &str) -> Result<Self, Failure> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-+:@".contains(c);
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if !(starts_well && name.len() <= 64 && name.chars().all(plain)) {
            return Err(invalid(format!(
                "{name:.80?} can't name a job; use up to 64 letters, digits and ._-+:@, starting with \
                 a letter or digit"
            )));
        }
        Ok(Self::with(name.into(), true))
    }

    fn with(name: String, at_most_once: bool) -> Self {
        let (id, next_number) = (job_id(&name), AtomicU64::new(0));
        Self(Arc::new(JobState {
            name,
            id,
            at_most_once,
            next_number,
        }))
    }

    /// Its name or id.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A place for each request of one host's chain, in order.
    pub fn steps<'a>(&self, requests: impl IntoIterator<Item = &'a Request>) -> Vec<JobStep> {
        let requests: Vec<_> = requests.into_iter().collect();
        let count = requests.len();
        let plan = (self.0.at_most_once && count > 1).then(|| self.digest(&requests));
        (0..count)
            .map(|index| JobStep {
                job: self.clone(),
                index,
                count,
                plan,
            })
            .collect()
    }

    /// A hash of what `requests` would do. Limits and the handling of output are left out, so that a
    /// repeat may differ in those. It must not change between releases.
    fn digest(&self, requests: &[&Request]) -> [u8; 16] {
        let mut hash = hmac_sha256::Hash::new();
        hash.update(self.name());
        for request in requests {
            let action = match &request.action {
                Action::Execute(program) => {
                    // On a terminal, TERM says only where the caller sits.
                    let variables = program.latest_variables().into_iter();
                    let variables =
                        variables.filter(|(name, _)| program.pty == Pty::None || name.0 != "TERM");
                    serde_json::json!([
                        "execute",
                        program.argv,
                        Vec::from_iter(variables),
                        program.root,
                        program.drop_to
                    ])
                }
                Action::Put(put) => serde_json::json!(["put", put.path, put.mode, put.owner]),
                Action::Get(get) => serde_json::json!(["get", get.path]),
                Action::Sync(_) | Action::Fetch(_) | Action::Follow(_) | Action::List(_) => {
                    continue;
                }
            };
            hash.update(serde_json::json!([action, request.directory]).to_string());
        }
        shortened(hash)
    }
}

impl JobStep {
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    /// Whether the caller relies on a receipt even where no connection can be lost.
    pub(crate) fn is_at_most_once(&self) -> bool {
        self.job.0.at_most_once
    }

    /// Gives the run an id, so that the target claims it and keeps a receipt.
    pub(crate) fn encode(
        &self,
        request: &Request,
        host: &str,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        let job = &self.job.0;
        // Two names may reach one machine. Only under a job's own name is that the same run.
        let number = match job.at_most_once {
            true => self.index as u64,
            false => job.next_number.fetch_add(1, Ordering::Relaxed),
        };
        encoded.fields.id = Some(RunId {
            job: job.id,
            number,
        });
        let digest = || self.plan.unwrap_or_else(|| self.job.digest(&[request]));
        encoded.fields.digest = job.at_most_once.then(digest);

        let label = Label {
            host: host.into(),
            step: self.index,
            steps: self.count,
            summary: request.summary(),
        };
        let mut added = Encoded::default();
        added.push(Field::Job, &[job.name.as_ref()])?;
        added.push(Field::Label, &[label.into_json().as_ref()])?;
        encoded.prepend(added)
    }
}

impl Label {
    /// As much of it as fits in a receipt.
    fn into_json(mut self) -> String {
        loop {
            let json = serde_json::to_string(&self).expect("it holds only strings and numbers");
            if json.len() <= bsup::Label::new().capacity() {
                return json;
            }
            let longer = if self.summary.len() > 16 {
                &mut self.summary
            } else {
                &mut self.host
            };
            longer.truncate(longer.floor_char_boundary(longer.len() * 3 / 4));
        }
    }
}

impl Default for Job {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&Job> for JobStep {
    fn from(job: &Job) -> Self {
        Self {
            job: job.clone(),
            index: 0,
            count: 1,
            plan: None,
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.name()).finish()
    }
}
