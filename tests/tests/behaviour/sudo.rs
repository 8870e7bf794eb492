//! Passwords, refusals, and a sudo that misbehaves.

use bsup_host::{Capture, ErrorKind, Host, Identity, Outcome};
use bsup_tests::{PASSWORD, Sudo, Target, on_pairs};

use crate::support::*;

on_pairs!(password:
    a_password_that_sudo_does_not_ask_for_reaches_nobody,
    a_wrong_password_is_refused_after_one_attempt,
    a_missing_password_is_refused_without_waiting,
);
on_pairs!(sudo:
    a_denial_is_a_refusal_even_with_no_output_allowed,
    a_sudo_that_floods_stderr_and_hangs_is_abandoned,
    a_sudo_that_says_nothing_is_abandoned,
    an_account_that_does_not_exist_is_refused,
);
on_pairs!([stub_daemon_root] [real_daemon_root]: a_daemon_is_root_without_sudo_and_has_no_operator);
on_pairs!([stub_daemon_account] [real_daemon_account]: a_daemon_never_gives_a_password);
on_pairs!([stub_local_root] [real_local_root]: only_root_can_be_a_daemon);

#[track_caller]
fn assert_refused(target: &Target, host: &Host, kind: ErrorKind) -> bsup_host::Report {
    let mut command = target.sh("touch ran");
    let result = command
        .host(host)
        .stdout(Capture::limit(0))
        .stderr(Capture::limit(0))
        .run();
    let report = failed(result, Outcome::Refused, kind);
    assert!(!report.may_have_run() && report.stdout.is_empty() && report.stderr.is_empty());
    assert_eq!(target.shared("ran"), None);
    report
}

fn a_password_that_sudo_does_not_ask_for_reaches_nobody(target: &Target) {
    target.world.sudo(Sudo::NoPassword);
    let report = target
        .sh("cat; env; cat /proc/*/cmdline 2>/dev/null; true")
        .env_inherit()
        .input("only this\n")
        .run()
        .unwrap();
    let seen = String::from_utf8_lossy(&report.stdout);
    assert!(
        seen.starts_with("only this\n") && !seen.contains(PASSWORD),
        "{seen}"
    );
}

fn a_wrong_password_is_refused_after_one_attempt(target: &Target) {
    if target.pair.real {
        // Has PAM log each password that is tried.
        let logger = target.world.script(
            "log-attempt",
            "[ -z \"$(tr -d '\\0')\" ] || echo 1 incorrect >>/var/log/sudo",
        );
        let rules = String::from_utf8(target.world.read("/etc/pam.d/other").unwrap()).unwrap();
        let rule = format!(
            "auth requisite pam_exec.so seteuid expose_authtok {}\n",
            logger.display()
        );
        target.world.write("/etc/pam.d/sudo", rule + &rules, 0o644);
    }
    let host = target.host.clone().sudo_password("not it");
    for _ in 0..2 {
        let report = assert_refused(target, &host, ErrorKind::WrongPassword);
        assert!(!format!("{report:?}").contains("not it"));
    }
    target.wait_disconnected();
    let log = String::from_utf8(target.world.read("/var/log/sudo").unwrap()).unwrap();
    assert!(
        log.lines().count() == 1 && log.contains("1 incorrect"),
        "{log}"
    );
}

fn a_missing_password_is_refused_without_waiting(target: &Target) {
    let mut pair = target.pair.clone();
    pair.password = false;
    let target = Target::new(target.world, pair);
    target.world.sudo(Sudo::Password);
    let host = target.host.clone().elevate_timeout(FOR_EVER);
    assert_says(
        &assert_refused(&target, &host, ErrorKind::SudoRefused),
        "password",
    );
}

fn a_denial_is_a_refusal_even_with_no_output_allowed(target: &Target) {
    target.world.sudo(Sudo::Denied);
    let report = assert_refused(target, &target.host, ErrorKind::SudoRefused);
    if target.pair.password && !target.pair.sudo_rs {
        assert_says(&report, "not allowed to execute");
    }
    target.sudoers("");
    target.connect();
}

/// A local sudo must be killed. Beyond a network, all that it can be given is the end of its input.
fn hang(target: &Target) -> &'static str {
    if target.is_networked() {
        "exec cat >/dev/null"
    } else {
        "trap '' TERM; exec sleep 1001"
    }
}

fn a_sudo_that_floods_stderr_and_hangs_is_abandoned(target: &Target) {
    target.world.script(
        "sudo",
        &format!("head -c 3000000 /dev/zero >&2; {}", hang(target)),
    );
    let host = target.host.clone().elevate_timeout(FOR_EVER);
    let report = assert_refused(target, &host, ErrorKind::SudoRefused);
    assert!(report.error.unwrap().message.len() < 64 * KIB);
    wait_tree_gone();
}

fn a_sudo_that_says_nothing_is_abandoned(target: &Target) {
    target.world.script("sudo", hang(target));
    let _ = assert_refused(
        target,
        &target.host.clone().elevate_timeout(BRIEF),
        ErrorKind::SudoRefused,
    );
    wait_tree_gone();
}

fn an_account_that_does_not_exist_is_refused(target: &Target) {
    for name in [
        "nobody-at-all",
        "a'b $(touch /opt/shared/ran) \\ !",
        "-s",
        "",
    ] {
        let error = target
            .command("true")
            .identity(Identity::account(name))
            .run()
            .unwrap_err();
        assert_eq!(error.report().outcome, Outcome::Refused, "{error}");
    }
    assert_eq!(target.shared("ran"), None);
}

fn a_daemon_is_root_without_sudo_and_has_no_operator(target: &Target) {
    target.world.script("sudo", "exit 1");
    target.connect();
    let as_operator = target.command("true").identity(Identity::Operator).run();
    let _ = failed(as_operator, Outcome::Refused, ErrorKind::Identity);
}

fn a_daemon_never_gives_a_password(target: &Target) {
    target
        .world
        .script("sudo", "printf %s \"$1\" >/opt/shared/option; exit 1");
    let _ = assert_refused(
        target,
        &target.host.clone().sudo_password(PASSWORD),
        ErrorKind::SudoRefused,
    );
    assert_eq!(target.shared("option").unwrap(), "-n");
}

fn only_root_can_be_a_daemon(target: &Target) {
    let _ = assert_refused(target, &Host::in_daemon(), ErrorKind::Identity);
}
