//! What a command starts with.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bsup_host::{Command, ErrorKind, Outcome};
use bsup_tests::{Route, SHARED, Target, on_pairs};

use crate::support::*;

on_pairs!(every:
    the_environment_is_an_allow_list_or_empty_or_inherited,
    a_command_starts_clean_in_a_session_of_its_own,
    a_command_starts_in_the_default_directory_or_a_chosen_one,
);
on_pairs!(some: a_bare_name_is_looked_up_in_the_commands_own_path);

fn variables(command: &Command) -> BTreeMap<String, String> {
    let text = output(command.clone().arg("-0"));
    let entries = text
        .split_terminator('\0')
        .map(|entry| entry.split_once('=').unwrap());
    entries
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn the_environment_is_an_allow_list_or_empty_or_inherited(target: &Target) {
    let env = || target.command("/usr/bin/env");
    let listed = |name: &str| {
        let names = [
            "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "TERM",
        ];
        names.contains(&name) || name.starts_with("LC_")
    };
    let inherited = variables(env().env_inherit());
    let (allowed, others): (BTreeMap<_, _>, BTreeMap<_, _>) = inherited
        .clone()
        .into_iter()
        .partition(|(name, _)| listed(name));
    assert_eq!(variables(env().env_basic()), allowed);
    // The allow-list guards the caller's secrets, which only a command on this machine could get.
    let default = if target.host.is_local() {
        &allowed
    } else {
        &inherited
    };
    assert_eq!(&variables(&env()), default);
    assert_eq!(allowed["USER"], target.account());
    assert_eq!(
        allowed["HOME"],
        target
            .world
            .account(target.account())
            .home()
            .to_str()
            .unwrap()
    );
    assert!(
        !others
            .keys()
            .any(|name| name.len() == 2 && name.starts_with('_')),
        "{others:?}"
    );

    let (name, value) = others
        .first_key_value()
        .expect("nothing was there to hold back");
    let mut expected = allowed.clone();
    expected.extend([
        (name.clone(), value.clone()),
        ("USER".into(), "a=b\nc".into()),
        ("NEW".into(), "".into()),
    ]);
    expected.remove("HOME");
    let mut changed = env();
    changed
        .env_basic()
        .env_pass(name)
        .env("USER", "a=b\nc")
        .env("NEW", "")
        .env_remove("HOME");
    assert_eq!(variables(&changed), expected);

    assert_eq!(output(env().env_clear()), "");
    let raw = env()
        .env_clear()
        .env("RAW", OsStr::from_bytes(b"\xff"))
        .run()
        .unwrap();
    assert_eq!(raw.stdout, b"RAW=\xff\n");
    let _ = failed(
        env().env("A=B", "c").run(),
        Outcome::NotStarted,
        ErrorKind::InvalidRequest,
    );
}

fn a_command_starts_clean_in_a_session_of_its_own(target: &Target) {
    // Another run's descriptors must not reach it either.
    let mut other = ready(&target.sh("echo ready; cat"));
    assert_eq!(
        output(target.command("ls").arg("/proc/self/fd")),
        "0\n1\n2\n3\n",
        "3 is the listing's own"
    );

    let status = output(target.command("cat").arg("/proc/self/status"));
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .trim()
    };
    assert_eq!(
        [field("SigBlk:"), field("SigIgn:"), field("SigPnd:")],
        ["0000000000000000"; 3]
    );
    assert_eq!([field("NSsid:"), field("NSpgid:")], [field("NSpid:"); 2]);
    assert_eq!(
        output(&target.sh("echo reopened >/dev/stdout")),
        "reopened\n"
    );
    assert!(other.wait().unwrap().ok());
}

fn a_command_starts_in_the_default_directory_or_a_chosen_one(target: &Target) {
    let pwd = || output(&target.command("pwd"));
    let expected = match (target.pair.route, target.account()) {
        (Route::Local | Route::Daemon, _) => "/tmp\n",
        _ if !target.is_networked() => "/tmp\n",
        // The login's home is closed to it.
        (_, "app") if target.pair.real => "/\n",
        _ => "/home/operator\n",
    };
    assert_eq!(pwd(), expected);
    assert_eq!(
        output(target.command("pwd").current_dir("/var/tmp")),
        "/var/tmp\n"
    );
    assert_eq!(pwd(), expected);

    if matches!(target.pair.route, Route::Local | Route::Daemon) {
        std::env::set_current_dir("/opt").unwrap();
        assert_eq!(pwd(), "/opt\n", "a local run follows its caller");
        assert_eq!(
            output(target.command("pwd").current_dir("shared")),
            format!("{SHARED}\n")
        );
    }
}

fn a_bare_name_is_looked_up_in_the_commands_own_path(target: &Target) {
    for (folder, mode) in [("closed", 0o644), ("first", 0o755), ("second", 0o755)] {
        target.world.write(
            format!("/opt/{folder}/tool"),
            format!("#!/bin/sh\necho {folder}"),
            mode,
        );
    }
    let tool = |path: &str| target.command("tool").env("PATH", path).clone();
    assert_eq!(
        output(&tool("/none:/opt/closed:/opt/first:/opt/second")),
        "first\n"
    );
    let _ = failed(
        tool("/opt/closed").run(),
        Outcome::NotStarted,
        ErrorKind::Execute,
    );
    let _ = failed(
        tool("/usr/bin").current_dir("/opt/first").run(),
        Outcome::NotStarted,
        ErrorKind::NotFound,
    );
    assert_eq!(
        output(target.command("./tool").current_dir("/opt/second")),
        "second\n"
    );
    assert_eq!(
        output(target.command("echo").env_clear()),
        "\n",
        "without a PATH, the usual folders serve"
    );
}

#[test]
fn a_removed_directory_is_not_taken_for_an_older_one() {
    bsup_tests::Rig::stub().run(|_| {
        let host = bsup_host::Host::local();
        let mut put = host.put("file", bsup_host::Timeout::NONE);
        assert!(put.input("first").run().unwrap().ok());
        std::fs::create_dir("/tmp/gone").unwrap();
        std::env::set_current_dir("/tmp/gone").unwrap();
        std::fs::remove_dir("/tmp/gone").unwrap();
        assert!(put.input("second").run().is_err());
        assert_eq!(std::fs::read("/tmp/file").unwrap(), b"first");
        host.close();
    });
}
