//! A get of folders, several paths and wildcards.

use std::fs;

use bsup_host::{Command, Timeout};
use bsup_tests::{Target, on_pairs};

use crate::shell::sh;
use crate::support::*;

on_pairs!(some: matches_keep_their_folders_apart);
on_pairs!(two: what_cannot_be_fetched_is_reported_and_the_rest_arrives);

fn fetch(target: &Target, paths: &[&str]) -> Command {
    let _ = fs::remove_dir_all("/tmp/got");
    let mut fetch = target.as_identity(target.host.fetch(paths, "/tmp/got", Timeout::NONE));
    fetch.current_dir("/opt/shared");
    fetch
}

fn got() -> String {
    sh("cd /tmp/got; find . -mindepth 1 -printf '%P\\n' | sort | xargs").stdout
}

fn matches_keep_their_folders_apart(target: &Target) {
    on_target(
        target,
        "mkdir -p log/app log/web log/none; cd log; echo A >app/e.log; echo W >web/e.log",
    );
    on_target(
        target,
        "cd log; touch web/.hidden.log web/other; ln -s web linked",
    );
    for paths in [
        &["log/*/*.log"][..],
        &["/opt/shared/log/app/e.log", "log/web/e.log"],
    ] {
        changes(&fetch(target, paths));
        assert_eq!(got(), "app app/e.log web web/e.log\n");
        assert_eq!(fs::read("/tmp/got/web/e.log").unwrap(), b"W\n");
    }
    changes(fetch(target, &["log/[al]*/"]).recursive(true));
    assert_eq!(got(), "app app/e.log\n");
    changes(fetch(target, &["log/linked/"]).recursive(true));
    assert_eq!(
        got(),
        "linked linked/.hidden.log linked/e.log linked/other\n"
    );
}

fn what_cannot_be_fetched_is_reported_and_the_rest_arrives(target: &Target) {
    on_target(target, "mkdir -p etc/sub; echo >etc/file; mkfifo etc/fifo");
    fails(
        fetch(target, &["etc"]).recursive(true),
        "\"etc/fifo\" is a device",
    );
    assert_eq!(got(), "etc etc/file etc/sub\n");
    fails(
        &fetch(target, &["etc/sub", "etc/file"]),
        "\"sub\" is a folder; fetch it recursively",
    );
    fails(
        &fetch(target, &["etc/*.none", "etc/file"]),
        "\"*.none\": No such file",
    );
    assert_eq!(got(), "file\n");
    fails(
        &fetch(target, &["/nowhere/*"]),
        "\"/nowhere/*\": No such file",
    );
    fails(
        &fetch(target, &["/proc/versio?"]),
        "does not tell its length",
    );
}
