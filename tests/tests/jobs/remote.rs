//! Real sshd and sudo behind a relay, and commands that wait until a test lets them go on.

use std::fs;

use bsup_tests::{Process, Relay, Rig, World, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Running, sh, start};

/// Runs `test` where every name is a host that is reached through the relay, all on one machine.
pub fn over_ssh(test: impl FnOnce(&World, &Relay)) {
    Rig::real().bsupctl().run(|world| {
        let relay = world.relay(world.sshd().start().port());
        world.ssh_config(&format!("HostName 127.0.0.1\nPort {}\n", relay.port()));
        world.script("gate", GATE);
        test(world, &relay);
        wait_until("the shims to leave", || Process::named("bsup").is_empty());
    });
}

/// `gate NAME [CODE]` counts its start, prints `before`, waits to be opened, prints `after` and exits.
const GATE: &str = "echo >>/tmp/$1.starts; echo before
until [ -e /tmp/$1.open ]; do sleep 0.02; done
echo after; exit ${2:-0}";

pub fn starts(gate: &str) -> usize {
    fs::read(format!("/tmp/{gate}.starts")).map_or(0, |lines| lines.len())
}

pub fn wait_for_start(gate: &str) {
    wait_until(gate, || starts(gate) > 0);
}

pub fn open(gate: &str) {
    fs::write(format!("/tmp/{gate}.open"), "").unwrap();
}

pub fn is_any_gate_running() -> bool {
    !Process::named("gate").is_empty()
}

/// Opens a gate, and waits until the target has no run left.
pub fn open_and_wait(gate: &str) {
    open(gate);
    wait_until("the shims to leave", || Process::named("bsup").is_empty());
}

/// Starts `bsupctl`, with stdin from nowhere.
pub fn bsupctl(words: &str) -> Running {
    start(&format!("exec bsupctl {words} </dev/null"))
}

/// Runs `bsupctl run --detach`, and gives the job's id.
#[track_caller]
pub fn detach(words: &str) -> String {
    let ran = bsupctl(&format!("run --detach {words}")).wait().exits(0);
    ran.stdout.strip_suffix('\n').unwrap().into()
}

/// The newest job of the history.
#[track_caller]
pub fn last_job() -> Value {
    sh("bsupctl jobs --json").exits(0).json().pop().unwrap()
}

/// Kills a controller, and gives its job's id.
pub fn kill(controller: Running) -> String {
    controller.signal(Signal::KILL);
    assert_eq!(controller.wait().code, None);
    last_job()["job"].as_str().unwrap().into()
}

pub fn write_steps(lines: &[&str]) {
    fs::write("steps", lines.join("\n")).unwrap();
}
