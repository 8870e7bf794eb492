//! Playing trials in a world, one at a time: the client, the fault, and the checks on time and survivors.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use bsup_host::{Identity, Outcome, Report};
use bsup_tests::{ACCOUNT, Fault as NetworkFault, OPERATOR, Process, Server, Sudo, World};
use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

use crate::client::News;
use crate::fault::{Fault, Stack, Victim};
use crate::judge::{self, Verdict, require};
use crate::trial::{DISK, GRACE, JOURNALS, OLD, Phase, Shape, TAG, Task, Trial};

/// How long past its deadline and grace the library says that a run may take to return.
const MARGIN: Duration = Duration::from_secs(5);

/// What a busy machine may add to any wait. Each mechanism's stand-in takes a minute or more.
const SLACK: Duration = Duration::from_secs(8);

const ACCOUNTS: [&str; 3] = ["root", OPERATOR, ACCOUNT];

pub struct Stage<'w> {
    world: &'w World,
    server: Server,
    listener: Pid,
}

/// What became of a trial.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Record {
    pub number: usize,
    /// What the client was doing when the fault came. `None` if it had finished by then.
    pub during: Option<String>,
    pub outcomes: Vec<Outcome>,
    pub broken: Option<String>,
}

fn shared_folder(path: &Path) {
    fs::create_dir_all(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
}

fn caches() -> [PathBuf; 3] {
    ACCOUNTS.map(|name| Path::new(DISK).join(name).join("bsup"))
}

impl<'w> Stage<'w> {
    pub fn new(world: &'w World) -> Self {
        world.sudo(Sudo::Password);
        world.mount_tmpfs(DISK, MountFlags::empty(), "size=24m,mode=1777");
        world.mount_tmpfs(JOURNALS, MountFlags::empty(), "size=4m,mode=777");
        for (name, cache) in ACCOUNTS.into_iter().zip(caches()) {
            let folder = cache.parent().unwrap();
            shared_folder(folder);
            world.bind(folder, world.account(name).home().join(".cache"));
        }
        // OpenSSH's first choice would take most of the campaign's CPU time.
        let server = world
            .sshd()
            .config("KexAlgorithms curve25519-sha256")
            .start();
        let listener = Process::all()[0].pid;
        Self {
            world,
            server,
            listener,
        }
    }

    /// `client` starts the trial's client, given the destination of a relay to sshd.
    pub fn play(
        &self,
        number: usize,
        trial: &Trial,
        client: impl FnOnce(&str) -> Command,
    ) -> Record {
        self.world.as_root(|| self.lay_out(trial));
        let relay = self.world.relay(self.server.port());
        let mut command = client(&relay.destination());
        let mut client = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, news) = channel();
        let lines = BufReader::new(client.stdout.take().unwrap()).lines();
        let reader = thread::spawn(move || {
            lines
                .filter_map(|line| crate::hear(&line.ok()?))
                .try_for_each(|news| sender.send(news))
        });
        let stack = Stack {
            world: self.world,
            relay: &relay,
            listener: self.listener,
            client: Pid::from_child(&client),
        };
        let mut play = Play {
            trial,
            stack,
            client,
            reports: vec![None; trial.jobs.len()],
            during: None,
        };
        let verdict = play
            .follow(&news)
            .and_then(|()| play.wind_down())
            .and_then(|()| {
                self.world
                    .as_root(|| judge::all(trial, &play.reports, &caches()))
            });
        relay.cause(NetworkFault::Cut);
        while !play.stack.processes().is_empty() {
            play.stack.signal_all(Signal::KILL);
        }
        play.client.wait().unwrap();
        let _ = reader.join().unwrap();
        let reports = play.reports.iter().flatten();
        let said: Vec<_> = reports.clone().map(judge::summary).collect();
        Record {
            number,
            outcomes: reports.map(|report| report.outcome).collect(),
            broken: verdict
                .err()
                .map(|why| format!("{why}\n  during {:?}: {said:#?}", play.during)),
            during: play.during,
        }
    }

    fn lay_out(&self, trial: &Trial) {
        let jobs = Path::new(DISK).join("jobs");
        for folder in caches().iter().filter(|_| trial.cold).chain([&jobs]) {
            let _ = fs::remove_dir_all(folder);
        }
        shared_folder(&jobs);
        let owner = self.world.account(match &trial.identity {
            Identity::Operator => OPERATOR,
            Identity::Root => "root",
            Identity::Account(name) => name,
        });
        for job in &trial.jobs {
            shared_folder(&job.path(""));
            let _ = fs::remove_file(job.journal());
            let content = if job.task == Task::Get {
                job.content()
            } else {
                OLD.into()
            };
            fs::write(job.path("file"), content).unwrap();
            chown(job.path("file"), Some(owner.id()), Some(owner.id())).unwrap();
        }
    }
}

struct Play<'a> {
    trial: &'a Trial,
    stack: Stack<'a>,
    client: Child,
    reports: Vec<Option<Report>>,
    during: Option<String>,
}

/// What the trial is waiting to do.
#[derive(Clone, Copy)]
enum Cue {
    Phase,
    Strike(Instant),
    Resume(Instant),
    Nothing,
}

impl Play<'_> {
    /// The longest that all the jobs can live, with nobody to stop them but the shim.
    fn lifetime(&self) -> Duration {
        let trial = self.trial;
        let each = trial.jobs.iter().map(|job| match job.task {
            Task::Cancel => trial.lease.min(trial.patience) + GRACE,
            _ => trial.deadline(job) + GRACE,
        });
        match trial.shape {
            Shape::Chain => each.sum(),
            _ => each.max().unwrap(),
        }
    }

    /// Hears the client out, and causes the fault on the way.
    fn follow(&mut self, news: &Receiver<News>) -> Verdict {
        let trial = self.trial;
        let allowed = (self.lifetime() + MARGIN).max(trial.patience) + SLACK;
        let (mut cue, mut rng) = (Cue::Phase, trial.rng.clone());
        let (mut reached, mut heard_at, mut steps) = (None, Instant::now(), 0);
        loop {
            let until = match cue {
                Cue::Strike(at) | Cue::Resume(at) => at,
                Cue::Phase | Cue::Nothing => heard_at + allowed,
            };
            match (
                news.recv_timeout(until.saturating_duration_since(Instant::now())),
                cue,
            ) {
                (Ok(News::Reached(phase)), _) => {
                    (reached, heard_at, steps) = (Some(phase), Instant::now(), steps + 1);
                    require!(
                        steps < 20 * trial.jobs.len(),
                        "the client connects again and again"
                    );
                    if let (Cue::Phase, true) = (cue, phase >= trial.phase) {
                        cue = Cue::Strike(heard_at + trial.delay);
                    }
                    let at_once =
                        matches!(cue, Cue::Strike(_)) && trial.delay < Duration::from_millis(2);
                    if at_once && self.client.stdin.is_some() {
                        continue;
                    }
                }
                (Ok(News::Ended(index, report)), _) => {
                    heard_at = Instant::now();
                    self.take(index, *report)?;
                }
                (Err(RecvTimeoutError::Disconnected), _) => return Ok(()),
                (Err(_), Cue::Strike(_)) if self.reports.iter().all(Option::is_some) => {
                    cue = Cue::Nothing
                }
                (Err(_), Cue::Strike(_)) if trial.fault.cause(&self.stack, &mut rng) => {
                    self.during = Some(self.activity(reached.unwrap()).into());
                    cue = match (trial.fault, trial.pause) {
                        (Fault::Stop(_) | Fault::Stall, Some(pause)) => {
                            Cue::Resume(Instant::now() + pause)
                        }
                        (Fault::Stop(Victim::Client), None) => {
                            Cue::Resume(Instant::now() + Duration::from_secs(2))
                        }
                        _ => Cue::Nothing,
                    };
                }
                (Err(_), Cue::Strike(_)) if heard_at.elapsed() < allowed => {
                    cue = Cue::Strike(Instant::now() + Duration::from_millis(5))
                }
                (Err(_), Cue::Resume(_)) => {
                    if trial.pause.is_none() {
                        self.await_jobs()?;
                    }
                    self.resume();
                    (cue, heard_at) = (Cue::Nothing, Instant::now());
                }
                (Err(_), _) => {
                    return Err(format!(
                        "the client was silent for {allowed:?}: {:#?}",
                        self.stack.processes()
                    ));
                }
            }
            self.client.stdin = None;
        }
    }

    fn take(&mut self, index: usize, report: Report) -> Verdict {
        if report.survivors == Some(0) {
            let left = self.tagged(&self.trial.jobs[index].tag);
            require!(
                left.is_empty(),
                "job {index} was reported with no survivor, and has {left:#?}"
            );
        }
        require!(
            self.reports[index].replace(report).is_none(),
            "job {index} was reported twice"
        );
        Ok(())
    }

    fn activity(&self, phase: Phase) -> &'static str {
        let current = self.reports.iter().position(Option::is_none).unwrap();
        match (phase, self.trial.jobs[current].task) {
            _ if self.trial.shape == Shape::Rollout && (current > 0 || phase == Phase::Work) => {
                "rollout"
            }
            (Phase::Connect, _) => "connect",
            (Phase::Elevate, _) => "elevate",
            (Phase::Place, _) => "place",
            (Phase::Work, Task::Put) => "put",
            (Phase::Work, Task::Get) => "get",
            (Phase::Work, _) => "run",
        }
    }

    fn resume(&self) {
        self.stack.relay.resume();
        self.stack.signal_all(Signal::CONT);
    }

    fn tagged(&self, tag: &str) -> Vec<Process> {
        let mut processes = self.stack.processes();
        processes.retain(|process| process.command_line.contains(tag));
        processes
    }

    /// The target must end every job by itself, while the fault lasts.
    fn await_jobs(&self) -> Verdict {
        await_none("a job outlived its limits", self.lifetime(), || {
            self.tagged(TAG)
        })
    }

    /// Once the client has gone and the fault is mended, nothing at all may stay.
    fn wind_down(&mut self) -> Verdict {
        let status = self.client.wait().unwrap();
        let killed = self.trial.fault == Fault::Kill(Victim::Client) && self.during.is_some();
        let finished = status.success() && self.reports.iter().all(Option::is_some);
        require!(killed || finished, "the client failed: {status}");
        self.await_jobs()?;
        if self.trial.fault == Fault::Silence && self.trial.rng.clone().bool() {
            self.stack.relay.cause(NetworkFault::Cut);
        }
        await_none("processes outlived the client", MARGIN, || {
            // sudo stops itself when it sees its child stopped, which may be after the first try.
            if matches!(
                self.trial.fault,
                Fault::Stop(_) | Fault::Stall | Fault::Silence
            ) {
                self.resume();
            }
            self.stack.processes()
        })
    }
}

fn await_none(complaint: &str, limit: Duration, find: impl Fn() -> Vec<Process>) -> Verdict {
    let start = Instant::now();
    loop {
        let (late, found) = (start.elapsed() > limit + SLACK, find());
        if found.is_empty() {
            return Ok(());
        }
        require!(!late, "{complaint}: {found:#?}");
        thread::sleep(Duration::from_millis(10) + start.elapsed() / 8);
    }
}
