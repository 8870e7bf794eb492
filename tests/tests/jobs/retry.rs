//! `--retry` of work whose end nobody saw.

use bsup_tests::{Direction, Fault, Process, wait_until};

use crate::remote::*;
use crate::support::{PRETEND, in_world, run_on, sh, start};

#[test]
#[ignore = "needs tests/run"]
fn a_retry_by_id_asks_first_and_repeats_nothing_that_ran_unseen() {
    over_ssh(|_, _| {
        let run = bsupctl("run -w a,b --wave 1 --sudo -- gate g");
        wait_for_start("g");
        let job = kill(run);
        let retry = format!("bsupctl run --retry {job} -n --sudo --json");
        let second = sh(&format!("{retry} --retry-unknown -- true")).exits(0);
        assert_eq!(
            second
                .says("not retrying a: it is still running")
                .outcomes(),
            "b=exited"
        );
        open_and_wait("g");
        let third = sh(&format!("{retry} -- false"))
            .exits(0)
            .says("asked about a: ok");
        assert_eq!(third.says("nothing to retry").outcomes(), "a=exited");
        assert_eq!(starts("g"), 1);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_retry_by_file_needs_no_history_and_completes_the_file() {
    over_ssh(|_, relay| {
        let text = "gate g; mkdir /tmp/only-one-succeeds";
        let run = bsupctl(&format!(
            "run -w a,b --reconnect-timeout 0 --results saved -c '{text}'"
        ));
        wait_until("both starts", || starts("g") == 2);
        relay.cause(Fault::Cut);
        run.wait().exits(254);
        open_and_wait("g");
        let retry = "XDG_STATE_HOME=/tmp/other bsupctl run --retry saved --results saved -n";
        let retried = sh(&format!("{retry} -- echo again"))
            .exits(0)
            .says(": exited 1")
            .says(": ok");
        assert_eq!(retried.stdout.lines().count(), 1);
        sh("bsupctl report saved").exits(0).says("2 hosts: 2 ok");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_request_that_provably_never_arrived_is_retried() {
    over_ssh(|_, relay| {
        let mut batch = start("exec bsupctl batch -w a --reconnect-timeout 0");
        batch.send(r#"{"argv":["true"]}"#);
        batch.line();
        relay.cause_after(Fault::Cut, Direction::Up, 1);
        batch.send(r#"{"argv":["touch","/tmp/lost"]}"#);
        let lost = batch.wait().exits(254);
        std::fs::write("saved", lost.stdout).unwrap();
        let retried = sh("bsupctl run --retry saved -n -- echo again").exits(0);
        retried.prints("a: again\n").says("asked about a: ");
        sh("ls /tmp/lost").exits(2);
    });
}

#[test]
fn a_host_with_no_receipt_and_no_proof_stays_unknown() {
    in_world(|_| {
        let run = bsupctl(&format!("run {PRETEND} -w a -- sleep 100"));
        let command = Process::wait_for("sleep 100");
        let job = kill(run);
        command.signal(rustix::process::Signal::KILL);
        open_and_wait("none");
        sh("rm -r /tmp/hosts/a/.local").exits(0);
        sh(&format!("bsupctl attach {job}"))
            .exits(254)
            .says("no receipt");
        let retry = format!("bsupctl run --retry {job} -n");
        sh(&format!("{retry} -- echo ran"))
            .exits(2)
            .prints("")
            .says("--retry-unknown");
        sh(&format!("{retry} --retry-unknown -- echo ran"))
            .exits(0)
            .prints("a: ran\n");
    });
}

#[test]
fn a_retry_by_id_takes_the_jobs_route_and_counts_earlier_retries() {
    in_world(|_| {
        let first = run_on("a,b,c", "-n --json --canary 1 -- false").exits(1);
        let job = &first.json()[0]["job"];
        assert!(first.json().iter().all(|it| it["job"] == *job), "{first:?}");
        let retry = |text| sh(&format!("bsupctl run --retry {job} -n --json -c '{text}'"));
        assert_eq!(retry("test $LC_HOST = b").exits(1).by_host().len(), 3);
        assert_eq!(retry("true").exits(0).outcomes(), "a=exited c=exited");
        retry("false").exits(0).says("nothing to retry");
        sh("bsupctl run --retry nosuchjob -- true")
            .exits(2)
            .says("no such job");

        sh("bsupctl run --local -n -- false").exits(1);
        sh(&format!(
            "bsupctl run --retry {} -n -- true",
            last_job()["job"]
        ))
        .exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_chain_that_lost_its_later_steps_is_not_retried_while_one_still_runs() {
    over_ssh(|_, _| {
        write_steps(&[
            r#"{"argv":["gate","g"]}"#,
            r#"{"sudo":true,"argv":["true"]}"#,
        ]);
        let run = bsupctl("run -w a --steps steps");
        wait_for_start("g");
        let retry = format!("bsupctl run --retry {} -n --steps steps", kill(run));
        sh(&retry).exits(2).says("asked about a: still running");
        open_and_wait("g");
        sh(&retry).exits(0).says("asked about a: partial");
        assert_eq!(starts("g"), 2);
    });
}
