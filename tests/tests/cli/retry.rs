//! `--retry`: which hosts it chooses, and how it reaches them.

use std::fs;

use bsup_tests::Rig;

use crate::support::{PRETEND, in_world, run_on, sh};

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

#[test]
fn a_retry_with_every_host_ok_succeeds_and_runs_nothing() {
    in_world(|_| {
        run_on("a,b", "--json -- true >saved").exits(0);
        sh(&format!("bsupctl run {PRETEND} --retry saved -- echo ran"))
            .exits(0)
            .prints("");
    });
}

#[test]
fn a_retry_that_stopped_early_does_not_make_an_unknown_host_safe_to_repeat() {
    in_world(|_| {
        run_on("a", "--json -- false >saved").exits(1);
        sh("bsupctl report -w a,b --json saved >>saved").exits(254);
        let retry =
            format!("bsupctl run {PRETEND} --retry saved --retry-unknown --canary 1 --json");
        let stopped = sh(&format!("{retry} -- false | tee -a saved"));
        assert_eq!(stopped.outcomes(), "a=exited b=skipped");
        sh("bsupctl report saved")
            .exits(254)
            .says("may have run: b");
        sh("bsupctl hosts --retry saved").prints("a\n");
    });
}

#[test]
fn a_retry_needs_the_first_runs_wrapper() {
    in_world(|_| {
        run_on("a,b", "--json -- false >saved").exits(1);
        for other in ["", "--via 'env X={host}'"] {
            sh(&format!("bsupctl run --retry saved {other} -- true"))
                .exits(2)
                .says("--via \"/tmp/enter {host}\"");
        }
        sh("bsupctl run --via '/tmp/mistyped {host}' -w a --json -- true >saved");
        sh(&format!("bsupctl run {PRETEND} --retry saved -- true")).exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_retry_needs_the_first_runs_inventory_and_obeys_mended_files() {
    Rig::real().bsupctl().run(|world| {
        let (port, closed) = (world.sshd().start().port(), world.free_port());
        let listed = |port| format!("web ansible_host=127.0.0.1 ansible_port={port}");
        fs::write("hosts", listed(closed)).unwrap();
        fs::write("other", listed(port)).unwrap();
        sh("bsupctl run --inventory hosts --json -- true >saved").exits(255);
        let retry = |flags: &str| sh(&format!("bsupctl run --retry saved {flags} -- true"));
        retry("").exits(2).says("--inventory \"/tmp/hosts\"");
        retry("--inventory other").exits(2);
        fs::write("hosts", listed(port)).unwrap();
        retry("--inventory hosts").exits(0);

        fs::write("config", format!("Port {closed}")).unwrap();
        sh("bsupctl run -F config -w 127.0.0.1 --json -- true >saved").exits(255);
        retry("").exits(2).says("--ssh-config");
        fs::write("config", format!("Port {port}")).unwrap();
        retry("-F config").exits(0);
    });
}
