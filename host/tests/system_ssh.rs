//! A command through the system's ssh, which is the only SSH in a build without the `ssh2` feature.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use bsup_host::ssh::{Client, Transport};
use bsup_host::{Host, Timeout};

/// Runs the command on this machine, and records which host was meant.
const STUB_SSH: &str = r#"#!/bin/sh
while [ "$1" != -- ]; do shift || exit; done
echo "$2" >"$HOME/reached"
exec sh -c "$3"
"#;

#[test]
fn a_command_runs_through_the_systems_ssh() {
    // The test starts itself again, with the stub on its `PATH` and a home for the shim.
    if std::env::var_os("BSUP_STUB_SSH").is_none() {
        let home = tempfile::tempdir().unwrap();
        let stub = home.path().join("ssh");
        fs::write(&stub, STUB_SSH).unwrap();
        fs::set_permissions(stub, fs::Permissions::from_mode(0o755)).unwrap();
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.env_clear().env("BSUP_STUB_SSH", "1");
        again.env("PATH", format!("{}:/usr/bin:/bin", home.path().display()));
        assert!(again.env("HOME", home.path()).status().unwrap().success());
        assert_eq!(fs::read(home.path().join("reached")).unwrap(), b"web01\n");
        return;
    }
    let transport = match cfg!(feature = "ssh2") {
        true => Transport::OpenSsh,
        false => Transport::Auto,
    };
    let client = Client::default().config_file("none").transport(transport);
    let host = Host::ssh_with(&client, "ssh://web01".parse().unwrap());
    let mut command = host.command("echo", Timeout::after(Duration::from_secs(60)));
    assert_eq!(command.arg("hello").run().unwrap().stdout, b"hello\n");
}
