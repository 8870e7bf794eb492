//! `run --detach`, `attach`, `cancel` and `jobs`.

use std::fs;

use bsup_tests::Fault;
use rustix::process::Signal;

use crate::remote::*;
use crate::support::{in_world, sh, start};

#[test]
#[ignore = "needs tests/run"]
fn a_detached_job_gives_its_output_and_exit_code_to_whoever_attaches() {
    over_ssh(|_, _| {
        let job = detach("-w a --sudo -c 'id -un >&2; gate g 3'");
        assert_eq!(job.len(), 10);
        let mut watchers = [(); 2].map(|()| bsupctl(&format!("attach {job}")));
        watchers
            .iter_mut()
            .for_each(|it| assert_eq!(it.line(), "before"));
        open("g");
        for watcher in watchers {
            watcher.wait().exits(3).prints("after\n").says("root\n");
        }
        let result = &sh(&format!("bsupctl attach {job} --json")).exits(3).json()[0];
        assert_eq!(result["stdout"], "before\nafter\n");
        assert_eq!(
            (&result["job"], &result["identity"]),
            (&job.clone().into(), &"root".into())
        );
        assert!(result["started_at"].is_string());
        sh(&format!("bsupctl attach {job} -b"))
            .exits(3)
            .says("exited 3");
        sh(&format!("bsupctl attach {job} --outdir o; cat o/a.stdout")).prints("before\nafter\n");
        assert_eq!(starts("g"), 1);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn another_controller_attaches_by_naming_the_targets() {
    over_ssh(|_, _| {
        let job = detach("-w a,b --sudo -- gate g");
        open("g");
        let elsewhere = |flags| {
            sh(&format!(
                "XDG_STATE_HOME=/tmp/other bsupctl attach {job} {flags}"
            ))
        };
        elsewhere("").exits(2).says("name its targets");
        let both = elsewhere("-w a,b --sudo").exits(0);
        assert_eq!(
            both.sorted_lines(),
            ["a: after", "a: before", "b: after", "b: before"]
        );
        elsewhere("-w alias --sudo")
            .exits(0)
            .prints(&"before\nafter\n".repeat(2));
        elsewhere("-w a").exits(254).says("another identity");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_interrupt_only_detaches_and_cancel_stops_the_tree_and_the_later_steps() {
    over_ssh(|_, _| {
        write_steps(&[
            r#"{"id":"one","shell":"setsid gate h & gate g"}"#,
            r#"{"argv":["gate","later"]}"#,
        ]);
        let job = detach("-w a --sudo --steps steps");
        let mut watcher = bsupctl(&format!("attach {job}"));
        assert_eq!(watcher.line(), "before");
        watcher.signal(Signal::INT);
        watcher
            .wait()
            .exits(130)
            .says("still running")
            .says(&format!("attach {job}"));
        let listed = sh("bsupctl jobs -w a --sudo").exits(0).stdout;
        assert!(
            listed.contains("still running  [1/2] /bin/sh -c"),
            "{listed}"
        );
        assert!(
            listed.contains("waiting        [2/2] gate later"),
            "{listed}"
        );
        assert!(is_any_gate_running());

        sh(&format!("bsupctl cancel {job}"))
            .exits(0)
            .prints("")
            .says("cancelled in step 1 of 2");
        assert!(!is_any_gate_running());
        let result = &sh(&format!("bsupctl attach {job} --json"))
            .exits(130)
            .json()[0];
        assert_eq!(result["steps"][0]["id"], "one");
        assert_eq!(starts("later"), 0);
        sh(&format!("bsupctl cancel {job}")).exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_target_holds_every_step_and_its_input() {
    over_ssh(|_, _| {
        fs::write("local", "file\n").unwrap();
        let mut steps = vec![
            r#"{"argv":["gate","g"]}"#,
            r#"{"put":{"from":"local","to":"/tmp/copy"}}"#,
        ];
        steps.extend([r#"{"shell":"cat /tmp/copy -"}"#; 126]);
        write_steps(&steps);
        let started =
            sh("(sleep 0.1; echo piped) | bsupctl run -w a --detach --json --steps steps");
        let result = &started.exits(0).json()[0];
        assert_eq!(result["outcome"], "running");
        open_and_wait("g");
        let expected = "before\nafter\n".to_owned() + &"file\npiped\n".repeat(126);
        sh(&format!("bsupctl attach {}", result["job"]))
            .exits(0)
            .prints(&expected);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_host_that_cannot_be_asked_is_unknown_and_not_unreachable() {
    over_ssh(|_, relay| {
        let job = detach("-w a -- gate g");
        relay.cause(Fault::Silence);
        for subcommand in ["attach", "cancel"] {
            let asked = sh(&format!(
                "bsupctl {subcommand} {job} --json --connect-timeout 200ms"
            ));
            assert_eq!(asked.exits(254).outcomes(), "a=unknown");
        }
        sh("bsupctl jobs -w a --connect-timeout 200ms").exits(255);
        relay.cause(Fault::Cut);
        open("g");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_receipts_text_cannot_drive_the_terminal() {
    over_ssh(|_, _| {
        let job = detach("-w a -- echo plain");
        open_and_wait("none");
        sh("bsupctl run -w a -n -- echo $'\\e[2J\\nforged' $'\\u202e'").exits(0);
        for listing in ["jobs -w a", "jobs"] {
            let listed = sh(&format!("LC_ALL=C.UTF-8 bsupctl {listing}"))
                .exits(0)
                .stdout;
            assert_eq!(listed.lines().count(), 3, "{listed}");
            assert!(
                listed.contains(&job) && !listed.contains(['\x1b', '\u{202e}']),
                "{listed}"
            );
        }
        let first = &sh("bsupctl jobs -w a --json").json()[0];
        assert_eq!(
            (&first["command"], &first["ok"]),
            (&"echo plain".into(), &true.into())
        );
    });
}

#[test]
fn work_that_needs_the_controller_is_not_detached() {
    in_world(|_| {
        let step = r#"{"shell":"touch /tmp/ran"}"#;
        write_steps(&[step; 129]);
        fs::write(
            "mixed",
            format!("{step}\n{}", r#"{"sudo":true,"argv":["true"]}"#),
        )
        .unwrap();
        for (flags, cause) in [
            ("--check true -- touch ran", "--check"),
            ("--canary 1 -- touch ran", "--canary"),
            ("--wave 1 -- touch ran", "--wave"),
            ("--outdir o -- touch ran", "--outdir"),
            ("--on-disconnect stop -- touch ran", "disconnect"),
            ("--steps steps", "128 steps"),
            ("--steps mixed", "identity"),
            ("-- touch ran < <(yes)", "64 MiB"),
        ] {
            sh(&format!("bsupctl run --local --detach {flags}"))
                .exits(2)
                .prints("")
                .says(cause);
        }
        let mut idle = start("bsupctl run --local --detach -- touch ran");
        assert!(idle.error_line().contains("has not ended"));
        idle.wait().exits(2);
        sh("ls ran; bsupctl jobs").prints("");
    });
}

#[test]
fn a_job_on_this_machine_can_be_detached() {
    in_world(|_| {
        let job = detach("--local -c 'until [ -e go ]; do sleep 0.02; done; echo done'");
        sh(&format!("touch go; bsupctl attach {job}"))
            .exits(0)
            .prints("done\n");
    });
}
