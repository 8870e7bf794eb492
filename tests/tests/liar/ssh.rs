//! Lies below the frames: those of an SSH server.

use std::io::{self, BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use bsup::{Slot, ToController};
use bsup_host::ssh::{Client, Transport};
use bsup_host::{ErrorKind, Host, Outcome, Report};
use bsup_tests::Rig;

use crate::mock::{contained, drip, flood, frame, sentinel};
use crate::{NEVER_ANSWERED, run, run_impatiently, verdict};

fn over_ssh(transport: Transport, destination: &str) -> Host {
    Host::ssh_with(
        &Client::default().transport(transport),
        destination.parse().unwrap(),
    )
}

#[test]
#[ignore = "needs tests/run"]
fn a_server_that_floods_or_drips_its_banner_is_given_up_on() {
    Rig::real().run(|_| {
        let lies: [fn(std::net::TcpStream) -> io::Result<()>; 4] = [
            |socket| flood(socket, b"not yet a version\r\n"),
            |socket| flood(socket, b"SSH-2.0-"),
            |socket| flood(socket, b"SSH-2.0-liar\r\n\xff\xff\xff\xff"),
            |socket| drip(socket, b"SSH-2.0-"),
        ];
        for transport in [Transport::Ssh2, Transport::OpenSsh] {
            for lie in lies {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let host = over_ssh(transport, &listener.local_addr().unwrap().to_string());
                let server = std::thread::spawn(move || lie(listener.accept()?.0));
                assert!(!contained(|| run_impatiently(host)).may_have_run());
                server.join().unwrap().unwrap_err();
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_flood_through_sshd_does_not_pile_up_in_the_transport() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        world.write("/opt/sentinel", sentinel(), 0o644);
        let heartbeat = frame(Slot::default(), &ToController::Heartbeat);
        world.write("/opt/heartbeats", heartbeat.repeat(1 << 17), 0o644);
        let script = "#!/bin/sh\ncat /opt/sentinel; head -c 1 >/dev/null\n\
                      yes >&2 & while cat /opt/heartbeats; do :; done";
        world.write("/opt/shim", script, 0o755);
        for transport in [Transport::Ssh2, Transport::OpenSsh] {
            let host = over_ssh(transport, &server.destination()).shim_path("/opt/shim");
            assert_eq!(verdict(&contained(|| run(host))), NEVER_ANSWERED);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_ssh_that_never_tells_its_version_holds_up_no_host() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let text = r#"[ "$1" != -V ] || exec sleep 1000; exec /usr/bin/ssh "$@""#;
        world.write("/usr/local/bin/ssh", format!("#!/bin/sh\n{text}\n"), 0o755);
        let host = over_ssh(Transport::OpenSsh, &server.destination());
        assert!(run(host).ok());
    });
}

/// Runs a command on `host` by libssh2: `liar` is the server that tells `lie`, and `inner` is behind it.
fn against_a_server(lie: &str, host: &str) -> Report {
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", include_str!("ssh_server.py"), lie]);
    let mut server = python
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let port = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let config = format!(
        "StrictHostKeyChecking accept-new\nUserKnownHostsFile /dev/null\n\
         Host liar\nHostName 127.0.0.1\nPort {port}\nCompression yes\nHost inner\nProxyJump liar\n"
    );
    std::fs::write("/tmp/config", config).unwrap();
    let client = Client::default()
        .transport(Transport::Ssh2)
        .config_file("/tmp/config");
    let client = client.prompt(|_| None);
    let report = contained(move || run(Host::ssh_with(&client, host.parse().unwrap())));
    server.wait().unwrap();
    report
}

#[test]
#[ignore = "needs tests/run"]
fn unwanted_messages_do_not_pile_up_in_libssh2() {
    Rig::real().run(|_| {
        // The messages are zeros, which would take a thousandth of their size if compressed.
        for lie in ["flood", "flood-among-data"] {
            let report = against_a_server(lie, "liar");
            assert_eq!(verdict(&report), (Outcome::Unreachable, ErrorKind::Connect));
            assert!(report.error.unwrap().message.contains("nothing asked for"));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn nor_do_those_of_a_jump_host() {
    Rig::real().run(|_| {
        assert_eq!(
            against_a_server("flood", "inner").outcome,
            Outcome::Unreachable
        )
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_empty_question_is_a_failed_login() {
    Rig::real().run(|_| {
        let report = against_a_server("empty-question", "liar");
        assert_eq!(verdict(&report), (Outcome::Refused, ErrorKind::Login));
        assert!(report.error.unwrap().message.contains(r#"asks """#));
    });
}
