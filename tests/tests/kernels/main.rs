//! Older and differently built kernels: what one lacks has another way, or a clear error.

#[cfg(target_arch = "x86_64")]
mod booted;
mod calls;
mod proc;
#[path = "../cli/support.rs"]
mod support;

use std::path::Path;
use std::time::Duration;

use bsup_host::{Command, ErrorKind, Host, Outcome, Report, Timeout};
use bsup_tests::Process;

fn sh(host: &Host, text: &str) -> Command {
    let mut command = host.command("sh", Timeout::NONE);
    command.args(["-c", text]);
    command
}

fn report_of(command: &Command) -> Report {
    command.run().unwrap_or_else(|error| error.into_report())
}

/// Cancels `text` once each of `descendants` runs, and checks that none outlives the result.
#[track_caller]
fn assert_stops(host: &Host, text: &str, descendants: &[&str]) -> Report {
    let mut child = sh(host, text).grace(Duration::from_millis(50)).start();
    for descendant in descendants {
        Process::wait_for(descendant);
    }
    child.cancel();
    let report = child.wait().unwrap_err().into_report();
    assert_eq!(report.outcome, Outcome::Cancelled, "{report:?}");
    for descendant in descendants {
        assert_eq!(Process::running(descendant), [], "{report:?}");
    }
    assert_eq!(report.survivors, Some(0), "{report:?}");
    report
}

/// The promises that rest on finding, signalling and inspecting descendants.
#[track_caller]
fn assert_supervises(host: &Host) {
    let escapees = "trap '' TERM; (setsid sleep 101 &); setsid sh -c 'sleep 102; :' & wait";
    let _ = assert_stops(host, escapees, &["sleep 101", "sleep 102"]);

    // Only a signal to the grandchild itself ends this before its grace of an hour.
    let mut child = sh(
        host,
        "trap '' TERM; env --default-signal setsid sleep 103; :",
    )
    .grace(Duration::from_secs(3600))
    .start();
    Process::wait_for("sleep 103");
    child.cancel();
    assert_eq!(child.wait().unwrap_err().report().survivors, Some(0));

    let holder = report_of(sh(host, "sleep 104 & echo hi").drain(Duration::ZERO));
    assert_eq!(
        holder.error_kind(),
        Some(ErrorKind::Leftovers),
        "{holder:?}"
    );
    assert_eq!((holder.killed, &holder.stdout[..]), (Some(1), &b"hi\n"[..]));
}

/// Checks that a command is turned down before it starts, in words that include `cause`.
#[track_caller]
fn assert_turned_down(host: &Host, set_up: impl FnOnce(&mut Command), cause: &str) {
    let mut command = sh(host, ">/tmp/ran");
    set_up(&mut command);
    let report = report_of(&command);
    assert!(!Path::new("/tmp/ran").exists(), "{report:?}");
    assert!(!report.may_have_run(), "{report:?}");
    let message = report.error.unwrap().message;
    assert!(message.contains(cause), "{message}");
}
