//! Each CPU's copier under qemu-user, placed from the release's folder of shims.

use std::fs;
use std::process::Command;

use bsup_host::{Changes, Host, Timeout};
use bsup_tests::{Rig, World, stdout_of};

use crate::{released_shims, shim_folder};

fn sh(text: &str) -> String {
    stdout_of(Command::new("sh").args(["-ec", text]))
}

/// A host whose shim is this machine's, and on which `uname` and the kernel make `copier` at home.
///
/// The rule for its programs lives in a user namespace of the shim's own, which takes Linux 6.7.
fn host(world: &World, copier: &[u8], emulator: &str, machine: &str) -> Host {
    let cpu = format!(r"\\x{:02x}\\x{:02x}", copier[18], copier[19]);
    let shim = shim_folder().join(format!("bsup-{}", std::env::consts::ARCH));
    let script = format!(
        r#"#!/bin/sh -e
[ "$1" = inside ] || exec unshare --user --map-root-user --mount "$0" inside
mkdir -p /tmp/formats; mount -t binfmt_misc none /tmp/formats
printf ':other:M:18:{cpu}::/usr/bin/{emulator}:' >/tmp/formats/register
mount --bind /opt/uname /usr/bin/uname
exec {shim:?}
"#
    );
    world.write("/opt/shim", script, 0o755);
    world.write(
        "/opt/uname",
        format!("#!/bin/sh\necho Linux {machine}\n"),
        0o755,
    );
    Host::local().shim_path("/opt/shim").shims(released_shims())
}

fn changes(command: &bsup_host::Command) -> Changes {
    let report = command.run().unwrap();
    assert!(report.ok(), "{report:?}");
    report.changes.unwrap()
}

fn copies_trees(cpu: &str, emulator: &str, machine: &str) {
    Rig::stub().run(|world| {
        let copier = fs::read(shim_folder().join(format!("bsup-copier-{cpu}"))).unwrap();
        let host = host(world, &copier, emulator, machine);
        // The sparse file's length and the old file's time need more than 32 bits.
        sh("mkdir -p /tmp/tree/folder; cd /tmp/tree; seq 300000 >folder/large; ln -s folder link
            truncate -s 5G sparse; echo end >>sparse; touch -d 2100-01-01 late; echo >stale");
        let list = |top| sh(&format!("cd {top}; find . -printf '%p %y %m %T@ %l\n' | sort; tail -c 4 sparse; cksum folder/*"));
        let mut sync = host.sync("/tmp/tree", "/tmp/copy", Timeout::NONE);
        assert_eq!(changes(sync.delete(true)).files, 4);
        sh("cd /tmp/tree; rm stale; echo >folder/new");
        let update = changes(&sync);
        assert_eq!((update.bytes, update.deleted), (1, 1));
        assert_eq!(changes(&sync), Changes::default());
        assert_eq!(list("/tmp/copy"), list("/tmp/tree"));

        changes(host.fetch(["/tmp/cop?"], "/tmp/back", Timeout::NONE).recursive(true));
        assert_eq!(list("/tmp/back/copy"), list("/tmp/tree"));
        let mut put = host.put("/tmp/copy/folder/large", Timeout::NONE);
        assert_eq!(changes(put.input_file("/tmp/tree/folder/large")), Changes::default());
        host.close();

        let mut cached = fs::read_dir("/home/operator/.cache/bsup").unwrap();
        assert!(cached.any(|file| fs::read(file.unwrap().path()).unwrap() == copier));
    });
}

#[test]
fn aarch64_copies_trees() {
    copies_trees("aarch64", "qemu-aarch64", "aarch64");
}

#[test]
fn armv7_copies_trees() {
    copies_trees("armv7", "qemu-arm", "armv7l");
}

#[test]
fn riscv64_copies_trees() {
    copies_trees("riscv64", "qemu-riscv64", "riscv64");
}
