//! `put` and `get`.

use std::fs;

use crate::support::{PRETEND, in_world, sh};

#[test]
fn a_put_reaches_every_host_and_keeps_a_replaced_files_mode() {
    in_world(|_| {
        sh("head -c 3M /dev/urandom >data").exits(0);
        sh(&format!(
            "bsupctl put {PRETEND} -w a,b --mode 640 data copy"
        ))
        .exits(0);
        sh("cmp data hosts/a/copy && cmp data hosts/b/copy").exits(0);
        sh(&format!("echo new | bsupctl put {PRETEND} -w a,b - copy")).exits(0);
        sh("cat hosts/b/copy; stat -c %a hosts/b/copy").prints("new\n640\n");
        sh("mkdir into && bsupctl put --local data into/ && cmp data into/data").exits(0);
        sh("bsupctl put --local missing copy")
            .exits(2)
            .says("missing");
    });
}

#[test]
fn a_get_keeps_each_hosts_file_apart_and_a_failed_one_leaves_nothing() {
    in_world(|_| {
        sh("mkdir -p hosts/{a,b}; echo A >hosts/a/log; echo B >hosts/b/log").exits(0);
        let ran = sh(&format!("bsupctl get {PRETEND} -w a,b,c log got"));
        assert_ne!(ran.says("2 ok, 1 failed").code, Some(0));
        assert_eq!(fs::read("got/a/log").unwrap(), b"A\n");
        sh("find got -mindepth 1 | sort | xargs").prints("got/a got/a/log got/b got/b/log\n");
        sh("bsupctl get --local .. got").exits(2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_put_sets_the_owner_under_sudo() {
    bsup_tests::Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        sh(&format!(
            "echo x | bsupctl put -w {host} --sudo --owner app:root - /opt/f"
        ))
        .exits(0);
        sh("stat -c %U:%G /opt/f").prints("app:root\n");
    });
}
