//! What becomes of descendants when a command ends by itself.

use std::time::Duration;

use bsup_host::{ErrorKind, Leftovers, Outcome};
use bsup_tests::{Process, Target, on_pairs, wait_until};
use rustix::process::Signal;

use crate::support::*;

on_pairs!(every: a_descendant_that_holds_the_output_is_stopped_after_the_drain, a_daemon_stays_whatever_follows);
on_pairs!(some:
    output_written_within_the_drain_is_kept,
    a_holder_is_stopped_and_the_daemon_below_it_is_not,
    every_leftover_can_be_killed_and_that_is_ok,
);
on_pairs!([stub_local_operator] []:
    a_descendant_that_is_exiting_is_neither_kept_nor_killed,
    a_daemon_that_is_killed_after_all_is_not_left_running,
    a_daemon_never_sees_unfinished_input_end,
);

fn a_descendant_that_holds_the_output_is_stopped_after_the_drain(target: &Target) {
    let report = target.sh("sleep 100 & echo hi").run().unwrap();
    assert_tree_gone();
    assert_eq!(
        (report.code, &report.stdout[..], report.killed),
        (Some(0), &b"hi\n"[..], Some(1))
    );
    assert_eq!(
        (report.ok(), report.exit_code(), report.error_kind()),
        (false, 1, Some(ErrorKind::Leftovers))
    );
    assert!(report.wall.unwrap() >= Duration::from_secs(1), "{report:?}");
    assert_says(&report, "sleep");
    assert_says(&report, ">/dev/null 2>&1");
}

fn a_daemon_stays_whatever_follows(target: &Target) {
    let report = target
        .sh("nohup sleep 100 >/dev/null 2>&1 &")
        .drain(FOR_EVER)
        .run()
        .unwrap();
    assert_eq!(
        (report.ok(), report.left_running, report.killed),
        (true, Some(1), Some(0))
    );
    let daemon = Process::wait_for("sleep 100");

    let later = target.sh("kill -KILL $PPID; sleep 1001").run();
    let _ = failed(later, Outcome::Cancelled, ErrorKind::SupervisorLost);
    target.host.close();
    target.wait_disconnected();
    assert_eq!(
        Process::named("sleep")
            .iter()
            .map(|process| process.pid)
            .collect::<Vec<_>>(),
        [daemon.pid]
    );
    target.signal(&daemon, Signal::KILL);
}

fn output_written_within_the_drain_is_kept(target: &Target) {
    let text = "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo late) & echo early";
    assert_eq!(output(target.sh(text).drain(FOR_EVER)), "early\nlate\n");
}

fn a_holder_is_stopped_and_the_daemon_below_it_is_not(target: &Target) {
    let command = target.sh("(sleep 100 >/dev/null 2>&1 & wait) &");
    let report = command.run().unwrap();
    assert_eq!(
        (report.killed, report.left_running),
        (Some(1), Some(1)),
        "{report:?}"
    );
    target.signal(&Process::wait_for("sleep 100"), Signal::KILL);
}

fn every_leftover_can_be_killed_and_that_is_ok(target: &Target) {
    let mut command = target.sh("trap '' TERM; sleep 100 & setsid sleep 100 >/dev/null 2>&1 &");
    let report = command
        .leftovers(Leftovers::Kill)
        .drain(BRIEF)
        .grace(BRIEF)
        .run()
        .unwrap();
    assert_tree_gone();
    assert_eq!(
        (report.ok(), report.killed, report.left_running),
        (true, Some(2), Some(0))
    );
}

/// The first process of a PID namespace closes its files, and then can't finish exiting until the
/// others are reaped. Here their parent, a daemon, never does that.
fn a_descendant_that_is_exiting_is_neither_kept_nor_killed(target: &Target) {
    let daemon = "read _ <go & exec >/dev/null 2>&1; sleep 101 & echo >go; exec sleep 100";
    for (leftovers, counts) in [(Leftovers::Keep, (0, 1)), (Leftovers::Kill, (1, 0))] {
        let mut command =
            target.sh(r#"rm -f go; mkfifo go; unshare -Urp sh -c "$0" & read _ || :"#);
        let mut child = command.arg(daemon).leftovers(leftovers).spawn();
        let daemon = Process::wait_for("sleep 100");
        wait_until("the namespace to end", || {
            let is_zombie_below = |it: &Process| it.parent == Some(daemon.pid) && it.state == 'Z';
            Process::all().iter().any(is_zombie_below)
        });
        child.stdin.take().unwrap().close();
        let report = child.wait().unwrap();
        if leftovers == Leftovers::Keep {
            target.signal(&daemon, Signal::KILL);
        }
        assert_eq!(report.killed.zip(report.left_running), Some(counts));
        wait_tree_gone();
    }
}

fn a_daemon_that_is_killed_after_all_is_not_left_running(target: &Target) {
    let text = "sleep 100 >/dev/null 2>&1 & sleep 101 & trap '' TERM; sleep 102 & read _ || :";
    let mut child = target
        .sh(text)
        .drain(Duration::ZERO)
        .grace(FOR_EVER)
        .spawn();
    for descendant in ["sleep 100", "sleep 101", "sleep 102"] {
        Process::wait_for(descendant);
    }
    child.stdin.take().unwrap().close();
    wait_until("the drain", || Process::running("sleep 101").is_empty());
    child.kill();
    let report = cancelled(child.wait());
    assert_tree_gone();
    assert_eq!(report.left_running, Some(0));
}

fn a_daemon_never_sees_unfinished_input_end(target: &Target) {
    target.connect();
    let server = target.shim();
    let text = "exec 3<&0; cat <&3 >/dev/null 2>&1 &";
    let (never_ends, _writer) = std::io::pipe().unwrap();
    let report = target.sh(text).input_reader(never_ends).run().unwrap();
    assert_eq!(report.left_running, Some(1));
    target.host.close();
    server.wait_gone();
    // The guard and the keeper have gone too, so an end of input would have woken it by now.
    wait_until("cat to be still reading", || {
        Process::named("cat").iter().any(|cat| cat.state == 'S')
    });
    target.signal(&Process::wait_for("cat"), Signal::KILL);
    wait_until("the holder of its input to leave", || {
        Process::named("bsup").is_empty()
    });
}
