//! `bsupctl sandbox`: its flags, its exit codes and its own death.

use std::process::{Command, Output, Stdio};

use bsup_tests::{Process, Rig, stdout_of, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::endings::{is_sleeping, wait_for_sleep};
use crate::engine::{Engine, assert_record, with_docker_in};
use crate::refusals::hide_runtimes;

fn sandbox(engine: &Engine, flags: &str, text: &str) -> Command {
    let mut command = Command::new("bsupctl");
    command
        .args(["sandbox", "--image", &engine.image, "--dir"])
        .arg(&engine.code);
    command
        .args(flags.split_whitespace())
        .args(["-c", text])
        .stdout(Stdio::piped());
    command
}

#[track_caller]
fn records(output: Output, code: i32) -> Vec<Value> {
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    let lines = std::str::from_utf8(&output.stdout).unwrap().lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn tier() -> String {
    let findings = stdout_of(Command::new("bsupctl").arg("doctor"));
    findings.split_once(" sandbox ").unwrap().1.trim().into()
}

#[test]
fn without_a_runtime_the_exit_code_is_125() {
    Rig::stub().bsupctl().run(|world| {
        hide_runtimes(world);
        let run = |words: &str| {
            let line = format!("bsupctl sandbox --dir /opt {words}");
            Command::new("sh").args(["-c", &line]).output().unwrap()
        };
        let seen = records(run("--image busybox -- touch /tmp/ran"), 125);
        assert_record(
            &seen[0],
            json!({"status": "observed"}),
            "no container runtime",
        );
        assert!(world.read("/tmp/ran").is_none());
        assert!(tier().starts_with("unverified"));
        for words in [
            "",
            "-c ' '",
            "--memory 0 true",
            "--user 0:0 true",
            "--cpus 0 true",
            "-w '' true",
        ] {
            assert!(records(run(&format!("--image busybox {words}")), 2).is_empty());
        }
        assert!(records(run("--image=--privileged true"), 2).is_empty());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_verdicts_are_the_exit_code_here_and_on_other_hosts() {
    with_docker_in(Rig::docker().bsupctl(), |world, engine| {
        assert_eq!(tier(), "docker");
        let flags = "--task-id 7 --runtime docker --memory 64MiB --pids 30 --cpus 0.5 --timeout 1m --tail 3 --user 5:6";
        let seen = records(sandbox(engine, flags, "id -g; id -u").output().unwrap(), 0);
        let limits = json!({
            "memory_bytes": 64 << 20, "pids": 30, "cpus": 0.5, "timeout_ms": 60_000, "tail_bytes": 3, "uid": 5, "gid": 6,
        });
        assert_record(
            &seen[0],
            json!({"task_id": "7", "stdout_tail": "\n5\n", "limits": limits}),
            "",
        );

        let port = world.sshd().start().port();
        let remote = format!("operator@127.0.0.1:{port}");
        world.account("operator").authorize();
        let seen = records(
            sandbox(engine, &format!("-w {remote} --sudo"), "exit 125")
                .output()
                .unwrap(),
            1,
        );
        assert_record(
            &seen[0],
            json!({"status": "FAIL", "exit_code": 125, "host": remote}),
            "",
        );

        // The operator alone may not call the engine.
        world.account("root").authorize();
        let flags =
            format!("-w root@127.0.0.1:{port},{remote} --transport openssh --runtime docker");
        let mut seen = records(sandbox(engine, &flags, "true").output().unwrap(), 125);
        seen.sort_by_key(|record| record["host"].to_string());
        assert_record(&seen[0], json!({"status": "observed"}), "permission denied");
        assert_record(&seen[1], json!({"status": "PASS"}), "");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_container_goes_when_bsupctl_is_interrupted_or_killed() {
    with_docker_in(Rig::docker().bsupctl(), |_, engine| {
        let start = || {
            sandbox(engine, "", "trap '' TERM; sleep 100; true")
                .spawn()
                .unwrap()
        };
        let interrupted = start();
        wait_for_sleep(engine);
        kill_process(Pid::from_child(&interrupted), Signal::INT).unwrap();
        let seen = records(interrupted.wait_with_output().unwrap(), 125);
        assert_record(
            &seen[0],
            json!({"outcome": "cancelled", "removed": true}),
            "",
        );
        assert_eq!(engine.containers(), [""; 0]);

        let has_client = || {
            Process::all()
                .iter()
                .any(|it| it.command_line.starts_with("docker run"))
        };
        let moments: [&dyn Fn(); 2] = [&|| wait_until("the client", has_client), &|| {
            drop(wait_for_sleep(engine))
        }];
        for reach_moment in moments {
            let mut killed = start();
            reach_moment();
            killed.kill().unwrap();
            killed.wait().unwrap();
            wait_until("the container to go", || {
                !has_client() && engine.containers().is_empty()
            });
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_run_outlasts_a_suspended_controller_and_not_a_dead_one() {
    with_docker_in(Rig::docker().bsupctl(), |world, engine| {
        world.account("root").authorize();
        let port = world.sshd().start().port();
        let flags = format!("-w root@127.0.0.1:{port} --lease 2s");
        // Once it may go on, the command takes longer than that lease.
        let text = "sleep 100 & until [ -e go ]; do sleep 0.05; done; sleep 3; kill $!";
        let suspended = sandbox(engine, &flags, text).spawn().unwrap();
        let container = wait_for_sleep(engine);
        kill_process(Pid::from_child(&suspended), Signal::STOP).unwrap();
        std::fs::write(engine.code.join("go"), "").unwrap();
        wait_until("the command's end", || !is_sleeping(&container));
        kill_process(Pid::from_child(&suspended), Signal::CONT).unwrap();
        let seen = records(suspended.wait_with_output().unwrap(), 0);
        assert_record(&seen[0], json!({"status": "PASS", "removed": true}), "");

        let mut killed = sandbox(engine, &flags, "sleep 100; true").spawn().unwrap();
        wait_for_sleep(engine);
        killed.kill().unwrap();
        killed.wait().unwrap();
        wait_until("the container to go", || engine.containers().is_empty());
    });
}
