//! A sync that is cut, cancelled, abandoned or raced.

use std::fs;
use std::time::Duration;

use bsup_host::{Child, Command, Outcome};
use bsup_tests::{Direction, Fault, Process, SHARED, Target, on_pairs, wait_until};

use crate::support::*;

on_pairs!([stub_openssh_operator] [real_ssh2_root_password]:
    a_sync_goes_on_over_a_new_connection,
    an_abandoned_sync_gives_way_and_is_resumed,
    syncs_of_overlapping_folders_take_turns,
    a_cancelled_sync_tears_nothing_and_its_litter_goes,
    litter_goes_from_a_folder_that_the_source_has_lost,
    a_link_that_is_swapped_in_meanwhile_is_not_followed,
);

const LARGE_FILES: &str =
    "mkdir -p sub; for name in a b sub/c sub/d; do head -c 3M /dev/urandom >$name; done";

/// Starts a sync, and returns once its network has fallen silent in the second file.
fn stall(target: &Target, command: &Command, has_begun: impl Fn() -> bool) -> Child {
    target.connect();
    let silent_at = target.relay().carried(Direction::Up) + 4 * MIB as u64;
    target
        .relay()
        .cause_after(Fault::Silence, Direction::Up, 4 * MIB as u64);
    let child = command.start();
    wait_until("the silence", || {
        target.relay().carried(Direction::Up) >= silent_at
    });
    wait_until("the second file to be begun", has_begun);
    child
}

/// The drafts in a folder, whoever owns them.
fn drafts(target: &Target, folder: &str) -> Vec<std::path::PathBuf> {
    let list = || Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    let mut paths = target.world.as_root(list);
    paths.retain(|path| path.to_string_lossy().contains("/.bsup-sync-"));
    paths
}

fn a_sync_goes_on_over_a_new_connection(target: &Target) {
    in_source(LARGE_FILES);
    target
        .relay()
        .cause_after(Fault::Cut, Direction::Up, 5 * MIB as u64);
    assert_eq!(changes(&sync(target)).bytes, 12 << 20);
    assert!(target.relay().connections() > 1);
    assert_synced(target);
}

fn an_abandoned_sync_gives_way_and_is_resumed(target: &Target) {
    in_source(LARGE_FILES);
    let has_b = || {
        drafts(target, SHARED)
            .iter()
            .any(|it| target.world.read(it.join("b")).is_some())
    };
    let mut abandoned = stall(target, &sync(target), has_b);
    assert!(!fs::exists(COPY).unwrap());

    let other_route = target.host_at(target.server().port());
    let resumed = changes(sync(target).host(&other_route));
    assert_eq!((resumed.created, resumed.files), (6, 3));
    assert_synced(target);
    assert_eq!(fs::read_dir(SHARED).unwrap().count(), 1);
    target.relay().resume();
    let error = abandoned.wait().unwrap_err();
    assert!(error.to_string().contains("gave way"), "{error}");
}

fn syncs_of_overlapping_folders_take_turns(target: &Target) {
    in_source(LARGE_FILES);
    let other_route = target.host_at(target.server().port());
    let [inner, sibling] = ["/opt/shared/copy/inner", "/opt/shared/copy/sibling"];
    for (first, second, staged_in) in [(inner, COPY, COPY), (COPY, inner, SHARED)] {
        on_target(target, "rm -rf copy");
        let has_begun = || fs::exists(staged_in).unwrap() && !drafts(target, staged_in).is_empty();
        let mut silent = stall(target, &sync_to(target, first), has_begun);
        if first == inner {
            // A folder beside it waits for nothing, so the copier that has gone silent is still there.
            changes(sync_to(target, sibling).host(&other_route));
            wait_until("one copier to be left", || copiers().len() == 1);
        }
        changes(sync_to(target, second).host(&other_route));
        target.relay().resume();
        let error = silent.wait().unwrap_err();
        assert!(error.to_string().contains("gave way"), "{error}");
    }
}

fn copiers() -> Vec<Process> {
    let mut all = Process::all();
    all.retain(|it| it.name.starts_with("bsup-shim-"));
    all
}

fn a_cancelled_sync_tears_nothing_and_its_litter_goes(target: &Target) {
    in_source("echo old >a; echo old >b");
    changes(&sync(target));
    in_source(LARGE_FILES);
    let mut child = stall(target, sync(target).grace(Duration::ZERO), || {
        drafts(target, COPY).len() == 2
    });
    // The copier is held, so that the cancel reaches it before the rest of the files do.
    target.signal(&copiers()[0], rustix::process::Signal::STOP);
    child.kill();
    target.relay().resume();
    assert_eq!(
        child.wait().unwrap_err().report().outcome,
        Outcome::Cancelled
    );
    assert_eq!(on_target(target, "cat copy/*"), "old\nold\n");
    assert_eq!(changes(&sync(target)).files, 3);
    assert_synced(target);
}

fn litter_goes_from_a_folder_that_the_source_has_lost(target: &Target) {
    in_source("mkdir sub; echo old >sub/c");
    changes(&sync(target));
    in_source("head -c 6M /dev/urandom >sub/c");
    let has_draft = || !drafts(target, "/opt/shared/copy/sub").is_empty();
    let mut abandoned = stall(target, &sync(target), has_draft);
    in_source("mv sub renamed");
    changes(sync(target).host(&target.host_at(target.server().port())));
    target.relay().resume();
    abandoned.wait().unwrap_err();
    assert_eq!(on_target(target, "ls -A copy/sub"), "c\n");
}

fn a_link_that_is_swapped_in_meanwhile_is_not_followed(target: &Target) {
    in_source("mkdir sub; echo old >sub/c");
    changes(&sync(target));
    on_target(
        target,
        "mkdir outside; echo private >outside/c; echo >outside/extra; echo >copy/sub/extra",
    );
    let outside = tree(target, "/opt/shared/outside");
    in_source(LARGE_FILES);
    let mut child = stall(target, sync(target).delete(true), || {
        drafts(target, COPY).len() == 2
    });
    target.world.as_root(|| {
        fs::rename("/opt/shared/copy/sub", "/opt/shared/moved").unwrap();
        std::os::unix::fs::symlink("../outside", "/opt/shared/copy/sub").unwrap();
    });
    target.relay().resume();
    assert_eq!(child.wait().unwrap_err().report().outcome, Outcome::Failed);
    assert_same_trees(&tree(target, "/opt/shared/outside"), &outside);
}
