//! Each key has a value of its own here, so that one which reaches the wrong field is seen.
//! The keys that any program can have are tested with their flags.

use std::path::Path;
use std::time::Duration;

use bsup_host::When;
use bsup_host::request::{Action, Fetch, Get, Program, Put, SyncFolder, Word};
use clap::Parser;
use serde_json::json;

use super::{Kind, Place, Planned, yaml};
use crate::flags::release::PatienceFlags;
use crate::request::{Defaults, DraftInput, Keys, RequestFlags};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    patience: Defaults<PatienceFlags>,
}

fn step_with(flags: &str, keys: &str) -> Planned {
    let mut flags = Flags::parse_from(flags.split_whitespace());
    let item = yaml::read(&format!("- {{{keys}}}")).unwrap().remove(0);
    let (_, keys) = Keys::from_yaml(item.keys);
    Planned::of_keys(keys, &mut flags.request, &mut flags.patience).unwrap()
}

fn step(keys: &str) -> Planned {
    step_with("", keys)
}

#[track_caller]
fn assert_does(keys: &str, action: impl Into<Action>) {
    let found = step(keys).draft.request.action;
    assert_eq!(json!(found), json!(action.into()), "{keys}");
}

fn source(keys: &str) -> String {
    match step(keys).draft.source {
        None => "none".into(),
        Some(DraftInput::Bytes(bytes)) => format!("bytes {}", bytes.escape_ascii()),
        Some(DraftInput::Text(text)) => format!("text {text}"),
        Some(DraftInput::TemplateText(text)) => format!("template {text}"),
        Some(DraftInput::File(path)) => format!("file {}", path.display()),
        Some(DraftInput::TemplateFile(path)) => format!("template file {}", path.display()),
    }
}

#[test]
fn the_keys_of_a_program_reach_their_fields() {
    assert_does("argv: [a, b]", Program::new(["a", "b"]));
    assert_does("script: a, argv: [b]", Program::new(["a", "b"]));
    assert_does("shell: a", Program::new(["/bin/sh", "-c", "a"]));
    assert_does("check: false", Program::new(["/bin/sh", "-c", "false"]));
    assert!(step("script: a").draft.is_script && !step("argv: [a]").draft.is_script);
}

#[test]
fn the_keys_of_a_put_reach_their_fields() {
    let mut put = Put::new("b");
    assert_does("put: {from: a, to: b}", put.clone());
    (put.mode, put.owner, put.in_place) = (Some(0o640), Some("c".into()), true);
    assert_does(
        "put: {from: a, to: b, mode: 640, owner: c}, in_place: yes",
        put,
    );
}

#[test]
fn the_keys_of_a_sync_reach_their_fields() {
    let mut sync = SyncFolder::new("a", "b");
    sync.delete = true;
    assert_does("sync: {from: a, to: b, delete: yes}", sync.clone());
    (sync.delete, sync.compare) = (false, true);
    (sync.base, sync.owner) = (Some(Word::new("c")), Some("d".into()));
    sync.exclude = ["e", "f"].map(Word::new).into();
    assert_does(
        "sync: {from: a, to: b, base: c, owner: d, exclude: [e, f], compare: yes}",
        sync,
    );
}

#[test]
fn the_keys_of_a_get_reach_their_fields() {
    for keys in [
        "get: {from: a, to: b}",
        "get: {from: a, to: b, recursive: no}",
    ] {
        assert_does(keys, Get::new("a"));
        assert_eq!(step(keys).draft.save_as.as_deref(), Some(Path::new("b")));
    }
    assert_does("get: {from: [a, b], to: c}", Fetch::new(["a", "b"], "c"));
    let mut fetch = Fetch::new(["a"], "b");
    fetch.recursive = true;
    assert_does("get: {from: a, to: b, recursive: yes}", fetch);
}

#[test]
fn input_comes_from_where_its_key_says() {
    for (keys, expected) in [
        ("shell: a", "none"),
        ("check: a", "bytes "),
        ("shell: a, stdin: YQ==", "text YQ=="),
        ("shell: b, stdin_base64: YQ==", "bytes a"),
        ("put: {from: a, to: b}", "file a"),
        ("put: {from: a, to: b, template: yes}", "template file a"),
        ("put: {content: a, to: b}", "text a"),
        ("put: {content: a, to: b, template: no}", "bytes a"),
        ("put: {content: a, to: b, template: yes}", "template a"),
    ] {
        assert_eq!(source(keys), expected, "{keys}");
    }
}

#[test]
fn a_steps_patience_comes_from_its_keys_or_else_the_flags() {
    let seconds = Duration::from_secs;
    let check = |timeout, soak| Kind::Check {
        timeout: seconds(timeout),
        soak: seconds(soak),
    };
    let reboot = |timeout| Kind::Reboot {
        timeout: seconds(timeout),
    };
    let flags = "--check-timeout 1 --soak 2 --reboot-timeout 3 --timeout 4";
    for (keys, kind) in [
        ("shell: a", Kind::Once),
        ("check: a", check(1, 2)),
        ("check: a, timeout: 5", check(5, 2)),
        (
            "check: a, timeout: 5, check_timeout: 6, soak: 7",
            check(6, 7),
        ),
        ("shell: a, expect_reboot: yes", reboot(3)),
        ("shell: a, expect_reboot: yes, reboot_timeout: 8", reboot(8)),
    ] {
        assert!(step_with(flags, keys).role.kind == kind, "{keys}");
    }
}

#[test]
fn a_steps_place_and_role_come_from_its_keys() {
    let Planned { place, role, .. } = step("shell: a, host: b, when: failed, fresh: no");
    assert!(place == Place::Named("b".into()));
    assert_eq!((role.when, role.fresh), (Some(When::Failed), Some(false)));
    let Planned { place, role, .. } = step("shell: a, local: yes, when: always, wait_for_host: 9");
    assert!(place == Place::Local);
    assert_eq!((role.when, role.fresh), (Some(When::Always), None));
    assert_eq!(role.host_timeout, Some(Duration::from_secs(9)));
}
