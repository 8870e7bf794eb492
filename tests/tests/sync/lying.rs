//! A target whose copier says what it likes. Each lie is a file that the stand-in plays back.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bsup_host::{Command, ErrorKind, Host, Shims, Timeout};
use bsup_tests::{Rig, World};

use crate::shell::sh;
use crate::support::{SOURCE, fails, in_source};

/// A host whose shim is real, and whose `/bin/sh`, which would start the copier, is the playback.
fn liar(world: &World) -> Host {
    let shims = Shims::default();
    let (_, shim) = shims
        .iter()
        .find(|it| it.0 == std::env::consts::ARCH)
        .unwrap();
    world.write("/opt/shim", shim, 0o755);
    world.write(
        "/opt/liar",
        "#!/bin/bash\necho bsup:x:run; cat /tmp/lie; [ ! -s /tmp/lie ] || cat >/dev/null\n",
        0o755,
    );
    world.bind("/opt/liar", fs::canonicalize("/bin/sh").unwrap());
    Host::local().shim_path("/opt/shim")
}

/// An entry with every bit of its mode set, and the time zero.
fn entry(kind: u8, name: &[u8], rest: &[u8]) -> Vec<u8> {
    [&[kind, name.len() as u8], name, &[0xff, 0x1f, 0, 0], rest].concat()
}

fn folder(name: &[u8], inside: &[Vec<u8>]) -> Vec<u8> {
    entry(1, name, &[inside.concat(), vec![0]].concat())
}

/// An empty file, with the hash of no bytes.
fn file(name: &[u8]) -> Vec<u8> {
    let hash = 0xaf13_49b9_f5f9_a1a6_a040_4dea_36dc_c949_u128.to_be_bytes();
    entry(2, name, &[&[0], &hash[..]].concat())
}

fn link(name: &[u8], target: &[u8]) -> Vec<u8> {
    entry(3, name, &[&[target.len() as u8], target].concat())
}

/// A fetch that is told of `entries` and no problem, and is then sent `content`.
fn fetch(host: &Host, entries: &[Vec<u8>], content: &[u8]) -> Command {
    fs::write(
        "/tmp/lie",
        [&folder(b"", entries), &[0][..], content].concat(),
    )
    .unwrap();
    host.fetch(["any"], "/tmp/box/got", Timeout::NONE)
}

#[track_caller]
fn assert_caught(command: &Command) {
    let (kind, _) = fails(command, "broke the protocol");
    assert_eq!(kind, Some(ErrorKind::Protocol));
}

#[test]
fn a_target_writes_nothing_outside_its_folder_and_no_set_id_bit() {
    Rig::stub().run(|world| {
        let host = liar(world);
        fs::create_dir_all("/tmp/box/outside").unwrap();
        let too_deep = (0..300).fold(file(b"f"), |inner, _| folder(b"d", &[inner]));
        for entries in [
            vec![file(b"../escaped")],
            vec![file(b"/tmp/box/escaped")],
            vec![folder(b"..", &[file(b"escaped")])],
            vec![folder(b"", &[file(b"f")])],
            vec![file(b"a\0b")],
            vec![link(b"l", b"../outside"), folder(b"l", &[file(b"escaped")])],
            vec![too_deep],
        ] {
            assert_caught(&fetch(&host, &entries, &[0]));
        }
        // More bytes than it listed.
        assert_caught(&fetch(&host, &[file(b"f")], &[1, 0, 1, b'x', 0]));

        // A link that one fetch leaves is not followed by the next.
        assert!(
            fetch(&host, &[link(b"l", b"../outside")], &[])
                .run()
                .unwrap()
                .ok()
        );
        assert!(
            fetch(&host, &[folder(b"l", &[file(b"f")])], &[0])
                .run()
                .unwrap()
                .ok()
        );
        // Its content does not inherit the set-id bits of the file that it replaces.
        sh("echo old >/tmp/box/got/l/f; chmod 6755 /tmp/box/got/l/f").exits(0);
        assert!(
            fetch(&host, &[folder(b"l", &[file(b"f")])], &[0])
                .run()
                .unwrap()
                .ok()
        );
        sh("cd /tmp/box; find * | sort | xargs").prints("got got/l got/l/f outside\n");
        for path in ["/tmp/box/got", "/tmp/box/got/l", "/tmp/box/got/l/f"] {
            assert_eq!(fs::metadata(path).unwrap().mode() & 0o7022, 0, "{path}");
        }
    });
}

#[test]
fn a_target_gets_only_listed_files_and_hides_no_local_problem() {
    Rig::stub().run(|world| {
        let host = liar(world);
        in_source("echo >a; ln -s /etc/passwd link; mkfifo pipe");
        let sync = |lie: &[u8]| {
            fs::write("/tmp/lie", lie).unwrap();
            host.sync(SOURCE, "/tmp/copy", Timeout::NONE)
        };
        // It wants the link's content, an entry past the end, and more entries than there are.
        for wants in [&[3, 1, 2][..], &[3, 1, 3], &[3, 9, 0, 0, 0, 0]] {
            assert_caught(&sync(wants));
        }
        fails(&sync(&[4, 0, 0, 0, 0, 0, 0, 0]), "FIFO");
        fails(&sync(&[]), "exited early");
    });
}
