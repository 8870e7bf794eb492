//! A command over a connection that is already open.

use bsup_host::ssh::{Client, Transport};
use bsup_host::{Command, Host, Identity, Report, Timeout, run_chain};
use bsup_tests::stdout_of;

use crate::Stage;
use crate::race::{Partner, Race, words};

fn remote_true(port: u16, transport: Transport, identity: Identity) -> Command {
    let destination = format!("127.0.0.1:{port}").parse().unwrap();
    let host = Host::ssh_with(&Client::default().transport(transport), destination);
    host.command("/bin/true", Timeout::NONE)
        .identity(identity)
        .clone()
}

pub fn enter_bare_spawn(race: &mut Race) {
    let mut bare = std::process::Command::new("/bin/true");
    race.enter("bare spawn (`std::process::Command`)", move || {
        assert!(bare.status().unwrap().success())
    });
}

/// Enters one command through each of bsup's interfaces. `targets` selects its host for `batch`.
pub fn enter_interfaces(race: &mut Race, command: &Command, targets: &str) {
    let (blocking, awaited) = (command.clone(), command.clone());
    race.enter("bsup, blocking", move || {
        assert!(blocking.run().unwrap().ok())
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    race.enter("bsup, async", move || {
        assert!(runtime.block_on(awaited.run_async()).unwrap().ok())
    });
    let mut batch = Partner::start(words(&format!("bsupctl batch {targets}")));
    race.enter("`bsupctl batch`", move || {
        assert!(
            batch
                .ask(r#"{"argv":["/bin/true"]}"#)
                .contains(r#""ok":true"#)
        )
    });
}

pub fn run(stage: &Stage) {
    for ((network, port), streak) in stage.networks().into_iter().zip([40, 3]) {
        let master = format!("ssh -p {port} -S /tmp/master-{port} 127.0.0.1");
        assert!(words(&format!("{master} -fNM")).status().unwrap().success());
        let mut race = Race::default();
        enter_bare_spawn(&mut race);
        let mut cat = Partner::start(words(&format!("ssh -p {port} 127.0.0.1 cat")));
        race.enter("a line to `cat` and back, by `ssh`", move || {
            assert_eq!(cat.ask("hello"), "hello\n")
        });
        let plain = remote_true(port, Transport::Ssh2, Identity::Operator);
        enter_interfaces(&mut race, &plain, &format!("-w 127.0.0.1:{port}"));
        for (name, transport, identity) in [
            ("bsup, sudo", Transport::Ssh2, Identity::Root),
            ("bsup, system `ssh`", Transport::OpenSsh, Identity::Operator),
        ] {
            let command = remote_true(port, transport, identity);
            race.enter(name, move || assert!(command.run().unwrap().ok()));
        }
        let port_text = &port.to_string();
        race.enter_timed(
            "Mitogen",
            Partner::peer(&["mitogen_warm", port_text, "operator"]),
        );
        race.enter_timed(
            "Mitogen, sudo",
            Partner::peer(&["mitogen_warm", port_text, "sudo"]),
        );
        race.enter_timed("asyncssh", Partner::peer(&["asyncssh_warm", port_text]));
        race.enter_process("ControlMaster", words(&format!("{master} /bin/true")), "");
        race.enter_process(
            "ControlMaster, sudo",
            words(&format!("{master} sudo /bin/true")),
            "",
        );
        let medians = race.run(&format!("Warm `/bin/true`, {network}"), 10, streak);
        for peer in ["ControlMaster", "Mitogen"] {
            let work = format!("A warm command from the library, {network}");
            medians.compare(&work, "bsup, blocking", peer, peer);
        }
        stdout_of(&mut words(&format!("{master} -q -O exit")));
    }

    let step = remote_true(stage.distant.port(), Transport::Ssh2, Identity::Operator);
    let mut race = Race::default();
    race.enter("50 bare spawns", || {
        (0..50).for_each(|_| {
            assert!(
                std::process::Command::new("/bin/true")
                    .status()
                    .unwrap()
                    .success()
            )
        })
    });
    race.enter("bsup, `run_chain`", || {
        assert!(run_chain(vec![step.clone(); 50]).iter().all(Report::ok))
    });
    let mut mitogen = Partner::peer(&[
        "mitogen_warm",
        &stage.distant.port().to_string(),
        "operator",
    ]);
    race.enter_timed("Mitogen, each after the last", move || {
        (0..50).map(|_| mitogen()).sum()
    });
    let work = "50 dependent commands, 20 ms";
    let (ours, theirs) = ("bsup, `run_chain`", "Mitogen, each after the last");
    race.run(work, 5, 1).compare(work, ours, theirs, "Mitogen");
}
