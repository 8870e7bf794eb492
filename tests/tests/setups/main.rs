//! Targets as people have set them up: sudo, doas, login shells, and where the shim can be kept.

mod doas;
mod placement;
mod shells;
mod sudo;

use std::process::Command;

use bsup_host::{ErrorKind, Host, Outcome};
use bsup_tests::{Target, stdout_of};

/// The message of the refusal that a command on `host` must meet.
#[track_caller]
fn refusal(target: &Target, host: &Host, kind: ErrorKind) -> String {
    let error = target.command("true").host(host).run().unwrap_err();
    assert_eq!(
        (error.report().outcome, error.kind()),
        (Outcome::Refused, kind),
        "{error}"
    );
    error.to_string()
}

/// Shows that a new connection works, and closes it.
#[track_caller]
fn connect_afresh(target: &Target) {
    target.connect();
    target.host.close();
    target.wait_disconnected();
}

/// Hides programs of /usr/bin from this world, with an overlay's whiteouts.
fn remove_programs(target: &Target, names: &[&str]) {
    let hide = "set -e; mkdir /opt/hide; for name; do mknod /opt/hide/$name c 0 0; done
                mount -t overlay -o lowerdir=/opt/hide:/usr/bin overlay /usr/bin";
    let hide = || stdout_of(Command::new("sh").args(["-c", hide, "sh"]).args(names));
    target.world.as_root(hide);
}
