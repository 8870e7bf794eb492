//! Trees of processes that no shell can make.

use bsup_host::{ErrorKind, Outcome};

use crate::options::run;
use crate::with_subject;

#[test]
fn a_holder_whose_first_thread_has_exited_is_no_daemon() {
    with_subject(|| {
        let report = run("--local --drain 0", "headless", b"");
        assert_eq!(report.error_kind(), Some(ErrorKind::Leftovers));
        assert_eq!((report.killed, report.left_running), (Some(1), Some(0)));
    });
}

fn assert_times_out(steps: &str) {
    with_subject(|| {
        let report = run("--local --timeout 1s --grace 0", steps, b"");
        assert_eq!(
            (report.outcome, report.survivors),
            (Outcome::TimedOut, Some(0))
        );
    });
}

#[test]
fn a_storm_of_orphans_puts_off_no_deadline() {
    assert_times_out("storm");
}

/// Signalling the group once for each member would outlast the controller's patience.
#[test]
fn a_crowd_in_one_group_is_killed_in_time() {
    assert_times_out("crowd 4000 sleep");
}
