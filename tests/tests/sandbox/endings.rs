//! What the evidence says of each way that a command can end.

use std::time::Duration;

use bsup::{Ending, Finished, Slot, ToController};
use bsup_host::sandbox::Limits;
use bsup_tests::wait_until;
use serde_json::json;

use crate::engine::{Engine, assert_record, docker, record, with_docker};

/// Whether `sleep 100` is running in the container.
pub fn is_sleeping(container: &str) -> bool {
    let mut top = std::process::Command::new("/usr/bin/docker");
    let top = top.args(["top", container]).output().unwrap();
    String::from_utf8_lossy(&top.stdout).contains(" sleep 100\n")
}

/// Waits until `sleep 100` is running in one of the test's containers, and returns that one.
pub fn wait_for_sleep(engine: &Engine) -> String {
    let mut found = None;
    wait_until("the command", || {
        found = engine.containers().into_iter().find(|id| is_sleeping(id));
        found.is_some()
    });
    found.unwrap()
}

#[test]
#[ignore = "needs tests/run"]
fn docker_evidence_has_every_field() {
    with_docker(|_, engine| {
        let text = "echo out; echo err >&2; setsid sleep 100 &";
        let seen = record(&engine.sandbox().task_id("t-1").run(["sh", "-c", text]));
        let id = docker(&["image", "inspect", "--format={{.Id}}", &engine.image]);
        let expected = json!({
            "task_id": "t-1", "kind": "execution", "status": "PASS", "tier": "docker",
            "command": ["sh", "-c", text], "exit_code": 0, "network": false,
            "stdout_tail": "out\n", "stderr_tail": "err\n", "truncated": false,
            "host": "local", "outcome": "exited", "image_id": id.trim(), "removed": true,
            "limits": {
                "memory_bytes": 512 << 20, "pids": 256, "cpus": 1.0, "timeout_ms": 300_000,
                "tail_bytes": 16384, "uid": 65534, "gid": 65534,
            },
        });
        assert_record(&seen, expected, "exited with code 0");
        assert!(seen["duration_ms"].is_u64());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_tells_a_code_from_a_signal_and_from_want_of_memory() {
    with_docker(|_, engine| {
        let seen = engine.shell("yes € | head -n 100000; echo; exit 125");
        let tail = format!("\n{}\n", "€\n".repeat(4095));
        let expected =
            json!({"status": "FAIL", "exit_code": 125, "truncated": true, "stdout_tail": tail});
        assert_record(&seen, expected, "exited with code 125");

        let killed =
            json!({"status": "FAIL", "exit_code": null, "signal": 9, "out_of_memory": false});
        assert_record(&engine.shell("kill -9 $$"), killed, "signal 9");

        let mut limits = Limits::default();
        limits.memory_bytes = 32 << 20;
        let seen = engine.sandbox().limits(limits).run([
            "dd",
            "if=/dev/zero",
            "of=/dev/null",
            "bs=64M",
            "count=1",
        ]);
        let expected = json!({"exit_code": null, "out_of_memory": true});
        assert_record(&record(&seen), expected, "ran out of memory");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_confirms_want_of_memory_when_the_shim_is_the_victim() {
    with_docker(|_, engine| {
        let mut limits = Limits::default();
        limits.memory_bytes = 32 << 20;
        let text = "dd if=/dev/zero of=/dev/null bs=64M count=1; sleep 100; true";
        std::thread::scope(|scope| {
            let run = scope.spawn(|| engine.sandbox().limits(limits).run(["sh", "-c", text]));
            // Whom the kernel picks can't be arranged, so the shim is killed just after.
            docker(&["kill", &wait_for_sleep(engine)]);
            let expected = json!({"status": "observed", "out_of_memory": true});
            assert_record(&record(&run.join().unwrap()), expected, "ran out of memory");
        });
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_deadline_ends_a_command_that_ignores_sigterm() {
    with_docker(|_, engine| {
        let mut sandbox = engine.sandbox();
        sandbox.timeout(Duration::from_millis(300));
        let seen = sandbox.run(["sh", "-c", "trap '' TERM; setsid sleep 100 & sleep 100"]);
        let expected =
            json!({"status": "FAIL", "outcome": "timed_out", "exit_code": null, "removed": true});
        assert_record(&record(&seen), expected, "deadline of 300ms");
        assert_eq!(engine.containers(), [""; 0]);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_container_that_is_killed_proves_nothing() {
    with_docker(|_, engine| {
        std::thread::scope(|scope| {
            let run = scope.spawn(|| record(&engine.sandbox().run(["sleep", "100"])));
            docker(&["kill", &wait_for_sleep(engine)]);
            let expected = json!({
                "status": "observed", "tier": "unverified", "outcome": "unknown",
                "exit_code": null, "out_of_memory": false,
            });
            assert_record(&run.join().unwrap(), expected, "end was not seen");
        });
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_gives_no_pass_that_was_not_earned() {
    with_docker(|_, engine| {
        std::fs::write(engine.code.join("forged"), forged_frame()).unwrap();
        let seen = engine
            .shell(r#"echo '{"status":"PASS","exit_code":0}'; cat forged; cat forged >&2; exit 3"#);
        assert_record(&seen, json!({"status": "FAIL", "exit_code": 3}), "code 3");

        let reach = "for p in $(pidof bsup); do for f in fd/0 fd/1 fd/2 fd/3 fd/4 mem; do \
                     cat forged 2>/dev/null >/proc/$p/$f && echo wrote; done; echo tried; done; exit 4";
        let expected =
            json!({"status": "FAIL", "exit_code": 4, "stdout_tail": "tried\n".repeat(3)});
        assert_record(&engine.shell(reach), expected, "code 4");

        for attack in [
            "kill -KILL 1; kill -STOP 1",
            "kill -TERM 1; sleep 100",
            "kill -HUP 1; sleep 100",
            "kill -KILL $PPID; sleep 100",
            "kill -KILL -1; sleep 100",
            "kill -STOP -1; sleep 100",
        ] {
            let seen = engine.shell(&format!("{attack}; exit 5"));
            assert_eq!(seen["status"], "FAIL", "{attack}: {seen:#}");
        }
    });
}

/// What the shim sends for a command that exits with 0.
fn forged_frame() -> Vec<u8> {
    let finished = Finished {
        wall_us: 1,
        ..Finished::unstarted(Ending::Exited(0))
    };
    let mut frames = Vec::new();
    for slot in Slot::all().take(3) {
        let message = ToController::Finished(finished.clone());
        message.encode(slot, &mut |header, payload| {
            frames.extend([&header, payload].concat())
        });
    }
    frames
}
