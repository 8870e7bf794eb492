//! What a sync sends, replaces, deletes and refuses.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bsup_host::{Changes, Job, Outcome, Progress, Shims, Timeout};
use bsup_tests::{Direction, Target, on_pairs};
use rustix::mount::MountFlags;

use crate::support::*;

on_pairs!(every: a_folder_arrives_whole_and_is_then_left_alone);
on_pairs!(two:
    content_decides_what_is_sent,
    deleting_spares_exclusions_and_waits_for_success,
    a_folder_gives_way_to_a_file_only_when_deleting,
    a_base_is_never_altered,
    holes_stay_holes,
    no_link_in_the_copy_is_followed,
    a_full_disk_leaves_no_new_folder,
    what_cannot_be_honoured_is_refused_before_it_runs,
    a_shared_listing_gives_every_host_the_same_tree,
);
on_pairs!([] [real_ssh2_operator]:
    an_unreadable_file_is_reported_and_holds_back_a_new_folder,
    a_small_change_costs_few_bytes,
    the_copier_needs_no_usable_home_and_no_placed_shim,
);
on_pairs!([stub_local_operator] []: a_list_too_long_to_go_ahead_waits_for_the_copier);
on_pairs!([] [real_ssh2_root_password]: owners_are_kept_unless_one_is_given);

fn a_folder_arrives_whole_and_is_then_left_alone(target: &Target) {
    in_source("mkdir -p bin empty; seq 99999 >bin/tool; chmod 750 bin/tool; ln -s bin/tool link");
    let (progress, mut sync) = (Progress::default(), sync_to(target, "/opt/shared/copy/"));
    let first = changes(sync.progress(&progress));
    assert_eq!((first.created, first.files, first.bytes), (5, 1, 588_888));
    assert_eq!(
        (progress.done().bytes, progress.done()),
        (first.bytes, progress.expected())
    );
    assert_synced(target);
    assert_eq!(changes(&sync), Changes::default());
    changes(&sync_to(target, "~/in/new/folders"));
    assert_eq!(
        on_target(target, "ls -A; ls ~/in/new/folders/bin"),
        "copy\ntool\n"
    );
}

fn content_decides_what_is_sent(target: &Target) {
    in_source("echo one >a; echo two >b; touch -d @1 a b");
    changes(&sync(target));
    changes(&sync(target));
    in_source("echo ONE >a; touch -d @1 a; touch b");
    let changed = changes(&sync(target));
    assert_eq!((changed.updated, changed.files, changed.bytes), (2, 1, 4));
    on_target(target, "echo bad >copy/a; touch -d @1 copy/a");
    assert_eq!(changes(&sync(target)).files, 1);
    assert_synced(target);

    // Damaged memory of the hashes is dropped.
    let damage = "for f in ~/.cache/bsup/*hashes*; do head -c 16 /dev/zero | dd of=$f bs=16 seek=1 conv=notrunc; done";
    in_source(damage);
    on_target(target, damage);
    assert_eq!(changes(&sync(target)), Changes::default());
}

fn deleting_spares_exclusions_and_waits_for_success(target: &Target) {
    in_source("touch keep secret.key");
    changes(sync(target).exclude("*.key"));
    on_target(target, "cd copy; mkdir old; touch stale old/gone old/x.key");
    let listing = || on_target(target, "cd copy; find * | sort | xargs");
    changes(sync(target).exclude("*.key"));
    assert_eq!(listing(), "keep old old/gone old/x.key stale\n");

    in_source("mkfifo fifo; touch new");
    let mut deleting = sync(target);
    fails(
        deleting.delete(true).exclude("*.key"),
        "fifo\" is a device, a FIFO or a socket",
    );
    assert_eq!(listing(), "keep new old old/gone old/x.key stale\n");
    assert_eq!(changes(deleting.exclude("/fifo")).deleted, 2);
    assert_eq!(listing(), "keep new old old/x.key\n");
    ends(
        deleting.exclude("*"),
        Outcome::NotStarted,
        "nothing to send",
    );
}

fn a_folder_gives_way_to_a_file_only_when_deleting(target: &Target) {
    on_target(target, "mkdir -p copy/name; echo data >copy/name/inside");
    in_source("echo file >name");
    fails(&sync(target), "is a folder that holds files");
    assert_eq!(target.shared("copy/name/inside").unwrap(), "data\n");
    let listed = sync(target)
        .delete(true)
        .compare(true)
        .run()
        .unwrap()
        .stdout;
    assert_eq!(listed, b"delete name/inside\nupdate name\n");
    changes(sync(target).delete(true));
    assert_synced(target);

    on_target(target, "ln copy/name other");
    in_source("echo new >name");
    fails(&sync(target), "hard links");
    fails(&sync_to(target, "/opt/shared/other"), "not a folder");
    assert_eq!(target.shared("other").unwrap(), "file\n");
}

fn a_base_is_never_altered(target: &Target) {
    in_source("seq 9999 >same; echo 1 >version");
    let first = sync_to(target, "/opt/shared/r1")
        .base("/opt/shared/current")
        .run()
        .unwrap();
    assert!(first.ok() && first.warning.unwrap().contains("does not exist"));
    on_target(target, "ln -s r1 current");
    let old = tree(target, "/opt/shared/r1");
    changes(sync_to(target, "/opt/shared/r1").base("/opt/shared/current"));

    in_source("echo 2 >version; chmod 600 same");
    fails(
        sync_to(target, "/opt/shared/r1").base("/opt/shared/current"),
        "its own base",
    );
    assert_eq!(changes(sync(target).base("/opt/shared/current")).bytes, 2);
    assert_synced(target);
    on_target(target, "echo more >>copy/same");
    assert_same_trees(&tree(target, "/opt/shared/r1"), &old);
}

fn holes_stay_holes(target: &Target) {
    in_source("echo start >disk; truncate -s 500G disk; echo middle >>disk; truncate -s 1T disk");
    assert!(changes(&sync(target)).bytes < MIB as u64);
    let copy = fs::metadata("/opt/shared/copy/disk").unwrap();
    assert!(copy.len() == 1 << 40 && copy.blocks() < 8192, "{copy:?}");
    assert_eq!(
        on_target(target, "dd if=copy/disk bs=1 skip=500G count=7"),
        "middle\n"
    );
    assert_eq!(changes(&sync(target)), Changes::default());
}

fn no_link_in_the_copy_is_followed(target: &Target) {
    in_source("mkdir folder; echo new >folder/file; echo new >file");
    on_target(
        target,
        "mkdir copy outside; echo old >outside/file; cd copy",
    );
    on_target(
        target,
        "cd copy; ln -s ../outside folder; ln -s ../outside/file file; ln -s ../outside extra",
    );
    let outside = tree(target, "/opt/shared/outside");
    changes(sync(target).delete(true));
    assert_synced(target);
    assert_same_trees(&tree(target, "/opt/shared/outside"), &outside);
}

fn a_full_disk_leaves_no_new_folder(target: &Target) {
    target
        .world
        .mount_tmpfs("/opt/small", MountFlags::empty(), "size=64k,mode=777");
    in_source("echo >a; seq 99999 >large");
    let (_, changed) = fails(&sync_to(target, "/opt/small/copy"), "No space");
    assert_eq!(
        (changed, fs::read_dir("/opt/small").unwrap().count()),
        (Some(false), 0)
    );
}

fn what_cannot_be_honoured_is_refused_before_it_runs(target: &Target) {
    ends(&sync(target), Outcome::NotStarted, "can't read the folder");
    in_source("touch a");
    ends(sync(target).detach(true), Outcome::NotStarted, "detached");
    ends(
        sync(target).job(&Job::named("once").unwrap()),
        Outcome::NotStarted,
        "named job",
    );
    ends(
        sync(target).mode(0o600),
        Outcome::NotStarted,
        "can't have a mode",
    );
    ends(
        sync(target).owner("nobody-at-all"),
        Outcome::NotStarted,
        "owner's ids",
    );
    ends(&sync_to(target, ""), Outcome::NotStarted, "can't be a path");
    assert_eq!(on_target(target, "ls -A"), "");

    in_source("mkdir -p $(printf 'd/%.0s' {1..300})");
    fails(&sync(target), "256 deep");
}

fn a_shared_listing_gives_every_host_the_same_tree(target: &Target) {
    in_source("echo tested >app");
    let mut shared = sync(target);
    changes(shared.list_once());
    in_source("echo hasty! >app");
    on_target(target, "echo old >copy/app");
    fails(&shared, "changed while it was being copied");
    assert_eq!(on_target(target, "ls -A copy; cat copy/app"), "app\nold\n");
}

fn an_unreadable_file_is_reported_and_holds_back_a_new_folder(target: &Target) {
    in_source("seq 9999 >large; echo >secret; chmod 0 secret");
    fails(&sync(target), "source/secret\": Permission denied");
    assert!(!fs::exists(COPY).unwrap());
    in_source("chmod 600 secret");
    assert_eq!(changes(&sync(target)).files, 1);
    assert_synced(target);
    assert_eq!(on_target(target, "ls -A"), "copy\n");
}

fn a_small_change_costs_few_bytes(target: &Target) {
    in_source("head -c 4M /dev/urandom | split -b 4K");
    changes(&sync(target));
    let before = target.relay().carried(Direction::Up);
    in_source("echo >>xaa");
    changes(&sync(target));
    let sent = target.relay().carried(Direction::Up) - before;
    assert!(sent < 64 << 10, "{sent}");
}

fn the_copier_needs_no_usable_home_and_no_placed_shim(target: &Target) {
    let (_, shim) = Shims::default()
        .iter()
        .map(|(cpu, it)| (cpu, it.to_vec()))
        .find(|it| it.0 == std::env::consts::ARCH)
        .unwrap();
    target.world.write("/opt/shim", shim, 0o755);
    let noexec = |at| {
        target
            .world
            .mount_tmpfs(at, MountFlags::NOEXEC, "uid=1000,mode=700")
    };
    noexec("/home/operator/.cache");
    in_source("touch a");
    let host = target.host.clone().shim_path("/opt/shim");
    changes(&host.sync(SOURCE, COPY, Timeout::NONE));
    assert_synced(target);
    assert!(fs::exists("/var/tmp/bsup-1000").unwrap());
    assert!(host.uninstall().run().unwrap().ok());
    assert!(!fs::exists("/var/tmp/bsup-1000").unwrap());
}

fn a_list_too_long_to_go_ahead_waits_for_the_copier(target: &Target) {
    in_source("seq 30000 | xargs touch");
    assert_eq!(changes(sync(target).compare(true)).created, 30_001);
}

fn owners_are_kept_unless_one_is_given(target: &Target) {
    in_source("echo 1 >a; ln -s a link");
    changes(&sync(target));
    on_target(target, "chown app copy/a");
    in_source("echo 2 >a; echo >b");
    changes(&sync(target));
    let owners = || on_target(target, "stat -c %U:%G copy copy/* | xargs");
    assert_eq!(owners(), "root:root app:root root:root root:root\n");
    assert_eq!(changes(sync(target).owner("operator:app")).bytes, 0);
    assert_eq!(owners(), ["operator:app"; 4].join(" ") + "\n");
    assert_synced(target);
}
