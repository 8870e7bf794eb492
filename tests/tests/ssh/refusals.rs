//! A server that has heard our credentials and said no is asked once, and quoted.

use std::process::Command;

use bsup_host::ErrorKind::Login;
use bsup_host::Identity;
use bsup_host::ssh::Transport::Ssh2;
use bsup_tests::{Fault, PASSWORD, Process, Rig, World, stdout_of, wait_until};

use crate::credentials::{authorize, ed25519_keys};
use crate::support::sh;
use crate::*;

fn expire(world: &World, account: &str) {
    let shadow = String::from_utf8(world.read("/etc/shadow").unwrap()).unwrap();
    let lines = shadow.lines().map(|line| match line.starts_with(account) {
        true => line.replace(":19000::::::", ":19000:::::1:") + "\n",
        false => format!("{line}\n"),
    });
    world.write("/etc/shadow", lines.collect::<String>(), 0o600);
}

#[test]
#[ignore = "needs tests/run"]
fn an_expired_account_is_refused_in_the_servers_words_whatever_the_method() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        expire(world, "operator");
        world.write("/etc/banner", "Authorised use only\n", 0o644);
        for config in [
            "",
            "Banner /etc/banner",
            "PubkeyAuthentication no\nPasswordAuthentication yes",
            "PubkeyAuthentication no\nKbdInteractiveAuthentication yes",
        ] {
            let server = world.sshd().config(config).start();
            for transport in BOTH {
                let client = client(transport).password(PASSWORD.into());
                let message = assert_fails(&client, &server.destination(), Login);
                assert_says(&message, "Your account has expired");
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_server_that_hangs_up_on_a_good_key_is_asked_once() {
    Rig::real().bsupctl().run(|world| {
        let no_session = world.sshd().config("ChrootDirectory /tmp").start();
        let plain = world.sshd().start();
        let refuses_once = |port| {
            let relay = world.relay(port);
            for (earlier, transport) in ["auto", "openssh"].into_iter().enumerate() {
                let host = relay.destination();
                let run = format!("bsupctl run -w {host} --transport {transport} --json -- true");
                assert_says(&sh(&run).stdout, r#""outcome":"refused""#);
                assert_eq!(relay.connections(), earlier + 1);
            }
        };
        refuses_once(no_session.port());
        expire(world, "operator");
        refuses_once(plain.port());
        let without_a_word = "account required pam_deny.so\n";
        world.write("/etc/pam.d/sshd", without_a_word, 0o644);
        refuses_once(plain.port());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_jump_hosts_refusal_is_quoted_and_answers_for_later_targets() {
    Rig::real().run(|world| {
        let relay = world.relay(world.sshd().start().port());
        expire(world, "operator");
        world.ssh_config(&format!("Host web*\nProxyJump {}", relay.destination()));
        let shared = client(Ssh2);
        for target in ["web1", "web2", "web3"] {
            assert_says(&assert_fails(&shared, target, Login), "has expired");
        }
        assert_eq!(relay.connections(), 1);
        let message = assert_fails(&client(Transport::OpenSsh), "web1", Login);
        assert_says(&message, "has expired");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_strict_limit_on_tries_costs_no_second_connection() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        let config = "PasswordAuthentication yes\nMaxAuthTries 2";
        let relay = world.relay(world.sshd().config(config).start().port());
        authorize(world, "");
        assert_logs_in(
            &client(Ssh2).password(PASSWORD.into()),
            &relay.destination(),
        );
        assert_fails(&client(Ssh2), &relay.destination(), Login);
        assert_eq!(relay.connections(), 2);

        ed25519_keys(world, 2);
        world.ssh_config("IdentityFile /tmp/key0\nIdentityFile /tmp/key1");
        for transport in BOTH {
            let message = assert_fails(&client(transport), &relay.destination(), Login);
            assert_says(&message, "Too many authentication failures");
            assert_says(&message, "IdentitiesOnly");
        }
        assert_eq!(relay.connections(), 4);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn openssh_10_tells_a_refusal_from_a_full_server() {
    Rig::real().run(|world| {
        world.use_openssh_10(&["ssh"]);
        let sshd = || world.sshd().openssh_10().config("PerSourcePenalties no");
        let refusing = sshd().config("RefuseConnection yes").start();
        let full = sshd().config("MaxStartups 1").start();
        let occupant = std::net::TcpStream::connect(("127.0.0.1", full.port())).unwrap();
        occupant.peek(&mut [0]).unwrap();
        for transport in BOTH {
            assert_fails(&client(transport), &refusing.destination(), Login);
            assert_fails(&client(transport), &full.destination(), ErrorKind::Dropped);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_server_that_stalls_after_turning_down_a_key_has_refused() {
    Rig::real().run(|world| {
        // sshd runs this for each key that is not in authorized_keys. It stalls on the second.
        let script = "#!/bin/sh\nmkdir /tmp/first 2>/dev/null || read line </tmp/release";
        world.write("/opt/lookup", script, 0o755);
        stdout_of(Command::new("mkfifo").arg("/tmp/release"));
        let lookup = "AuthorizedKeysCommand /opt/lookup\nAuthorizedKeysCommandUser operator";
        let server = world.sshd().config(lookup).start();
        ed25519_keys(world, 2);
        world.ssh_config("IdentityFile /tmp/key0\nIdentityFile /tmp/key1");
        for transport in BOTH {
            let (host, timeout) = (server.destination(), Duration::from_secs(5));
            let failure = run_within(&client(transport), &host, "true", b"", timeout).unwrap_err();
            assert_eq!(failure.kind, Login, "{failure}");
            assert_says(&failure.message, "timed out");
            fs::write("/tmp/release", "\n").unwrap();
            fs::remove_dir("/tmp/first").unwrap();
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_server_that_can_start_no_command_after_a_cut_is_asked_three_times() {
    Rig::real().run(|world| {
        let key = world.keygen("/tmp/host", &["-t", "ed25519"]);
        for transport in BOTH {
            let sound = world.sshd().host_key(&key).start();
            let relay = world.relay(sound.port());
            let host = Host::ssh_with(&client(transport), relay.destination().parse().unwrap());
            let mut child = host.command("sleep", PATIENCE).arg("777").start();
            let command = Process::wait_for("sleep 777");
            world.as_root(|| sound.stop());
            let full = world.sshd().port(sound.port()).host_key(&key);
            let full = full.config("MaxSessions 0").start();
            relay.cause(Fault::Cut);

            let failure = child.wait().unwrap_err().to_string();
            assert!(failure.contains("would run no command"), "{failure}");
            assert_eq!(full.logins(), 3, "{transport:?}");
            command.signal(rustix::process::Signal::KILL);
            command.wait_gone();
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_ssh_that_is_killed_while_sudo_runs_is_a_lost_connection_and_no_refusal() {
    Rig::real().run(|world| {
        world.script("sudo", ": >/tmp/asked; exec cat >/dev/null");
        let destination = world.sshd().start().destination().parse().unwrap();
        let host = Host::ssh_with(&client(Transport::OpenSsh), destination);
        let run = host
            .command("true", PATIENCE)
            .identity(Identity::Root)
            .spawn();
        wait_until("sudo to run", || world.read("/tmp/asked").is_some());
        Process::named("ssh")[0].signal(rustix::process::Signal::KILL);
        let report = run.wait_with_output().unwrap_err().into_report();
        assert_eq!(report.error_kind(), Some(ErrorKind::Connect), "{report:?}");
    });
}
