//! The builder's settings, its future, and reading evidence back.

use std::io::Read;
use std::task::{Context, Waker};
use std::time::Duration;

use bsup_host::sandbox::{Evidence, Limits, Status};
use bsup_host::{Canceller, Host, Outcome};
use bsup_tests::{Rig, wait_until};
use serde_json::{Value, json};

use crate::endings::wait_for_sleep;
use crate::engine::{assert_record, record, with_docker};

#[test]
fn no_setter_undoes_another() {
    Rig::stub().run(|_| {
        let mut limits = Limits::default();
        limits.pids = 30;
        let (fired, unused) = (Canceller::new(), Canceller::new());
        fired.cancel();
        let mut sandbox = Host::local().sandbox("busybox", "/opt");
        sandbox.timeout(Duration::from_secs(2)).limits(limits);
        let evidence = sandbox.cancel_on(&fired).cancel_on(&unused).run(["true"]);
        assert_eq!(evidence.limits.timeout, Duration::from_secs(2));
        assert_eq!(evidence.limits.pids, 30);
        assert_eq!(evidence.report.outcome, Outcome::Cancelled);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_command_gets_its_variables_and_all_of_its_input() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            Err(std::io::ErrorKind::TimedOut.into())
        }
    }

    with_docker(|_, engine| {
        let mut sandbox = engine.sandbox();
        sandbox
            .envs([("A", "1"), ("TOKEN", "s3cret")])
            .env_remove("FROM_IMAGE");
        sandbox.input(vec![b'x'; 3 << 20]);
        let seen = record(&sandbox.run(["sh", "-c", "echo $A ${#TOKEN} $FROM_IMAGE; wc -c"]));
        let expected = json!({"status": "PASS", "stdout_tail": "1 6\n3145728\n"});
        assert_record(&seen, expected, "");
        assert!(!format!("{seen} {sandbox:?}").contains("s3cret"));

        let seen = record(&sandbox.input_reader(b"half".chain(Broken)).run(["cat"]));
        assert_record(&seen, json!({"status": "observed"}), "input");
        let message = sandbox.env("A=B", "").check().unwrap_err().message;
        assert!(message.contains("can't name a variable"), "{message}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_future_gives_evidence_and_leaves_no_container_when_dropped() {
    with_docker(|_, engine| {
        let mut context = Context::from_waker(Waker::noop());
        let mut finishing = Box::pin(engine.sandbox().run_async(["true"]));
        wait_until("the evidence", || {
            let polled = finishing.as_mut().poll(&mut context);
            polled
                .map(|it| assert_eq!(it.status(), Status::Pass))
                .is_ready()
        });

        let mut dropped = Box::pin(engine.sandbox().run_async(["sleep", "100"]));
        assert!(dropped.as_mut().poll(&mut context).is_pending());
        wait_for_sleep(engine);
        drop(dropped);
        wait_until("the container to go", || engine.containers().is_empty());
    });
}

#[test]
fn records_of_the_first_release_read_back() {
    for line in include_str!("first_records.jsonl").lines() {
        let mut old: Value = serde_json::from_str(line).unwrap();
        let evidence: Evidence = serde_json::from_str(line).unwrap();
        assert_record(&record(&evidence), old.clone(), "");

        old["status"] = json!(if old["status"] == "PASS" {
            "observed"
        } else {
            "PASS"
        });
        let error = serde_json::from_value::<Evidence>(old).unwrap_err();
        assert!(error.to_string().contains("was it edited?"), "{error}");
    }
}
