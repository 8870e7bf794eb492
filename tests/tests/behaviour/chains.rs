//! Commands that are sent ahead and run in order.

use std::time::{Duration, Instant};

use bsup_host::{ErrorKind, Outcome, Report, run_chain};
use bsup_tests::{Target, on_pairs};

use crate::support::*;

on_pairs!(every: steps_run_in_order_until_one_is_not_ok);
on_pairs!(some:
    a_step_can_follow_a_failure,
    a_steps_deadline_counts_from_its_own_start,
    a_step_never_follows_one_whose_end_is_unknown,
);
on_pairs!(two: a_chain_can_be_longer_than_a_connection_has_slots);
on_pairs!(two: a_step_sends_the_file_that_the_step_before_it_wrote);
on_pairs!(networked: a_warm_command_or_fifty_steps_cost_one_round_trip);

fn numbered_steps(target: &Target, count: usize) -> Vec<Report> {
    run_chain((1..=count).map(|number| target.sh(&format!("echo {number} >>log"))))
}

fn steps_run_in_order_until_one_is_not_ok(target: &Target) {
    assert!(numbered_steps(target, 10).iter().all(Report::ok));
    assert_eq!(target.shared("log").unwrap(), seq(10));

    let mut evicts = target.sh("sleep 100 &");
    evicts.drain(Duration::ZERO);
    let overruns = target.sh_within(Duration::from_millis(1), "sleep 100");
    for failure in [
        target.command("false"),
        target.command("no-such-program"),
        overruns,
        evicts,
    ] {
        let reports = run_chain([
            target.command("true"),
            failure,
            target.sh("touch ran"),
            target.sh("touch ran"),
        ]);
        assert!(reports[0].ok() && !reports[1].ok());
        assert!(
            reports[2..]
                .iter()
                .all(|report| report.outcome == Outcome::Skipped && !report.may_have_run()),
            "{reports:?}"
        );
    }
    assert_eq!(target.shared("ran"), None);
}

fn a_step_can_follow_a_failure(target: &Target) {
    let mut first = target.sh("cat; echo first >log; exit 1").spawn();
    let mut second = target.sh("cat log").after(first.control()).start();
    target.connect();
    assert_eq!(first.wait().unwrap().code, Some(1));
    assert_eq!(second.wait().unwrap().stdout, b"first\n");
}

fn a_steps_deadline_counts_from_its_own_start(target: &Target) {
    let reports = run_chain([
        target.sh("sleep 1.5"),
        target.sh_within(Duration::from_secs(1), "true"),
    ]);
    assert!(reports.iter().all(Report::ok), "{reports:?}");
}

fn a_step_never_follows_one_whose_end_is_unknown(target: &Target) {
    let target = &target.tethered();
    let mut first = ready(&target.sh("echo ready; exec sleep 1001"));
    let mut sent_ahead = target.sh("touch ran").after(first.control()).start();
    target.break_connection();
    let _ = lost(first.wait());
    sent_ahead.wait().unwrap_err();
    let late = target.sh("touch ran").after(first.control()).run();
    let _ = failed(late, Outcome::Skipped, ErrorKind::Skipped);
    target.connect();
    assert_eq!(target.shared("ran"), None);
}

fn a_chain_can_be_longer_than_a_connection_has_slots(target: &Target) {
    assert!(numbered_steps(target, 400).iter().all(Report::ok));
    assert_eq!(target.shared("log").unwrap(), seq(400));
}

fn a_warm_command_or_fifty_steps_cost_one_round_trip(target: &Target) {
    // So long that the work itself, even on a busy machine, is less than another.
    let round_trip = Duration::from_millis(1500);
    target.connect();
    target.relay().delay(round_trip);
    let round_trips = |work: &dyn Fn()| {
        let started = Instant::now();
        work();
        started.elapsed().div_duration_f64(round_trip) as u32
    };
    assert_eq!(round_trips(&|| target.connect()), 1);
    assert_eq!(
        round_trips(&|| assert!(numbered_steps(target, 50).iter().all(Report::ok))),
        1
    );
}

fn a_step_sends_the_file_that_the_step_before_it_wrote(target: &Target) {
    std::fs::write("/tmp/artifact", "stale").unwrap();
    let (mut build, mut send) = (target.sh("printf fresh"), target.command("cat"));
    build.save_as("/tmp/artifact");
    send.input_file("/tmp/artifact");
    assert_eq!(run_chain([build, send])[1].stdout, b"fresh");
}
