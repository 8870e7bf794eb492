//! The library as the client: a process of its own, so that it can be killed, that says all that it
//! sees.

use std::io::Read;
use std::time::Duration;

use bsup_host::broker::Broker;
use bsup_host::fleet::{Event, Fleet, Plan, Work};
use bsup_host::ssh::{Client, Transport};
use bsup_host::{Child, Command, Error, Host, Leftovers, Report, Timeout, run_chain, run_job};
use bsup_tests::{PASSWORD, PATIENCE};
use serde::{Deserialize, Serialize};
use tracing::span::{Attributes, Id, Record};

use crate::bsupctl::WARM_UP;
use crate::trees;
use crate::trial::{Bond, Job, KEEP_FOR, NEW_MODE, Persist, Phase, Route, Shape, Task, Trial};

/// The wrapper of [`Route::Dribble`].
pub const DRIBBLE: [&str; 3] = [
    "sh",
    "-c",
    r#"dd bs=1 status=none | "$0" | dd bs=1 status=none"#,
];

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Reached(Phase),
    Ended(usize, Box<Report>),
}

pub fn main(trial: &Trial, destination: &str) {
    tracing::subscriber::set_global_default(Phases).unwrap();
    // The end of input is the word to go, so that a fault can come before the first step.
    crate::tell(&News::Reached(Phase::Connect));
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    let broker = Broker::default();
    let [host, other] = [(); 2].map(|()| match trial.persist {
        Persist::No => host(trial, destination),
        Persist::Cold | Persist::Warm => host(trial, destination).persist(&broker, KEEP_FOR),
    });
    let ended = |(index, report): (usize, Report)| crate::tell(&News::Ended(index, report.into()));
    let commands = trial.jobs.iter().map(|job| command(&host, trial, job));
    match trial.shape {
        Shape::Sequence => commands
            .zip(&trial.jobs)
            .map(run)
            .enumerate()
            .for_each(ended),
        Shape::Together => {
            let children: Vec<_> = commands.map(|command| command.start()).collect();
            children.into_iter().map(wait).enumerate().for_each(ended);
        }
        Shape::Chain if trial.bond == Bond::Named => {
            let reports = run_job(&named(&trial.jobs[0]), commands);
            reports.into_iter().enumerate().for_each(ended);
        }
        Shape::Chain => run_chain(commands).into_iter().enumerate().for_each(ended),
        Shape::TwoHosts => {
            let steps = trial.jobs.iter().zip([&host, &other].into_iter().cycle());
            let reports = run_chain(steps.map(|(job, host)| command(host, trial, job)));
            reports.into_iter().enumerate().for_each(ended);
        }
        Shape::Rollout => {
            let hosts = (0..trial.jobs.len()).map(|index| host.clone().named(index.to_string()));
            let job = |host: &Host| &trial.jobs[host.name().parse::<usize>().unwrap()];
            let work = |host: &Host| Work::command(command(host, trial, job(host)));
            Fleet::new(Plan {
                canary: 1,
                ..Plan::default()
            })
            .run(hosts, work, |event| {
                if let Event::Finished { index, report } = event {
                    ended((index, *report));
                }
            });
        }
    }
    // Closing a connection would keep it from the broker.
    if trial.persist == Persist::No {
        host.close();
        other.close();
    }
}

fn named(job: &Job) -> bsup_host::Job {
    bsup_host::Job::named(&job.name()).unwrap()
}

fn patient_host(trial: &Trial, destination: &str) -> Host {
    host(trial, destination)
        .lease(PATIENCE)
        .connect_timeout(PATIENCE)
        .elevate_timeout(PATIENCE)
}

/// Runs each sync again.
pub fn resume(trial: &Trial, destination: &str) {
    let host = patient_host(trial, destination);
    for (index, job) in trial.jobs.iter().enumerate() {
        if job.task.is_sync() {
            let mut sync = sync(&host, job, Timeout::after(PATIENCE));
            let report = wait(sync.identity(trial.identity.clone()).start());
            crate::tell(&News::Ended(index, report.into()));
        }
    }
    host.close();
}

fn sync(host: &Host, job: &Job, timeout: Timeout) -> Command {
    let mut sync = host.sync(trees::source(job), trees::copy(job), timeout);
    sync.delete(true);
    sync
}

/// Comes back for the result of every job that has a receipt.
pub fn attach(trial: &Trial, destination: &str) {
    let host = patient_host(trial, destination);
    for receipt in host.receipts(trial.identity.clone(), None).unwrap() {
        if receipt.summary.contains(WARM_UP) {
            continue;
        }
        let mut jobs = trial.jobs.iter();
        let index = jobs
            .position(|job| receipt.summary.contains(&job.tag))
            .unwrap_or_else(|| panic!("no job has the receipt {:?}", receipt.summary));
        let follow = match trial.jobs[index].task {
            // Following it would keep it alive for ever.
            Task::Cancel => host.cancel(&receipt),
            _ => host.attach(&receipt),
        };
        crate::tell(&News::Ended(index, wait(follow.start()).into()));
    }
    host.close();
}

fn host(trial: &Trial, destination: &str) -> Host {
    let ssh = |transport| {
        Host::ssh_with(
            &Client::default().transport(transport),
            destination.parse().unwrap(),
        )
    };
    let host = match trial.route {
        Route::Local => Host::local(),
        Route::Ssh2 => ssh(Transport::Ssh2),
        Route::OpenSsh => ssh(Transport::OpenSsh),
        Route::Dribble => Host::via(DRIBBLE),
    };
    host.sudo_password(PASSWORD)
        .lease(trial.limits.lease)
        .reconnect_timeout(trial.limits.reconnect_timeout)
        .connect_timeout(trial.limits.login)
        .elevate_timeout(trial.limits.login)
}

fn command(host: &Host, trial: &Trial, job: &Job) -> Command {
    let timeout = Timeout::after(trial.deadline(job));
    let script = || {
        let words = trial.words(job);
        let mut command = host.command(&words[0], timeout);
        command.args(&words[1..]).leftovers(Leftovers::Kill).clone()
    };
    let mut command = match job.task {
        Task::Copy(_) => script().input(job.content()).clone(),
        Task::Overrun | Task::Cancel => script(),
        Task::Put => host
            .put(job.path("file"), timeout)
            .input(job.content())
            .clone(),
        Task::Reput => host
            .put(job.path("file"), timeout)
            .input(job.content())
            .mode(NEW_MODE)
            .clone(),
        Task::Release | Task::Update => sync(host, job, timeout),
        Task::Get => host
            .get(job.path("file"), timeout)
            .save_as(job.path("new"))
            .clone(),
    };
    if let Some(choice) = trial.on_disconnect(job) {
        command.on_disconnect(choice);
    }
    if trial.bond == Bond::Named && trial.shape != Shape::Chain {
        command.job(&named(job));
    }
    command
        .detach(trial.bond == Bond::Detached)
        .identity(trial.identity.clone())
        .grace(trial.limits.grace);
    command
}

fn run((command, job): (Command, &Job)) -> Report {
    if job.task != Task::Cancel {
        return wait(command.start());
    }
    let mut child = command.spawn();
    if child.stdout.as_mut().unwrap().read_exact(&mut [0]).is_ok() {
        // The fault gets its chance to come first.
        std::thread::sleep(Duration::from_millis(300));
    }
    child.cancel();
    wait(child)
}

fn wait(mut child: Child) -> Report {
    child.wait().unwrap_or_else(Error::into_report)
}

/// Turns the library's tracing into news of each phase.
struct Phases;

impl tracing::Subscriber for Phases {
    fn enabled(&self, _: &tracing::Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        match span.metadata().name() {
            "connect" => crate::tell(&News::Reached(Phase::Connect)),
            "elevate" => crate::tell(&News::Reached(Phase::Elevate)),
            "place" => crate::tell(&News::Reached(Phase::Place)),
            _ => {}
        }
        Id::from_u64(1)
    }

    fn event(&self, event: &tracing::Event) {
        if event.fields().any(|field| field.name() == "shim") {
            crate::tell(&News::Reached(Phase::Work));
        }
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
