//! The controller: a process of its own, so that it can be killed, that says all that it sees.

use std::io::Read;
use std::time::Duration;

use bsup_host::fleet::{Event, Fleet, Plan, Work};
use bsup_host::ssh::{Client, Transport};
use bsup_host::{Child, Command, Error, Host, Leftovers, Report, Timeout, run_chain};
use bsup_tests::PASSWORD;
use serde::{Deserialize, Serialize};
use tracing::span::{Attributes, Id, Record};

use crate::trial::{GRACE, Job, PRINTED, Phase, Route, Shape, Task, Trial};

/// `$0` is the job's tag, `$1` its journal, and `$2` its folder.
const PROLOGUE: &str = r#"ulimit -S -n 1024; trap '' TERM; echo started >>"$1" || exit
trap 'echo $? >>"$1"' EXIT; setsid sleep "$0" >/dev/null 2>&1 &"#;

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
    let host = host(trial, destination);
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
        Shape::Chain => run_chain(commands).into_iter().enumerate().for_each(ended),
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
        Route::Dribble => Host::via([
            "sh",
            "-c",
            r#"dd bs=1 status=none | "$0" | dd bs=1 status=none"#,
        ]),
    };
    host.sudo_password(PASSWORD)
        .lease(trial.lease)
        .connect_timeout(trial.patience)
        .elevate_timeout(trial.patience)
}

fn command(host: &Host, trial: &Trial, job: &Job) -> Command {
    let timeout = Timeout::after(trial.deadline(job));
    let script = |text: &str| {
        let mut command = host.command("/bin/sh", timeout);
        command
            .args(["-c", &format!("{PROLOGUE} {text}"), &job.tag])
            .args([job.journal(), job.path("")]);
        command.leftovers(Leftovers::Kill).clone()
    };
    let mut command = match job.task {
        Task::Copy(code) => {
            let text = format!(
                r#"cat >"$2/part" && mv "$2/part" "$2/new" && head -c {PRINTED} "$2/new" && exit {code}"#
            );
            script(&text).input(job.content()).clone()
        }
        Task::Overrun | Task::Cancel => script(r#"printf .; sleep "$0""#),
        Task::Put => host
            .put(job.path("file"), timeout)
            .input(job.content())
            .clone(),
        Task::Get => host
            .get(job.path("file"), timeout)
            .save_as(job.path("new"))
            .clone(),
    };
    command.identity(trial.identity.clone()).grace(GRACE);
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
