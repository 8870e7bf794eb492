//! `bsupctl` as the client: a sequence is a `batch`, and a chain is `run --steps`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bsup_host::Identity;
use bsup_tests::{PASSWORD, PATIENCE, stdout_of};
use serde_json::{Value, json};

use crate::client::{DRIBBLE, News};
use crate::trees;
use crate::trial::{Bond, KEEP_FOR, NEW_MODE, Persist, Phase, Route, Shape, Task, Trial};

const REQUESTS: &str = "/tmp/requests";
const PASSWORD_FILE: &str = "/tmp/password";

/// What the shell says before it waits for the word to become `bsupctl`.
const READY: &str = "ready";

/// A word of the command that warms the broker up, which is no job of the trial.
pub const WARM_UP: &str = "warm-up";

fn time(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

pub fn run(trial: &Trial, destination: &str) -> Command {
    write_requests(trial, destination);
    let mut command = Command::new("sh");
    let text = format!(r#"echo {READY}; read go; exec bsupctl "$@" <{REQUESTS}"#);
    command.args(["-c", &text, "sh"]);
    match trial.shape {
        Shape::Chain if trial.bond == Bond::Named => command.args([
            "run",
            "--json",
            "--steps",
            "-",
            "--job",
            &trial.jobs[0].name(),
        ]),
        Shape::Chain | Shape::TwoHosts => command.args(["run", "--json", "--steps", "-"]),
        _ => command.arg("batch"),
    };
    command.args(["-v", "--grace", &time(trial.limits.grace)]);
    reach(&mut command, trial, destination);
    command
}

/// Leaves a shim with the broker, for the trial's client to borrow.
pub fn warm_up(trial: &Trial, destination: &str) {
    let mut command = Command::new("bsupctl");
    reach(command.arg("run"), trial, destination);
    // On a busy machine this may miss the trial's limits, and the trial is then a cold one.
    command.args(["--", "true", WARM_UP]).output().unwrap();
}

/// Adds the flags for the trial's route and identity.
fn reach(command: &mut Command, trial: &Trial, destination: &str) {
    if trial.persist != Persist::No {
        command.args(["--persist", &time(KEEP_FOR)]);
    }
    match trial.route {
        Route::Local => command.arg("--local"),
        Route::Ssh2 => command.args(["-w", destination, "--transport", "ssh2"]),
        Route::OpenSsh => command.args(["-w", destination, "--transport", "openssh"]),
        Route::Dribble => {
            let wrapper = shlex::try_join(DRIBBLE).unwrap();
            command.args([
                "-w",
                "target",
                "--via",
                &format!("env HOST={{host}} {wrapper}"),
            ])
        }
    };
    if trial.route != Route::Local {
        command.args(["--lease", &time(trial.limits.lease)]);
        command.args(["--connect-timeout", &time(trial.limits.login)]);
        command.args(["--reconnect-timeout", &time(trial.limits.reconnect_timeout)]);
    }
    match &trial.identity {
        Identity::Operator => &mut *command,
        Identity::Root => command.arg("--sudo"),
        Identity::Account(name) => command.args(["--as", name]),
    };
    give_password(command, trial);
}

/// Comes back to a chain, by nothing but its id in the history. `None` if that has no job.
pub fn attach(trial: &Trial) -> Option<Command> {
    let history = stdout_of(Command::new("bsupctl").args(["jobs", "--json"]));
    let line = history.lines().find(|line| !line.contains(WARM_UP))?;
    let job: Value = serde_json::from_str(line).unwrap();
    let mut command = Command::new("bsupctl");
    command.args(["attach", job["job"].as_str().unwrap(), "--json"]);
    command.args([
        "--lease",
        &time(PATIENCE),
        "--connect-timeout",
        &time(PATIENCE),
    ]);
    give_password(&mut command, trial);
    Some(command)
}

fn give_password(command: &mut Command, trial: &Trial) {
    if trial.identity != Identity::Operator {
        let mut private = File::options();
        private.create(true).write(true).mode(0o600);
        write!(private.open(PASSWORD_FILE).unwrap(), "{PASSWORD}").unwrap();
        command.args(["--sudo-password-file", PASSWORD_FILE]);
    }
}

fn write_requests(trial: &Trial, destination: &str) {
    let mut file = File::create(REQUESTS).unwrap();
    for (index, job) in trial.jobs.iter().enumerate() {
        let mut request = json!({"id": index, "timeout": time(trial.deadline(job))});
        if let Task::Put | Task::Reput = job.task {
            let source = format!("/tmp/source-{index}");
            fs::write(&source, job.content()).unwrap();
            request["put"] = json!({"from": source, "to": job.path("file")});
        } else if job.task.is_sync() {
            let (from, to) = (trees::source(job), trees::copy(job));
            request["sync"] = json!({"from": from, "to": to, "delete": true});
        } else {
            request["argv"] = json!(trial.words(job));
            request["leftovers"] = json!("kill");
        }
        if let Task::Copy(_) = job.task {
            request["stdin_base64"] = json!(BASE64.encode(job.content()));
        }
        if job.task == Task::Reput {
            request["mode"] = json!(format!("{NEW_MODE:o}"));
        }
        match (trial.shape, trial.bond) {
            (Shape::Sequence, Bond::Named) => request["job"] = json!(job.name()),
            (Shape::Sequence, Bond::Detached) => request["detach"] = json!(true),
            (Shape::TwoHosts, _) if index % 2 == 1 && trial.route == Route::Dribble => {
                request["host"] = json!("other");
            }
            (Shape::TwoHosts, _) if index % 2 == 1 && trial.route != Route::Local => {
                // The same server has another name once its account is left to the default.
                let (_, address) = destination.split_once('@').unwrap();
                request["host"] = json!(address);
            }
            _ => {}
        }
        file.write_all(format!("{request}\n").as_bytes()).unwrap();
    }
}

/// The news in a line of results or of the trace.
pub fn hear(line: &str) -> Vec<News> {
    if let Ok(result) = serde_json::from_str::<Value>(line) {
        let ended = |result: &Value| {
            let report = serde_json::from_value(result.clone()).unwrap();
            Some(News::Ended(result["id"].as_u64()? as usize, report))
        };
        return match result["steps"].as_array() {
            Some(steps) => steps.iter().filter_map(ended).collect(),
            None => Vec::from_iter(ended(&result)),
        };
    }
    // The trace shows a phase when it closes, which is when the next begins.
    let closes = |span| line.contains(span) && line.contains("}: close");
    let phase = match line {
        READY => Phase::Connect,
        _ if closes(" connect{") => Phase::Elevate,
        _ if closes(" elevate{") => Phase::Place,
        _ if line.contains("}: started shim") => Phase::Work,
        _ => return Vec::new(),
    };
    vec![News::Reached(phase)]
}
