//! A controller that is interrupted or killed leaves nothing on the target.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use bsup_tests::{Target, on_pairs};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::*;

on_pairs!([
    stub_local_operator stub_local_root stub_local_account_password
    stub_openssh_operator stub_openssh_root stub_openssh_account_password
    stub_via_operator stub_via_root stub_via_account_password
] [
    real_local_operator real_local_root real_local_account_password
    real_ssh2_operator real_ssh2_root real_ssh2_account_password
    real_openssh_operator real_openssh_root real_openssh_account_password
    real_via_operator real_via_root real_via_account_password
    real_ssh2_root_dropbear_sudors
] with bsupctl:
    a_killed_controller_leaves_no_run_that_was_to_stop,
    an_interrupted_controller_exits_once_the_tree_is_gone,
);

/// Runs a stubborn tree, and sends `signal` to the controller's whole group, as a terminal does.
fn signalled_controller(target: &Target, signal: Signal) -> Child {
    let mut bsupctl = target.bsupctl("run");
    bsupctl.args([
        "--grace",
        "200ms",
        "--on-disconnect",
        "stop",
        "-n",
        "-c",
        STUBBORN,
    ]);
    let mut child = bsupctl
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert_eq!(line, "ready\n");
    kill_process_group(Pid::from_child(&child), signal).unwrap();
    child
}

fn a_killed_controller_leaves_no_run_that_was_to_stop(target: &Target) {
    signalled_controller(target, Signal::KILL).wait().unwrap();
    wait_tree_gone();
}

fn an_interrupted_controller_exits_once_the_tree_is_gone(target: &Target) {
    let status = signalled_controller(target, Signal::INT).wait().unwrap();
    assert_tree_gone();
    assert_eq!(status.code(), Some(130));
}
