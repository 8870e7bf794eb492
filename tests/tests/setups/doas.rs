//! The real doas, on a target that has no sudo.

use std::time::Duration;

use bsup_host::{ErrorKind, INSTALLED_SHIM, Identity, Outcome, Remedy};
use bsup_tests::{Fault, PASSWORD, Process, Target, on_pairs, wait_until};

use crate::{connect_afresh, refusal, remove_programs};

on_pairs!([] [real_local_root real_ssh2_account real_openssh_root_password real_via_root]:
    doas_takes_the_place_of_a_missing_sudo,
);
on_pairs!([] [real_ssh2_account]:
    a_run_outlives_its_connection,
    the_advice_fits_the_refusal,
    the_rule_of_an_install_is_all_that_a_run_needs,
    sudo_is_preferred,
);
on_pairs!([] [real_ssh2_root]: it_passes_through_every_login_shell);

const ANYTHING: &str = "permit nopass operator";

fn permit(target: &Target, rules: &str) {
    let rules = format!("{}\n", rules.trim_end());
    target.world.write("/etc/doas.conf", rules, 0o400);
}

fn use_doas(target: &Target) {
    remove_programs(target, &["sudo"]);
    permit(target, ANYTHING);
}

fn doas_takes_the_place_of_a_missing_sudo(target: &Target) {
    use_doas(target);
    target.connect();
    let mut caller = target.sh("echo $DOAS_USER");
    assert_eq!(caller.env_inherit().read().unwrap(), "operator\n");

    let slow = target.sh_within(Duration::from_millis(200), "setsid sleep 100 & wait");
    let report = slow.run().unwrap_err().into_report();
    assert_eq!(
        (report.outcome, report.survivors),
        (Outcome::TimedOut, Some(0))
    );
}

fn it_passes_through_every_login_shell(target: &Target) {
    use_doas(target);
    for shell in ["/bin/bash", "/bin/tcsh", "/usr/bin/fish"] {
        target.world.account("operator").shell(shell);
        connect_afresh(target);
    }
}

fn a_run_outlives_its_connection(target: &Target) {
    use_doas(target);
    let script = "echo once >>log; until [ -e go ]; do sleep 0.01; done; cat log";
    let mut child = target.sh(script).start();
    wait_until("the command", || target.shared("log").is_some());
    target.relay().cause(Fault::Cut);
    wait_until("a second login", || Process::named("doas").len() == 2);
    assert!(target.sh("touch go").run().unwrap().ok());
    assert_eq!(child.wait().unwrap().stdout, b"once\n");
}

fn the_advice_fits_the_refusal(target: &Target) {
    use_doas(target);
    let mut stranger = target.command("true");
    let error = stranger.identity(Identity::account("stranger")).run();
    let message = error.unwrap_err().to_string();
    assert!(message.contains("account's name"), "{message}");

    let uninstalled = target.host.clone().shim_path(INSTALLED_SHIM);
    let error = target.command("true").host(&uninstalled).run().unwrap_err();
    let failure = error.into_report().error.unwrap();
    assert_eq!(Vec::from_iter(failure.remedies()), [Remedy::InstallShim]);

    // Even the right password can't help, so none is asked for.
    target.world.account("operator").password(PASSWORD);
    let with_password = target.host.clone().sudo_password(PASSWORD);
    for rules in ["permit operator", "permit nopass operator as root"] {
        permit(target, rules);
        let message = refusal(target, &with_password, ErrorKind::SudoRefused);
        assert!(
            message.contains("doas refused") && message.contains("permit nopass"),
            "{message}"
        );
    }
}

fn the_rule_of_an_install_is_all_that_a_run_needs(target: &Target) {
    use_doas(target);
    permit(target, &target.host.install().read().unwrap());
    target.assert_works(&target.host.clone().shim_path(INSTALLED_SHIM));
    refusal(target, &target.host, ErrorKind::SudoRefused);
}

fn sudo_is_preferred(target: &Target) {
    permit(target, ANYTHING);
    let mut callers = target.sh("echo $SUDO_USER/$DOAS_USER");
    assert_eq!(callers.env_inherit().read().unwrap(), "operator/\n");
}
