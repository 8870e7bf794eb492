//! Each restriction, seen from inside.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use bsup_host::Host;
use bsup_host::sandbox::{Limits, Sandbox};
use serde_json::{Value, json};

use crate::engine::{assert_record, docker, record, with_docker};
use crate::refusals::wrap_docker;

/// Prints the caps on memory, processes and CPU time, from either version of cgroups.
const CAPS: &str = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes \
                    pids.max pids/pids.max cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1";

#[track_caller]
fn assert_prints(record: &Value, stdout: &str) {
    let expected = json!({"status": "PASS", "stdout_tail": stdout});
    assert_record(record, expected, "exited with code 0");
}

pub fn assert_confined(sandbox: &Sandbox) {
    let checks = [
        ("id -u; id -G", "65534\n65534\n"),
        ("pwd; cat hello.txt", "/code\nhello\n"),
        ("cat /proc/1/comm", "bsup\n"),
        ("ls /sys/class/net", "lo\n"),
        (
            "grep ^Cap /proc/self/status | cut -f2 | uniq",
            "0000000000000000\n",
        ),
        ("grep NoNewPrivs /proc/self/status", "NoNewPrivs:\t1\n"),
        ("touch /new new 2>&1 | grep -c Read-only", "2\n"),
        (
            "env | cut -d= -f1 | grep -vx -e container -e TERM | sort | xargs",
            "FROM_IMAGE HOME HOSTNAME PATH PWD SHLVL\n",
        ),
        (
            "cp /bin/busybox /tmp/echo; /tmp/echo ran; rm /tmp/echo",
            "ran\n",
        ),
        ("cat /dev/zero >/tmp/full; wc -c </tmp/full", "67108864\n"),
        (&format!("({CAPS})"), "536870912\n256\n100000\n"),
    ];
    let (scripts, outputs): (Vec<_>, String) = checks.into_iter().unzip();
    assert_prints(
        &record(&sandbox.run(["sh", "-c", &scripts.join("\n")])),
        &outputs,
    );
}

#[test]
#[ignore = "needs tests/run"]
fn docker_holds_every_default_restriction() {
    with_docker(|_, engine| {
        assert_confined(&engine.sandbox());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_applies_adjusted_limits_and_a_bridge() {
    with_docker(|_, engine| {
        let mut limits = Limits::default();
        (limits.memory_bytes, limits.pids, limits.cpus) = (64 << 20, 20, 0.5);
        let mut sandbox = engine.sandbox();
        sandbox.limits(limits).network(true);
        let seen = record(&sandbox.run(["sh", "-c", &format!("ls /sys/class/net; {CAPS}")]));
        assert_prints(&seen, "eth0\nlo\n67108864\n20\n50000\n");
        assert_eq!(
            (&seen["network"], &seen["limits"]["pids"]),
            (&json!(true), &json!(20))
        );

        let crowd = "for i in $(seq 40); do sleep 100 >/dev/null 2>&1 & done";
        let seen = record(&sandbox.run(["sh", "-c", crowd]));
        assert_record(&seen, json!({"status": "FAIL"}), "exited");
        assert!(seen["stderr_tail"].as_str().unwrap().contains("can't fork"));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_keeps_no_log_and_lets_the_image_change_nothing() {
    with_docker(|_, engine| {
        let changes = [
            "USER root",
            "ENTRYPOINT [\"/bin/false\"]",
            "CMD [\"--help\"]",
            "VOLUME [\"/data\", \"/odd,ro=false\", \"/sys/fs/cgroup\"]",
            "ENV no_proxy=image",
        ];
        let image = engine.import("pushy", "root", &changes);
        let proxies = json!({"proxies": {"default": {"httpProxy": "http://u:secret@localhost", "noProxy": "host"}}});
        fs::create_dir("/root/.docker").unwrap();
        fs::write("/root/.docker/config.json", proxies.to_string()).unwrap();
        let script = "id -u; touch /data/x /odd,ro=false/x 2>&1 | grep -c Read-only; \
                      env | grep -i proxy; ! grep -ls 'secre[t]' /proc/*/environ";
        let seen = Host::local()
            .sandbox(image, &engine.code)
            .run(["sh", "-c", script]);
        assert_prints(&record(&seen), "65534\n2\nno_proxy=image\n");

        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| engine.shell("until [ -e go ]; do sleep 0.01; done"));
            bsup_tests::wait_until("the container", || !engine.containers().is_empty());
            let format = "--format={{.HostConfig.LogConfig.Type}}";
            let driver = docker(&["inspect", format, &engine.containers()[0]]);
            fs::write(engine.code.join("go"), "").unwrap();
            assert_prints(&waiting.join().unwrap(), "");
            assert_eq!(driver, "none\n");
        });
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_needs_nothing_from_the_image() {
    with_docker(|_, engine| {
        fs::copy("/bin/busybox", engine.code.join("busybox")).unwrap();
        let sandbox = Host::local().sandbox(engine.import("empty", "empty", &[]), &engine.code);
        assert_prints(
            &record(&sandbox.run(["./busybox", "echo", "a b", "$HOME"])),
            "a b $HOME\n",
        );
        let expected = json!({"status": "FAIL", "outcome": "not_started", "exit_code": 127});
        assert_record(&record(&sandbox.run(["sh"])), expected, "can't execute");
        let expected = json!({"status": "FAIL", "outcome": "not_started", "exit_code": 126});
        assert_record(
            &record(&sandbox.run(["./hello.txt"])),
            expected,
            "can't execute",
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_takes_an_odd_folder_name_as_a_name() {
    with_docker(|world, engine| {
        let name = "-v x:y,readonly=false,\"target=/etc\" '$(id)' \\! ";
        let folder = engine.make_folder(name);
        fs::write(folder.join("mark"), "odd\n").unwrap();
        std::env::set_current_dir(engine.code.parent().unwrap()).unwrap();
        world.account("root").authorize();
        let remote = Host::ssh(&format!("root@127.0.0.1:{}", world.sshd().start().port())).unwrap();
        for sandbox in [
            Host::local().sandbox(&engine.image, name),
            Host::via(["env"]).sandbox(&engine.image, &folder),
            remote.sandbox(&engine.image, &folder),
        ] {
            let seen = sandbox.run(["sh", "-c", "cat mark; touch new 2>&1 | grep -c Read-only"]);
            assert_prints(&record(&seen), "odd\n1\n");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_runs_nothing_on_code_that_it_cannot_read() {
    with_docker(|_, engine| {
        let unverified = json!({"status": "observed", "tier": "unverified", "stdout_tail": ""});
        let private = engine.make_folder("code/deep").join("test.sh");
        fs::write(&private, "echo mine").unwrap();
        fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
        assert_record(
            &engine.shell("echo ran"),
            unverified.clone(),
            "can't read \"./deep/test.sh\"",
        );
        fs::set_permissions(&engine.code, fs::Permissions::from_mode(0o700)).unwrap();
        assert_record(&engine.shell("echo ran"), unverified, "can't read \".\"");

        let mut limits = Limits::default();
        limits.uid = 1234;
        for path in [&private, &engine.code] {
            chown(path, Some(limits.uid), None).unwrap();
        }
        let seen = engine.sandbox().limits(limits).run(["sh", "deep/test.sh"]);
        assert_prints(&record(&seen), "mine\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_runs_nothing_beside_a_way_out_or_on_other_code() {
    with_docker(|world, engine| {
        let unverified = json!({"status": "observed", "stdout_tail": ""});
        let socket = engine.code.join("agent");
        std::env::set_current_dir(&engine.code).unwrap();
        drop(std::os::unix::net::UnixListener::bind("agent").unwrap());
        let seen = engine.shell("echo ran");
        assert_record(&seen, unverified.clone(), "\"./agent\" in");
        assert_record(&seen, unverified.clone(), "is a socket or a named pipe");
        fs::remove_file(socket).unwrap();

        // An engine on another machine would mount whatever that has at the same path.
        engine.make_folder("other");
        wrap_docker(world, r#"set -- "${@/\/code\/.//other}""#);
        let words = "the container can't read \"./hello.txt\"";
        assert_record(&engine.shell("echo ran"), unverified, words);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn docker_shows_no_name_server_of_the_hosts_and_follows_the_images_links() {
    with_docker(|_, engine| {
        let root = engine.make_folder("root");
        for folder in ["root/etc", "root/srv/data", "root/var/tmp"] {
            engine.make_folder(folder);
        }
        symlink("/srv/data", root.join("data")).unwrap();
        symlink("/var/tmp", root.join("tmp")).unwrap();
        symlink("/srv/stub.conf", root.join("etc/resolv.conf")).unwrap();
        let image = engine.import("linked", "root", &["VOLUME /data"]);
        let sandbox = Host::local().sandbox(image, &engine.code);
        let seen = sandbox.run(["cat", "/etc/resolv.conf"]);
        assert_prints(&record(&seen), "");
    });
}
