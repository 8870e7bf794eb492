//! What a list of steps adds up to, and what it leaves behind, over real sshd and sudo.

use std::fs;

use bsup_host::{Host, Identity, Timeout, run_chain};
use bsup_tests::{Rig, Sudo, World};
use serde_json::{Value, json};

use crate::support::{PRETEND, in_world, sh, start};

fn write_steps(steps: &[Value]) {
    let lines: String = steps.iter().map(|step| format!("{step}\n")).collect();
    fs::write("steps", lines).unwrap();
}

#[test]
#[ignore = "needs tests/run"]
fn a_step_that_cannot_start_after_another_ran_makes_the_host_partial() {
    Rig::real().bsupctl().run(|world| {
        world.sudo(Sudo::Denied);
        let host = world.sshd().start().destination();
        let run = format!("bsupctl run -w {host} --steps steps --json");
        for (second, outcome, code) in [
            (json!({"shell": ":", "sudo": true}), "refused", 125),
            (json!({"argv": ["no-such-program"]}), "not_started", 127),
            (json!({"shell": ":", "cwd": "/missing"}), "not_started", 126),
        ] {
            write_steps(&[json!({"shell": ":"}), second.clone(), json!({"shell": ":"})]);
            let line = &sh(&run).exits(253).json()[0];
            assert_eq!(line["outcome"], "partial");
            assert_eq!(line["steps"][1]["outcome"], outcome);
            assert_eq!(line["error"]["kind"], line["steps"][1]["error"]["kind"]);

            write_steps(&[second, json!({"shell": ":"})]);
            assert_eq!(sh(&run).exits(code).json()[0]["outcome"], outcome);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_host_that_goes_away_between_steps_is_partial_and_outranks_an_unreachable_one() {
    Rig::real().bsupctl().run(|world| {
        // The second step's identity then needs a login of its own.
        let server = world.sshd().config("MaxSessions 1").start();
        let (host, dead) = (server.destination(), world.free_port());
        sh("mkfifo /tmp/gate").exits(0);
        write_steps(&[
            json!({"argv": ["cat", "/tmp/gate"]}),
            json!({"shell": ":", "sudo": true}),
        ]);
        let running = start(&format!(
            "bsupctl run -w {host},127.0.0.1:{dead} --steps steps --json"
        ));
        bsup_tests::Process::wait_for("cat /tmp/gate");
        world.as_root(|| server.stop());
        fs::write("/tmp/gate", "").unwrap();
        let lines = running.wait().exits(253).says("partial").by_host();
        assert_eq!(lines[&host]["outcome"], "partial");
        assert_eq!(lines[&host]["steps"][1]["outcome"], "unreachable");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_check_that_is_refused_is_tried_once_and_does_not_deny_the_work() {
    Rig::real().bsupctl().run(|world| {
        world.sudo(Sudo::Denied);
        let server = world.sshd().start();
        write_steps(&[json!({"shell": ":", "sudo": false})]);
        let flags = "--sudo --steps steps --check : --check-timeout 1h --json";
        let ran = sh(&format!("bsupctl run -w {} {flags}", server.destination()));
        let line = &ran.exits(1).json()[0];
        assert_eq!(line["outcome"], "exited");
        assert_eq!(line["check"], "failed");
        assert_eq!(server.logins(), 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_step_that_only_lost_output_lets_the_rest_run_and_the_host_is_not_ok() {
    Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        let flood = "head -c 17M /dev/zero | tr '\\0' x";
        let after = |sudo| json!({"shell": "echo >>/tmp/log", "sudo": sudo, "after_success": true});
        write_steps(&[
            json!({"shell": flood}),
            after(false),
            json!({"shell": flood}),
            after(true),
        ]);

        let ran = sh(&format!(
            "bsupctl run -w {host} --steps steps --check : --json"
        ));
        let line = &ran.json()[0];
        assert_eq!((ran.code, &line["ok"]), (Some(1), &false.into()));
        assert_eq!(line["error"]["kind"], "output");
        assert_eq!(line["check"], "passed");
        sh("wc -l </tmp/log").prints("2\n");

        let ran = sh(&format!("bsupctl batch -w {host} <steps"));
        let oks: Vec<_> = ran.json().iter().map(|line| line["ok"] == true).collect();
        assert_eq!(oks, [false, true, false, true]);
    });
}

/// A test in which `remove` runs a step as an account and then `userdel`, locally and over SSH.
fn removes_an_account(remove: impl Fn(&str, Host)) {
    Rig::real().bsupctl().run(|world: &World| {
        let remote = world.sshd().start().destination();
        let ssh = || Host::ssh(&remote).unwrap();
        for (flags, host) in [
            ("--local".into(), Host::local()),
            (format!("-w {remote} --transport ssh2"), ssh()),
            (format!("-w {remote} --transport openssh"), ssh()),
        ] {
            sh("sudo useradd leaver").exits(0);
            remove(&flags, host);
            sh("id leaver").exits(1);
        }
    });
}

fn leaver_steps() -> [Value; 3] {
    [
        // Root's connection is then warm, and its login gives the other shim no time to go.
        json!({"shell": ":", "sudo": true}),
        json!({"shell": ":", "as": "leaver", "after_success": true}),
        json!({"argv": ["/usr/sbin/userdel", "leaver"], "sudo": true, "after_success": true}),
    ]
}

#[test]
#[ignore = "needs tests/run"]
fn a_later_step_can_remove_the_account_of_an_earlier_one() {
    removes_an_account(|flags, _| {
        write_steps(&leaver_steps());
        sh(&format!("bsupctl run {flags} --steps steps")).exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_later_request_can_remove_the_account_of_an_answered_one() {
    removes_an_account(|flags, _| {
        let mut running = start(&format!("exec bsupctl batch {flags}"));
        for request in leaver_steps() {
            running.send(&request.to_string());
            let line = running.line();
            assert!(line.contains(r#""ok":true"#), "{line}");
        }
        running.wait().exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_chain_can_remove_the_account_of_an_earlier_step() {
    removes_an_account(|_, host| {
        let mut steps =
            ["true", "true", "/usr/sbin/userdel"].map(|it| host.command(it, Timeout::NONE));
        steps[0].identity(Identity::Root);
        steps[1].identity(Identity::Account("leaver".into()));
        steps[2].identity(Identity::Root).arg("leaver");
        let reports = run_chain(steps);
        assert!(reports[2].ok(), "{reports:?}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_account_that_a_later_step_needs_logs_in_once() {
    Rig::real().bsupctl().run(|world| {
        // Each shim then shows as a login.
        let server = world.sshd().config("MaxSessions 1").start();
        let (app, root) = (
            json!({"shell": ":", "as": "app"}),
            json!({"shell": ":", "sudo": true}),
        );
        write_steps(&[app.clone(), root.clone(), app, root]);
        sh(&format!(
            "bsupctl run -w {} --steps steps",
            server.destination()
        ))
        .exits(0);
        assert_eq!(server.logins(), 2);
    });
}

#[test]
fn push_and_doctor_only_connect_and_name_the_shim() {
    in_world(|_| {
        let pushed = sh(&format!("bsupctl push {PRETEND} -w a")).exits(0).stdout;
        let (shim, path) = pushed.trim_end().split_once(" at ").unwrap();
        assert!(shim.contains(" shim, protocol ") && fs::exists(path).unwrap());
        let found = sh(&format!("bsupctl doctor {PRETEND} -w a,dead")).exits(255);
        assert!(found.stdout.contains(&pushed), "{found:?}");
    });
}
