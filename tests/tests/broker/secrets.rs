//! Who can reach the broker, and what it must not keep.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;

use bsup_tests::{PASSWORD, Process, Sudo, World, wait_until};

use crate::support::{Running, sh, start};
use crate::{broker_process, in_world, line, run, status};

/// Whether `text` is anywhere in the memory that a process can write.
fn remembers(world: &World, process: &Process, text: &str) -> bool {
    world.as_root(|| {
        let memory = File::open(format!("/proc/{}/mem", process.pid)).unwrap();
        let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid)).unwrap();
        maps.lines()
            .filter(|line| line.contains(" rw"))
            .any(|line| {
                let range = line.split(' ').next().unwrap().split_once('-').unwrap();
                let [start, end] =
                    [range.0, range.1].map(|it| u64::from_str_radix(it, 16).unwrap());
                let mut bytes = vec![0; (end - start) as usize];
                let _ = memory.read_exact_at(&mut bytes, start);
                memchr::memmem::find(&bytes, text.as_bytes()).is_some()
            })
    })
}

/// Starts a command line on a terminal of its own.
fn on_terminal(line: &str) -> Running {
    start(&format!("script -qec '{line}' /dev/null"))
}

fn answer(running: &mut Running, question: &str, answer: &str) {
    let (mut shown, mut byte) = (String::new(), [0]);
    while !(shown.contains(question) && shown.ends_with(": ")) {
        let read = running.0.stdout.as_mut().unwrap().read_exact(&mut byte);
        read.unwrap_or_else(|_| panic!("no {question:?} in {shown:?}"));
        shown.push(byte[0].into());
    }
    running.send(answer);
}

#[test]
#[ignore = "needs tests/run"]
fn questions_go_to_the_calling_terminal_and_no_answer_stays_in_the_broker() {
    const PASSPHRASE: &str = "a passphrase that is long enough to leave a trace";
    const IN_ENVIRONMENT: &str = "a token in the first caller's environment";
    in_world(|world| {
        // Small blocks of memory are soon used again, which would hide a copy that was not wiped.
        let password = &format!("{}{PASSWORD}", "x".repeat(200));
        world.sudo(Sudo::Password);
        world.account("operator").password(password);
        let with_keys = world.sshd().start();
        // A caller with no terminal starts the broker.
        let first = line(&with_keys.destination(), "-- true");
        sh(&format!("TOKEN=\"{IN_ENVIRONMENT}\" setsid -w {first}")).exits(0);
        sh(&format!(
            "ssh-keygen -p -a 1 -N '{PASSPHRASE}' -f ~/.ssh/id_ed25519"
        ))
        .exits(0);
        let without_keys = |method| {
            let config = format!("{method}Authentication yes\nPubkeyAuthentication no");
            world.sshd().config(&config).start()
        };
        for (server, question, secret) in [
            (with_keys, "Passphrase", PASSPHRASE),
            (without_keys("Password"), "SSH password", password),
            (without_keys("KbdInteractive"), "SSH password", password),
        ] {
            let hosts = format!("127.0.0.1:{0},localhost:{0}", server.port());
            let flags = "-n -f 1 --sudo --ask-sudo-password -- id -un";
            let mut running = on_terminal(&line(&hosts, flags));
            answer(&mut running, "sudo password", password);
            answer(&mut running, question, secret);
            let shown = running.wait().exits(0).stdout;
            assert_eq!(shown.matches(" root\r\n").count(), 2, "{shown}");

            let broker = broker_process();
            wait_until("one thread", || broker.usage().unwrap().threads == 1);
            for secret in [PASSWORD, PASSPHRASE, IN_ENVIRONMENT] {
                assert!(
                    !remembers(world, &broker, &secret[18..]),
                    "{question}: {secret}"
                );
            }
            assert!(remembers(world, &broker, "localhost"), "the search works");
            // A host that is not kept needs the secret again, and here nobody can give it.
            let other = line(&format!("127.0.0.2:{}", server.port()), "-- true");
            world.ssh_config("Host 127.0.0.2\nStrictHostKeyChecking accept-new");
            sh(&format!("setsid -w {other}")).exits(125);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn libssh2s_copy_of_an_answer_does_not_stay_when_nothing_follows_to_overwrite_it() {
    in_world(|world| {
        let config = "KbdInteractiveAuthentication yes\nPubkeyAuthentication no\nMaxAuthTries 1";
        let server = world.sshd().config(config).start();
        run(&world.sshd().start().destination(), "-- true").exits(0);
        let mut running = on_terminal(&line(&server.destination(), "-n -- true"));
        let mistyped = "not the password ".repeat(20);
        answer(&mut running, "SSH password", &mistyped);
        running.wait().exits(125);
        let broker = broker_process();
        wait_until("one thread", || broker.usage().unwrap().threads == 1);
        assert!(!remembers(
            world,
            &broker,
            "not the password not the password"
        ));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn no_other_account_can_reach_the_broker_even_if_its_folder_is_opened() {
    in_world(|world| {
        let host = &world.sshd().start().destination();
        run(host, "-- true").exits(0);
        let socket = sh("ls /tmp/bsup-sockets-1000/*").stdout;
        let ask = format!(
            r#"printf '\10\0\0\0"Status"' | $AS socat -t 9 - UNIX:{} | tail -c +5"#,
            socket.trim()
        );
        let answered_as = |who| sh(&format!("AS='{who}'; {ask}")).stdout.contains("kept");
        assert!(answered_as(""));
        assert!(!answered_as("sudo -u app"));
        sh("chmod -R 777 /tmp/bsup-sockets-1000").exits(0);
        assert!(!answered_as("sudo -u app"));
        run(host, "-- true").exits(2).says("open to other accounts");
        sh("chmod 700 /tmp/bsup-sockets-1000").exits(0);
        assert_eq!(status().kept.len(), 1);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_folder_that_another_account_has_planted_is_refused_before_anything_runs() {
    in_world(|world| {
        let server = world.sshd().start();
        for (plant, why) in [
            ("mkdir -m 700", "another account"),
            ("ln -s /tmp", "a link"),
        ] {
            sh(&format!("sudo -u app {plant} /tmp/bsup-sockets-1000")).exits(0);
            run(&server.destination(), "-- true").exits(2).says(why);
            sh("sudo rm -r /tmp/bsup-sockets-1000").exits(0);
        }
        assert_eq!(server.logins(), 0);
    });
}
