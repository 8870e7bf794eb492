//! One login for each host, whatever identities its commands use.

use std::fs;
use std::time::Duration;

use bsup_host::ssh::Transport;
use bsup_host::{ErrorKind, Host, Identity};
use bsup_tests::{ACCOUNT, Fault, PATIENCE, Process, Rig, Sudo, wait_until};

use crate::support::sh;
use crate::{BOTH, client};

fn identities() -> [(Identity, &'static str); 3] {
    [
        (Identity::Account(ACCOUNT.into()), "app\n"),
        (Identity::Root, "root\n"),
        (Identity::Operator, "operator\n"),
    ]
}

fn host(transport: Transport, destination: &str) -> Host {
    Host::ssh_with(&client(transport), destination.parse().unwrap())
}

fn name_of(host: &Host, identity: Identity) -> String {
    let mut id = host.command("id", PATIENCE);
    id.arg("-un").identity(identity).read().unwrap()
}

/// Asks each identity for its name, all at once.
fn assert_all_answer(host: &Host) {
    std::thread::scope(|scope| {
        for (identity, name) in identities() {
            scope.spawn(move || assert_eq!(name_of(host, identity), name));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn three_identities_share_one_login_unless_the_server_allows_one_session() {
    Rig::real().run(|world| {
        let single = world.sshd().config("MaxSessions 1").start();
        for (server, logins) in [
            (world.sshd().start(), 1),
            (world.dropbear(&[]), 1),
            (single, 3),
        ] {
            for transport in BOTH {
                let before = server.logins();
                assert_all_answer(&host(transport, &server.destination()));
                assert_eq!(server.logins() - before, logins, "{transport:?}");
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn steps_that_go_from_account_to_account_log_in_once() {
    Rig::real().bsupctl().run(|world| {
        let server = world.sshd().start();
        world.account("other");
        let steps = "- {argv: [id, -un], as: app}\n- {argv: [id, -un], as: other}\n\
                     - {shell: '! pgrep -u app,other', sudo: true}\n- {argv: [id, -un]}\n";
        fs::write("steps.yml", steps).unwrap();
        for (count, transport) in [(1, "ssh2"), (2, "openssh")] {
            let host = server.destination();
            sh(&format!(
                "bsupctl run -n -w {host} --transport {transport} --steps steps.yml"
            ))
            .exits(0)
            .prints("app\nother\noperator\n");
            assert_eq!(server.logins(), count);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn identities_that_share_a_login_pass_bulk_both_ways_at_once_while_keys_change() {
    Rig::real().run(|world| {
        let server = world.sshd().config("RekeyLimit 1M").start();
        for transport in BOTH {
            let host = &host(transport, &server.destination());
            std::thread::scope(|scope| {
                for (identity, _) in identities() {
                    scope.spawn(move || {
                        let sent = Vec::from_iter((0..6 << 20).map(|_| fastrand::u8(..)));
                        let mut cat = host.command("cat", PATIENCE);
                        let report = cat.identity(identity).input(&sent).run().unwrap();
                        assert!(report.stdout == sent, "{transport:?}: {report:?}");
                    });
                }
            });
        }
        assert_eq!(server.logins(), 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_cut_under_three_identities_costs_one_more_login() {
    Rig::real().run(|world| {
        for transport in BOTH {
            let server = world.sshd().start();
            let relay = world.relay(server.port());
            let host = host(transport, &relay.destination());
            let folder = format!("/tmp/{transport:?}");
            sh(&format!("mkdir -m 777 {folder}")).exits(0);
            let script = "touch $USER; until [ -e go ]; do sleep 0.02; done; id -un";
            let running = identities().map(|(identity, name)| {
                let mut sh = host.command("sh", PATIENCE);
                sh.args(["-c", script]).current_dir(&folder);
                (sh.identity(identity).spawn(), name)
            });
            wait_until("all to run", || fs::read_dir(&folder).unwrap().count() == 3);
            relay.cause(Fault::Cut);
            fs::write(format!("{folder}/go"), "").unwrap();
            for (child, name) in running {
                assert_eq!(child.wait_with_output().unwrap().stdout, name.as_bytes());
            }
            assert_eq!(server.logins(), 2, "{transport:?}");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn one_identity_ends_or_is_refused_without_harm_to_the_others() {
    Rig::real().run(|world| {
        for transport in BOTH {
            let server = world.sshd().start();
            let host = host(transport, &server.destination());
            world.sudo(Sudo::NoPassword);
            assert_eq!(name_of(&host, Identity::Root), "root\n");
            let mut cat = host.command("cat", PATIENCE).spawn();
            host.connect().unwrap();
            // Through the system's ssh, this is the one that carries the other.
            let runtime = tokio::runtime::Builder::new_current_thread().build();
            runtime.unwrap().block_on(host.release_as(&Identity::Root));
            world.sudo(Sudo::Denied);
            let refusal = host.connect_as(Identity::Root).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::SudoRefused, "{refusal}");
            let mut stdin = cat.stdin.take().unwrap();
            std::io::Write::write_all(&mut stdin, b"still here").unwrap();
            stdin.close();
            assert_eq!(cat.wait_with_output().unwrap().stdout, b"still here");
            assert_eq!(server.logins(), 1, "{transport:?}");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_login_that_has_gone_silent_or_grown_old_is_not_joined() {
    Rig::real().run(|world| {
        for transport in BOTH {
            let server = world.sshd().start();
            let relay = world.relay(server.port());
            let silenced = host(transport, &relay.destination());
            silenced.connect().unwrap();
            relay.cause(Fault::Stall);
            assert_eq!(name_of(&silenced, Identity::Root), "root\n");
            assert_eq!(server.logins(), 2, "{transport:?}");
            relay.cause(Fault::Cut);

            let aging = host(transport, &server.destination()).max_age(Duration::from_millis(1));
            let _holds_the_login = aging.command("cat", PATIENCE).spawn();
            bsup_tests::Process::wait_for("cat");
            assert_eq!(name_of(&aging, Identity::Root), "root\n");
            assert_eq!(server.logins(), 4, "{transport:?}");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_variable_that_the_server_turns_down_is_not_taken_for_a_refusal_of_the_command() {
    Rig::real().run(|world| {
        let server = world.sshd().config("AcceptEnv WANTED").start();
        for variables in ["OTHER=1", "WANTED=1 OTHER=1", "OTHER=1 WANTED=1"] {
            world.ssh_config(&format!("SetEnv {variables}"));
            assert_all_answer(&host(Transport::Ssh2, &server.destination()));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_master_that_is_killed_leaves_no_socket() {
    Rig::real().run(|world| {
        let host = host(Transport::OpenSsh, &world.sshd().start().destination());
        assert_eq!(name_of(&host, Identity::Operator), "operator\n");
        let sockets = || sh("ls /tmp/bsup-sockets-*").stdout.lines().count();
        assert_eq!(sockets(), 1);
        Process::named("ssh")[0].signal(rustix::process::Signal::KILL);
        wait_until("the socket to go", || sockets() == 0);
    });
}
