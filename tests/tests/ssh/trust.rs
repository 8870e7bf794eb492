//! Host keys.

use std::fs;
use std::process::{Command, Stdio};

use base64::prelude::*;
use bsup_host::ErrorKind::{Config, HostKey, Login};
use bsup_host::ssh::Transport::{Auto, OpenSsh, Ssh2};
use bsup_tests::{PASSWORD, Rig, Server, World, stdout_of};

use crate::*;

/// A name, ssh_config, known_hosts, and whether ssh connects.
///
/// The server listens on ports 22 and 2022 and holds the keys ED, EC and RSA. OTHER is an Ed25519
/// key that it does not hold. A line that starts with `hash` has its names hashed.
#[rustfmt::skip]
const SET_UPS: &[(&str, &str, &str, bool)] = &[
    ("plain", "", "localhost ED", true),
    ("only ECDSA of three", "", "localhost EC", true),
    ("only RSA of three", "", "localhost RSA", true),
    ("empty", "", "", false),
    ("another host's", "", "elsewhere ED", false),
    ("one of several names", "", "a,localhost,b ED", true),
    ("upper case", "", "LocalHost ED", true),
    ("hashed", "", "hash localhost ED", true),
    ("hashed RSA", "", "hash localhost RSA", true),
    ("hashed for another host", "", "hash elsewhere ED", false),
    ("hashed with a port", "Port 2022", "hash [localhost]:2022 EC", true),
    ("star", "", "local* ED", true),
    ("question mark", "", "loca?host ED", true),
    ("negated", "", "*,!localhost ED", false),
    ("negated beside the name", "", "localhost,!localhost ED", false),
    ("another negated", "", "*,!elsewhere ED", true),
    ("bad lines first", "", "junk\nlocalhost ssh-ed25519 AAAA\n|1|x|y ED\nlocalhost ED", true),
    ("comments and spaces", "", "# note\n\n \tlocalhost\t ED a comment ", true),
    ("CRLF", "", "elsewhere EC\r\nlocalhost ED\r", true),
    ("commented out", "", "#localhost ED", false),
    ("unknown marker", "", "@trusted localhost ED", false),
    ("changed", "", "localhost OTHER", false),
    ("changed, with a good key of a later type", "", "localhost OTHER\nlocalhost RSA", false),
    ("old and new", "", "localhost OTHER\nlocalhost ED", true),
    ("revoked", "", "localhost ED\n@revoked localhost ED", false),
    ("revoked everywhere", "", "@revoked * ED\nhash localhost ED", false),
    ("revoked elsewhere", "", "@revoked elsewhere ED\nlocalhost ED", true),
    ("another key revoked", "", "@revoked * OTHER\nlocalhost EC", true),
    ("its own port", "Port 2022", "[localhost]:2022 ED", true),
    ("another port", "Port 2022", "[localhost]:2023 ED", false),
    ("a port, reached on 22", "", "[localhost]:2022 ED", false),
    ("no port, reached on one", "Port 2022", "localhost ED", true),
    ("no port, changed on this one", "Port 2022", "localhost ED\n[localhost]:2022 OTHER", false),
    ("no port, revoked", "Port 2022", "localhost ED\n@revoked localhost ED", false),
    ("alias", "HostKeyAlias Web\nPort 2022", "web ED", true),
    ("alias hides the name", "HostKeyAlias web", "localhost ED", false),
    ("real name", "HostName 127.0.0.1", "127.0.0.1 ED", true),
    ("real name hides the alias", "HostName 127.0.0.1", "localhost ED", false),
    ("second file", "UserKnownHostsFile /missing /tmp/known", "localhost ED", true),
    ("global file", "UserKnownHostsFile none\nGlobalKnownHostsFile /tmp/known", "localhost ED", true),
    ("algorithm ruled out", "HostKeyAlgorithms -ssh-ed25519", "localhost ED", false),
    ("order fixed", "HostKeyAlgorithms rsa-sha2-256,ssh-ed25519", "localhost ED", false),
    ("RSA too short", "RequiredRSASize 3072", "localhost RSA", false),
    ("yes, unknown", "StrictHostKeyChecking yes", "", false),
    ("accept-new, unknown", "StrictHostKeyChecking accept-new", "", true),
    ("accept-new, a bad line", "StrictHostKeyChecking accept-new", "localhost ssh-rsa AAAA", true),
    ("accept-new, changed", "StrictHostKeyChecking accept-new", "localhost OTHER", false),
    ("accept-new, revoked", "StrictHostKeyChecking accept-new", "@revoked * ED", false),
    ("accept-new, another type", "StrictHostKeyChecking accept-new\nHostKeyAlgorithms rsa-sha2-512", "localhost ED", false),
    ("accept-new, no file", "StrictHostKeyChecking accept-new\nUserKnownHostsFile none", "", false),
    ("no, unknown", "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null", "", true),
    ("no, changed", "StrictHostKeyChecking no", "localhost OTHER", true),
    ("no, revoked", "StrictHostKeyChecking no", "@revoked * ED", true),
];

/// The server of [`SET_UPS`], and a function that fills in its known_hosts.
fn three_key_server(world: &World) -> (Server, impl Fn(&str) -> String) {
    let keys = [
        ("ED", world.keygen("ed", &["-t", "ed25519"])),
        ("EC", world.keygen("ec", &["-t", "ecdsa"])),
        ("RSA", world.keygen("rsa", &["-t", "rsa", "-b", "2048"])),
        ("OTHER", world.keygen("other", &["-t", "ed25519"])),
    ];
    let sshd = world.sshd().port(22).untrusted();
    let sshd = sshd.config("ListenAddress 0.0.0.0:22\nListenAddress 0.0.0.0:2022");
    let sshd = keys[..3].iter().fold(sshd, |sshd, (_, key)| {
        sshd.host_key(std::path::absolute(key).unwrap())
    });
    let fill = move |template: &str| {
        let lines = template.split('\n').map(|line| {
            let key = keys.iter().find(|(name, _)| line.contains(name));
            let line = key.map_or(line.into(), |(name, key)| line.replace(name, &public(key)));
            let Some(line) = line.strip_prefix("hash ") else {
                return line;
            };
            fs::write("hashed", format!("{line}\n")).unwrap();
            stdout_of(Command::new("ssh-keygen").args(["-q", "-H", "-f", "hashed"]));
            fs::read_to_string("hashed").unwrap().trim().into()
        });
        lines.collect::<Vec<_>>().join("\n")
    };
    (sshd.start(), fill)
}

/// Lines with hashed names for other hosts.
fn hashed_filler(count: usize, key: &str) -> String {
    let random = || BASE64_STANDARD.encode([(); 20].map(|()| fastrand::u8(..)));
    let line = |_| format!("|1|{}|{} {key}\n", random(), random());
    (0..count).map(line).collect()
}

fn verdicts_agree_with_ssh(filler_lines: usize) {
    Rig::real().time_limit(PATIENCE * 8).run(|world| {
        let (server, fill) = three_key_server(world);
        let filler = hashed_filler(filler_lines, &fill("OTHER"));
        let mut disagreements = Vec::new();
        for &(name, config, known, expected) in SET_UPS {
            let rest = "UserKnownHostsFile /tmp/known\nKexAlgorithms curve25519-sha256";
            world.ssh_config(&format!("{config}\n{rest}"));
            let known = filler.clone() + &fill(known);
            fs::write("known", &known).unwrap();
            let mut ssh = Command::new("ssh");
            ssh.args(["-oBatchMode=yes", "localhost", "true"]);
            let ssh = ssh.stdin(Stdio::null()).output().unwrap().status.success();

            fs::write("known", &known).unwrap();
            let offers = || server.log().matches("Accepted key").count();
            let before = offers();
            let ours = log_in(&client(Ssh2), "localhost");
            let refused = ours.as_ref().is_err_and(|failure| failure.kind == HostKey);
            let agrees = if ssh {
                ours.is_ok()
            } else {
                refused && offers() == before
            };
            if ssh != expected || !agrees {
                disagreements.push(format!("{name}: ssh connects: {ssh}; we: {ours:?}"));
            }
        }
        assert!(disagreements.is_empty(), "{disagreements:#?}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn every_set_up_gets_the_verdict_of_ssh() {
    verdicts_agree_with_ssh(0);
}

#[test]
#[ignore = "needs tests/run"]
fn every_set_up_gets_the_verdict_of_ssh_among_many_hashed_names() {
    verdicts_agree_with_ssh(1500);
}

#[test]
#[ignore = "needs tests/run"]
fn a_refusal_shows_the_fingerprint_and_is_not_tried_another_way() {
    Rig::real().run(|world| {
        let (_server, fill) = three_key_server(world);
        let relay = world.relay(22);
        let listing = stdout_of(Command::new("ssh-keygen").args(["-l", "-f", "ed.pub"]));
        let fingerprint = listing.split(' ').nth(1).unwrap();
        let operator = world.account("operator");
        for (known, next_step) in [("", "accept-new"), ("* OTHER", "ssh-keygen -R")] {
            operator.write(".ssh/known_hosts", fill(known));
            for transport in [Auto, OpenSsh] {
                let before = relay.connections();
                let message = assert_fails(&client(transport), &relay.destination(), HostKey);
                assert_says(&message, fingerprint);
                assert_says(&message, next_step);
                assert_eq!(relay.connections(), before + 1);
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn hosts_accepted_at_once_leave_one_whole_line_each() {
    Rig::real().run(|world| {
        let sshd = world.sshd().config("MaxStartups 100");
        let server = sshd.port(22).untrusted().start();
        let key = &server.public_keys()[0];
        let hosts = || (1..=12).map(|host| format!("127.0.0.{host}"));
        for hash in ["no", "yes"] {
            world.ssh_config(&format!(
                "StrictHostKeyChecking accept-new\nHashKnownHosts {hash}"
            ));
            let operator = world.account("operator");
            let path = operator.write(".ssh/known_hosts", "# no final newline");
            // Two clients stand for two programs, and each host is reached by both.
            std::thread::scope(|scope| {
                scope.spawn(|| assert_all_log_in(&client(Ssh2), hosts()));
                assert_all_log_in(&client(Ssh2), hosts());
            });
            let text = fs::read_to_string(path).unwrap();
            assert_eq!(text.lines().count(), 13, "{text}");
            assert_eq!(text.contains("127.0.0."), hash == "no");
            for host in hosts() {
                let found = stdout_of(Command::new("ssh-keygen").args(["-q", "-F", &host]));
                assert_eq!(found.trim().split_once(' ').unwrap().1, key);
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_client_sees_known_hosts_change() {
    Rig::real().run(|world| {
        let server = world.sshd().untrusted().start();
        let (client, key) = (client(Ssh2), &server.public_keys()[0]);
        let operator = world.account("operator");
        assert_fails(&client, &server.destination(), HostKey);
        operator.write(".ssh/known_hosts", format!("\u{feff}* {key}"));
        assert_logs_in(&client, &server.destination());
        operator.write(".ssh/known_hosts", format!("* {key}\n@revoked * {key}"));
        assert_says(
            &assert_fails(&client, &server.destination(), HostKey),
            "revoked",
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_changed_host_gets_no_password_even_with_checking_off() {
    Rig::real().run(|world| {
        let sshd = world
            .sshd()
            .config("PasswordAuthentication yes\nPubkeyAuthentication no");
        let server = sshd.untrusted().start();
        let other = public(&world.keygen("other", &["-t", "ed25519"]));
        let operator = world.account("operator").password(PASSWORD);
        operator.write(".ssh/known_hosts", format!("* {other}"));
        world.ssh_config("StrictHostKeyChecking no");
        for transport in BOTH {
            let client = client(transport).password(PASSWORD.into());
            assert_fails(&client, &server.destination(), Login);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn host_certificates_are_left_to_ssh() {
    Rig::real().run(|world| {
        let authority = public(&world.keygen("ca", &["-t", "ed25519"]));
        let key = world.keygen("/tmp/host", &["-t", "ed25519"]);
        let sign = [
            "-q",
            "-s",
            "ca",
            "-I",
            "id",
            "-h",
            "-n",
            "127.0.0.1",
            "host.pub",
        ];
        stdout_of(Command::new("ssh-keygen").args(sign));
        let sshd = world.sshd().config("HostCertificate /tmp/host-cert.pub");
        let server = sshd.host_key(&key).untrusted().start();
        let operator = world.account("operator");

        operator.write(".ssh/known_hosts", format!("@cert-authority * {authority}"));
        assert_logs_in(&client(Auto), &server.destination());
        let message = assert_fails(&client(Ssh2), &server.destination(), Config);
        assert_says(&message, "@cert-authority");

        let known = format!("* {}\n@revoked * {authority}", public(&key));
        operator.write(".ssh/known_hosts", known);
        assert_fails(&client(OpenSsh), &server.destination(), HostKey);
        assert_fails(&client(Auto), &server.destination(), HostKey);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_key_that_is_revoked_for_a_host_is_not_learnt_on_another_port() {
    Rig::real().run(|world| {
        let server = world.sshd().untrusted().start();
        let revoked = format!("@revoked 127.0.0.1 {}", server.public_keys()[0]);
        world.account("operator").write(".ssh/known_hosts", revoked);
        world.ssh_config("StrictHostKeyChecking accept-new");
        let message = assert_fails(&client(Ssh2), &server.destination(), HostKey);
        assert_says(&message, "revoked");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_changed_key_is_noticed_however_the_address_is_spelled() {
    Rig::real().run(|world| {
        let _server = world.sshd().port(22).untrusted().start();
        let other = public(&world.keygen("other", &["-t", "ed25519"]));
        let operator = world.account("operator");
        operator.write(".ssh/known_hosts", format!("127.0.0.1 {other}"));
        world.ssh_config("StrictHostKeyChecking accept-new");
        for address in ["127.0.0.01", "127.1", "0x7f.0.0.1"] {
            assert_fails(&client(Auto), address, HostKey);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_key_that_the_proxy_command_records_counts() {
    Rig::real().run(|world| {
        let (_server, fill) = three_key_server(world);
        let proxy = "cp /tmp/directory /tmp/known && exec busybox nc 127.0.0.1 22";
        world.script("directory-proxy", proxy);
        for (key, checking, connects) in [("EC", "yes", true), ("OTHER", "accept-new", false)] {
            fs::write("directory", fill(&format!("localhost {key}"))).unwrap();
            world.ssh_config(&format!(
                "ProxyCommand directory-proxy\nGlobalKnownHostsFile /tmp/known\n\
                 StrictHostKeyChecking {checking}"
            ));
            for transport in BOTH {
                fs::write("known", "").unwrap();
                let kind = log_in(&client(transport), "localhost").map_err(|it| it.kind);
                assert_eq!(kind.err(), (!connects).then_some(HostKey), "{transport:?}");
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_recorded_key_of_a_type_that_only_openssh_10_knows_is_left_to_it() {
    Rig::real().run(|world| {
        world.use_openssh_10(&["ssh", "ssh-keygen"]);
        let server = world.sshd().port(22).untrusted().start();
        let recorded = public(&world.keygen("new", &["-t", "mldsa44-ed25519"]));
        world.ssh_config("StrictHostKeyChecking accept-new");
        let operator = world.account("operator");
        let path = operator.write(".ssh/known_hosts", format!("localhost {recorded}\n"));
        for _plain_then_hashed in 0..2 {
            let before = fs::read(&path).unwrap();
            assert_fails(&client(OpenSsh), "localhost", HostKey);
            assert_fails(&client(Auto), "localhost", HostKey);
            assert_says(&assert_fails(&client(Ssh2), "localhost", Config), "mldsa");
            assert_eq!(fs::read(&path).unwrap(), before);
            stdout_of(Command::new("ssh-keygen").args(["-q", "-H"]));
        }
        let both = format!(
            "localhost {recorded}\nlocalhost {}",
            server.public_keys()[0]
        );
        operator.write(".ssh/known_hosts", both);
        assert_logs_in(&client(Ssh2), "localhost");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_recorded_key_of_a_rarer_type_among_many_hashed_names_wastes_one_connection_ever() {
    Rig::real().run(|world| {
        let (_server, fill) = three_key_server(world);
        let relay = world.relay(22);
        let own = fill(&format!("hash [127.0.0.1]:{} RSA", relay.port()));
        let known = hashed_filler(1500, &fill("OTHER")) + &own;
        world.account("operator").write(".ssh/known_hosts", known);
        for _ in 0..3 {
            assert_logs_in(&client(Auto), &relay.destination());
        }
        assert_eq!(relay.connections(), 4);
    });
}
