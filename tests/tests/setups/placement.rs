//! Where the shim is cached, and what can be wrong with that place.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, SystemTime};

use bsup_host::{ErrorKind, INSTALLED_SHIM};
use bsup_tests::{Direction, Fault, Target, on_pairs, stdout_of};
use rustix::mount::MountFlags;

use crate::{connect_afresh, refusal};

on_pairs!([stub_local_root stub_openssh_operator stub_via_account] [
    real_local_account real_ssh2_operator real_ssh2_account_password real_openssh_root
]:
    the_shim_is_cached_privately_by_the_identity_that_runs_it,
    an_unusable_home_gives_way_to_another_folder,
    a_refusal_lists_every_folder_that_was_tried,
    a_damaged_shim_is_replaced,
    a_planted_link_or_an_open_folder_is_not_used,
    many_connections_place_the_shim_at_once,
    shims_unused_for_thirty_days_are_cleared_away,
);
on_pairs!([] [real_local_account real_ssh2_account real_ssh2_root]:
    a_folder_that_another_account_made_first_is_not_used,
    uninstalling_removes_all_that_was_placed,
);
on_pairs!([stub_openssh_operator] [real_ssh2_operator real_ssh2_account_password]:
    an_upload_that_was_cut_short_is_repaired,
    a_cached_shim_is_not_sent_again,
);
on_pairs!([stub_local_operator] [real_local_operator]: a_local_run_needs_no_file);

const FALLBACKS: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];

fn home(target: &Target) -> PathBuf {
    target.world.account(target.account()).home()
}

fn id(target: &Target) -> u32 {
    target.world.account(target.account()).id()
}

fn fallback(target: &Target, parent: &str) -> PathBuf {
    format!("{parent}/bsup-{}", id(target)).into()
}

/// Every file that bsup has left in the world.
fn placed(target: &Target) -> Vec<PathBuf> {
    let mut find = Command::new("find");
    find.args(FALLBACKS)
        .args(["/home", "/root", "/opt", "/usr/local"]);
    // `-xdev` keeps out of the workspace, which may be under /tmp.
    find.args(["-xdev", "-type", "f", "-name", "bsup-*"]);
    target
        .world
        .as_root(|| stdout_of(&mut find))
        .lines()
        .map(Into::into)
        .collect()
}

#[track_caller]
fn cached(target: &Target) -> PathBuf {
    let [shim] = placed(target)
        .try_into()
        .expect("exactly one file should be placed");
    shim
}

fn restrict(target: &Target, folder: &Path, flags: MountFlags) {
    target.world.bind(folder, folder);
    target
        .world
        .as_root(|| rustix::mount::mount_remount(folder, MountFlags::BIND | flags, ""))
        .unwrap();
}

fn the_shim_is_cached_privately_by_the_identity_that_runs_it(target: &Target) {
    connect_afresh(target);
    let shim = cached(target);
    assert_eq!(shim.parent().unwrap(), home(target).join(".cache/bsup"));
    for path in shim.ancestors().take(2) {
        let status = target.world.as_root(|| fs::metadata(path)).unwrap();
        assert_eq!(status.mode() & 0o777, 0o700, "{path:?}");
        assert!(!target.pair.real || status.uid() == id(target), "{path:?}");
    }
}

fn an_unusable_home_gives_way_to_another_folder(target: &Target) {
    let home = home(target);
    let falls_back_to = |parent| {
        connect_afresh(target);
        let shim = cached(target);
        assert_eq!(shim.parent().unwrap(), fallback(target, parent));
        target.world.as_root(|| fs::remove_file(shim)).unwrap();
    };
    restrict(target, &home, MountFlags::RDONLY);
    falls_back_to("/var/tmp");
    restrict(target, &home, MountFlags::NOEXEC);
    falls_back_to("/var/tmp");

    // A disk that fills during the upload.
    target
        .world
        .mount_tmpfs("/var/tmp", MountFlags::empty(), "mode=1777,size=8k");
    falls_back_to("/tmp");
    restrict(target, Path::new("/tmp"), MountFlags::NOEXEC);
    falls_back_to("/dev/shm");

    if target.account() != "operator" {
        let passwd = fs::read_to_string("/etc/passwd").unwrap();
        let homeless = passwd.replace(&format!(":{}:", home.display()), ":/nonexistent:");
        target.world.write("/etc/passwd", homeless, 0o644);
        falls_back_to("/dev/shm");
    }
}

fn a_refusal_lists_every_folder_that_was_tried(target: &Target) {
    let home = home(target);
    let folders = FALLBACKS.map(Path::new).into_iter().chain([&*home]);
    folders
        .clone()
        .for_each(|folder| restrict(target, folder, MountFlags::NOEXEC));
    let message = refusal(target, &target.host, ErrorKind::Placement);
    for folder in folders {
        assert!(
            message.contains(&format!("\"{}/", folder.display())),
            "{message}"
        );
    }
    assert!(message.contains("noexec"), "{message}");
    assert_eq!(placed(target), [] as [PathBuf; 0]);
}

fn a_damaged_shim_is_replaced(target: &Target) {
    connect_afresh(target);
    let shim = cached(target);
    let sound = target.world.read(&shim).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    let impostor = b"#!/bin/sh\ntouch /opt/shared/ran";
    for (bytes, mode) in [
        (&[][..], 0o700),
        (&sound[..4096], 0o700),
        (&flipped, 0o700),
        (impostor, 0o700),
        (&sound, 0o600),
    ] {
        target.world.write(&shim, bytes, mode);
        connect_afresh(target);
        assert!(target.world.read(cached(target)).unwrap() == sound);
    }
    assert_eq!(target.shared("ran"), None);
}

fn an_upload_that_was_cut_short_is_repaired(target: &Target) {
    target
        .relay()
        .cause_after(Fault::Cut, Direction::Up, 20_000);
    let error = target.command("true").run().unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (ErrorKind::Connect, false),
        "{error}"
    );
    connect_afresh(target);
    bsup_tests::wait_until("the part to be removed", || placed(target).len() == 1);
}

fn a_cached_shim_is_not_sent_again(target: &Target) {
    connect_afresh(target);
    let first = target.relay().carried(Direction::Up);
    connect_afresh(target);
    let second = target.relay().carried(Direction::Up) - first;
    let size = target.world.read(cached(target)).unwrap().len() as u64;
    assert!(
        first > size && second < size / 2,
        "{first} and then {second} bytes"
    );
}

fn a_planted_link_or_an_open_folder_is_not_used(target: &Target) {
    restrict(target, &home(target), MountFlags::RDONLY);
    let (open, lure) = (fallback(target, "/tmp"), Path::new("/opt/lure"));
    target.world.as_root(|| {
        for (folder, mode) in [(&*open, 0o777), (lure, 0o700)] {
            fs::create_dir(folder).unwrap();
            fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
            chown(folder, target.pair.real.then(|| id(target)), None).unwrap();
        }
        symlink(lure, fallback(target, "/var/tmp")).unwrap();
    });
    target.connect();
    assert_eq!(
        cached(target).parent().unwrap(),
        fallback(target, "/dev/shm")
    );
}

fn a_folder_that_another_account_made_first_is_not_used(target: &Target) {
    restrict(target, &home(target), MountFlags::RDONLY);
    for (parent, mode) in [("/var/tmp", 0o700), ("/tmp", 0o777)] {
        // The test itself is another account: the operator.
        fs::create_dir(fallback(target, parent)).unwrap();
        fs::set_permissions(fallback(target, parent), Permissions::from_mode(mode)).unwrap();
    }
    target.connect();
    assert_eq!(
        cached(target).parent().unwrap(),
        fallback(target, "/dev/shm")
    );
}

fn at_once(target: &Target) {
    thread::scope(|scope| {
        for number in 0..8 {
            scope
                .spawn(move || target.assert_works(&target.host.clone().named(number.to_string())));
        }
    });
}

fn many_connections_place_the_shim_at_once(target: &Target) {
    at_once(target);
    cached(target);
}

fn a_local_run_needs_no_file(target: &Target) {
    (0..10).for_each(|_| at_once(target));
    assert_eq!(placed(target), [] as [PathBuf; 0]);
}

fn shims_unused_for_thirty_days_are_cleared_away(target: &Target) {
    connect_afresh(target);
    let shim = cached(target);
    let [old, recent, foreign] =
        ["bsup-shim-old", "bsup-shim-recent", "notes"].map(|name| shim.with_file_name(name));
    let age = |path: &Path| {
        target.world.as_root(|| {
            Some(
                fs::metadata(path)
                    .ok()?
                    .modified()
                    .unwrap()
                    .elapsed()
                    .unwrap_or_default(),
            )
        })
    };
    let day = Duration::from_secs(24 * 60 * 60);
    for (path, days) in [(&shim, 40), (&old, 31), (&recent, 29), (&foreign, 400)] {
        let open = || File::options().create(true).append(true).open(path);
        target
            .world
            .as_root(|| open()?.set_modified(SystemTime::now() - day * days))
            .unwrap();
    }
    connect_afresh(target);
    assert_eq!(
        [&old, &recent, &foreign].map(|path| age(path).is_some()),
        [false, true, true]
    );
    assert!(age(&shim).unwrap() < day, "using a shim must renew it");
}

fn uninstalling_removes_all_that_was_placed(target: &Target) {
    target.connect();
    assert!(target.host.install().run().unwrap().ok());
    let installed = fs::metadata(INSTALLED_SHIM).unwrap();
    assert_eq!((installed.uid(), installed.mode() & 0o7777), (0, 0o755));
    assert!(placed(target).len() >= 2);
    assert!(
        target
            .host
            .uninstall()
            .identity(bsup_host::Identity::Root)
            .run()
            .unwrap()
            .ok()
    );
    assert_eq!(placed(target), [] as [PathBuf; 0]);
}
