//! Random trees and random edits, from fixed seeds.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bsup_host::{Changes, Timeout};
use bsup_tests::{Target, on_pairs};
use fastrand::Rng;

use crate::support::*;

on_pairs!([stub_local_operator] [real_ssh2_operator real_openssh_root]:
    a_sync_agrees_with_a_plain_comparison_after_any_edits,
    a_fetch_agrees_with_a_plain_comparison,
);

const NAMES: [&[u8]; 13] = [
    b"a",
    b"b",
    b"c",
    b"a.b",
    b"a-",
    b".hidden",
    b".bsup-sync-notes",
    b"-rf",
    b"two words",
    b"line\nbreak",
    b"\xff\xfe*",
    "é\u{202e}".as_bytes(),
    &[b'x'; 255],
];

fn make(random: &mut Rng, path: &Path) {
    match random.u8(..10) {
        0..=2 => fs::create_dir(path).unwrap(),
        3 => fs::create_dir_all(path.join("d/".repeat(random.usize(..40)))).unwrap(),
        4 => symlink(["a", "..", "/etc", "nowhere"][random.usize(..4)], path).unwrap(),
        _ => {
            let file = File::create(path).unwrap();
            for _ in 0..random.u8(..3) {
                let len = [1, 100, 4096, 150_000][random.usize(..4)];
                let bytes = vec![random.u8(..3); len];
                file.write_all_at(&bytes, [0, 0, 5000, 300_000][random.usize(..4)])
                    .unwrap();
            }
        }
    }
}

/// Makes some edits as the tree's owner, who has to open read-only folders for that.
fn edit(target: &Target, random: &mut Rng, top: &str, count: usize) {
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    let before = tree(target, top);
    let mut paths: Vec<PathBuf> = before.keys().map(|it| Path::new(top).join(it)).collect();
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_dir());
    paths
        .iter()
        .filter(|it| is_folder(it))
        .for_each(|it| set_mode(it, 0o755).unwrap());
    for _ in 0..count {
        let (path, choice) = (paths[random.usize(..paths.len())].clone(), random.u8(..6));
        // An earlier edit may have removed a folder above it, or put a link there.
        let is_reachable = path.ancestors().skip(1).all(is_folder);
        let Some(status) = path.symlink_metadata().ok().filter(|_| is_reachable) else {
            continue;
        };
        if status.is_dir() && (choice > 0 || path == Path::new(top)) {
            let new = path.join(OsStr::from_bytes(NAMES[random.usize(..NAMES.len())]));
            if new.symlink_metadata().is_err() && new.as_os_str().len() < 2000 {
                make(random, &new);
                paths.push(new);
            }
        } else if status.is_file() && choice >= 3 {
            set_mode(&path, 0o600).unwrap();
            let file = File::options().write(true).open(&path).unwrap();
            if choice > 3 && status.len() > 0 {
                // Other bytes, with the same length and time.
                file.write_all_at(&[random.u8(..)], random.u64(..status.len()))
                    .unwrap();
                file.set_modified(status.modified().unwrap()).unwrap();
            }
            set_mode(&path, [0o644, 0o444, 0o755, 0o600][random.usize(..4)]).unwrap();
        } else {
            fs::remove_file(&path)
                .or_else(|_| fs::remove_dir_all(&path))
                .unwrap();
            if random.bool() {
                make(random, &path);
            }
        }
    }
    for path in tree(target, top).keys().map(|it| Path::new(top).join(it)) {
        if is_folder(&path) && random.u8(..5) == 0 {
            set_mode(&path, [0o555, 0o700, 0o1777][random.usize(..3)]).unwrap();
        }
    }
}

/// The counts of a sync that deletes, from `old` to `new`.
fn expected_counts(old: &Tree, new: &Tree) -> [u64; 4] {
    let count = |test: &dyn Fn(Option<&Node>, &Node) -> bool| {
        new.iter()
            .filter(|(path, node)| test(old.get(*path), node))
            .count() as u64
    };
    let is_sent = |old: Option<&Node>, new: &Node| {
        matches!(new.content, Content::File(_)) && old.is_none_or(|old| old.content != new.content)
    };
    let deleted = old.keys().filter(|path| !new.contains_key(*path)).count() as u64;
    let updated = count(&|old, new| old.is_some_and(|old| old != new));
    [
        count(&|old, _| old.is_none()),
        updated,
        deleted,
        count(&is_sent),
    ]
}

fn counts(changes: Changes) -> [u64; 4] {
    [
        changes.created,
        changes.updated,
        changes.deleted,
        changes.files,
    ]
}

fn a_sync_agrees_with_a_plain_comparison_after_any_edits(target: &Target) {
    for seed in 0..4 {
        let (mut random, source) = (Rng::with_seed(seed), &format!("/tmp/source{seed}"));
        let sync_to = |to: &str| target.as_identity(target.host.sync(source, to, Timeout::NONE));
        let copy = &format!("{COPY}{seed}");
        fs::create_dir(source).unwrap();
        for round in 0..6 {
            println!("seed {seed}, round {round}");
            edit(target, &mut random, source, 30);
            let (old, new) = (tree(target, copy), tree(target, source));
            if new.len() == 1 {
                continue;
            }
            let (mut sync, expected) = (sync_to(copy), expected_counts(&old, &new));
            assert_eq!(counts(changes(sync.delete(true).compare(true))), expected);

            let release = &format!("{copy}-{round}");
            assert_eq!(changes(sync_to(release).base(copy)).files, expected[3]);
            assert_same_trees(&tree(target, release), &new);
            assert_same_trees(&tree(target, copy), &old);

            assert_eq!(counts(changes(sync.compare(false))), expected);
            assert_same_trees(&tree(target, copy), &new);
            assert_eq!(changes(&sync), Changes::default());
        }
    }
}

fn a_fetch_agrees_with_a_plain_comparison(target: &Target) {
    fs::create_dir(SOURCE).unwrap();
    for seed in 0..6 {
        edit(target, &mut Rng::with_seed(seed), SOURCE, 40);
        let mut fetch = target.as_identity(target.host.fetch(
            [SOURCE],
            format!("/tmp/got{seed}"),
            Timeout::NONE,
        ));
        changes(fetch.recursive(true));
        let mut expected = tree(target, SOURCE);
        for node in expected.values_mut() {
            match node.content {
                Content::Folder => node.mode = node.mode & !0o7022 | 0o700,
                Content::File(_) => node.mode &= !0o7022,
                Content::Link(_) => {}
            }
        }
        assert_same_trees(&tree(target, &format!("/tmp/got{seed}/source")), &expected);
        assert_eq!(changes(&fetch), Changes::default());
    }
}
