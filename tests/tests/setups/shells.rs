//! Login shells, what their start-up files do, and systems that are not GNU/Linux.

use std::process::Command;

use bsup_host::{ErrorKind, Identity};
use bsup_tests::{OPERATOR, Sudo, Target, on_pairs, stdout_of};

use crate::{connect_afresh, refusal};

on_pairs!([] [real_ssh2_operator real_ssh2_account_password real_openssh_root real_ssh2_root_dropbear]:
    bash_is_a_login_shell,
    dash_is_a_login_shell,
    zsh_is_a_login_shell,
    fish_is_a_login_shell,
    tcsh_is_a_login_shell,
    busybox_is_a_login_shell,
);
on_pairs!([] [real_ssh2_operator real_openssh_operator real_via_operator]:
    a_system_with_only_busybox_works,
    a_login_that_runs_no_command_is_refused,
);
on_pairs!([stub_openssh_operator stub_via_root] [real_ssh2_operator]:
    a_system_that_is_not_linux_is_named,
    a_cpu_that_has_no_shim_is_named,
);

/// Logs in through `shell`, whose start-up file prints on both streams with no final newline.
fn works_through(target: &Target, shell: &str, start_up_file: &str) {
    let noisy = target.world.script(
        "noisy",
        "printf welcome; printf warning >&2; touch /opt/shared/noisy",
    );
    let operator = target.world.account(OPERATOR).shell(shell);
    operator.write(start_up_file, format!("{}\n", noisy.display()));
    // The first connection uploads the shim, and the second finds it cached.
    connect_afresh(target);
    connect_afresh(target);
    // dropbear has no `.ssh/rc`, and bash reads its own only for OpenSSH's variables.
    assert!(
        target.shared("noisy").is_some() || target.pair.dropbear,
        "the start-up file did not run"
    );

    // The login needs no sudo to be itself.
    target.world.sudo(Sudo::Denied);
    let mut own = target.command("id");
    assert_eq!(
        own.arg("-un")
            .identity(Identity::account(OPERATOR))
            .read()
            .unwrap(),
        "operator\n"
    );
    target.sudoers("");

    // Each of these characters is special to some shell.
    let odd = "/opt/it's a $shim! \\ \"(*)\" ~ #;`x`";
    let shims = bsup_host::Shims::default();
    let (_, image) = shims
        .iter()
        .find(|(cpu, _)| *cpu == std::env::consts::ARCH)
        .unwrap();
    target.world.write(odd, image, 0o755);
    target.assert_works(&target.host.clone().shim_path(odd));
}

fn bash_is_a_login_shell(target: &Target) {
    works_through(target, "/bin/bash", ".bashrc");
}

fn dash_is_a_login_shell(target: &Target) {
    works_through(target, "/bin/dash", ".ssh/rc");
}

fn zsh_is_a_login_shell(target: &Target) {
    works_through(target, "/usr/bin/zsh", ".zshenv");
}

fn fish_is_a_login_shell(target: &Target) {
    works_through(target, "/usr/bin/fish", ".config/fish/config.fish");
}

fn tcsh_is_a_login_shell(target: &Target) {
    works_through(target, "/usr/bin/tcsh", ".cshrc");
}

fn busybox_is_a_login_shell(target: &Target) {
    target.world.bind("/bin/busybox", "/opt/ash");
    works_through(target, "/opt/ash", ".ssh/rc");
}

fn a_system_with_only_busybox_works(target: &Target) {
    let world = target.world;
    for path in [
        "/bin/busybox",
        "/proc",
        "/dev",
        "/etc/passwd",
        "/home",
        "/tmp",
    ] {
        world.bind(path, format!("/opt/box{path}"));
    }
    let link_applets = ["/opt/box", "/bin/busybox", "--install", "-s", "/bin"];
    world.as_root(|| stdout_of(Command::new("chroot").args(link_applets)));
    let host = target.host_at(
        world
            .sshd()
            .config("ChrootDirectory /opt/box")
            .start()
            .port(),
    );
    for _ in ["uploaded", "cached"] {
        target.assert_works(&host);
        let report = target
            .command("readlink")
            .arg("/bin/sh")
            .host(&host)
            .run()
            .unwrap();
        assert!(report.stdout.ends_with(b"busybox\n"), "{report:?}");
        host.close();
    }
}

fn a_login_that_runs_no_command_is_refused(target: &Target) {
    target.world.account(OPERATOR).shell("/usr/sbin/nologin");
    let error = target
        .command("true")
        .identity(Identity::Operator)
        .run()
        .unwrap_err();
    assert!(!error.may_have_run(), "{error}");
    assert!(
        error.to_string().contains("not available"),
        "what the shell said is missing: {error}"
    );
}

fn refusal_of_a_system_called(target: &Target, uname: &str) -> String {
    let script = target.world.script("uname", &format!("echo {uname}"));
    target.world.bind(script, "/bin/uname");
    refusal(target, &target.host, ErrorKind::Unsupported)
}

fn a_system_that_is_not_linux_is_named(target: &Target) {
    let message = refusal_of_a_system_called(target, "FreeBSD amd64");
    assert!(
        message.contains("FreeBSD") && message.contains("only on Linux"),
        "{message}"
    );
}

fn a_cpu_that_has_no_shim_is_named(target: &Target) {
    let message = refusal_of_a_system_called(target, "Linux s390x");
    assert!(
        message.contains("s390x") && message.contains("only for x86_64"),
        "{message}"
    );
}
