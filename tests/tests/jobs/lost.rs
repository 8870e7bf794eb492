//! A connection or a controller that is lost under its runs.

use bsup_tests::{Fault, wait_until};
use rustix::process::Signal;

use crate::remote::*;
use crate::support::sh;

#[test]
#[ignore = "needs tests/run"]
fn a_host_that_reconnects_gets_one_note() {
    over_ssh(|_, relay| {
        let mut run = bsupctl("run -w a --sudo -c 'gate g; gate h; gate i 3'");
        for gate in ["g", "h", "i"] {
            assert_eq!(run.line(), "before");
            relay.cause(Fault::Cut);
            open(gate);
            assert_eq!(run.line(), "after");
        }
        let ran = run.wait().exits(3).prints("").says("; reconnecting\n");
        assert_eq!((ran.stderr.lines().count(), starts("g")), (1, 1), "{ran:?}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn with_no_time_to_reconnect_the_result_is_had_later() {
    over_ssh(|_, relay| {
        let run = bsupctl("run -w a --reconnect-timeout 0 --json -- gate g 3");
        wait_for_start("g");
        relay.cause(Fault::Cut);
        let lost = run.wait().exits(254);
        let job = lost.json()[0]["job"].as_str().unwrap().to_owned();
        assert!(
            lost.stdout.contains(&format!("use bsupctl attach {job}")),
            "{lost:?}"
        );
        assert_eq!(relay.connections(), 1);
        open_and_wait("g");
        let ran = sh(&format!("bsupctl attach {job}")).exits(3);
        assert!(ran.stdout.ends_with("after\n"), "{ran:?}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_hang_up_detaches_and_says_how_to_come_back() {
    over_ssh(|_, _| {
        let run = bsupctl("run -w a --sudo -- gate g");
        wait_for_start("g");
        run.signal(Signal::HUP);
        let stderr = run.wait().exits(254).stderr;
        let (_, command) = stderr.split_once("to come back: ").unwrap();
        open("g");
        assert!(sh(command).exits(0).stdout.ends_with("after\n"));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_run_can_be_told_to_stop_without_its_controller() {
    over_ssh(|_, _| {
        for rule in ["stop", "100ms"] {
            let run = bsupctl(&format!("run -w a --on-disconnect {rule} -- gate {rule}"));
            wait_for_start(rule);
            let job = kill(run);
            wait_until("the run to be stopped", || !is_any_gate_running());
            sh(&format!("bsupctl attach {job}"))
                .exits(130)
                .says("without a controller");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_controllers_hosts_each_get_their_true_result() {
    over_ssh(|_, _| {
        write_steps(&[
            r#"{"sudo":true,"argv":["true"]}"#,
            r#"{"argv":["gate","g"]}"#,
            r#"{"argv":["touch","/tmp/held"]}"#,
            r#"{"sudo":true,"argv":["touch","/tmp/unsent"]}"#,
        ]);
        let run = bsupctl("run -w a,b --wave 1 --steps steps");
        wait_for_start("g");
        let job = last_job()["job"].clone();
        let early = sh(&format!("bsupctl attach {job} -w b --json")).exits(254);
        assert!(early.stdout.contains("still at work"), "{early:?}");
        kill(run);
        open("g");
        let ran = sh(&format!("bsupctl attach {job} --json")).exits(253);
        assert_eq!(ran.outcomes(), "a=partial b=skipped");
        ran.says("stopped before step 4 of 4");
        let elsewhere = format!("XDG_STATE_HOME=/tmp/other bsupctl attach {job} -w a --sudo");
        sh(&elsewhere).exits(254).says("another identity");
        sh("ls /tmp/held /tmp/unsent").prints("/tmp/held\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn work_whose_check_nobody_saw_is_not_ok() {
    over_ssh(|_, _| {
        let run = bsupctl("run -w a --check true -- gate g");
        wait_for_start("g");
        let job = kill(run);
        open("g");
        sh(&format!("bsupctl attach {job}"))
            .exits(1)
            .says("health check");
        for (check, code) in [("true", 0), ("false", 1)] {
            sh(&format!(
                "bsupctl run -w a -n --check {check} --check-timeout 200ms -- true"
            ))
            .exits(code);
            sh(&format!("bsupctl attach {}", last_job()["job"])).exits(code);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_watcher_follows_a_living_controller_from_one_identity_to_the_next() {
    over_ssh(|_, _| {
        write_steps(&[
            r#"{"argv":["gate","g"]}"#,
            r#"{"sudo":true,"shell":"exit 3"}"#,
        ]);
        // Root's shim is placed beforehand, so that the second step comes promptly.
        sh("bsupctl push -w a --sudo").exits(0);
        let run = bsupctl("run -w a --steps steps");
        wait_for_start("g");
        let mut watcher = bsupctl(&format!("attach {}", last_job()["job"]));
        assert_eq!(watcher.line(), "before");
        open("g");
        run.wait().exits(3);
        watcher.wait().exits(3).says("in step 2 of 2");
    });
}
