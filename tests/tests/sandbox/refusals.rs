//! Runtimes that are missing, silent or unable: nothing runs, and the record says why.

use std::fs;
use std::path::Path;

use bsup_host::Host;
use bsup_host::sandbox::{Limits, Runtime};
use bsup_tests::{Rig, World};
use serde_json::{Value, json};

use crate::engine::{assert_record, docker, record, with_docker};

#[track_caller]
fn assert_unverified(record: &Value, words: &str) {
    let expected = json!({
        "status": "observed", "tier": "unverified", "exit_code": null, "stdout_tail": "", "limits": null,
    });
    assert_record(record, expected, words);
    assert!(!Path::new("/tmp/ran").exists());
}

fn try_to_run(image: &str, code: impl AsRef<Path>) -> Value {
    let sandbox = Host::local().sandbox(image, code.as_ref());
    record(&sandbox.run(["sh", "-c", "echo ran; touch /tmp/ran"]))
}

fn stub(world: &World, name: &str, script: &str) {
    world.write(
        format!("/usr/local/bin/{name}"),
        format!("#!/bin/bash\n{script}\n"),
        0o755,
    );
}

/// Runs the real client, after `script` has had its way with the arguments.
pub fn wrap_docker(world: &World, script: &str) {
    stub(
        world,
        "docker",
        &format!("{script}\nexec /usr/bin/docker \"$@\""),
    );
}

pub fn hide_runtimes(world: &World) {
    world.write("/opt/nothing", "", 0o644);
    for program in ["/usr/bin/docker", "/usr/bin/podman"] {
        if Path::new(program).exists() {
            world.bind("/opt/nothing", program);
        }
    }
}

#[test]
fn without_a_runtime_nothing_runs() {
    Rig::stub().run(|world| {
        hide_runtimes(world);
        assert_unverified(
            &try_to_run("busybox", "/opt"),
            "no container runtime answers",
        );
        stub(
            world,
            "docker",
            "echo 'Cannot connect to the daemon' >&2; exit 1",
        );
        assert_unverified(
            &try_to_run("busybox", "/opt"),
            "docker failed with \"Cannot connect",
        );
        assert_eq!(
            Host::local().sandbox_tier().run().unwrap().stdout,
            b"unverified\n"
        );
    });
}

#[test]
fn podman_is_used_when_only_it_answers() {
    Rig::stub().run(|world| {
        stub(world, "docker", "exit 1");
        let podman = r#"[ "$1" = run ] || exit 0; printf '%s\n' "$@" >/tmp/words; echo 'no such image' >&2; exit 125"#;
        stub(world, "podman", podman);
        assert_eq!(Host::local().sandbox_tier().run().unwrap().stdout, b"podman\n");
        assert_unverified(&try_to_run("busybox", "/opt"), "podman could not start the container");
        let words = fs::read_to_string("/tmp/words").unwrap();
        for word in ["--network=none", "--detach-keys=", "--http-proxy=false", "--read-only-tmpfs=false"] {
            assert!(words.lines().any(|line| line == word), "{word} in {words}");
        }
        let mut chosen = Host::local().sandbox("busybox", "/opt");
        let seen = record(&chosen.runtime(Runtime::Docker).run(["true"]));
        assert_unverified(&seen, "answers: docker failed with exit code 1;");
    });
}

#[test]
fn bad_settings_never_reach_the_runtime() {
    Rig::stub().run(|world| {
        stub(world, "docker", "touch /tmp/ran");
        for image in ["", "--privileged", "a b", "a,b"] {
            assert_unverified(&try_to_run(image, "/opt"), "can't name an image");
        }
        fs::create_dir("/tmp/a\r\nb").unwrap();
        for code in ["/missing", "/etc/passwd", "/tmp/a\r\nb"] {
            assert_unverified(&try_to_run("busybox", code), "can't use the folder");
        }
        let faults: [fn(&mut Limits); 4] = [
            |limits| limits.memory_bytes = 0,
            |limits| limits.pids = 0,
            |limits| limits.cpus = f64::NAN,
            |limits| limits.uid = 0,
        ];
        for fault in faults {
            let mut limits = Limits::default();
            fault(&mut limits);
            let seen = Host::local()
                .sandbox("busybox", "/opt")
                .limits(limits)
                .run(["true"]);
            assert_unverified(&record(&seen), "from ");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_failure_is_not_the_commands() {
    with_docker(|_, engine| {
        let missing = format!("{}:missing", engine.image);
        assert_unverified(&try_to_run(&missing, &engine.code), "No such image");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_that_drops_a_cap_runs_nothing() {
    with_docker(|world, engine| {
        let warning = "WARNING: Your kernel does not support memory limit capabilities. Limitation discarded.";
        wrap_docker(world, &format!("[ $1 != run ] || echo '{warning}' >&2"));
        assert_unverified(&try_to_run(&engine.image, &engine.code), warning);
        wrap_docker(world, r#"set -- "${@/--pids-limit=*/--pids-limit=0}""#);
        assert_unverified(
            &try_to_run(&engine.image, &engine.code),
            "can't enforce the cap on processes",
        );
        wrap_docker(world, r#"set -- "${@/--memory-swap=*/--memory-swap=-1}""#);
        assert_unverified(
            &try_to_run(&engine.image, &engine.code),
            "can't enforce the cap on swap",
        );
        // As a rootless engine without cgroups does, it describes a cap that is not there.
        let boast = r#"/usr/bin/docker "${@/--pids-limit=*/--pids-limit=999}""#;
        let boast = format!(
            r#"[ $1 = container ] || exec {boast}; set -o pipefail; {boast} | sed 's/: 999,/: 256,/'; exit"#
        );
        wrap_docker(world, &boast);
        assert_unverified(&try_to_run(&engine.image, &engine.code), "cgroup lacks");
        wrap_docker(world, r#"set -- "${@/--workdir=*/--tmpfs=/code/out}""#);
        engine.make_folder("code/out");
        assert_unverified(
            &try_to_run(&engine.image, &engine.code),
            "left \"/code/out\" writable",
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_container_is_removed_by_the_host_or_reported() {
    with_docker(|world, engine| {
        let keep = r#"set -- "${@/%--rm/--rm=false}""#;
        wrap_docker(world, keep);
        assert_record(
            &engine.shell("true"),
            json!({"status": "PASS", "removed": true}),
            "",
        );
        assert_eq!(engine.containers(), [""; 0]);

        wrap_docker(
            world,
            &format!("{keep}; [ $1 != rm ] || {{ echo 'device busy' >&2; exit 1; }}"),
        );
        let seen = engine.shell("true");
        assert_record(
            &seen,
            json!({"status": "PASS", "removed": false}),
            "device busy",
        );
        docker(&["rm", seen["container"].as_str().unwrap()]);
    });
}
