//! Keys, the agent, certificates and passwords.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use base64::prelude::*;
use bsup_host::ErrorKind::Login;
use bsup_host::ssh::Destination;
use bsup_host::ssh::Transport::{Auto, OpenSsh, Ssh2};
use bsup_tests::{PASSWORD, Rig, World, stdout_of};

use crate::credentials::{Agent, answering, authorize, ed25519_keys};
use crate::*;

#[test]
#[ignore = "needs tests/run"]
fn every_kind_of_key_file_logs_in_to_openssh_and_dropbear() {
    Rig::real().run(|world| {
        let servers = [world.sshd().start(), world.dropbear(&[])];
        let kinds = [
            "-t ed25519",
            "-t ecdsa -b 256",
            "-t ecdsa -b 384",
            "-t ecdsa -b 521",
            "-t rsa -b 2048",
            "-t rsa -b 2048 -m PEM",
            "-t ecdsa -m PKCS8",
            "-t ed25519 -a 1 -N secret",
            "-t ed25519 -a 1 -N secret -Z aes256-gcm@openssh.com",
            "-t ed25519 -a 1 -N secret -Z chacha20-poly1305@openssh.com",
            "-t ecdsa -m PEM -N secret",
            "-t ecdsa -m PKCS8 -N secret",
        ];
        for (number, kind) in kinds.into_iter().enumerate() {
            println!("{kind}");
            let key = world.keygen(
                format!("/tmp/key{number}"),
                &Vec::from_iter(kind.split(' ')),
            );
            authorize(world, &public(&key));
            fs::remove_file(key.with_extension("pub")).unwrap();
            // As an editor on Windows would save it.
            fs::write(
                &key,
                fs::read_to_string(&key).unwrap().replace('\n', "\r\n"),
            )
            .unwrap();
            world.ssh_config(&format!("IdentityFile {}", key.display()));
            let (client, questions) = answering(Ssh2, "secret");
            for server in &servers {
                assert_logs_in(&client, &server.destination());
            }
            assert_eq!(questions.lock().unwrap().len(), kind.matches("-N").count());
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_ecdsa_key_whose_secret_begins_with_zeros_logs_in() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let key = |number| world.keygen(format!("/tmp/key{number}"), &["-t", "ecdsa", "-b", "521"]);
        // One in four has a secret of 65 bytes and not 66.
        let is_short = |key: &PathBuf| {
            let text = fs::read_to_string(key).unwrap();
            let body: String = text.lines().filter(|line| !line.contains('-')).collect();
            let bytes = BASE64_STANDARD.decode(body).unwrap();
            bytes.windows(4).any(|length| length == [0, 0, 0, 65])
        };
        let key = (0..).map(key).find(is_short).unwrap();
        authorize(world, &public(&key));
        world.ssh_config(&format!("IdentityFile {}", key.display()));
        assert_logs_in(&client(Ssh2), &server.destination());
        let lock = ["-q", "-p", "-a", "1", "-P", "", "-N", "secret", "-f"];
        stdout_of(Command::new("ssh-keygen").args(lock).arg(key));
        assert_logs_in(&answering(Ssh2, "secret").0, &server.destination());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_passphrase_is_asked_for_once_and_only_for_a_key_that_the_server_wants() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let locked = ["-t", "ed25519", "-a", "1", "-N", "secret"];
        world.keygen("/tmp/unwanted", &locked);
        authorize(world, &public(&world.keygen("/tmp/wanted", &locked)));
        world.ssh_config("IdentityFile /tmp/unwanted\nIdentityFile /tmp/wanted");
        for transport in BOTH {
            let (right, questions) = answering(transport, "secret");
            assert_all_log_in(&right, vec![server.destination(); 4]);
            assert_eq!(
                *questions.lock().unwrap(),
                [r#"Passphrase for "/tmp/wanted": "#]
            );

            let (wrong, questions) = answering(transport, "guess");
            assert_fails(&wrong, &server.destination(), Login);
            assert_fails(&wrong, &server.destination(), Login);
            assert_eq!(questions.lock().unwrap().len(), 1);
            assert_fails(&client(transport), &server.destination(), Login);
        }
        let message = assert_fails(&answering(Ssh2, "guess").0, &server.destination(), Login);
        assert_says(&message, "does not open with that passphrase");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_key_that_others_can_read_is_not_used() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        fs::set_permissions(world.login_key(), fs::Permissions::from_mode(0o644)).unwrap();
        let message = assert_fails(&client(Auto), &server.destination(), Login);
        assert_says(&message, "chmod 600");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn every_agent_key_is_tried_up_to_the_servers_limit() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let keys = ed25519_keys(world, 7);
        let _agent = Agent::holding(&keys);
        keys.iter().for_each(|key| fs::remove_file(key).unwrap());
        for transport in BOTH {
            world.ssh_config("IdentityAgent /tmp/agent");
            authorize(world, &public(&keys[5]));
            assert_logs_in(&client(transport), &server.destination());
            authorize(world, &public(&keys[6]));
            assert_fails(&client(transport), &server.destination(), Login);

            let only = "IdentityAgent /tmp/agent\nIdentitiesOnly yes\nIdentityFile /tmp/key6.pub";
            world.ssh_config(only);
            assert_logs_in(&client(transport), &server.destination());
            authorize(world, &public(&keys[0]));
            assert_fails(&client(transport), &server.destination(), Login);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn certificates_log_in_from_files_and_from_the_agent() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let authority = public(&world.keygen("ca", &["-t", "ed25519"]));
        authorize(world, &format!("cert-authority {authority}"));
        for (kind, bits) in [("ed25519", "256"), ("ecdsa", "256"), ("rsa", "2048")] {
            let key = world.keygen(format!("/tmp/{kind}"), &["-t", kind, "-b", bits]);
            let logs_in_with = |config: String| {
                world.ssh_config(&config);
                log_in(&client(Ssh2), &server.destination()).is_ok()
            };
            assert!(!logs_in_with(format!("IdentityFile /tmp/{kind}")));
            let sign = ["-q", "-s", "ca", "-I", "id", "-n", "operator"];
            stdout_of(Command::new("ssh-keygen").args(sign).arg(&key));
            assert!(logs_in_with(format!("IdentityFile /tmp/{kind}")), "{kind}");
            let agent = Agent::holding(std::slice::from_ref(&key));
            assert!(logs_in_with("IdentityAgent /tmp/agent".into()), "{kind}");
            drop(agent);

            fs::rename(format!("{kind}-cert.pub"), "moved").unwrap();
            let _agent = Agent::holding(&[key]);
            for key in [
                &format!("IdentityFile /tmp/{kind}"),
                "IdentityAgent /tmp/agent",
            ] {
                assert!(
                    logs_in_with(format!("{key}\nCertificateFile /tmp/moved")),
                    "{key}"
                );
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn ssh_config_can_rule_out_a_signature_algorithm() {
    Rig::real().run(|world| {
        let server = world
            .sshd()
            .config("PubkeyAcceptedAlgorithms ssh-rsa")
            .start();
        authorize(
            world,
            &public(&world.keygen("rsa", &["-t", "rsa", "-b", "2048"])),
        );
        for transport in [Auto, OpenSsh] {
            world.ssh_config("IdentityFile /tmp/rsa");
            assert_fails(&client(transport), &server.destination(), Login);
            world.ssh_config("IdentityFile /tmp/rsa\nPubkeyAcceptedAlgorithms ^ssh-rsa");
            assert_logs_in(&client(transport), &server.destination());
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_password_is_asked_for_once_for_all_hosts() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        let password = "PasswordAuthentication yes";
        let servers = [
            password,
            "KbdInteractiveAuthentication yes",
            "PasswordAuthentication yes\nMaxAuthTries 2",
        ];
        let servers = servers.map(|config| world.sshd().config(config).start());
        let dropbear = world.dropbear(&[]);
        authorize(world, "");
        let destinations = || servers.iter().chain([&dropbear]).map(|s| s.destination());
        for transport in BOTH {
            let (asking, questions) = answering(transport, PASSWORD);
            assert_all_log_in(&asking, destinations());
            assert_eq!(questions.lock().unwrap().len(), 1, "{questions:?}");
            let given = client(transport).password(PASSWORD.into());
            assert_all_log_in(&given, destinations());
            assert!(!format!("{given:?}").contains("horse"));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_wrong_password_is_tried_once_and_a_missing_one_never() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        let both = "PasswordAuthentication yes\nKbdInteractiveAuthentication yes";
        for transport in BOTH {
            let server = world
                .sshd()
                .config(both)
                .config("PubkeyAuthentication no")
                .start();
            let declining = client(transport).prompt(|_| None);
            assert_fails(&declining, &server.destination(), Login);
            assert_fails(&client(transport), &server.destination(), Login);
            world.ssh_config("BatchMode yes");
            assert_fails(
                &answering(transport, PASSWORD).0,
                &server.destination(),
                Login,
            );
            world.ssh_config("");

            let wrong = client(transport).password("guess".into());
            assert_says(
                &assert_fails(&wrong, &server.destination(), Login),
                "password",
            );
            let log = server.log();
            assert_eq!(log.matches("Failed password").count(), 0, "{log}");
            assert_eq!(
                log.matches("PAM: Authentication failure").count(),
                1,
                "{log}"
            );
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn two_factors_work_in_either_order() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        for methods in ["publickey,keyboard-interactive", "password,publickey"] {
            let sshd = world
                .sshd()
                .config(&format!("AuthenticationMethods {methods}"));
            let both = "PasswordAuthentication yes\nKbdInteractiveAuthentication yes";
            let server = sshd.config(both).start();
            for transport in BOTH {
                assert_logs_in(&answering(transport, PASSWORD).0, &server.destination());
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn time_at_a_prompt_does_not_count_and_no_process_is_given_the_secret() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        let server = world.sshd().config("PasswordAuthentication yes").start();
        authorize(world, "");
        let timeout = Duration::from_secs(5);
        let slow = move |_: &str| {
            std::thread::sleep(timeout);
            Some(PASSWORD.into())
        };
        let look = "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null; true";
        std::thread::scope(|scope| {
            for transport in BOTH {
                let (client, destination) = (client(transport).prompt(slow), server.destination());
                scope.spawn(move || {
                    let seen = run_within(&client, &destination, look, b"", timeout).unwrap();
                    let seen = String::from_utf8_lossy(&seen);
                    assert!(seen.contains("SSH_ASKPASS=") || transport == Ssh2);
                    assert!(!seen.contains("horse"));
                });
            }
        });
    });
}

#[test]
#[ignore = "needs tests/run"]
fn ssh_gets_its_answers_where_tmp_runs_no_programs() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        let key = world.keygen("/home/operator/host", &["-t", "ed25519"]);
        let server = world
            .sshd()
            .config("PasswordAuthentication yes")
            .host_key(key)
            .start();
        authorize(world, "");
        world.mount_tmpfs("/tmp", rustix::mount::MountFlags::NOEXEC, "mode=1777");
        assert_logs_in(&answering(OpenSsh, PASSWORD).0, &server.destination());
        let is_empty = || fs::remove_dir("/tmp/bsup-sockets-1000").is_ok();
        bsup_tests::wait_until("ssh to remove its socket", is_empty);
        assert_eq!(fs::read_dir("/tmp").unwrap().count(), 0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_destinations_own_key_replaces_the_usual_ones() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let key = world.keygen("/home/operator/own key", &["-t", "ed25519"]);
        let mut destination: Destination = server.destination().parse().unwrap();
        destination.identity_file = Some("~/own key".into());
        for (authorized, gets_in) in [(&*key, true), (world.login_key(), false)] {
            authorize(world, &public(authorized));
            for transport in BOTH {
                let host = Host::ssh_with(&client(transport), destination.clone());
                let report = host.command("true", Timeout::after(PATIENCE)).run();
                assert_eq!(report.is_ok(), gets_in, "{transport:?}: {report:?}");
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_certificate_takes_the_turn_that_ssh_gives_it() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let authority = public(&world.keygen("ca", &["-t", "ed25519"]));
        let keys = ed25519_keys(world, 2);
        let sign = ["-q", "-s", "ca", "-I", "id", "-n", "operator", "key0"];
        stdout_of(Command::new("ssh-keygen").args(sign));
        let plain = public(&keys[1]);
        authorize(world, &format!("cert-authority {authority}\n{plain}"));
        for config in [
            "IdentityFile /tmp/key0\nIdentityFile /tmp/key1",
            "IdentityFile /tmp/key1\nIdentityFile /tmp/key0\nCertificateFile /tmp/key0-cert.pub",
        ] {
            world.ssh_config(config);
            for transport in BOTH {
                assert_logs_in(&client(transport), &server.destination());
                let log = server.log();
                let login = log
                    .lines()
                    .rfind(|line| line.contains("Accepted publickey"));
                assert_says(login.unwrap(), "-CERT");
            }
        }
    });
}

/// Locks the only key that gets in with the passphrase `secret`, and adds `config` to ssh_config.
fn lock_the_key(world: &World, config: &str) {
    let key = world.keygen("/tmp/locked", &["-t", "ed25519", "-a", "1", "-N", "secret"]);
    authorize(world, &public(&key));
    world.ssh_config(&format!("IdentityFile /tmp/locked\n{config}"));
}

#[test]
#[ignore = "needs tests/run"]
fn one_passphrase_serves_a_jump_host_and_its_target() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let port = server.port();
        lock_the_key(world, &format!("Host 127.*\nProxyJump localhost:{port}"));
        for transport in BOTH {
            let (client, questions) = answering(transport, "secret");
            assert_logs_in(&client, &server.destination());
            assert_eq!(questions.lock().unwrap().len(), 1);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_ssh_that_lets_a_server_pose_as_it_gets_no_remembered_answer() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        lock_the_key(world, "");
        let old = r#"[ "$1" != -V ] && exec /usr/bin/ssh "$@"; echo OpenSSH_8.4p1 Debian-5 >&2"#;
        world.script("ssh", old);
        let (client, questions) = answering(OpenSsh, "secret");
        assert_logs_in(&client, &server.destination());
        assert_logs_in(&client, &server.destination());
        assert_eq!(questions.lock().unwrap().len(), 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_jump_host_and_its_targets_do_not_get_each_others_passwords() {
    Rig::real().run(|world| {
        world.account("operator").password(PASSWORD);
        let server = || world.sshd().config("PasswordAuthentication yes").start();
        let (jump, target) = (server(), server());
        authorize(world, "");
        world.ssh_config(&format!("Host 127.*\nProxyJump localhost:{}", jump.port()));
        for transport in BOTH {
            let (client, questions) = answering(transport, PASSWORD);
            assert_logs_in(&client, &target.destination());
            let questions = questions.lock().unwrap();
            assert_says(&questions[0], "on the jump host localhost");
            assert_eq!(questions.len(), 2, "{questions:?}");
        }
    });
}
