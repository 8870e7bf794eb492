//! Commands that are sent ahead and run in order.

use std::time::{Duration, Instant};

use bsup_host::{Child, Command, ErrorKind, Job, Outcome, Report, run_chain};
use bsup_tests::{Target, on_pairs};

use crate::support::*;

on_pairs!(every: steps_run_in_order_until_one_is_not_ok);
on_pairs!(some:
    a_step_can_follow_a_failure,
    a_step_that_ends_before_its_turn_lets_no_later_one_start,
    a_step_that_has_run_before_lets_no_later_one_start,
    a_steps_deadline_counts_from_its_own_start,
    a_step_never_follows_one_whose_end_is_unknown,
);
on_pairs!([stub_local_operator] []: a_long_chain_can_be_cancelled_from_its_end);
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

/// A step that ends when the test says so.
fn gate(target: &Target) -> Child {
    ready(&target.sh(&format!("echo ready; {WAIT_FOR_GO}; echo open >log")))
}

/// Opens `gate`, and checks that each of `later` has waited for that.
fn assert_behind(target: &Target, mut gate: Child, later: Vec<Child>) {
    // A step that was let through would have started by the time that this has ended.
    target.connect();
    go();
    assert!(gate.wait().unwrap().ok());
    for mut step in later {
        assert_eq!(step.wait().unwrap().stdout, b"open\n");
    }
}

fn a_step_that_ends_before_its_turn_lets_no_later_one_start(target: &Target) {
    let gate = gate(target);
    let after = |mut command: Command, before: &Child| command.after(before.control()).start();
    let reader_after = |before: &Child| after(target.sh("cat log"), before);
    let mut later = Vec::new();

    // The first is sent ahead. The second waits here, since an earlier step could write its file.
    let with_file = target.command("cat").input_file("/etc/passwd").clone();
    for command in [target.command("true"), with_file] {
        let mut dropped_out = after(command, &gate);
        let mut next = after(target.command("true"), &dropped_out);
        later.push(reader_after(&next));
        target.connect();
        dropped_out.cancel();
        next.cancel();
        later.push(reader_after(&next));
        for step in [&mut dropped_out, &mut next] {
            assert!(!cancelled(step.wait()).may_have_run());
        }
        later.push(reader_after(&next));
    }

    let mut invalid = after(target.command("nul\0"), &gate);
    let _ = failed(
        invalid.wait(),
        Outcome::NotStarted,
        ErrorKind::InvalidRequest,
    );
    later.push(reader_after(&invalid));
    assert_behind(target, gate, later);
}

fn a_long_chain_can_be_cancelled_from_its_end(target: &Target) {
    let gate = gate(target);
    let mut steps: Vec<Child> = Vec::new();
    for _ in 0..50_000 {
        let before = steps.last().unwrap_or(&gate).control();
        steps.push(target.command("true").after(before).start());
    }
    let last = target.sh("cat log").after(steps[49_999].control()).start();
    steps.iter().rev().for_each(|step| step.cancel());
    drop(steps);
    assert_behind(target, gate, vec![last]);
}

fn a_step_that_has_run_before_lets_no_later_one_start(target: &Target) {
    let mut done = target.command("true");
    output(done.job(&Job::named("done").unwrap()));
    let mut failing = ready(&target.sh(&format!("echo ready; {WAIT_FOR_GO}; exit 1")));
    let gate = gate(target);
    let mut later = Vec::new();
    for (before, text) in [(&gate, "cat log"), (&failing, "echo open")] {
        let mut repeat = done.after(before.control()).start();
        later.push(target.sh(text).after_success(repeat.control()).start());
        assert!(repeat.wait().unwrap().ok());
        later.push(target.sh(text).after_success(repeat.control()).start());
    }
    assert_behind(target, gate, later);
    assert_eq!(failing.wait().unwrap().code, Some(1));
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
