//! Pacing, steps, health checks, interruption and retries.

use std::fs;

use bsup_tests::{Process, wait_until};
use rustix::process::Signal;

use crate::support::{PRETEND, in_world, run_on, sh, start, start_on};

#[test]
fn a_slow_or_dead_host_delays_no_other() {
    in_world(|_| {
        sh("mkfifo /tmp/gate").exits(0);
        let text = "case $LC_HOST in slow) cat /tmp/gate;; n5) echo open >/tmp/gate; esac";
        let ran = run_on(
            "slow,dead,n[1-5]",
            &format!("-f 2 --timeout 60 -c '{text}'"),
        );
        ran.exits(255)
            .prints("slow: open\n")
            .says("7 hosts: 6 ok, 1 failed");
    });
}

#[test]
fn a_host_finishes_its_steps_and_check_before_its_slot_is_reused() {
    in_world(|_| {
        let step = |name| format!(r#"{{"id":"{name}","shell":"echo $LC_HOST {name} >>/tmp/log"}}"#);
        fs::write("steps", [step("drain"), step("start")].join("\n")).unwrap();
        let check = "echo $LC_HOST check >>/tmp/log; test -e tried || ! touch tried";
        let ran = run_on(
            "a,b",
            &format!("-f 1 --steps steps --check '{check}' --json"),
        )
        .exits(0);
        let story = "a drain\na start\na check\na check\nb drain\nb start\nb check\nb check\n";
        sh("cat /tmp/log").prints(story);
        assert_eq!(ran.by_host()["b"]["steps"][1]["id"], "start");
        assert_eq!(ran.by_host()["b"]["check"], "passed");
    });
}

#[test]
fn a_failed_step_skips_the_rest_and_decides_the_result() {
    in_world(|_| {
        let steps = ["echo one", "echo two; exit 3", "touch /tmp/ran"];
        fs::write(
            "steps",
            steps.map(|it| format!("{{\"shell\":\"{it}\"}}\n")).concat(),
        )
        .unwrap();
        let line = &run_on("a", "--steps steps --json --check 'touch /tmp/ran'")
            .exits(3)
            .json()[0];
        assert_eq!(line["code"], 3);
        assert_eq!(line["steps"][0]["stdout"], "one\n");
        assert_eq!(line["steps"][2]["outcome"], "skipped");
        run_on("a", "--steps steps")
            .exits(3)
            .prints("one\ntwo\n")
            .says("step 2 of 3");
        assert!(!fs::exists("/tmp/ran").unwrap());
    });
}

#[test]
fn a_bad_step_is_named_before_anything_runs() {
    in_world(|_| {
        for (bad, cause) in [
            (r#"{"argv":["true"],"timout":1}"#, "timout"),
            (r#"{"put":{"from":"missing","to":"x"}}"#, "missing"),
            (r#"{"argv":["true"],"host":null}"#, "host"),
        ] {
            fs::write(
                "steps",
                format!("{{\"shell\":\"touch /tmp/ran\"}}\n\n{bad}\n"),
            )
            .unwrap();
            run_on("a", "--steps steps")
                .exits(2)
                .says("steps: line 3")
                .says(cause);
        }
        assert!(!fs::exists("/tmp/ran").unwrap());
    });
}

#[test]
fn a_failed_canary_stops_the_rollout_and_every_host_has_a_line() {
    in_world(|_| {
        let ran = run_on("n[1-3]", "--canary 1 --max-failures 100% --json -- false").exits(1);
        assert_eq!(ran.outcomes(), "n1=exited n2=skipped n3=skipped");
        ran.says("a canary failed");
    });
}

#[test]
fn a_retry_takes_the_failed_the_unhealthy_and_the_skipped_and_no_other() {
    in_world(|_| {
        let work = "-c 'echo $LC_HOST >>/tmp/log; test ! -e /tmp/$LC_HOST-fails' --json \
                    --check 'test ! -e /tmp/$LC_HOST-sick' --check-timeout 3s";
        sh("touch /tmp/n2-fails /tmp/n3-sick").exits(0);
        run_on("n[1-5]", &format!("-f 1 --max-failures 1 {work} >results")).exits(1);
        sh("rm /tmp/n2-fails /tmp/n3-sick").exits(0);
        let retry = format!("bsupctl run {PRETEND} --retry results -f 1 {work} >>results");
        sh(&retry).exits(0);
        sh("xargs </tmp/log").prints("n1 n2 n3 n2 n3 n4 n5\n");
        sh(&retry).exits(0);
        sh("wc -l </tmp/log").prints("7\n");
    });
}

#[test]
fn a_host_that_may_have_run_is_not_retried_unasked() {
    in_world(|world| {
        // All that the shim says passes through one `cat`, which the command kills.
        let relay = "#!/bin/bash\nmkfifo up; \"$@\" <&0 >up 2>&1 & echo $$ >relay; exec cat up\n";
        world.write("/tmp/fragile", relay, 0o755);
        let work = "-c 'echo >>/tmp/log; kill $(cat /tmp/relay); exec sleep 100' --grace 0";
        sh(&format!(
            "bsupctl run -w a --via /tmp/fragile --reconnect-timeout 0 --on-disconnect stop {work} --json >results"
        ))
        .exits(254);
        sh("wc -l </tmp/log").prints("1\n");
        sh("bsupctl hosts --retry results")
            .exits(2)
            .says("--retry-unknown");
        sh("bsupctl hosts --retry results --retry-unknown")
            .exits(0)
            .prints("a\n");
    });
}

#[test]
fn an_interrupt_stops_every_tree_and_still_reports_every_host() {
    in_world(|_| {
        let running = start_on("n[1-4]", "-f 2 --json -c 'setsid sleep 100 & sleep 100'");
        wait_until("both trees", || Process::running("sleep 100").len() == 4);
        running.signal(Signal::INT);
        let ran = running.wait().exits(130);
        assert_eq!(
            ran.outcomes(),
            "n1=cancelled n2=cancelled n3=skipped n4=skipped"
        );
        assert!(Process::running("sleep 100").is_empty());
    });
}

#[test]
fn an_interrupt_ends_a_health_check_and_a_connection_that_hangs() {
    in_world(|_| {
        let checking = start_on(
            "a,b",
            "--json --check 'sleep 100' --check-timeout 1h -- true",
        );
        wait_until("both checks", || Process::running("sleep 100").len() == 2);
        checking.signal(Signal::INT);
        let line = &checking.wait().exits(130).by_host()["a"];
        assert_eq!((&line["code"], &line["ok"]), (&0.into(), &false.into()));

        let via =
            "--via \"sh -c 'exec cat - /dev/null 3>&1 >/dev/null' {host}\" --connect-timeout 1h";
        let connecting = start(&format!("exec bsupctl run -w a,b {via} --json -- true"));
        Process::wait_for("cat - /dev/null");
        connecting.signal(Signal::INT);
        assert_eq!(connecting.wait().exits(130).by_host().len(), 2);
    });
}

#[test]
fn a_dry_run_shows_the_stages_and_connects_to_nothing() {
    in_world(|_| {
        let ran = run_on("n[1-6]", "--dry-run --canary 1 --wave 50% -- true").exits(0);
        ran.prints("canary: n1\nwave 1: n[2-4]\nwave 2: n[5-6]\n");
        assert!(!fs::exists("/tmp/hosts").unwrap());
    });
}
