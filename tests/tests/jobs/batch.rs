//! Jobs in `batch`.

use crate::remote::*;
use crate::support::{PRETEND, in_world, sh, start};

#[test]
#[ignore = "needs tests/run"]
fn a_request_can_be_named_and_detached() {
    over_ssh(|_, _| {
        let named = r#"{"sudo":true,"job":"nightly","detach":true,"argv":["gate","g","3"]}"#;
        write_steps(&[
            named,
            named,
            r#"{"argv":["true"],"reconnect_timeout":0}"#,
            r#"{"job":"a b","argv":["true"]}"#,
        ]);
        let mut results = sh("bsupctl batch -w a <steps").exits(2).json();
        let bad = results.remove(results.iter().position(|it| it["line"] == 4).unwrap());
        let outcomes: Vec<_> = results.iter().map(|it| &it["outcome"]).collect();
        assert_eq!(outcomes, ["running", "running", "exited"]);
        assert_eq!(
            (&results[0]["job"], &results[2]["job"]),
            (&"nightly".into(), &bad["job"])
        );
        open("g");
        sh("bsupctl attach nightly")
            .exits(3)
            .prints("before\nafter\n");
        // A detached request gets no output even if its run is over, and must not seem to have it all.
        let late = &sh("head -1 steps | bsupctl batch -w a").json()[0];
        assert_eq!(
            (&late["code"], &late["stdout_dropped"]),
            (&3.into(), &13.into())
        );
        assert_eq!(starts("g"), 1);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn cancelling_a_killed_batch_starts_none_of_the_requests_that_wait() {
    over_ssh(|_, _| {
        write_steps(&[r#"{"argv":["gate","g"]}"#, r#"{"argv":["gate","later"]}"#]);
        // Both requests are queued by the time that the login is done, and so are sent together.
        let batch = start("exec bsupctl batch -w a <steps");
        wait_for_start("g");
        let job = kill(batch);
        sh(&format!("bsupctl cancel {job}")).exits(0);
        assert!(!is_any_gate_running() && starts("later") == 0);
    });
}

#[test]
fn the_history_of_a_batch_does_not_grow_with_its_requests() {
    in_world(|_| {
        write_steps(&[r#"{"argv":["true"]}"#; 300]);
        sh(&format!("bsupctl batch {PRETEND} -w a <steps")).exits(0);
        sh("cat ~/.local/state/bsupctl/jobs/*.jsonl | wc -l").prints("3\n");
    });
}
