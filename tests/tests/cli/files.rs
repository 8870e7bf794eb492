//! `put` and `get`.

use std::fs;

use crate::support::{PRETEND, in_world, run_on, sh};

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
fn a_new_file_is_as_private_and_as_executable_as_its_source() {
    in_world(|_| {
        sh("echo >key; chmod 600 key; echo >tool; chmod 4777 tool; mkdir to").exits(0);
        let puts = "for file in key tool; do bsupctl put --local $file to/; done; bsupctl put --local - to/piped <key";
        sh(&format!("umask 022; {puts}; stat -c %a to/*")).prints("600\n644\n755\n");
    });
}

#[test]
fn no_host_gets_another_file_than_the_canary_did() {
    in_world(|_| {
        fs::write("build", "tested").unwrap();
        fs::write("steps", r#"{"put":{"from":"build","to":"app"}}"#).unwrap();
        let check = "--check 'echo untested >/tmp/new; mv /tmp/new /tmp/build'";
        let ran = run_on("a,b", &format!("--steps steps --canary 1 --json {check}"));
        assert_eq!(ran.outcomes(), "a=exited b=not_started");
        ran.says("the file changed");
        sh("cat hosts/*/app").prints("tested");
    });
}

#[test]
fn a_password_on_stdin_is_nobodys_input() {
    in_world(|_| {
        let flags = "--local --sudo --sudo-password-file /dev/stdin";
        fs::write("secret", "hunter2\n").unwrap();
        sh(&format!("bsupctl run {flags} -- cat <secret"))
            .exits(0)
            .prints("");
        sh(&format!("cat secret | bsupctl put {flags} - copy"))
            .exits(2)
            .says("stdin");
        sh(&format!("cat secret | bsupctl batch {flags}"))
            .exits(2)
            .says("stdin");
        assert!(!fs::exists("copy").unwrap());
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
        let put =
            format!("sudo chmod 4755 /opt/f && bsupctl put -w {host} --sudo /dev/null /opt/f");
        sh(&format!("{put} && stat -c %a /opt/f")).prints("4755\n");
        sh(&format!("{put} --owner root && stat -c %a /opt/f")).prints("755\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_get_says_when_it_replaced_a_local_file() {
    bsup_tests::Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        sh("mkdir nginx app; echo 1 >nginx/log; echo 2 >app/log").exits(0);
        let get = |rest| sh(&format!("bsupctl get -w {host} {rest} got")).exits(0);
        assert_eq!(get("/tmp/nginx/log").stderr, "");
        get("/tmp/app/log").says("replaced a local file");
        assert_eq!(get("--json /tmp/app/log").json()[0]["file"], "replaced");
        sh(&format!("bsupctl get -w {host} /missing got"))
            .exits(1)
            .says("file not copied");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_put_in_place_keeps_hard_links_together() {
    bsup_tests::Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        sh("echo old >file; ln file link; echo flag >a; echo key >b").exits(0);
        let put = format!("bsupctl put -w {host} a /tmp/file");
        sh(&put).exits(1).says("--in-place");
        sh(&format!("{put} --in-place && cat link")).prints("flag\n");
        let line = r#"{"put":{"from":"b","to":"/tmp/file","in_place":true}}"#;
        sh(&format!("bsupctl batch -w {host} <<<'{line}'")).exits(0);
        sh("cat link").prints("key\n");
    });
}
