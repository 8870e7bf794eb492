//! Targets as people have set them up: sudo, login shells, and where the shim can be kept.

mod placement;
mod shells;
mod sudo;

use bsup_host::{ErrorKind, Host, Outcome};
use bsup_tests::Target;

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
