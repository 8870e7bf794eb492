//! Put and get: a file is the old one or the whole new one, and nothing else is left.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::time::Duration;

use bsup_host::{Command, ErrorKind, FileChange, Identity, OnDisconnect, Outcome, Timeout};
use bsup_tests::{ACCOUNT, Direction, Fault, SHARED, Target, on_pairs};
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::*;

on_pairs!(every: a_file_goes_there_and_back_unchanged);
on_pairs!(some:
    a_put_keeps_the_old_mode_unless_given_another,
    a_put_that_is_cut_short_changes_nothing,
    a_full_disk_changes_nothing,
    only_regular_files_are_copied,
    a_put_with_no_input_changes_nothing,
);
on_pairs!([] [real_local_root real_ssh2_root_password]: a_put_keeps_the_old_owner_unless_given_another);
on_pairs!(two:
    an_unfinished_copy_has_no_name_to_leave_behind,
    a_file_that_is_cut_while_it_is_sent_never_looks_complete,
);
on_pairs!([stub_local_operator] []: a_put_past_the_limit_on_file_size_names_that_cause);
on_pairs!(networked: a_get_that_is_cut_short_changes_nothing);

pub const FILE: &str = "/opt/shared/file";

pub fn put(target: &Target, path: &str) -> Command {
    target.as_identity(target.host.put(path, Timeout::NONE))
}

pub fn get(target: &Target, path: &str) -> Command {
    target.as_identity(target.host.get(path, Timeout::NONE))
}

/// Moves a command to a connection of its own, which it does not outlive.
fn without_reconnecting(target: &Target, mut command: Command) -> Command {
    let host = target.host.clone().reconnect_timeout(Duration::ZERO);
    command.host(&host).on_disconnect(OnDisconnect::Stop);
    command
}

pub fn mode(path: &str) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

/// The file still says `old`, and is alone in its folder.
#[track_caller]
pub fn assert_untouched(target: &Target) {
    assert_eq!(target.shared("file").unwrap(), "old");
    assert_eq!(
        fs::read_dir(SHARED).unwrap().count(),
        1,
        "{:?}",
        Vec::from_iter(fs::read_dir(SHARED).unwrap())
    );
}

#[track_caller]
pub fn assert_file_error(command: &Command, words: &str) {
    let report = failed(command.run(), Outcome::Failed, ErrorKind::File);
    assert_says(&report, words);
    assert_eq!(report.exit_code(), 1);
    assert_eq!(report.file, Some(FileChange::Untouched));
}

fn a_file_goes_there_and_back_unchanged(target: &Target) {
    let path = format!("{SHARED}/a b;$(c)\n'*");
    for bytes in [noise(5 * MIB), Vec::new()] {
        output(put(target, &path).input(bytes.clone()).mode(0o640));
        assert_same(&target.world.read(&path).unwrap(), &bytes);
        assert_eq!(output(get(target, &path).save_as("/tmp/copy")), "");
        assert_same(&fs::read("/tmp/copy").unwrap(), &bytes);
        assert_eq!([mode(&path), mode("/tmp/copy")], [0o640; 2]);
    }
    assert_eq!(fs::read_dir(SHARED).unwrap().count(), 1);
}

fn a_put_keeps_the_old_mode_unless_given_another(target: &Target) {
    output(put(target, FILE).input("old").mode(0o2754));
    let old = fs::File::open(FILE).unwrap();
    output(put(target, FILE).input("new"));
    assert_eq!(
        (mode(FILE), &*target.shared("file").unwrap()),
        (0o2754, "new")
    );
    assert_eq!(
        std::io::read_to_string(old).unwrap(),
        "old",
        "it was rewritten in place"
    );
    output(put(target, FILE).input("new").mode(0o600));
    assert_eq!(mode(FILE), 0o600);
}

fn a_put_keeps_the_old_owner_unless_given_another(target: &Target) {
    let (world, app) = (target.world, target.world.account(ACCOUNT).id());
    world.write(FILE, "old", 0o644);
    world.as_root(|| chown(FILE, Some(app), Some(5))).unwrap();
    assert_file_error(
        put(target, FILE).identity(Identity::Operator).input("new"),
        "owner",
    );
    assert!(
        !put(target, FILE)
            .input("new")
            .owner("no-such-account")
            .run()
            .is_ok_and(|report| report.ok())
    );
    assert_untouched(target);

    let owner_after = |command: &mut Command| {
        output(command.input("new"));
        fs::metadata(FILE)
            .map(|file| (file.uid(), file.gid()))
            .unwrap()
    };
    assert_eq!(owner_after(&mut put(target, FILE)), (app, 5));
    assert_eq!(owner_after(put(target, FILE).owner(":app")), (app, app));
    assert_eq!(
        owner_after(put(target, FILE).owner("operator:0")),
        (1000, 0)
    );
}

fn a_put_that_is_cut_short_changes_nothing(target: &Target) {
    output(put(target, FILE).input("old"));
    target.host.close();
    target.wait_disconnected();
    for by_cancel in [true, false] {
        let mut child = without_reconnecting(target, put(target, FILE)).spawn();
        // More than the buffers hold, so the target is writing by the time that this returns.
        child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(&noise(12 * MIB))
            .unwrap();
        assert_eq!(target.shared("file").unwrap(), "old");
        if by_cancel {
            child.cancel()
        } else {
            target.break_connection()
        }
        let report = child.control().wait().unwrap_err().into_report();
        assert_eq!(report.file, by_cancel.then_some(FileChange::Untouched));
        assert_untouched(target);
        drop(child);
        target.wait_disconnected();
    }
}

fn a_full_disk_changes_nothing(target: &Target) {
    target
        .world
        .mount_tmpfs(SHARED, MountFlags::empty(), "size=64k,mode=777");
    output(put(target, FILE).input("old"));
    assert_file_error(put(target, FILE).input(noise(4 * MIB)), "No space");
    assert_untouched(target);

    fs::remove_file(FILE).unwrap();
    fs::write(FILE, "old").unwrap();
    target.world.write("/opt/large", noise(4 * MIB), 0o644);
    assert_file_error(get(target, "/opt/large").save_as(FILE), "No space");
    assert_untouched(target);
}

fn a_put_past_the_limit_on_file_size_names_that_cause(target: &Target) {
    output(put(target, FILE).input("old"));
    // A local shim has its caller's limits.
    let limit = Rlimit {
        current: Some(256 * KIB as u64),
        maximum: None,
    };
    setrlimit(Resource::Fsize, limit).unwrap();
    assert_file_error(put(target, FILE).input(noise(512 * KIB)), "File too large");
    assert_untouched(target);
}

fn only_regular_files_are_copied(target: &Target) {
    fs::write(FILE, "old").unwrap();
    symlink(FILE, "/tmp/link").unwrap();
    assert_file_error(put(target, "/tmp/").input("new"), "is a folder");
    assert_file_error(put(target, "/tmp/link").input("new"), "symbolic link");
    assert_file_error(put(target, SHARED).input("new"), "folder");
    assert_file_error(
        put(target, "/no/such/folder/file").input("new"),
        "No such file",
    );
    for (remote, words) in [
        ("/no/such/file", "No such file"),
        ("/tmp", "folder"),
        ("/dev/zero", "not a regular file"),
    ] {
        assert_file_error(get(target, remote).save_as(FILE), words);
    }
    assert_untouched(target);
}

fn a_get_that_is_cut_short_changes_nothing(target: &Target) {
    fs::write(FILE, "old").unwrap();
    target.world.write("/opt/large", noise(4 * MIB), 0o644);
    target
        .relay()
        .cause_after(Fault::Cut, Direction::Down, MIB as u64);
    let mut get = get(target, "/opt/large");
    let _ = lost(
        without_reconnecting(target, get.clone())
            .save_as(FILE)
            .run(),
    );
    assert_untouched(target);

    // By default it goes on over a new connection.
    let relay = target.relay();
    relay.cause_after(Fault::Cut, Direction::Down, MIB as u64);
    output(get.save_as(FILE));
    assert_same(&fs::read(FILE).unwrap(), &noise(4 * MIB));
}

fn an_unfinished_copy_has_no_name_to_leave_behind(target: &Target) {
    fs::write(FILE, "old").unwrap();
    let cat = target.host.command("cat", Timeout::NONE);
    let mut child = target.as_identity(cat).save_as(FILE).spawn();
    child.stdin.as_mut().unwrap().write_all(b"new").unwrap();
    assert_untouched(target);
    assert!(child.wait().unwrap().ok());
    assert_eq!(target.shared("file").unwrap(), "new");
}

fn a_file_that_is_cut_while_it_is_sent_never_looks_complete(target: &Target) {
    // More than the windows hold, so its end is read only after we have read some.
    fs::write("/tmp/source", noise(12 * MIB)).unwrap();
    let mut cat = target.command("cat");
    let mut child = cat.input_file("/tmp/source").spawn();
    fs::write("/tmp/source", "").unwrap();
    child.stdout = None;
    let _ = failed(child.wait(), Outcome::Cancelled, ErrorKind::Input);
}

fn a_put_with_no_input_changes_nothing(target: &Target) {
    output(put(target, FILE).input("old"));
    let _ = failed(
        put(target, FILE).run(),
        Outcome::NotStarted,
        ErrorKind::InvalidRequest,
    );
    assert_eq!(output(&get(target, FILE)), "old");
}
