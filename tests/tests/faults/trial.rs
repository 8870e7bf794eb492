//! What one trial does, all of it drawn from the campaign's seed and the trial's number.

use std::path::PathBuf;
use std::time::Duration;

use bsup_host::{Identity, OnDisconnect};
use bsup_tests::ACCOUNT;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Side, Victim};

/// A small file system that holds the jobs' files, the shim's caches and the receipts, and can be filled.
pub const DISK: &str = "/opt/disk";

/// Where each command notes its start and its exit code. It never fills.
pub const JOURNALS: &str = "/run/journals";

/// A word in the command line of every process that a job starts. `sleep` takes it as a time.
pub const TAG: &str = "9999.";

/// The deadline of a command that never ends by itself.
const SHORT_DEADLINE: Duration = Duration::from_millis(400);

/// Longer than any check waits.
const NEVER: Duration = Duration::from_secs(600);

/// Longer than a trial takes to get over its faults, on however busy a machine.
const AMPLE: Duration = Duration::from_secs(40);

/// How much of its input a [`Task::Copy`] prints each time.
const PRINTED: usize = 100_000;

/// `$0` is the job's tag, `$1` its journal, and `$2` its folder.
const PROLOGUE: &str = r#"ulimit -S -n 1024; echo started >>"$1" || exit
trap 'echo $? >>"$1"' EXIT; setsid sleep "$0" >/dev/null 2>&1 &"#;

/// What a file holds before a put.
pub const OLD: &[u8] = b"the old content";

/// The mode that a [`Task::Reput`] gives its file.
pub const NEW_MODE: u32 = 0o604;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Library,
    Bsupctl,
}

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
    /// A chain in which every second step is on another host.
    TwoHosts,
    /// A host for each, the first of them a canary.
    Rollout,
}

/// How long the broker keeps a connection. A trial ends only once it has exited by itself.
pub const KEEP_FOR: Duration = Duration::from_secs(3);

/// Whether the client goes through a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persist {
    No,
    /// The client starts the broker.
    Cold,
    /// An earlier call has left a shim there.
    Warm,
}

/// What the jobs have to do with their controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bond {
    Ordinary,
    /// They have names, and a second client asks for the same work afterwards.
    Named,
    /// The client leaves once they have started.
    Detached,
}

/// Every command has a child in another session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Saves its input, renames it, prints some before and after a pause, and exits with this code.
    Copy(i32),
    /// Runs into its deadline.
    Overrun,
    /// Has no deadline to speak of, and is cancelled.
    Cancel,
    Put,
    /// A put whose content is there already, with another mode.
    Reput,
    Get,
    /// A sync to a new folder.
    Release,
    /// A sync that replaces, adds and deletes.
    Update,
}

impl Task {
    pub fn is_command(self) -> bool {
        matches!(self, Self::Copy(_) | Self::Overrun | Self::Cancel)
    }

    pub fn is_sync(self) -> bool {
        matches!(self, Self::Release | Self::Update)
    }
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

    /// Its name as a job. A command line that has this must not pass for one of the job's own.
    pub fn name(&self) -> String {
        self.tag.replace(TAG, "job-")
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

    /// Its whole stdout, if nothing stops it early.
    pub fn printed(&self) -> Vec<u8> {
        match self.task {
            Task::Copy(_) => self.content()[..self.size.min(PRINTED)].repeat(2),
            Task::Overrun | Task::Cancel => b".".to_vec(),
            _ => Vec::new(),
        }
    }
}

/// One fault of a trial.
#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub fault: Fault,
    /// It comes this long after its cue, or as soon after as it can. The cue of the first is the
    /// trial's phase, and that of the second is the first.
    pub delay: Duration,
    /// How long it lasts, if it can be mended. `None` is until the client has ended.
    pub lasts: Option<Duration>,
}

impl Strike {
    fn new(fault: Fault, delay: Duration, rng: &mut Rng) -> Self {
        let is_mended = match fault {
            Fault::Stop(Victim::Client) => true,
            Fault::Stop(_) | Fault::Outage | Fault::Stall | Fault::Silence => rng.u8(..3) > 0,
            _ => false,
        };
        Self {
            fault,
            delay,
            lasts: is_mended.then(|| Duration::from_millis(rng.u64(..3000))),
        }
    }

    /// Whether the client, the target's shim and a way between them are all there afterwards.
    fn is_recoverable(&self) -> bool {
        match self.fault {
            Fault::Kill(Victim::Client | Victim::Server) => false,
            Fault::Stop(Victim::Server) | Fault::Outage | Fault::Silence => self.lasts.is_some(),
            _ => true,
        }
    }
}

/// How patient the client is.
#[derive(Debug)]
pub struct Limits {
    pub lease: Duration,
    pub reconnect_timeout: Duration,
    /// The limit on each step of a start-up.
    pub login: Duration,
    /// The deadline of a job that ends by itself.
    deadline: Duration,
    pub grace: Duration,
    /// Commands ignore SIGTERM, and so use up their grace.
    stubborn: bool,
}

impl Limits {
    fn new(strikes: &[Strike], route: Route, jobs: &[Job], rng: &mut Rng) -> Self {
        let brief = Self {
            lease: Duration::from_millis(1500),
            reconnect_timeout: Duration::from_secs(2),
            login: Duration::from_secs(3),
            deadline: Duration::from_secs(3),
            grace: Duration::from_millis(100),
            stubborn: true,
        };
        let ample = Self {
            lease: NEVER,
            reconnect_timeout: AMPLE,
            login: AMPLE,
            deadline: AMPLE,
            ..brief
        };
        // With a long lease, a silence is noticed only after 10 s, or ended by deadlines.
        let has_cancel = jobs.iter().any(|job| job.task == Task::Cancel);
        let is_long = rng.u8(..4) == 0;
        if strikes.iter().all(|it| it.fault.spares_the_connection()) {
            ample
        } else if strikes.iter().all(Strike::is_recoverable) {
            // The client waits for a result until the grace has passed.
            Self {
                lease: if is_long || route == Route::Local {
                    NEVER
                } else {
                    brief.lease
                },
                login: Duration::from_secs(8),
                grace: AMPLE,
                stubborn: false,
                ..ample
            }
        } else if is_long && !has_cancel {
            Self {
                lease: NEVER,
                ..brief
            }
        } else {
            brief
        }
    }
}

#[derive(Debug)]
pub struct Trial {
    pub strikes: Vec<Strike>,
    pub phase: Phase,
    pub client: Client,
    pub route: Route,
    pub identity: Identity,
    /// No shim is cached.
    pub cold: bool,
    pub shape: Shape,
    pub bond: Bond,
    pub persist: Persist,
    pub jobs: Vec<Job>,
    pub limits: Limits,
    /// For the choices that are left until a fault is caused.
    pub rng: Rng,
}

impl Trial {
    pub fn new(seed: u64, number: usize) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number as u64).fork();
        let first = Fault::ALL[number % Fault::ALL.len()];
        let route = *rng.choice(routes(first)).unwrap();
        let identity = rng.choice(identities(first)).unwrap();
        let phase = *rng.choice(phases(first)).unwrap();
        let delay = soon(if phase == Phase::Work { 600 } else { 60 }, &mut rng);
        let mut strikes = vec![Strike::new(first, delay, &mut rng)];
        if rng.u8(..3) > 0 {
            let fits = |&second: &Fault| {
                // A run that loses both its guard and its keeper may have survivors.
                let is_promised = !(first.costs_a_run() && second.costs_a_run());
                is_promised
                    && routes(second).contains(&route)
                    && identities(second).contains(&identity)
            };
            let second = rng.choice(Vec::from_iter(Fault::ALL.into_iter().filter(fits)));
            // It falls in the first fault, or in the login that follows that.
            let wait = strikes[0].lasts.filter(|_| rng.bool()).unwrap_or_default();
            let delay = wait + soon(400, &mut rng);
            strikes.push(Strike::new(second.unwrap(), delay, &mut rng));
        }
        let client = rng
            .choice([Client::Library, Client::Library, Client::Bsupctl])
            .unwrap();
        let shape = *rng.choice(shapes(client)).unwrap();
        let bond = *rng.choice(bonds(client, shape, route)).unwrap();
        let needs_broker = strikes
            .iter()
            .any(|it| it.fault.victim() == Some(Victim::Broker));
        let may_have_broker = matches!(route, Route::Ssh2 | Route::OpenSsh);
        let persist = match needs_broker || may_have_broker && rng.u8(..4) == 0 {
            true => rng.choice([Persist::Cold, Persist::Warm]).unwrap(),
            false => Persist::No,
        };
        let is_split = strikes.iter().any(|it| it.fault == Fault::Split);
        let jobs = (0..rng.usize(1..3) + usize::from(shape != Shape::Sequence)).map(|index| {
            let largest = rng.choice([1000, 300_000, 300_000, 3 << 20]).unwrap();
            let fits = |task: &&Task| match task {
                Task::Cancel | Task::Get | Task::Release | Task::Update => bond == Bond::Ordinary,
                _ => true,
            };
            let task = *rng
                .choice(Vec::from_iter(tasks(client, shape).iter().filter(fits)))
                .unwrap();
            let sizes = match task {
                _ if is_split => 100..3000,
                // Only so large a file is left unsent.
                Task::Reput => 1 << 20..2 << 20,
                _ => 100..largest,
            };
            Job {
                task,
                tag: format!("{TAG}{number}{index}"),
                size: rng.usize(sizes),
            }
        });
        let jobs: Vec<_> = jobs.collect();
        Self {
            limits: Limits::new(&strikes, route, &jobs, &mut rng),
            strikes,
            phase,
            client,
            route,
            identity,
            cold: rng.u8(..if is_split { 4 } else { 2 }) == 0,
            shape,
            bond,
            persist,
            jobs,
            rng,
        }
    }

    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        self.strikes.iter().map(|strike| strike.fault)
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults().any(|it| it == fault)
    }

    /// The client and the target stay up, and the network returns in time.
    pub fn is_recoverable(&self) -> bool {
        self.strikes.iter().all(Strike::is_recoverable)
    }

    pub fn deadline(&self, job: &Job) -> Duration {
        match job.task {
            Task::Overrun => SHORT_DEADLINE,
            Task::Cancel => NEVER,
            _ => self.limits.deadline,
        }
    }

    /// What ends a job that waits for a cancel which may never come.
    pub fn on_disconnect(&self, job: &Job) -> Option<OnDisconnect> {
        let is_at_risk = job.task == Task::Cancel && self.route != Route::Local;
        is_at_risk.then_some(OnDisconnect::StopAfter(self.limits.reconnect_timeout))
    }

    /// The longest that all the jobs can live, with nobody to stop them but the shim.
    pub fn lifetime(&self) -> Duration {
        let Limits {
            lease,
            reconnect_timeout,
            grace,
            ..
        } = self.limits;
        let each = self.jobs.iter().map(|job| match job.task {
            Task::Cancel => lease.min(AMPLE) + reconnect_timeout + grace,
            _ => self.deadline(job) + grace,
        });
        match (self.shape, self.client) {
            (Shape::Chain | Shape::TwoHosts, _) | (_, Client::Bsupctl) => each.sum(),
            _ => each.max().unwrap(),
        }
    }

    /// The words of a job that is a command. They start with its tag, so that its receipt shows that.
    pub fn words(&self, job: &Job) -> Vec<String> {
        let work = match job.task {
            Task::Copy(code) => {
                let print = format!(r#"head -c {PRINTED} "$2/new""#);
                let save = r#"cat >"$2/part" && mv "$2/part" "$2/new""#;
                format!("{save} && {print} && sleep 0.3 && {print} && exit {code}")
            }
            _ => r#"printf .; sleep "$0""#.into(),
        };
        let trap = if self.limits.stubborn {
            "trap '' TERM;"
        } else {
            ""
        };
        let text = format!(": {}; {trap} {PROLOGUE} {work}", job.tag);
        let [journal, folder] = [job.journal(), job.path("")].map(|it| it.display().to_string());
        vec![
            "/bin/sh".into(),
            "-c".into(),
            text,
            job.tag.clone(),
            journal,
            folder,
        ]
    }
}

/// A time within `most_ms`, and most often near its start.
fn soon(most_ms: u64, rng: &mut Rng) -> Duration {
    Duration::from_millis(most_ms).mul_f64(rng.f64().powi(3))
}

fn routes(fault: Fault) -> &'static [Route] {
    match (fault, fault.victim()) {
        (_, Some(Victim::Ssh)) => &[Route::OpenSsh],
        (Fault::Cut | Fault::Outage | Fault::Stall | Fault::Silence, _)
        | (_, Some(Victim::Sshd | Victim::Broker)) => &[Route::Ssh2, Route::OpenSsh],
        (Fault::Split, _) => &[Route::Ssh2, Route::OpenSsh, Route::Dribble],
        _ => &[Route::Local, Route::Ssh2, Route::Ssh2, Route::OpenSsh],
    }
}

fn identities(fault: Fault) -> Vec<Identity> {
    let all = [
        Identity::Root,
        Identity::account(ACCOUNT),
        Identity::Operator,
    ];
    match fault {
        _ if fault.victim() == Some(Victim::Sudo) => all[..2].into(),
        // No limit on processes binds root.
        Fault::NoProcesses(Side::Target) => all[1..].into(),
        _ => all.into(),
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

fn shapes(client: Client) -> &'static [Shape] {
    use Shape::{Chain, Rollout, Sequence, Together, TwoHosts};
    match client {
        Client::Library => &[
            Sequence, Sequence, Sequence, Together, Chain, Chain, TwoHosts, Rollout,
        ],
        Client::Bsupctl => &[Sequence, Sequence, Chain, Chain, TwoHosts],
    }
}

fn bonds(client: Client, shape: Shape, route: Route) -> &'static [Bond] {
    use Bond::{Detached, Named, Ordinary};
    match (shape, client) {
        _ if route == Route::Local => &[Ordinary],
        (Shape::Sequence, _) | (Shape::Chain, Client::Library) => {
            &[Ordinary, Ordinary, Named, Detached]
        }
        (Shape::Chain | Shape::Together, _) => &[Ordinary, Ordinary, Named],
        (Shape::TwoHosts | Shape::Rollout, _) => &[Ordinary],
    }
}

fn tasks(client: Client, shape: Shape) -> &'static [Task] {
    use Task::{Cancel, Copy, Get, Overrun, Put, Release, Reput, Update};
    match (shape, client) {
        (Shape::Sequence, Client::Library) => &[
            Copy(7),
            Copy(7),
            Overrun,
            Cancel,
            Put,
            Reput,
            Get,
            Release,
            Update,
        ],
        (Shape::Sequence, Client::Bsupctl) => {
            &[Copy(7), Copy(7), Overrun, Put, Reput, Release, Update]
        }
        (Shape::Together, _) => &[Copy(7), Overrun, Put, Reput, Get, Release, Update],
        (Shape::Chain | Shape::TwoHosts | Shape::Rollout, _) => &[
            Copy(0),
            Copy(0),
            Copy(0),
            Put,
            Put,
            Reput,
            Release,
            Update,
            Overrun,
        ],
    }
}
