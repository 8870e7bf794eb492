//! `bsupctl ssh`: beside the real ssh, and under the real tools that drive one.

mod ansible;
mod command_line;
mod copies;
mod git;
mod session;
#[path = "../cli/support.rs"]
mod support;

use bsup_tests::{Direction, Fault, PASSWORD, Process, Relay, Rig, Sudo, World, wait_until};
use support::*;

/// Flags for a sudo that wants a password.
const SUDO: &str = "--sudo --sudo-password-file /tmp/password";

/// Runs `test` where `bsup-ssh` is on `PATH`, and the host `web` is a real sshd behind the relay.
fn with_server(test: impl FnOnce(&World, &Relay)) {
    Rig::real().bsupctl().run(|world| {
        let link = "ln -s \"$(command -v bsupctl)\" /usr/local/bin/bsup-ssh";
        world.as_root(|| sh(link).exits(0));
        world.sudo(Sudo::Password);
        std::fs::write("/tmp/password", PASSWORD).unwrap();
        let config = "AcceptEnv GIT_PROTOCOL";
        let relay = world.relay(world.sshd().config(config).start().port());
        let port = relay.port();
        world.ssh_config(&format!("Host web\nHostName 127.0.0.1\nPort {port}"));
        test(world, &relay);
        sh("bsupctl broker stop");
    });
}

/// Makes a file of 3 MB that can't be compressed.
fn write_noise(path: &str) {
    sh(&format!("head -c 3000000 /dev/urandom >{path}")).exits(0);
}

/// Runs a line that must succeed although its connection is cut after 1 MB.
#[track_caller]
fn across_a_cut(relay: &Relay, direction: Direction, line: &str) -> Ran {
    relay.cause_after(Fault::Cut, direction, 1_000_000);
    sh(line).exits(0).says("reconnecting")
}

/// Checks that a line fails at its deadline, with no `sleep 1000` left on the target.
#[track_caller]
fn assert_stopped(line: &str) -> Ran {
    let ran = sh(&format!("({line}) 2>&1"));
    assert!(ran.code != Some(0), "{ran:#?}");
    assert!(ran.stdout.contains("deadline"), "{ran:#?}");
    assert_eq!(Process::running("sleep 1000"), []);
    ran
}
