//! The world in which trials are played, one at a time.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use bsup_host::{Identity, Outcome};
use bsup_tests::{ACCOUNT, Fault as NetworkFault, OPERATOR, Process, Server, Sudo, World};
use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

use crate::fault::{Stack, free_disk};
use crate::judge::{self, Verdict};
use crate::play::Play;
use crate::running::Clients;
use crate::trees;
use crate::trial::{Bond, Client, DISK, JOURNALS, OLD, Persist, Shape, Task, Trial};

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
    /// For each fault that struck: its place in `Fault::ALL`, and what the client was doing.
    pub struck: Vec<(usize, String)>,
    pub by_bsupctl: bool,
    /// What sets the trial apart, such as a sync or a name.
    pub features: Vec<String>,
    /// Why an outcome was allowed to be `unknown`.
    pub excuse: Option<String>,
    /// No outcome was allowed to be `unknown`.
    pub had_to_know: bool,
    /// What the client was told.
    pub outcomes: Vec<Outcome>,
    /// What was had later, through the receipts.
    pub recovered: Vec<Outcome>,
    pub broken: Option<String>,
}

fn shared_folder(path: &Path) {
    fs::create_dir_all(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
}

/// Where an account's `folder`, such as `.cache`, really is.
fn on_disk(account: &str, folder: &str) -> PathBuf {
    [DISK, account, folder].iter().collect()
}

fn caches() -> [PathBuf; 3] {
    ACCOUNTS.map(|name| on_disk(name, ".cache").join("bsup"))
}

fn features(trial: &Trial) -> Vec<String> {
    let has = |test: fn(Task) -> bool| trial.jobs.iter().any(|job| test(job.task));
    let features = [
        ("a sync", has(Task::is_sync)),
        ("a put of what is there", has(|task| task == Task::Reput)),
        ("names", trial.bond == Bond::Named),
        ("detaching", trial.bond == Bond::Detached),
        ("a broker", trial.persist != Persist::No),
        ("two hosts", trial.shape == Shape::TwoHosts),
    ];
    let present = features.into_iter().filter(|(_, is_present)| *is_present);
    present.map(|(name, _)| name.into()).collect()
}

impl<'w> Stage<'w> {
    pub fn new(world: &'w World) -> Self {
        world.sudo(Sudo::Password);
        world.mount_tmpfs(DISK, MountFlags::empty(), "size=24m,mode=1777");
        world.mount_tmpfs(JOURNALS, MountFlags::empty(), "size=4m,mode=777");
        for name in ACCOUNTS {
            for folder in [".cache", ".local"] {
                shared_folder(&on_disk(name, folder));
                world.bind(
                    on_disk(name, folder),
                    world.account(name).home().join(folder),
                );
            }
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

    /// `test` names the test that is started again to be the library's client.
    pub fn play(&self, test: &str, number: usize, trial: &Trial) -> Record {
        self.world.as_root(|| self.lay_out(trial));
        let relay = self.world.relay(self.server.port());
        let clients = Clients {
            test,
            number,
            trial,
            destination: relay.destination(),
        };
        if trial.persist == Persist::Warm {
            crate::bsupctl::warm_up(trial, &clients.destination);
        }
        let mut client = clients.start();
        let stack = Stack {
            world: self.world,
            relay: &relay,
            listener: self.listener,
            client: Pid::from_child(&client.process),
        };
        let mut play = Play::new(trial, &stack);
        let verdict =
            (play.run(&mut client, &clients)).and_then(|()| self.judge(trial, &play, &clients));
        relay.cause(NetworkFault::Cut);
        while !stack.processes().is_empty() {
            stack.signal_all(Signal::KILL);
        }
        let stderr = client.finish();
        let [told, recovered] = [&play.reports, &play.recovered].map(|it| it.iter().flatten());
        let story = |why| {
            let [told, recovered] =
                [&told, &recovered].map(|it| Vec::from_iter(it.clone().map(judge::summary)));
            format!(
                "{why}\n  struck {:?}: {told:#?}, and later {recovered:#?}\n  stderr: {stderr:#?}",
                play.struck
            )
        };
        Record {
            number,
            broken: verdict.err().map(story),
            struck: play
                .struck
                .iter()
                .map(|(fault, during)| (fault.place(), during.to_string()))
                .collect(),
            by_bsupctl: trial.client == Client::Bsupctl,
            features: features(trial),
            excuse: judge::excuse(trial),
            had_to_know: judge::must_know(trial),
            outcomes: told.map(|report| report.outcome).collect(),
            recovered: recovered.map(|report| report.outcome).collect(),
        }
    }

    /// Judges what the faults left, and then what asking for the work again makes of that.
    fn judge(&self, trial: &Trial, play: &Play, clients: &Clients) -> Verdict {
        let (world, caches) = (self.world, caches());
        let had_run =
            world.as_root(|| judge::all(trial, &play.reports, &play.recovered, &caches))?;
        if trial.bond == Bond::Named {
            let repeated = play.hear_later(&|| clients.start())?;
            world.as_root(|| judge::repeat(trial, &had_run, &play.reports, &repeated))?;
        }
        if trial.jobs.iter().any(|job| job.task.is_sync()) {
            let resumed = play.hear_later(&|| clients.resume())?;
            world.as_root(|| judge::resumption(trial, &resumed))?;
        }
        Ok(())
    }

    fn lay_out(&self, trial: &Trial) {
        free_disk();
        let jobs = Path::new(DISK).join("jobs");
        let receipts = ACCOUNTS.map(|name| on_disk(name, ".local").join("state"));
        // A shim that can't make its folder on a full disk keeps its receipts here.
        let elsewhere = |name| format!("/var/tmp/bsup-receipts-{}", self.world.account(name).id());
        let receipts = receipts
            .into_iter()
            .chain(ACCOUNTS.map(|name| elsewhere(name).into()));
        let caches = caches().into_iter().filter(|_| trial.cold);
        for folder in caches
            .chain(receipts)
            .chain([jobs.clone(), trees::SOURCES.into()])
        {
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
            if job.task.is_sync() {
                trees::lay_out(job, owner.id());
            }
            let content = if let Task::Get | Task::Reput = job.task {
                job.content()
            } else {
                OLD.into()
            };
            fs::write(job.path("file"), content).unwrap();
            chown(job.path("file"), Some(owner.id()), Some(owner.id())).unwrap();
        }
    }
}
