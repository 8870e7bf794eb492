//! What `bsupctl`'s flags and environment do to a login.

use std::fs;

use bsup_host::Shims;
use bsup_tests::{PASSWORD, Rig};

use crate::support::{sh, start};

#[test]
#[ignore = "needs tests/run"]
fn ask_password_asks_once_on_the_terminal_and_needs_one() {
    Rig::real().bsupctl().run(|world| {
        world.account("operator").password(PASSWORD);
        let only_passwords = "PasswordAuthentication yes\nPubkeyAuthentication no";
        let server = world.sshd().config(only_passwords).start();
        let port = server.port();
        // Under BatchMode, no password but the flag's can get in.
        world.ssh_config("BatchMode yes");
        let run = format!("bsupctl run -w 127.0.0.1:{port},localhost:{port} --ask-password");
        for transport in ["ssh2", "openssh"] {
            let line = format!("{run} --transport {transport} -- id -un");
            let mut running = start(&format!("script -qec '{line}' /dev/null"));
            let mut question = [0; 14];
            std::io::Read::read_exact(running.0.stdout.as_mut().unwrap(), &mut question).unwrap();
            assert_eq!(&question, b"SSH password: ");
            running.send(PASSWORD);
            let shown = running.wait().exits(0).stdout;
            assert_eq!(shown.matches(" operator\r\n").count(), 2, "{shown}");
            assert!(!shown.contains("password"), "{shown}");
        }
        sh(&format!("setsid -w {run} -- true"))
            .exits(2)
            .says("on the terminal");
        assert_eq!(server.logins(), 4);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn shim_dir_supplies_the_shim_that_is_placed() {
    Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        let run = format!("bsupctl run -w {host} --shim-dir shims -c 'cat ~/.cache/bsup/* >got'");
        fs::create_dir("shims").unwrap();
        sh(&run).exits(2).says("holds no shim");

        let (cpu, shims) = (std::env::consts::ARCH, Shims::default());
        let path = format!("shims/bsup-{cpu}");
        fs::write(&path, "#!/bin/sh").unwrap();
        sh(&run).exits(2).says("is not a program for");

        let (_, embedded) = shims.iter().find(|(name, _)| *name == cpu).unwrap();
        let marked = [embedded, b"from the folder"].concat();
        fs::write(&path, &marked).unwrap();
        sh(&run).exits(0);
        assert!(fs::read(world.account("operator").home().join("got")).unwrap() == marked);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_relative_include_follows_the_home_variable_as_with_ssh() {
    Rig::real().bsupctl().run(|world| {
        let host = format!("127.0.0.1:{}", world.sshd().start().port());
        world.account("app").authorize();
        world.ssh_config("Include site");
        world
            .account("operator")
            .write(".ssh/site", "User operator");
        world.write("/opt/elsewhere/.ssh/site", "User app", 0o644);
        for transport in ["openssh", "ssh2"] {
            let run = format!("bsupctl run -w {host} --transport {transport} -- id -un");
            sh(&format!("HOME=/opt/elsewhere {run}")).prints("app\n");
        }
    });
}
