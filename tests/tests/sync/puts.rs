//! What a put of one file sends and changes, and the holes in a put or a get.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bsup_host::{Command, FileChange, Job, Timeout};
use bsup_tests::{Direction, Target, on_pairs};
use rustix::mount::MountFlags;

use crate::support::*;

on_pairs!(two:
    a_put_says_whether_it_changed_anything,
    holes_stay_holes_in_a_put_and_a_get,
    a_large_put_sees_what_the_step_before_it_wrote,
);
on_pairs!([stub_openssh_operator] [real_ssh2_root_password]:
    a_large_file_that_is_there_is_not_sent,
);
on_pairs!([] [real_ssh2_root_password]: an_owner_is_applied_to_a_file_that_is_not_sent);
on_pairs!([] [real_ssh2_operator]: a_large_put_needs_no_copier);

const FILE: &str = "/opt/shared/file";

fn put(target: &Target) -> Command {
    let mut put = target.as_identity(target.host.put(FILE, Timeout::NONE));
    put.input_file("/tmp/source/file");
    put
}

/// What became of the file, and how many bytes of content were sent.
#[track_caller]
fn effect(put: &Command) -> (FileChange, u64) {
    let report = put.run().unwrap();
    assert!(report.ok(), "{report:?}");
    let (file, changes) = (report.file.unwrap(), report.changes.unwrap());
    assert_eq!(report.changed, Some(file != FileChange::Untouched));
    assert_eq!(
        changes.created + changes.updated,
        u64::from(file != FileChange::Untouched)
    );
    (file, changes.bytes)
}

#[track_caller]
fn assert_arrived(target: &Target) {
    let copy = target.world.as_root(|| fs::read(FILE).unwrap());
    assert!(copy == fs::read("/tmp/source/file").unwrap());
}

fn a_put_says_whether_it_changed_anything(target: &Target) {
    use FileChange::{Created, Replaced, Untouched};
    let stamp = || on_target(target, "stat -c '%i %z' file; ls -A");
    in_source("seq 30000 >file");
    assert_eq!(effect(&put(target)), (Created, 168_894));
    for in_place in [false, true] {
        let mut put = put(target);
        put.in_place(in_place);
        let before = stamp();
        assert_eq!(effect(&put).0, Untouched);
        assert_eq!(effect(put.mode(0o644)).0, Untouched);
        assert_eq!(stamp(), before);
        assert_eq!(effect(put.mode(0o600)).0, Replaced);
        assert_eq!(effect(put.mode(0o644)).0, Replaced);
        for edit in [
            "sed -i '$y/03/30/' file",
            "echo >>file",
            "truncate -s -1 file",
        ] {
            in_source(edit);
            assert_eq!(effect(&put).0, Replaced, "{edit}");
            assert_arrived(target);
        }
    }
    assert_eq!(effect(put(target).input([])).0, Replaced);
    assert_eq!(effect(put(target).input([])).0, Untouched);
}

fn a_large_file_that_is_there_is_not_sent(target: &Target) {
    use FileChange::{Created, Replaced, Untouched};
    const LEN: u64 = 3 << 20;
    in_source("head -c 3M /dev/urandom >file");
    assert_eq!(effect(&put(target)), (Created, LEN));
    assert_eq!(effect(&put(target)), (Untouched, 0));

    let before = target.relay().carried(Direction::Up);
    let bytes = fs::read("/tmp/source/file").unwrap();
    assert_eq!(effect(put(target).input(bytes)), (Untouched, 0));
    assert_eq!(
        effect(put(target).job(&Job::named("once").unwrap())),
        (Untouched, 0)
    );
    assert_eq!(effect(put(target).mode(0o640)), (Replaced, 0));
    assert_eq!(
        effect(put(target).mode(0o604).in_place(true)),
        (Replaced, 0)
    );
    assert_eq!(on_target(target, "stat -c %a file"), "604\n");
    assert_arrived(target);
    let sent = target.relay().carried(Direction::Up) - before;
    assert!(sent < 64 << 10, "{sent}");

    // Neither the length nor the time of modification shows these edits.
    let edit = "touch -r file /tmp/$$; echo $$ | dd of=file bs=1 seek=2M conv=notrunc; touch -r /tmp/$$ file";
    on_target(target, edit);
    assert_eq!(effect(&put(target)), (Replaced, LEN));
    in_source(edit);
    assert_eq!(effect(&put(target)), (Replaced, LEN));
    assert_arrived(target);
}

fn an_owner_is_applied_to_a_file_that_is_not_sent(target: &Target) {
    in_source("head -c 1M /dev/urandom >file");
    effect(put(target).mode(0o4755));
    assert_eq!(
        effect(put(target).owner("app:app")),
        (FileChange::Replaced, 0)
    );
    assert_eq!(
        on_target(target, "stat -c '%U:%G %a' file"),
        "app:app 755\n"
    );
    assert_eq!(effect(put(target).owner("app")), (FileChange::Untouched, 0));
    assert_arrived(target);
}

fn a_large_put_sees_what_the_step_before_it_wrote(target: &Target) {
    in_source("head -c 1M /dev/urandom >file");
    effect(&put(target));
    let spoiler = target.sh("sleep 0.1; head -c 1M /dev/zero >file").start();
    let mut put = put(target);
    put.input(fs::read("/tmp/source/file").unwrap());
    assert_eq!(
        effect(put.after(spoiler.control())),
        (FileChange::Replaced, 1 << 20)
    );
    assert_arrived(target);
}

fn a_large_put_needs_no_copier(target: &Target) {
    in_source("head -c 1M /dev/urandom >file");
    effect(&put(target));
    for cache in [
        "/home/operator/.cache/bsup",
        "/var/tmp/bsup-1000",
        "/tmp/bsup-1000",
        "/dev/shm/bsup-1000",
    ] {
        fs::create_dir_all(cache).unwrap();
        target
            .world
            .mount_tmpfs(cache, MountFlags::NOEXEC, "uid=1000,mode=700");
    }
    assert_eq!(effect(&put(target)), (FileChange::Untouched, 1 << 20));
}

fn holes_stay_holes_in_a_put_and_a_get(target: &Target) {
    let is_sparse = |path: &str, len: u64| {
        let status = fs::metadata(path).unwrap();
        assert!(status.len() == len && status.blocks() < 128, "{status:?}");
    };
    in_source("echo start >file; truncate -s 500G file; echo middle >>file; truncate -s 1T file");
    assert!(effect(&put(target)).1 < 64 << 10);
    assert_eq!(effect(&put(target)), (FileChange::Untouched, 0));
    assert_eq!(effect(put(target).mode(0o640)), (FileChange::Replaced, 0));
    is_sparse(FILE, 1 << 40);
    let ends = on_target(target, "head -1 file; dd if=file bs=1 skip=500G count=7");
    assert_eq!(ends, "start\nmiddle\n");
    // Comparing the two files does not read the holes before the difference.
    in_source("echo late | dd of=file bs=1 seek=900G conv=notrunc");
    assert_eq!(effect(&put(target)).0, FileChange::Replaced);

    for len in [200_001, 3_000_001] {
        in_source(&format!(
            "rm file; truncate -s 100001 file; echo data >>file; truncate -s {len} file"
        ));
        effect(&put(target));
        is_sparse(FILE, len);
        assert_arrived(target);
        let mut get = target.as_identity(target.host.get(FILE, Timeout::NONE));
        get.save_as("/tmp/back").run().unwrap().success().unwrap();
        is_sparse("/tmp/back", len);
        in_source("cmp file /tmp/back");
    }
}
