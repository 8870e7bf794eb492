//! What a put or a saved get does to the file that was there, and what it says of that.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, chown, symlink};
use std::path::Path;

use bsup_host::{ErrorKind, FileChange, Identity, Outcome, Remedy};
use bsup_tests::{ACCOUNT, SHARED, Target, on_pairs};
use rustix::fs::{CWD, FileType, Mode, XattrFlags, getxattr, mknodat, setxattr};
use rustix::io::Errno;

use crate::files::{FILE, assert_file_error, assert_untouched, get, mode, put};
use crate::support::*;

on_pairs!(two:
    a_get_takes_a_growing_file_and_refuses_a_cut_or_rewritten_one,
    a_saved_file_says_what_it_replaced_and_keeps_its_mode,
    a_saved_file_replaces_only_a_regular_file_with_one_name,
    a_file_that_cannot_be_renamed_over_is_overwritten_when_asked,
);
on_pairs!(some: a_tilde_is_the_home_of_the_identity);
on_pairs!([] [real_local_operator real_ssh2_root_password]:
    a_replaced_file_has_exactly_the_old_attributes,
);
on_pairs!([] [real_ssh2_operator]:
    a_colleagues_file_and_a_closed_folder_need_overwriting,
    a_put_that_is_killed_at_its_rename_says_which_side_it_was_on,
);
on_pairs!([] [real_ssh2_root real_ssh2_account]: a_tilde_is_not_fooled_by_a_kept_home);

const ACL: &str = "system.posix_acl_access";

/// An ACL in the kernel's format, which lets the group and one other account read.
fn acl_for(uid: u32) -> Vec<u8> {
    let entries = [
        (1, 6, !0),
        (2, 4, uid),
        (4, 4, !0),
        (16, 4, !0),
        (32, 0, !0),
    ];
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend([tag, 0, permissions, 0]);
        acl.extend(u32::to_le_bytes(id));
    }
    acl
}

fn attribute(path: &str, name: &str) -> Result<Vec<u8>, Errno> {
    let mut value = [0; 256];
    getxattr(path, name, &mut value[..]).map(|len| value[..len].to_vec())
}

#[track_caller]
fn assert_advises_overwriting(target: &Target, path: &str, cause: &str) {
    let mut command = put(target, path);
    assert_file_error(command.input("new"), cause);
    let error = command.run().unwrap_err().into_report().error.unwrap();
    assert!(error.remedies().any(|it| it == Remedy::InPlace), "{error}");
    assert_ne!(target.world.read(path).unwrap(), b"new");

    let before = fs::metadata(path).unwrap();
    let report = command.in_place(true).run().unwrap();
    assert_eq!(report.file, Some(FileChange::Replaced));
    assert_eq!(target.world.read(path).unwrap(), b"new");
    let after = fs::metadata(path).unwrap();
    let identity = |of: fs::Metadata| (of.ino(), of.uid(), of.mode());
    assert_eq!(identity(before), identity(after));
}

fn a_get_takes_a_growing_file_and_refuses_a_cut_or_rewritten_one(target: &Target) {
    // More than the windows hold, so the target is part-way through when the change is made.
    let (log, content) = ("/tmp/log", noise(24 * MIB));
    let get_during = |change: &dyn Fn(&File)| {
        target.world.write(log, &content, 0o666);
        let mut child = get(target, log).spawn();
        let (mut stdout, mut got) = (child.stdout.take().unwrap(), vec![0]);
        stdout.read_exact(&mut got).unwrap();
        change(&File::options().write(true).open(log).unwrap());
        let read = stdout.read_to_end(&mut got);
        (read.map(|_| got), child.wait())
    };
    let (got, result) = get_during(&|file| file.write_all_at(b"more", 24 << 20).unwrap());
    assert!(result.unwrap().ok());
    assert_same(&got.unwrap(), &content);

    let changes: [&dyn Fn(&File); 3] = [
        &|file| file.set_len(0).unwrap(),
        &|file| file.set_len(20 << 20).unwrap(),
        &|file| file.write_all_at(b"other", 0).unwrap(),
    ];
    for change in changes {
        let (got, result) = get_during(change);
        assert!(got.is_err());
        let report = failed(result, Outcome::Failed, ErrorKind::File);
        assert_says(&report, "cut or rewritten");
    }
    assert!(output(&get(target, "/proc/version")).starts_with("Linux"));
}

fn a_saved_file_says_what_it_replaced_and_keeps_its_mode(target: &Target) {
    target.world.write("/opt/log", "text", 0o644);
    let save = || get(target, "/opt/log").save_as(FILE).run().unwrap().file;
    assert_eq!((save(), mode(FILE)), (Some(FileChange::Created), 0o644));
    rustix::fs::chmod(FILE, Mode::from(0o660)).unwrap();
    assert_eq!((save(), mode(FILE)), (Some(FileChange::Replaced), 0o660));

    let put = || put(target, "/opt/shared/put").input("").run().unwrap().file;
    assert_eq!(put(), Some(FileChange::Created));
}

fn a_saved_file_replaces_only_a_regular_file_with_one_name(target: &Target) {
    let world = target.world;
    fs::create_dir("/tmp/nodes").unwrap();
    fs::write("/tmp/nodes/linked", "old").unwrap();
    fs::hard_link("/tmp/nodes/linked", "/tmp/nodes/other").unwrap();
    symlink("linked", "/tmp/nodes/link").unwrap();
    let make = |path, kind| mknodat(CWD, path, kind, Mode::from(0o666), 0).unwrap();
    make("/tmp/nodes/fifo", FileType::Fifo);
    let mut refusals = vec![
        ("linked", "hard links"),
        ("link", "symbolic link"),
        ("fifo", "not a regular file"),
        (".", "is a folder"),
    ];
    if world.is_real() {
        world.as_root(|| make("/tmp/nodes/device", FileType::CharacterDevice));
        world.write("/tmp/nodes/roots", "old", 0o644);
        refusals.extend([("device", "not a regular file"), ("roots", "owner")]);
    }
    for (name, words) in refusals {
        let path = Path::new("/tmp/nodes").join(name);
        let inode = || path.symlink_metadata().unwrap().ino();
        let before = inode();
        let result = target.sh("touch ran").save_as(&path).run();
        assert_says(&result.unwrap_err().into_report(), words);
        assert_eq!((inode(), target.shared("ran")), (before, None));
    }
    let fifo = fs::metadata("/tmp/nodes/fifo").unwrap();
    assert!(fifo.file_type().is_fifo());
}

fn a_file_that_cannot_be_renamed_over_is_overwritten_when_asked(target: &Target) {
    output(put(target, FILE).input("old and longer").mode(0o644));
    let (world, other) = (target.world, "/opt/shared/other");
    world.as_root(|| fs::hard_link(FILE, other)).unwrap();
    assert_advises_overwriting(target, FILE, "hard links");
    assert_eq!(target.shared("other").unwrap(), "new");
    fs::remove_file(other).unwrap();

    output(put(target, FILE).input("old"));
    let mut child = put(target, FILE).in_place(true).spawn();
    let stdin = child.stdin.as_mut().unwrap();
    stdin.write_all(&noise(12 * MIB)).unwrap();
    child.cancel();
    let report = cancelled(child.control().wait());
    assert_eq!(report.file, Some(FileChange::Untouched));
    assert_untouched(target);

    output(put(target, other).input("old").in_place(true).mode(0o644));
    world.bind(other, FILE);
    assert_advises_overwriting(target, FILE, "mount point");
    assert_eq!(fs::read_dir(SHARED).unwrap().count(), 2);
}

fn a_colleagues_file_and_a_closed_folder_need_overwriting(target: &Target) {
    let (world, app) = (target.world, target.world.account(ACCOUNT).id());
    world.write(FILE, "old", 0o664);
    world
        .as_root(|| chown(FILE, Some(app), Some(1000)))
        .unwrap();
    assert_advises_overwriting(target, FILE, "same owner");

    world.write("/opt/closed/file", "old", 0o666);
    assert_advises_overwriting(target, "/opt/closed/file", "its folder");
    // Overwriting would not help a file that is not there.
    let result = put(target, "/opt/closed/new").input("").run();
    let error = result.unwrap_err().into_report().error.unwrap();
    assert_eq!(Vec::from_iter(error.remedies()), [Remedy::RunAsRoot]);
}

fn a_replaced_file_has_exactly_the_old_attributes(target: &Target) {
    // The workspace's disk has extended attributes, which tmpfs lacks before Linux 6.6.
    let make = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (world, folder) = (target.world, target.world.as_root(make));
    world.as_root(|| chown(&folder, Some(1000), None)).unwrap();
    let path = &format!("{}/file", folder.path().display());
    let set = |path: &Path, name, value: &[u8]| {
        setxattr(path, name, value, XattrFlags::empty()).unwrap();
    };
    fs::write(path, "old").unwrap();
    rustix::fs::chmod(path, Mode::from(0o640)).unwrap();
    set(path.as_ref(), "user.origin", b"build 7");
    set(folder.path(), "system.posix_acl_default", &acl_for(4001));
    let mut save = target.sh("echo new");
    for command in [put(target, path).input("new"), save.save_as(path)] {
        output(command);
        assert_eq!(attribute(path, ACL), Err(Errno::NODATA));
        set(path.as_ref(), ACL, &acl_for(4002));
        output(command);
        assert_eq!(attribute(path, ACL), Ok(acl_for(4002)));
        assert_eq!(attribute(path, "user.origin").unwrap(), b"build 7");
        assert_eq!(mode(path), 0o640);
        rustix::fs::removexattr(path, ACL).unwrap();
    }
    world.as_root(|| folder.close()).unwrap();
}

fn a_put_that_is_killed_at_its_rename_says_which_side_it_was_on(target: &Target) {
    // The shim is placed first, since that renames too.
    target.connect();
    // strace kills the put as it enters the rename, and as it enters the sync that follows.
    for (fault, change, content) in [
        ("renameat,renameat2", FileChange::Untouched, "old"),
        ("fsync:when=2", FileChange::Replaced, "new"),
    ] {
        fs::write(FILE, "old").unwrap();
        let tracer = format!(
            "sudo HOME=/home/operator strace -u operator -f -o /dev/null --inject={fault}:signal=KILL"
        );
        let host = bsup_host::Host::via(tracer.split(' '));
        let mut put = put(target, FILE);
        let report = put.host(&host).input("new").run().unwrap();
        host.close();
        assert_eq!((report.signal, report.file), (Some(9), Some(change)));
        assert_eq!(target.shared("file").unwrap(), content);
        assert_eq!(fs::read_dir(SHARED).unwrap().count(), 1);
    }
}

fn a_tilde_is_the_home_of_the_identity(target: &Target) {
    let home = target.world.account(target.account()).home();
    output(put(target, "~/f").input("text"));
    assert_eq!(target.world.read(home.join("f")).unwrap(), b"text");
    assert_eq!(output(&get(target, "~/f")), "text");
    assert_eq!(output(get(target, "f").current_dir("~")), "text");
    let shown = output(target.sh("pwd; echo $0").arg("~/f").current_dir("~/"));
    assert_eq!(shown, format!("{}\n~/f\n", home.display()));
}

fn a_tilde_is_not_fooled_by_a_kept_home(target: &Target) {
    target.sudoers("Defaults env_keep += HOME");
    assert_eq!(output(&target.sh("echo $HOME")), "/home/operator\n");
    a_tilde_is_the_home_of_the_identity(target);

    target.world.write("/root/jail/marker", "", 0o644);
    let mut jailed = target.command("/marker");
    let result = jailed.identity(Identity::Root).chroot("~/jail").run();
    // The marker was found, and is no program.
    let _ = failed(result, Outcome::NotStarted, ErrorKind::Execute);
}
