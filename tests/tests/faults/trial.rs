//! What one trial does, all of it drawn from the campaign's seed and the trial's number.

use std::path::PathBuf;
use std::time::Duration;

use bsup_host::Identity;
use bsup_tests::ACCOUNT;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Side, Victim};

/// A small file system that holds the jobs' files and the shim's caches, and can be filled.
pub const DISK: &str = "/opt/disk";

/// Where each command notes its start and its exit code. It never fills.
pub const JOURNALS: &str = "/run/journals";

/// A word in the command line of every process that a job starts. `sleep` takes it as a time.
pub const TAG: &str = "9999.";

pub const GRACE: Duration = Duration::from_millis(100);

/// The deadline of a command that never ends by itself.
pub const SHORT_DEADLINE: Duration = Duration::from_millis(400);

/// Longer than any check waits.
const NEVER: Duration = Duration::from_secs(600);

/// How much of its input a [`Task::Copy`] prints.
pub const PRINTED: usize = 100_000;

/// What a file holds before a put.
pub const OLD: &[u8] = b"the old content";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Local,
    Ssh2,
    OpenSsh,
    /// A wrapper that passes one byte at a time. SSH would join a split frame again.
    Dribble,
}

/// How far the client has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Connect,
    Elevate,
    Place,
    Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One after another on one host, whatever becomes of each.
    Sequence,
    /// All at once on one connection.
    Together,
    Chain,
    /// A host for each, the first of them a canary.
    Rollout,
}

/// Every command ignores SIGTERM, and so does its child in another session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Saves its input, renames it, prints some, and exits with this code.
    Copy(i32),
    /// Runs into its deadline.
    Overrun,
    /// Has no deadline to speak of, and is cancelled.
    Cancel,
    Put,
    Get,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub task: Task,
    pub tag: String,
    size: usize,
}

impl Job {
    /// A file in the job's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        [DISK, "jobs", &self.tag, name].iter().collect()
    }

    pub fn journal(&self) -> PathBuf {
        [JOURNALS, &self.tag].iter().collect()
    }

    /// Its period is a prime, so that a lost or repeated block shows.
    pub fn content(&self) -> Vec<u8> {
        let mut period = vec![0; 1009];
        Rng::with_seed(self.size as u64).fill(&mut period);
        let mut content = period.repeat(self.size.div_ceil(period.len()));
        content.truncate(self.size);
        content
    }
}

#[derive(Debug)]
pub struct Trial {
    pub fault: Fault,
    pub route: Route,
    pub identity: Identity,
    /// No shim is cached.
    pub cold: bool,
    pub shape: Shape,
    pub jobs: Vec<Job>,
    pub lease: Duration,
    /// The limit on each step of a start-up, and the deadline of a job that ends by itself.
    pub patience: Duration,
    /// The fault comes `delay` after the client reaches this phase, or as soon after as it can.
    pub phase: Phase,
    pub delay: Duration,
    /// How long a stop or a stall lasts. `None` is until the client and the jobs have ended.
    pub pause: Option<Duration>,
    /// For the choices that are left until the fault is caused.
    pub rng: Rng,
}

impl Trial {
    pub fn new(seed: u64, number: usize) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number as u64).fork();
        let fault = Fault::ALL[number % Fault::ALL.len()];
        let route = *rng.choice(routes(fault)).unwrap();
        let identities = [
            Identity::Root,
            Identity::account(ACCOUNT),
            Identity::Operator,
        ];
        let identities = match fault {
            _ if fault.victim() == Some(Victim::Sudo) => &identities[..2],
            // No limit on processes binds root.
            Fault::NoProcesses(Side::Target) => &identities[1..],
            _ => &identities,
        };
        let shapes = [
            Shape::Sequence,
            Shape::Sequence,
            Shape::Together,
            Shape::Chain,
            Shape::Rollout,
        ];
        let shape = rng.choice(shapes).unwrap();
        let jobs = (0..rng.usize(1..3) + usize::from(shape != Shape::Sequence)).map(|index| {
            let largest = if fault == Fault::Split {
                3000
            } else {
                rng.choice([1000, 300_000, 300_000, 3 << 20]).unwrap()
            };
            Job {
                task: task(shape, &mut rng),
                tag: format!("{TAG}{number}{index}"),
                size: rng.usize(100..largest),
            }
        });
        let jobs: Vec<_> = jobs.collect();
        let (lease, patience) = match fault.is_survivable() {
            true => (NEVER, Duration::from_secs(30)),
            // With a long lease, only deadlines can end a wait.
            false if jobs.iter().all(|job| job.task != Task::Cancel) && rng.u8(..3) == 0 => {
                (NEVER, Duration::from_secs(3))
            }
            false => (Duration::from_millis(1500), Duration::from_secs(3)),
        };
        let phase = *rng.choice(phases(fault)).unwrap();
        let window = Duration::from_millis(if phase == Phase::Work { 600 } else { 60 });
        let brief = fault == Fault::Stall || rng.bool();
        Self {
            fault,
            route,
            identity: rng.choice(identities).unwrap().clone(),
            cold: rng.u8(..if fault == Fault::Split { 4 } else { 2 }) == 0,
            shape,
            jobs,
            lease,
            patience,
            phase,
            delay: window.mul_f64(rng.f64().powi(3)),
            pause: brief.then(|| Duration::from_millis(rng.u64(..3000))),
            rng,
        }
    }

    pub fn deadline(&self, job: &Job) -> Duration {
        match job.task {
            Task::Overrun => SHORT_DEADLINE,
            Task::Cancel => NEVER,
            Task::Copy(_) | Task::Put | Task::Get => self.patience,
        }
    }
}

fn routes(fault: Fault) -> &'static [Route] {
    match (fault, fault.victim()) {
        (_, Some(Victim::Ssh)) => &[Route::OpenSsh],
        (Fault::Cut | Fault::Stall | Fault::Silence, _) | (_, Some(Victim::Sshd)) => {
            &[Route::Ssh2, Route::OpenSsh]
        }
        (Fault::Split, _) => &[Route::Ssh2, Route::OpenSsh, Route::Dribble],
        _ => &[Route::Local, Route::Ssh2, Route::Ssh2, Route::OpenSsh],
    }
}

fn phases(fault: Fault) -> &'static [Phase] {
    match fault.victim() {
        Some(Victim::Server | Victim::Guard | Victim::Keeper) => {
            &[Phase::Place, Phase::Work, Phase::Work, Phase::Work]
        }
        _ => &[
            Phase::Connect,
            Phase::Elevate,
            Phase::Place,
            Phase::Work,
            Phase::Work,
        ],
    }
}

fn task(shape: Shape, rng: &mut Rng) -> Task {
    let tasks: &[_] = match shape {
        Shape::Sequence => &[
            Task::Copy(7),
            Task::Overrun,
            Task::Cancel,
            Task::Put,
            Task::Put,
            Task::Get,
        ],
        Shape::Together => &[Task::Copy(7), Task::Overrun, Task::Put, Task::Get],
        Shape::Chain | Shape::Rollout => &[
            Task::Copy(0),
            Task::Copy(0),
            Task::Copy(0),
            Task::Put,
            Task::Put,
            Task::Overrun,
        ],
    };
    *rng.choice(tasks).unwrap()
}
