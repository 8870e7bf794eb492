//! Saved results.

use std::fs;

use bsup_tests::{Process, Rig};
use rustix::process::Signal;

use crate::support::{in_world, run_on, sh, start};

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
        sh("bsupctl report cut").exits(254).says("may have run: b");
        sh("head -c 9 saved | bsupctl report -")
            .exits(2)
            .says("-: line 1");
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
#[ignore = "needs tests/run"]
fn results_of_a_killed_controller_say_which_lines_are_missing() {
    Rig::real().bsupctl().run(|world| {
        let [a, b, c] = [(); 3].map(|()| world.sshd().start().destination());
        let text = "mkdir /tmp/first || exec sleep 100";
        let running = start(&format!(
            "exec bsupctl run -w {a},{b},{c} -f 1 --on-disconnect stop --json -c '{text}' >saved"
        ));
        let second = Process::wait_for("sleep 100");
        running.signal(Signal::KILL);
        running.wait();
        second.wait_gone();
        sh("bsupctl report saved")
            .exits(254)
            .says("2 lines are missing")
            .says("3 hosts: 1 ok, 2 unknown");
        sh("bsupctl hosts --retry saved --retry-unknown").prints(&format!("{b}\n{c}\n"));
    });
}

#[test]
fn results_can_be_added_to_however_the_file_ends() {
    in_world(|_| {
        for cut in [1, 20] {
            run_on("a", &format!("--json -- true | head -c -{cut} >saved")).exits(0);
            run_on("b", "--json -- true >>saved").exits(0);
            let a = if cut == 1 { "exited" } else { "unknown" };
            let read = sh("bsupctl report --json saved");
            assert_eq!(read.outcomes(), format!("a={a} b=exited"));
        }
        sh("bsupctl report -w b,c --json saved >>saved; bsupctl report saved")
            .says("3 hosts: 1 ok, 2 unknown");
        sh("bsupctl report -w b,c --json saved >saved")
            .exits(2)
            .says(">>");
    });
}

#[test]
fn merged_results_are_complete_by_themselves() {
    in_world(|_| {
        run_on("a,b", "-f 1 --json -c 'test $LC_HOST = a' >saved").exits(1);
        run_on("a,b", "--retry saved --json -- true >>saved").exits(0);
        sh("bsupctl report --json saved | bsupctl report -").exits(0);
        sh("bsupctl report -w a --json saved | bsupctl report -").exits(0);
    });
}
