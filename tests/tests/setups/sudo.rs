//! Real sudo and sudo-rs, under the settings that sites use.

use std::process::Command;

use bsup_host::{ErrorKind, Host, INSTALLED_SHIM, Identity, Remedy};
use bsup_tests::{OPERATOR, Sudo, Target, on_pairs, stdout_of};
use rustix::mount::MountFlags;

use crate::{connect_afresh, refusal, remove_programs};

on_pairs!([] [
    real_local_root real_local_account_password real_ssh2_root_password real_openssh_account
    real_local_root_sudors real_ssh2_account_password_sudors
]:
    bytes_are_exact_with_or_without_use_pty,
    a_rule_for_the_installed_shim_alone_is_enough,
);
on_pairs!([] [real_local_root_password real_ssh2_account_password real_openssh_root_password]:
    a_lecture_and_a_custom_prompt_change_nothing,
    translated_messages_give_the_same_results,
    bytes_are_exact_under_io_logging,
);
on_pairs!([] [real_local_root real_ssh2_account real_openssh_root_password]:
    requiretty_is_named_with_its_remedy,
    a_rule_for_one_account_allows_no_other,
);

on_pairs!([] [real_local_root_password real_ssh2_root_password real_openssh_root real_via_root]:
    a_login_needs_no_sudo_to_be_itself_and_a_missing_sudo_is_named,
);
on_pairs!([] [real_ssh2_root real_ssh2_root_dropbear]: root_needs_no_sudo);
on_pairs!([] [real_ssh2_account real_local_account_sudors]: the_advice_fits_the_refusal);

fn a_login_needs_no_sudo_to_be_itself_and_a_missing_sudo_is_named(target: &Target) {
    remove_programs(target, &["sudo", "doas"]);
    let mut own = target.sh("id -un; cat");
    assert_eq!(
        own.identity(Identity::account(OPERATOR)).read().unwrap(),
        "operator\n"
    );
    let message = refusal(target, &target.host, ErrorKind::SudoRefused);
    assert!(
        message.contains("sudo is not installed") && !message.contains("password"),
        "{message}"
    );
}

fn root_needs_no_sudo(target: &Target) {
    remove_programs(target, &["sudo", "doas"]);
    target.world.account("root").authorize();
    let host = Host::ssh(&format!("root@127.0.0.1:{}", target.server().port())).unwrap();
    target.assert_works(&host);
    let installed = host.install().run().unwrap().success().unwrap();
    assert!(installed.stderr.is_empty());
    target.assert_works(&host.shim_path(INSTALLED_SHIM));
}

fn the_advice_fits_the_refusal(target: &Target) {
    let remedies = |command: &bsup_host::Command| {
        let failure = command.run().unwrap_err().into_report().error.unwrap();
        (Vec::from_iter(failure.remedies()), failure.message)
    };
    let (advice, message) = remedies(
        target
            .command("true")
            .identity(Identity::account("stranger")),
    );
    assert!(
        advice.is_empty() && message.contains("account's name"),
        "{message}"
    );

    let uninstalled = target.host.clone().shim_path(INSTALLED_SHIM);
    let (advice, message) = remedies(target.command("true").host(&uninstalled));
    assert_eq!(advice, [Remedy::InstallShim], "{message}");

    target.world.sudo(Sudo::Password);
    let (advice, message) = remedies(&target.command("true"));
    assert!(
        advice.contains(&Remedy::SudoPassword) && !message.contains("requiretty"),
        "{message}"
    );
}

fn assert_exact_bytes(target: &Target) {
    let bytes = (0..=255).collect::<Vec<u8>>().repeat(4096);
    let report = target.command("cat").input(bytes.clone()).run().unwrap();
    assert!(report.ok() && report.stdout == bytes && report.stderr.is_empty());
    connect_afresh(target);
}

fn bytes_are_exact_with_or_without_use_pty(target: &Target) {
    for setting in ["Defaults use_pty", "Defaults !use_pty"] {
        target.sudoers(setting);
        assert_exact_bytes(target);
    }
}

fn bytes_are_exact_under_io_logging(target: &Target) {
    target.sudoers("Defaults log_input, log_output, !compress_io, iolog_dir=/var/log/io");
    assert_exact_bytes(target);
    let logged = target.world.read("/var/log/io/00/00/01/stdout").unwrap();
    assert!(logged.len() > 1 << 20, "sudo was not logging");
}

fn a_rule_for_the_installed_shim_alone_is_enough(target: &Target) {
    let installed = target.host.install().run().unwrap();
    assert!(
        installed.ok(),
        "{}",
        String::from_utf8_lossy(&installed.stderr)
    );
    target.host.close();
    let rule = String::from_utf8(installed.stdout).unwrap();
    target.world.sudoers(&if target.pair.password {
        rule.replace("NOPASSWD:", "")
    } else {
        rule
    });

    let message = refusal(target, &target.host, ErrorKind::SudoRefused);
    assert!(message.contains("installed shim"), "{message}");
    target.assert_works(&target.host.clone().shim_path(INSTALLED_SHIM));
}

fn a_rule_for_one_account_allows_no_other(target: &Target) {
    target.world.account("other");
    target.world.sudoers(&format!(
        "{OPERATOR} ALL=({}) NOPASSWD: /bin/sh",
        target.account()
    ));
    target.connect();
    let other = target
        .command("true")
        .identity(Identity::account("other"))
        .run();
    assert_eq!(other.unwrap_err().kind(), ErrorKind::SudoRefused);
}

fn with_wrong_password(target: &Target) -> Host {
    target.host.clone().sudo_password("not it")
}

fn a_lecture_and_a_custom_prompt_change_nothing(target: &Target) {
    target.world.write(
        "/etc/lecture",
        "Password: is not asked for yet.\nSorry, try again.",
        0o644,
    );
    target.sudoers("Defaults lecture=always, lecture_file=/etc/lecture, passprompt=\"Token: \", passprompt_override, pwfeedback, badpass_message=No");
    target.connect();
    refusal(
        target,
        &with_wrong_password(target),
        ErrorKind::WrongPassword,
    );
}

fn translated_messages_give_the_same_results(target: &Target) {
    let world = target.world;
    world.mount_tmpfs("/usr/lib/locale", MountFlags::empty(), "mode=755");
    let compile = ["-i", "de_DE", "-f", "ISO-8859-1", "--no-archive", "de_DE"];
    world.as_root(|| stdout_of(Command::new("localedef").args(compile)));
    world.script("sudo", r#"LC_ALL=de_DE exec /usr/bin/sudo "$@""#);

    connect_afresh(target);
    refusal(
        target,
        &with_wrong_password(target),
        ErrorKind::WrongPassword,
    );
    world.sudo(Sudo::Denied);
    refusal(target, &target.host, ErrorKind::SudoRefused);
    let stranger = target
        .command("true")
        .identity(Identity::account("stranger"))
        .run();
    let message = stranger.unwrap_err().to_string();
    assert!(
        message.contains("Benutzer"),
        "sudo's translations are not installed: {message}"
    );
}

fn requiretty_is_named_with_its_remedy(target: &Target) {
    target.sudoers("Defaults requiretty");
    let message = refusal(target, &target.host, ErrorKind::SudoRefused);
    assert!(
        message.contains("Defaults requiretty") && message.contains("!requiretty"),
        "{message}"
    );
    target.sudoers(&format!(
        "Defaults requiretty\nDefaults:{OPERATOR} !requiretty"
    ));
    target.connect();
}
