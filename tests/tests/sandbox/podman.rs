//! The real Podman, as root, with its storage in the test's world.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bsup_host::Host;
use bsup_host::sandbox::Sandbox;
use bsup_tests::{Rig, World, stdout_of};
use serde_json::json;

use crate::confinement::assert_confined;
use crate::engine::{assert_record, install_busybox, pack, record};

/// crun can't use hybrid cgroups, and Podman's own limits are above those of some machines.
const SETTINGS: &str = r#"
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"#;

const STORAGE: &str = r#"
[storage]
driver = "vfs"
graphroot = "/var/tmp/storage"
runroot = "/run/storage"
"#;

fn podman(arguments: &[&str]) -> String {
    stdout_of(Command::new("podman").args(arguments))
}

/// Runs `test` with a sandbox of busybox, whose code is `hello.txt` in a folder with an odd name.
fn with_podman(test: impl FnOnce(&World, Sandbox)) {
    Rig::real().root().run(|world| {
        world.write("/etc/containers/containers.conf", SETTINGS, 0o644);
        world.write("/etc/containers/storage.conf", STORAGE, 0o644);
        let policy = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;
        world.write("/etc/containers/policy.json", policy, 0o644);
        world.mount_tmpfs("/var/lib", rustix::mount::MountFlags::empty(), "mode=755");
        let code = "/opt/-v x:y,\"ro=false\" ";
        world.write(Path::new(code).join("hello.txt"), "hello\n", 0o644);
        install_busybox("/tmp/root".as_ref());
        let archive = pack("/tmp/root".as_ref());
        let changes = [
            "--change=ENV FROM_IMAGE=yes",
            "--change=VOLUME /data",
            "--change=CMD /bin/false",
        ];
        podman(&[&["import"], &changes[..], &[archive, "localhost/subject:1"]].concat());

        test(world, Host::local().sandbox("localhost/subject:1", code));
    });
}

/// Adds lines to the `[containers]` table of containers.conf.
fn configure(world: &World, lines: &str) {
    let settings = SETTINGS.replace("[engine]", &format!("{lines}\n[engine]"));
    world.write("/etc/containers/containers.conf", settings, 0o644);
}

#[test]
#[ignore = "needs tests/run"]
fn podman_confines_a_command_where_docker_does_not_answer() {
    with_podman(|world, mut sandbox| {
        assert_confined(&sandbox);
        // Podman's keys for detaching, which must pass as data.
        let seen =
            record(&sandbox.run(["sh", "-c", "echo \x10\x11; touch /data/x /run/x /var/tmp/x"]));
        let expected = json!({"status": "FAIL", "tier": "podman", "stdout_tail": "\x10\x11\n"});
        assert_record(&seen, expected, "exited with code 1");
        assert_eq!(seen["stderr_tail"].as_str().unwrap().lines().count(), 3);

        world.write(
            "/usr/local/bin/docker",
            "#!/bin/sh\nexec podman \"$@\"\n",
            0o755,
        );
        sandbox.timeout(Duration::from_millis(300));
        let seen = record(&sandbox.run(["sh", "-c", "trap '' TERM; sleep 100"]));
        let expected = json!({"tier": "podman", "outcome": "timed_out", "removed": true});
        assert_record(&seen, expected, "deadline");
        assert_eq!(podman(&["ps", "-aq"]), "");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn podman_adds_nothing_of_the_hosts_by_its_defaults() {
    with_podman(|world, sandbox| {
        world.write("/opt/keys/key", "secret", 0o644);
        let mounts = "/opt/keys:/run/secrets\n";
        world.write("/etc/containers/mounts.conf", mounts, 0o644);
        world.write("/etc/hosts", "127.0.0.9 secret.example\n", 0o644);
        world.write("/etc/resolv.conf", "search secret.example\n", 0o644);
        let lines = "env = ['TOKEN=secret', 'FROM_IMAGE=secret', 'HOME=/secret']\nutsns = 'host'";
        configure(world, lines);
        let script = "grep -rs secret /run /etc; env | grep secret; echo $FROM_IMAGE; \
                      grep -c localhost /etc/hosts; hostname -i";
        let expected = json!({"status": "PASS", "stdout_tail": "yes\n2\n127.0.0.1\n"});
        assert_record(&record(&sandbox.run(["sh", "-c", script])), expected, "");
        let names = std::fs::read_dir("/tmp")
            .unwrap()
            .map(|it| it.unwrap().file_name());
        let left = names.filter(|name| name.as_encoded_bytes().starts_with(b"tmp."));
        assert_eq!(left.count(), 0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn podman_that_is_set_to_add_a_mount_or_a_device_runs_nothing() {
    with_podman(|world, sandbox| {
        world.write("/opt/shared/key", "secret", 0o644);
        for (lines, what) in [
            (
                "volumes = ['/opt/shared:/shared']",
                "a mount at \"/shared\"",
            ),
            (
                "volumes = ['/opt/shared/key:/etc/hostname:ro']",
                "a mount at \"/etc/hostname\"",
            ),
            (
                "devices = ['/dev/zero:/dev/disk']",
                "the device \"/dev/disk\"",
            ),
        ] {
            configure(world, lines);
            let expected = json!({"status": "observed", "stdout_tail": "", "removed": true});
            assert_record(&record(&sandbox.run(["echo", "ran"])), expected, what);
        }

        // Podman does not list its default mounts, so only the kernel can tell of them.
        configure(world, "");
        world.write("/etc/containers/mounts.conf", "/opt/shared:/keys\n", 0o644);
        let heedless = "#!/bin/bash\nexec /usr/bin/podman \"${@/--default-mounts-file=*/--rm}\"\n";
        world.write("/usr/local/bin/podman", heedless, 0o755);
        let seen = record(&sandbox.run(["echo", "ran"]));
        assert_record(&seen, json!({"status": "observed"}), "a mount at \"/keys\"");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn podman_judges_the_code_by_the_ids_that_its_user_has_on_the_target() {
    with_podman(|world, _| {
        let mapping =
            "#!/bin/bash\nexec /usr/bin/podman \"${@/--workdir=*/--uidmap=0:100000:70000}\"\n";
        world.write("/usr/local/bin/podman", mapping, 0o755);
        // The container's root is no longer the owner of Podman's storage.
        stdout_of(Command::new("chmod").args(["-R", "a+rX", "/var/tmp/storage", "/run/storage"]));
        world.write("/opt/code/private", "mine\n", 0o600);
        let sandbox = Host::local().sandbox("localhost/subject:1", "/opt/code");
        let run_owned_by = |uid| {
            std::os::unix::fs::chown("/opt/code/private", Some(uid), None).unwrap();
            record(&sandbox.run(["cat", "private"]))
        };
        let words = "165534 on the target, can't read \"./private\"";
        assert_record(&run_owned_by(65534), json!({"status": "observed"}), words);
        assert_record(&run_owned_by(165_534), json!({"stdout_tail": "mine\n"}), "");
    });
}
