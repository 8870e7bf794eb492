//! `--results FILE`.

use crate::remote::*;
use crate::support::{in_world, run_on, sh};

#[test]
#[ignore = "needs tests/run"]
fn a_live_log_and_saved_results_come_from_one_run() {
    over_ssh(|_, _| {
        let mut run = bsupctl("run -w a --sudo --results saved -- gate g 3");
        assert_eq!(run.line(), "before");
        open("g");
        run.wait().exits(3).prints("after\n");
        let saved = &sh("cat saved").json()[0];
        assert_eq!(
            (&saved["stdout"], &saved["code"]),
            (&"before\nafter\n".into(), &3.into())
        );
        assert_eq!(saved["job"], last_job()["job"]);
    });
}

#[test]
fn the_file_has_every_host_beside_each_output_mode() {
    in_world(|_| {
        for mode in ["", "-b", "--json", "--outdir o"] {
            run_on("a,dead", &format!("-n {mode} --results saved -- echo hi")).exits(255);
            let saved = sh("cat saved");
            assert_eq!(saved.outcomes(), "a=exited dead=unreachable");
            assert_eq!(saved.by_host()["a"]["stdout"], "hi\n");
            assert_eq!(saved.json()[0]["job"], saved.json()[1]["job"]);
        }
    });
}

#[test]
fn output_that_was_shown_whole_spoils_no_saved_result() {
    in_world(|_| {
        let run = "bsupctl run --local -n --results saved -c 'yes | head -c 17M' | wc -c";
        sh(run).prints("17825792\n");
        let saved = &sh("cat saved").json()[0];
        assert_eq!(
            (&saved["ok"], &saved["stdout_dropped"]),
            (&true.into(), &(1 << 20).into())
        );
    });
}

#[test]
fn a_file_that_cannot_take_the_results_is_an_error() {
    in_world(|_| {
        let run = |flags| {
            sh(&format!(
                "echo kept >input; bsupctl run --local {flags} -- echo ran"
            ))
        };
        run("--results missing/saved").exits(2).prints("");
        run("--results input --stdin input").exits(2).prints("");
        sh("cat input").prints("kept\n");
        run("--results /dev/full")
            .exits(1)
            .prints("ran\n")
            .says("No space left");
    });
}
