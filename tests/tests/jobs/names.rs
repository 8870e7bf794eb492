//! `--job NAME`.

use crate::remote::*;
use crate::support::sh;

#[test]
#[ignore = "needs tests/run"]
fn a_name_runs_once_and_a_repeat_follows_it_or_gets_its_result() {
    over_ssh(|_, _| {
        let run = "run -w a --sudo --job migrate-42 -- gate g 3";
        let mut runs = [(); 3].map(|()| bsupctl(run));
        runs.iter_mut()
            .for_each(|it| assert_eq!(it.line(), "before"));
        open("g");
        runs.into_iter()
            .for_each(|it| _ = it.wait().exits(3).prints("after\n"));
        let elsewhere = format!("XDG_STATE_HOME=/tmp/other bsupctl {run}");
        for again in [&elsewhere, "bsupctl attach migrate-42"] {
            sh(again).exits(3).prints("before\nafter\n");
        }
        sh("bsupctl run -w a --sudo --job migrate-42 -- gate g 4")
            .exits(126)
            .says("different work");
        sh("bsupctl attach migrate-42").exits(3);
        assert_eq!(starts("g"), 1);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_name_stands_for_its_input_however_that_arrives() {
    over_ssh(|_, _| {
        let run = "bsupctl run -w a --job script -- sh -s";
        let first = sh(&format!("echo 'date +%N' | tee file | {run}"))
            .exits(0)
            .stdout;
        for same in [
            format!("{run} <file"),
            format!("(sleep 0.1; cat file) | {run}"),
        ] {
            sh(&same).exits(0).prints(&first);
        }
        sh(&format!("echo other | {run}"))
            .exits(126)
            .says("different work");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_named_chain_resumes_and_its_check_runs_each_time() {
    over_ssh(|_, _| {
        write_steps(&[
            r#"{"argv":["gate","g"]}"#,
            r#"{"sudo":true,"argv":["gate","h"]}"#,
        ]);
        let run = "run -w a --job release --steps steps --check 'gate check'";
        let first = bsupctl(run);
        wait_for_start("g");
        kill(first);
        ["g", "h", "check"].into_iter().for_each(open);
        for checks in [1, 2] {
            bsupctl(run)
                .wait()
                .exits(0)
                .prints(&"before\nafter\n".repeat(2));
            assert_eq!([starts("g"), starts("h"), starts("check")], [1, 1, checks]);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_target_that_can_keep_no_receipt_runs_the_job_and_says_so() {
    over_ssh(|world, _| {
        sh("bsupctl push -w a").exits(0);
        for folder in ["/home/operator/.local", "/var/tmp"] {
            world.mount_tmpfs(folder, rustix::mount::MountFlags::RDONLY, "mode=755");
        }
        let ran = sh("bsupctl run -w a -n --job once -- echo ran");
        ran.exits(0)
            .prints("ran\n")
            .says("could not write this run's receipt");
    });
}

/// A change to the layout, or to how a name or a request is hashed, would run finished work again.
#[test]
fn a_receipt_of_version_1_still_stops_a_repeat() {
    crate::support::in_world(|_| {
        sh("mkdir -p ~/.local/state && mkdir -m 700 ~/.local/state/bsup").exits(0);
        let job = "f4f1222cc3b5462092b0d30dc7bf7a7b";
        for (name, bytes) in [
            (
                format!("run-{job}-0"),
                &include_bytes!("receipt-v1.bin")[..],
            ),
            (format!("out-{job}-0-1"), include_bytes!("output-v1.bin")),
        ] {
            std::fs::write(format!("/home/operator/.local/state/bsup/{name}"), bytes).unwrap();
        }
        let again = sh(
            "bsupctl run -w here --via 'env H={host}' --job migrate-42 --json -n \
                        -- sh -c 'echo hi; exit 3'",
        );
        let result = &again.exits(3).by_host()["here"];
        assert_eq!(result["stdout"], "hi\n");
        assert_eq!(result["started_at"], "2027-01-02T18:29:56.730Z");
    });
}
