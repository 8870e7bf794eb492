//! What a copy shows to the person at the terminal, and to the target's log.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use bsup_host::Timeout;
use bsup_tests::{Direction, Fault, PATIENCE, Rig, Target, on_pairs, wait_until};

use crate::shell::start;
use crate::support::*;

on_pairs!([] [real_local_root]: the_audit_log_names_what_is_copied);

#[test]
fn the_bar_shows_the_files_and_bytes_of_every_kind_of_copy() {
    Rig::stub().bsupctl().run(|world| {
        let server = world.sshd().start();
        let relay = world.relay(server.port());
        in_source("for name in a b; do head -c 6M /dev/urandom >$name; done");
        for (verb, paths, direction, files, bytes) in [
            (
                "sync",
                "/tmp/source /tmp/copy",
                Direction::Up,
                "0/2 files",
                "/12.00 MiB;",
            ),
            (
                "put",
                "/tmp/source/a /tmp/a",
                Direction::Up,
                "0/1 files",
                "/6.00 MiB;",
            ),
            (
                "get",
                "-r /tmp/source /tmp/got",
                Direction::Down,
                "0/2 files",
                "/12.00 MiB;",
            ),
            (
                "get",
                "/tmp/source/a /tmp/got",
                Direction::Down,
                "0/1 files",
                " MiB;",
            ),
        ] {
            // The copy is held in its first file until the bar has been drawn.
            relay.cause_after(Fault::Silence, direction, 2 * MIB as u64);
            let line = format!(
                "bsupctl {verb} --transport openssh -w {} {paths}",
                relay.destination()
            );
            let terminal = start(&format!("TERM=xterm script -qefc '{line}' /tmp/screen"));
            wait_until(&format!("the bar of {verb} {paths}"), || {
                let screen = fs::read_to_string("/tmp/screen").unwrap_or_default();
                let is_under_way = |bar: &str| bar.contains(bytes) && bar.contains(" MiB/");
                screen.split(files).skip(1).any(is_under_way)
            });
            relay.resume();
            terminal.wait().exits(0);
            fs::remove_file("/tmp/screen").unwrap();
        }
    });
}

fn the_audit_log_names_what_is_copied(target: &Target) {
    target.world.own_dev();
    let log = target.world.as_root(|| {
        let log = UnixDatagram::bind("/dev/log").unwrap();
        fs::set_permissions("/dev/log", fs::Permissions::from_mode(0o666)).unwrap();
        log
    });
    log.set_read_timeout(Some(PATIENCE)).unwrap();
    let logs = |ending: &str, words: &str| {
        for event in [" start ", ending] {
            let mut lines = std::iter::repeat_with(|| {
                let mut line = [0; 2048];
                let len = log.recv(&mut line).unwrap();
                String::from_utf8_lossy(&line[..len]).into_owned()
            });
            let line = lines.find(|line| line.contains(" run=")).unwrap();
            assert!(
                line.contains(event) && line.trim_end().ends_with(words),
                "{line}"
            );
            assert!(line.contains(r#"user="operator" as="root""#), "{line}");
        }
    };
    in_source("echo secret >a");
    changes(sync(target).delete(true).base("/old").owner("app"));
    let words = r#""sync" "/opt/shared/copy" "delete" "base" "/old" "owner" "app""#;
    logs(" outcome=exited code=0 ", words);
    let fetch = target
        .host
        .fetch(["/opt/*.none"], "/tmp/got", Timeout::NONE);
    fails(&target.as_identity(fetch), "No such file");
    logs(" outcome=exited code=1 ", r#""fetch" "/opt/*.none""#);
}
