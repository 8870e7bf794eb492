//! The real Podman, as root, with its storage in the test's world.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bsup_host::Host;
use bsup_tests::{Rig, stdout_of};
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

#[test]
#[ignore = "needs tests/run"]
fn podman_confines_a_command_where_docker_does_not_answer() {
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

        let mut sandbox = Host::local().sandbox("localhost/subject:1", code);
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
