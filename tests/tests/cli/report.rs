//! Saved results.

use std::fs;

use crate::support::{in_world, run_on, sh};

/// Lines that version 1 of the format wrote. Later versions must go on reading them.
const VERSION_1: &str = include_str!("results-v1.jsonl");

#[test]
fn saved_version_1_results_are_read_whole() {
    in_world(|_| {
        fs::write("saved", VERSION_1).unwrap();
        let again = sh("bsupctl report --json saved").exits(254);
        assert_eq!(again.json(), sh("cat saved").json());
    });
}

#[test]
fn a_report_gives_the_runs_summary_and_exit_code() {
    in_world(|_| {
        let text = "echo hi; case $LC_HOST in n[23]) exit 7; esac";
        let ran = run_on("n[1-4]", &format!("--json -c '{text}' >saved")).exits(7);
        assert_eq!(ran.stderr, "4 hosts: 2 ok, 2 failed\n  exited 7: n[2-3]\n");
        assert_eq!(sh("bsupctl report - <saved").exits(7).stderr, ran.stderr);
        assert!(
            sh("bsupctl report -b saved")
                .stdout
                .contains("== n[1,4] (2 hosts): ok\n  hi\n")
        );
    });
}

#[test]
fn a_missing_or_cut_line_is_never_a_success() {
    in_world(|_| {
        run_on("a,b", "-f 1 --json -- true >saved").exits(0);
        sh("head -c -20 saved >cut; : >empty; sed 's/\"v\":1/\"v\":2/' saved >newer").exits(0);
        sh("bsupctl report -w a,b,c saved")
            .exits(254)
            .says("may have run: c");
        sh("bsupctl report -w a,b cut")
            .exits(254)
            .says("may have run: b");
        sh("bsupctl report -w a,b empty").exits(254);
        sh("bsupctl report cut").exits(2).says("cut: line 2");
        sh("bsupctl report empty").exits(2);
        sh("bsupctl report newer").exits(2).says("version");
        sh("bsupctl hosts -w a,b,c --retry saved --retry-unknown")
            .exits(2)
            .says("no result");
    });
}

#[test]
fn a_later_request_of_a_batch_does_not_hide_an_earlier_failure() {
    in_world(|_| {
        fs::write("requests", "{\"shell\":\"exit 3\"}\n{\"shell\":\":\"}\n").unwrap();
        sh("bsupctl batch --local <requests | bsupctl report -").exits(3);
    });
}

#[test]
fn a_retry_of_a_local_run_needs_the_local_flag() {
    in_world(|_| {
        sh("bsupctl run --local --json -- false >saved").exits(1);
        sh("bsupctl run --retry saved -- true")
            .exits(2)
            .says("--local");
        sh("bsupctl run --local --retry saved -- echo again")
            .exits(0)
            .prints("again\n");
    });
}
