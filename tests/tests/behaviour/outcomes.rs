//! How a command ended, or why it never began.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bsup_host::{Error, ErrorKind, Outcome};
use bsup_tests::{SHARED, Target, on_pairs};

use crate::support::*;

on_pairs!(every:
    a_request_in_json_reaches_the_identity_and_its_reply_comes_back,
    codes_signals_and_a_lost_connection_are_told_apart,
    arguments_arrive_as_given,
    a_failure_to_start_names_the_step_and_the_cause,
);
on_pairs!(some: a_command_line_can_be_as_long_as_linux_allows, the_report_has_the_resources_used);

fn a_request_in_json_reaches_the_identity_and_its_reply_comes_back(target: &Target) {
    let text = r#"printf '{"user":"%s","request":%s}' "$(id -un)" "$(cat)"; echo note >&2; exit 7"#;
    let mut command = target.command(target.world.script("recover", text));
    let report = command.input(r#"{"id":1}"#).run().unwrap();
    let reply: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap();
    assert_eq!(
        reply,
        serde_json::json!({"user": target.account(), "request": {"id": 1}})
    );
    assert_eq!(
        (report.code, &report.stderr[..], report.ok()),
        (Some(7), &b"note\n"[..], false)
    );
    assert_eq!(report.host, target.host.name());
}

fn codes_signals_and_a_lost_connection_are_told_apart(target: &Target) {
    let target = &target.tethered();
    for (text, expected) in [
        ("exit 0", (Outcome::Exited, Some(0), None)),
        ("exit 124", (Outcome::Exited, Some(124), None)),
        ("exit 127", (Outcome::Exited, Some(127), None)),
        ("exit 137", (Outcome::Exited, Some(137), None)),
        ("exit 255", (Outcome::Exited, Some(255), None)),
        ("kill -KILL $$", (Outcome::Signaled, None, Some(9))),
        ("kill -TERM $$", (Outcome::Signaled, None, Some(15))),
    ] {
        let report = target.sh(text).run().unwrap();
        assert_eq!(
            (report.outcome, report.code, report.signal),
            expected,
            "{text}"
        );
    }
    let mut child = ready(&target.sh("echo ready; exec sleep 1001"));
    target.break_connection();
    let report = lost(child.wait());
    assert_eq!(
        (report.code, report.signal, report.survivors),
        (None, None, None)
    );
    assert!(report.may_have_run());
    wait_tree_gone();
}

fn arguments_arrive_as_given(target: &Target) {
    let arguments: [&[u8]; 12] = [
        b"a b",
        b"$HOME",
        b"x;id",
        b"%h",
        b"",
        b"\xff\xfe",
        b"'\"\\",
        b"one\ntwo",
        b"--",
        b"*",
        b"!!",
        b"",
    ];
    let mut command = target.command("/usr/local/bin/subject");
    let report = command
        .arg("arguments")
        .args(arguments.map(OsStr::from_bytes))
        .run()
        .unwrap();
    assert_eq!(
        report.stdout,
        arguments
            .map(|argument| [argument, b"\0"].concat())
            .concat()
    );
}

fn a_failure_to_start_names_the_step_and_the_cause(target: &Target) {
    let file = |name: &str, text: &str, mode| {
        let path = format!("{SHARED}/{name}");
        target.world.write(&path, text, mode);
        target.command(path)
    };
    let mut elsewhere = target.command("true");
    elsewhere.current_dir("/no/such/folder");
    let mut with_nul = target.command("true");
    with_nul.arg("a\0b");
    for (command, kind, code, words) in [
        (
            target.command("no-such-program"),
            ErrorKind::NotFound,
            127,
            ["no-such-program", "No such file"],
        ),
        (
            file("orphan", "#!/no/such/shell\n", 0o755),
            ErrorKind::NotFound,
            127,
            ["orphan", "interpreter"],
        ),
        (
            file("plain", "#!/bin/sh\n", 0o644),
            ErrorKind::Execute,
            126,
            ["plain", "Permission denied"],
        ),
        (
            file("bare", "touch ran\n", 0o755),
            ErrorKind::Execute,
            126,
            ["bare", "#!"],
        ),
        (
            elsewhere,
            ErrorKind::Start,
            126,
            ["directory \"/no/such/folder\"", "No such file"],
        ),
        (with_nul, ErrorKind::InvalidRequest, 126, ["NUL", "input"]),
    ] {
        let report = failed(command.run(), Outcome::NotStarted, kind);
        assert_eq!((report.exit_code(), report.may_have_run()), (code, false));
        words
            .into_iter()
            .chain([target.host.name()])
            .for_each(|word| assert_says(&report, word));
    }
    target.connect();
}

fn a_command_line_can_be_as_long_as_linux_allows(target: &Target) {
    let longest = "x".repeat(128 * KIB - 1);
    let count = |arguments: &[&str]| target.sh("echo $#").arg("sh").args(arguments).run();
    assert_eq!(count(&[&*longest; 15]).unwrap().stdout, b"15\n");
    assert_eq!(count(&vec!["x"; 100_000]).unwrap().stdout, b"100000\n");

    let past_linux = count(&[&format!("{longest}x")]);
    assert_says(
        &failed(past_linux, Outcome::NotStarted, ErrorKind::Execute),
        "too long",
    );
    let past_ours = count(&[&*longest; 65]);
    assert!(matches!(&past_ours, Err(Error::NotStarted(_))));
    assert_says(
        &failed(past_ours, Outcome::NotStarted, ErrorKind::InvalidRequest),
        "8 MiB",
    );
}

fn the_report_has_the_resources_used(target: &Target) {
    let report = target
        .sh("dd if=/dev/zero of=/dev/null bs=40M count=1; sleep 0.2")
        .run()
        .unwrap();
    assert!(
        report.wall.unwrap() >= Duration::from_millis(200),
        "{report:?}"
    );
    assert!(
        (Duration::from_millis(1)..report.wall.unwrap()).contains(&report.cpu.unwrap()),
        "{report:?}"
    );
    assert!(report.max_rss_kib.unwrap() >= 40 << 10, "{report:?}");
    let next = target.command("true").run().unwrap();
    assert!(
        next.max_rss_kib.unwrap() < 20 << 10,
        "a run was charged for the one before it: {next:?}"
    );
}
