//! `--persist`, against real servers. `cli_with_broker` runs the CLI's own tests under it too.

mod faults;
mod reuse;
mod secrets;
#[path = "../cli/support.rs"]
mod support;
mod trust;

use bsup_host::broker::{self, Status};
use bsup_tests::{Process, Rig, World};
use rustix::process::Pid;

use support::{Ran, sh};

const TRANSPORTS: [&str; 2] = ["ssh2", "openssh"];

/// Prints the process id of the command's keeper, which a shim that is used again keeps.
const WHICH_SHIM: &str = "-c 'echo $PPID'";

/// Runs `test` with real servers, and then stops the broker. The rig checks that nothing is left.
fn in_world(test: impl FnOnce(&World)) {
    Rig::real().bsupctl().run(|world| {
        test(world);
        sh("bsupctl broker stop").exits(0);
    });
}

/// A command line that runs something on `host` and keeps the connection.
fn line(host: &str, rest: &str) -> String {
    format!("bsupctl run --persist 10m -w {host} {rest}")
}

fn run(host: &str, rest: &str) -> Ran {
    sh(&line(host, rest))
}

#[track_caller]
fn status() -> Status {
    let [only] = broker::status().unwrap().try_into().expect("one broker");
    only
}

#[track_caller]
fn broker_process() -> Process {
    Process::with_id(Pid::from_raw(status().pid as i32).unwrap()).unwrap()
}
