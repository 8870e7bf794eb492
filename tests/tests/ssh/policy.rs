//! `auto` gives no less than the site asks for, and says where it gives less than ssh would.

use std::fs;

use bsup_host::ssh::Description;
use bsup_host::ssh::Transport::{Auto, OpenSsh, Ssh2};
use bsup_tests::Rig;

use crate::support::sh;
use crate::*;

fn describe(transport: Transport) -> Description {
    client(transport).describe(&"web".parse().unwrap()).unwrap()
}

#[test]
#[ignore = "needs tests/run"]
fn a_post_quantum_exchange_is_used_if_asked_for_and_its_lack_is_shown_if_not() {
    Rig::real().bsupctl().run(|world| {
        let server = world.sshd().config("LogLevel DEBUG1").start();
        let host = server.destination();
        assert_says(
            &sh(&format!("bsupctl doctor -w {host}")).stdout,
            "post-quantum",
        );
        sh(&format!("bsupctl run -v -w {host} -- true")).says("post-quantum");

        world.ssh_config("KexAlgorithms -sntrup*,mlkem*");
        assert!(!describe(Auto).reason.contains("post-quantum"));
        for list in [
            "^sntrup761x25519-sha512@openssh.com",
            "sntrup761x25519-sha512@openssh.com,curve25519-sha256",
        ] {
            world.ssh_config(&format!("KexAlgorithms {list}"));
            let before = server.log().len();
            assert_logs_in(&client(Auto), &host);
            assert_says(&server.log()[before..], "kex: algorithm: sntrup761");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_crypto_policy_limits_the_types_of_host_key() {
    Rig::real().run(|world| {
        let ed25519 = world.keygen("/tmp/ed25519", &["-t", "ed25519"]);
        let ecdsa = world.keygen("/tmp/ecdsa", &["-t", "ecdsa"]);
        let sshd = world.sshd().config("LogLevel DEBUG1");
        let server = sshd.host_key(ed25519).host_key(&ecdsa).start();
        credentials::authorize(world, &public(&ecdsa));
        world.ssh_config("IdentityFile /tmp/ecdsa");
        let policy = "/etc/crypto-policies/back-ends/openssh.config";
        world.write("/etc/ssh/ssh_config", format!("Include {policy}"), 0o644);

        world.write(
            policy,
            "PubkeyAcceptedAlgorithms ssh-ed25519,ecdsa*,rsa*",
            0o644,
        );
        assert_eq!(describe(Auto).transport, Ssh2);
        world.write(policy, "PubkeyAcceptedAlgorithms ecdsa*,rsa*", 0o644);
        assert_eq!(describe(Auto).transport, OpenSsh);
        assert_logs_in(&client(Ssh2), &server.destination());
        assert_says(&server.log(), "host key algorithm: ecdsa");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_systems_ssh_config_may_be_under_usr() {
    Rig::real().run(|world| {
        // The machine's /usr is read-only, so the world gets one that shows the same folders.
        world.bind("/usr", "/opt/real");
        world.write("/opt/usr/etc/ssh/ssh_config", "Port 2022", 0o644);
        for entry in fs::read_dir("/opt/real").unwrap().map(Result::unwrap) {
            let name = entry.file_name();
            if name != "etc" {
                world.bind(entry.path(), Path::new("/opt/usr").join(name));
            }
        }
        world.bind("/opt/usr", "/usr");
        assert_eq!(describe(Ssh2).port, 22);
        world
            .as_root(|| fs::remove_file("/etc/ssh/ssh_config"))
            .unwrap();
        assert_eq!(describe(Ssh2).port, 2022);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_systems_files_are_those_of_openssh_10_in_its_own_prefix() {
    Rig::real().run(|world| {
        world.use_openssh_10(&["ssh"]);
        let known_hosts = describe(OpenSsh).known_hosts_files;
        let folder = known_hosts.last().unwrap().parent().unwrap();
        assert_ne!(folder, Path::new("/etc/ssh"));
        world.write("/opt/ssh_config", "Port 2022", 0o644);
        world.bind("/opt/ssh_config", folder.join("ssh_config"));
        let ours = describe(Ssh2);
        assert_eq!((ours.port, &ours.known_hosts_files), (2022, &known_hosts));
    });
}
