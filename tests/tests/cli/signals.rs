//! Interrupting or killing `bsupctl`, and closing its output.

use bsup_tests::{Process, Rig, wait_until};
use rustix::process::Signal;

use crate::support::{PRETEND, in_world, sh, start, start_on};

#[test]
fn a_first_interrupt_gives_the_grace_and_a_second_skips_it() {
    in_world(|_| {
        let text = "trap \"echo asked\" TERM; echo ready; while :; do sleep 100 & wait; done";
        let mut running = start(&format!("exec bsupctl run --local --grace 1h -c '{text}'"));
        assert_eq!(running.line(), "ready");
        running.signal(Signal::INT);
        assert!(running.error_line().contains("Ctrl-C again"));
        assert_eq!(running.line(), "asked");
        running.signal(Signal::INT);
        running.wait().exits(130);
        assert!(Process::running("sleep 100").is_empty());
    });
}

#[test]
fn an_interrupt_stops_the_command_while_nobody_reads_its_output() {
    in_world(|_| {
        let running = start("exec bsupctl run --local -- yes");
        let command = Process::wait_for("yes");
        running.signal(Signal::TERM);
        command.wait_gone();
        running.wait().exits(130);
    });
}

#[test]
fn a_hangup_leaves_a_line_for_every_host() {
    in_world(|_| {
        let running = start_on("a,b", "--wave 1 --json --on-disconnect stop -- sleep 100");
        let command = Process::wait_for("sleep 100");
        running.signal(Signal::HUP);
        assert_eq!(
            running.wait().exits(130).outcomes(),
            "a=cancelled b=skipped"
        );
        command.wait_gone();
    });
}

#[test]
fn a_hangup_lets_go_of_a_remote_run() {
    in_world(|_| {
        sh("mkfifo /tmp/go /tmp/done").exits(0);
        let text = "cat /tmp/go; echo finished >/tmp/done";
        let running = start_on("a,b", &format!("-n --wave 1 --json -c '{text}'"));
        Process::wait_for("cat /tmp/go");
        running.signal(Signal::HUP);
        assert_eq!(running.wait().exits(254).outcomes(), "a=unknown b=skipped");
        sh("echo >/tmp/go; cat /tmp/done").prints("finished\n");
        wait_until("the shim to leave", || Process::named("bsup").is_empty());
    });
}

#[test]
fn a_full_disk_under_the_results_still_leaves_a_summary() {
    in_world(|_| {
        let ran = start_on("a,b", "--wave 1 --json -- false >/dev/full").wait();
        ran.exits(1)
            .says("No space left")
            .says("1 failed, 1 skipped");
    });
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    in_world(|_| {
        let mut running = start("exec nohup bsupctl run --local -- cat");
        running.send("before");
        assert_eq!(running.line(), "before");
        running.signal(Signal::HUP);
        running.send("after");
        running.wait().exits(0).prints("after\n");
    });
}

#[test]
fn a_closed_stdout_ends_quietly_and_leaves_nothing_running() {
    in_world(|_| {
        for hosts in ["a", "a,b"] {
            let run = format!("bsupctl run {PRETEND} -w {hosts} -c 'setsid sleep 100 & yes'");
            let ran = sh(&format!("set -o pipefail; {run} | head -1")).exits(141);
            assert_eq!(ran.stderr, "");
            assert!(Process::running("sleep 100").is_empty());
        }
        sh("bsupctl run --local -- echo >/dev/full")
            .exits(1)
            .says("No space left");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_remote_tree_under_sudo_ends_with_its_client() {
    Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        for transport in ["ssh2", "openssh"] {
            let ways = [
                (Signal::INT, "finish", Some(130)),
                (Signal::KILL, "stop", None),
            ];
            for (signal, rule, code) in ways {
                let running = start(&format!(
                    "exec bsupctl run -w {host} --transport {transport} --sudo --grace 200ms \
                     --on-disconnect {rule} -c 'trap \"\" TERM HUP; setsid sleep 100 & wait'"
                ));
                let escaped = Process::wait_for("sleep 100");
                running.signal(signal);
                assert_eq!(running.wait().code, code);
                escaped.wait_gone();
            }
        }
    });
}
