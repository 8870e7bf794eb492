//! Deadlines, limits, cancels and signals end the whole tree, and only that tree.

use std::io::Write;
use std::time::{Duration, Instant};

use bsup_host::{Capture, Error, ErrorKind, Leftovers, Limit, Outcome};
use bsup_tests::{Process, Target, on_pairs};
use rustix::process::Signal;

use crate::support::*;

on_pairs!(every:
    a_stubborn_tree_is_gone_when_its_timeout_is_reported,
    a_stubborn_tree_is_gone_when_its_limit_is_reported,
    a_command_that_kills_or_stops_its_supervisor_leaves_nothing,
    the_grace_covers_a_grandchild_and_ends_when_it_has_gone,
);
on_pairs!(some:
    a_background_job_goes_with_its_shell,
    a_cancel_harms_no_other_run,
    a_kill_cuts_the_grace_short,
    no_grace_means_no_sigterm,
    a_suspended_command_is_woken_to_use_its_grace,
    a_deadline_holds_while_nobody_reads,
    a_signal_to_the_shim_stops_its_runs,
    a_chain_of_forks_is_caught,
);
on_pairs!([stub_local_operator] []:
    a_keeper_with_no_descriptor_to_spare_still_kills_all,
    a_keeper_that_may_not_poll_leaves_the_run_to_its_guard,
    a_deep_tree_of_sessions_is_killed,
    the_command_is_no_descendant_even_to_a_guard,
    a_late_signal_to_a_keeper_harms_no_later_run,
);
on_pairs!([] [real_local_operator real_ssh2_operator real_openssh_operator real_via_operator]:
    a_root_child_that_cannot_be_killed_is_counted,
    a_run_with_a_survivor_is_not_ok,
);

fn a_stubborn_tree_is_gone_when_its_timeout_is_reported(target: &Target) {
    let report =
        time_out_once_ready(|deadline| target.sh_within(deadline, STUBBORN).grace(BRIEF).clone());
    assert_tree_gone();
    assert_eq!((report.survivors, report.left_running), (Some(0), Some(0)));
    assert!(
        report.killed.unwrap() >= 1 && report.may_have_run(),
        "{report:?}"
    );
    assert!(
        report.wall.unwrap() >= 2 * BRIEF,
        "the grace was not given: {report:?}"
    );
}

fn a_stubborn_tree_is_gone_when_its_limit_is_reported(target: &Target) {
    let result = target
        .sh(STUBBORN)
        .grace(BRIEF)
        .stdout(Capture::limit(5))
        .run();
    assert_tree_gone();
    let report = failed(result, Outcome::OverLimit, ErrorKind::Limit);
    assert_eq!(
        (report.limit, &report.stdout[..], report.survivors),
        (Some(Limit::Stdout), &b"ready"[..], Some(0))
    );
}

fn a_command_that_kills_or_stops_its_supervisor_leaves_nothing(target: &Target) {
    let guard = "$(cut -d' ' -f4 /proc/$PPID/stat)";
    for (signal, victim) in [
        ("KILL", "$PPID"),
        ("STOP", "$PPID"),
        ("KILL", guard),
        ("STOP", guard),
    ] {
        let text = format!("trap '' TERM; setsid sleep 1001 & kill -{signal} {victim}; sleep 1002");
        let result = target.sh(&text).grace(BRIEF).run();
        assert_tree_gone();
        let report = failed(result, Outcome::Cancelled, ErrorKind::SupervisorLost);
        assert!(
            report.may_have_run() && report.survivors == Some(0),
            "{text}: {report:?}"
        );
    }
    let report = target.sh("sleep 1001 & kill -KILL 0").run().unwrap();
    assert_tree_gone();
    assert_eq!(
        (report.outcome, report.signal),
        (Outcome::Signaled, Some(9))
    );
    target.connect();
}

fn the_grace_covers_a_grandchild_and_ends_when_it_has_gone(target: &Target) {
    let grandchild = "trap 'sleep 1; echo cleaned; exit' TERM; echo ready; read -r never <idle";
    let mut command = target.sh(r#"mkfifo idle; setsid sh -c "$0" 3<>idle & wait"#);
    let mut child = reading(command.arg(grandchild).grace(FOR_EVER));
    child.cancel();
    let _ = cancelled(child.wait());
    assert_tree_gone();
    assert_eq!(next_line(&mut child), "cleaned\n");
}

fn a_background_job_goes_with_its_shell(target: &Target) {
    let _ = time_out_once_ready(|deadline| {
        target.sh_within(deadline, "sleep 100 & echo ready; sleep 100")
    });
    assert_tree_gone();
}

fn a_cancel_harms_no_other_run(target: &Target) {
    let mut bystander = ready(&target.sh("echo ready; cat"));
    let mut doomed = ready(target.sh(STUBBORN).grace(BRIEF));
    doomed.cancel();
    let _ = cancelled(doomed.wait());
    assert_eq!(Process::named("sleep"), []);
    writeln!(bystander.stdin.as_mut().unwrap(), "unharmed").unwrap();
    assert_eq!(next_line(&mut bystander), "unharmed\n");
    assert!(bystander.wait().unwrap().ok());
}

/// Reports each SIGTERM, and carries on.
const NOTES_SIGTERM: &str = "trap 'echo term' TERM; echo ready; while :; do read -r line; done";

fn a_kill_cuts_the_grace_short(target: &Target) {
    let mut child = reading(target.sh(NOTES_SIGTERM).grace(FOR_EVER));
    child.cancel();
    assert_eq!(next_line(&mut child), "term\n");
    assert!(child.try_wait().is_none());
    child.kill();
    let _ = cancelled(child.control().wait());
    assert_tree_gone();
}

fn no_grace_means_no_sigterm(target: &Target) {
    let mut child = ready(target.sh(NOTES_SIGTERM).grace(Duration::ZERO));
    child.cancel();
    let _ = cancelled(child.control().wait());
    assert_eq!(next_line(&mut child), "");
}

fn a_suspended_command_is_woken_to_use_its_grace(target: &Target) {
    let text = "trap 'echo term; exit' TERM; echo ready; kill -STOP $$";
    let mut child = ready(target.sh(text).grace(FOR_EVER));
    bsup_tests::wait_until("it to stop", || {
        tree().iter().any(|process| process.state == 'T')
    });
    child.cancel();
    let _ = cancelled(child.wait());
    assert_eq!(next_line(&mut child), "term\n");
}

fn a_deadline_holds_while_nobody_reads(target: &Target) {
    let mut child = target
        .sh_within(Duration::from_millis(500), "yes & yes >&2")
        .spawn();
    assert!(matches!(child.wait(), Err(Error::TimedOut(_))));
    assert_tree_gone();
}

fn a_signal_to_the_shim_stops_its_runs(target: &Target) {
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT] {
        let note = signal.as_raw().to_string();
        let text = format!("trap ': >{note}; exit' TERM; echo ready; read -r line");
        let child = reading(target.sh(&text).grace(FOR_EVER));
        target.signal(&target.shim(), signal);
        let _ = failed(
            child.control().wait(),
            Outcome::Cancelled,
            ErrorKind::ShimSignaled,
        );
        assert_tree_gone();
        assert!(
            target.shared(&note).is_some(),
            "{signal:?} was not passed on as SIGTERM"
        );
        target.wait_disconnected();
    }
}

/// Each link starts the next in a new session and exits, so that no id lasts long enough to list.
fn a_chain_of_forks_is_caught(target: &Target) {
    target.world.script(
        "link",
        "trap '' TERM; [ $1 = 0 ] || setsid $0 $(($1 - 1)) &",
    );
    let text = "/usr/local/bin/link 20000; echo ready; exec sleep 1001";
    let report = time_out_once_ready(|deadline| {
        target
            .sh_within(deadline, text)
            .grace(Duration::ZERO)
            .clone()
    });
    assert_eq!(report.survivors, Some(0));
    assert_eq!(Process::named("link"), []);
    assert_tree_gone();
}

fn a_root_child_that_cannot_be_killed_is_counted(target: &Target) {
    target.connect();
    let text = r#"sudo -n sh -c 'trap "" TERM; echo ready; exec sleep 1001'"#;
    let (deadline, started) = (Duration::from_secs(2), Instant::now());
    let result = target.sh_within(deadline, text).grace(BRIEF).run();
    assert!(started.elapsed() < deadline + BRIEF + MARGIN);
    let report = failed(result, Outcome::TimedOut, ErrorKind::Timeout);
    let left = [Process::named("sleep"), Process::named("sudo")].concat();
    assert_eq!(report.survivors, Some(left.len() as u32), "{left:?}");
    assert_says(&report, "could not be killed");
    target.connect();
    target.signal(&Process::wait_for("sleep 1001"), Signal::KILL);
}

fn a_run_with_a_survivor_is_not_ok(target: &Target) {
    let mut command = target.sh("sudo -n sh -c 'sleep 1001 >/dev/null 2>&1 &'");
    let report = command
        .leftovers(Leftovers::Kill)
        .grace(BRIEF)
        .run()
        .unwrap();
    assert_eq!((report.code, report.survivors), (Some(0), Some(1)));
    assert!(!report.ok());
    assert_says(&report, "could not be killed");
    target.signal(&Process::wait_for("sleep 1001"), Signal::KILL);
}

/// Kills a run that has said it is ready, and expects its whole tree to go.
fn assert_killed_whole(target: &Target, text: &str) {
    let mut child = ready(&target.sh(text));
    child.kill();
    assert_eq!(cancelled(child.wait()).survivors, Some(0));
    assert_tree_gone();
}

fn a_keeper_with_no_descriptor_to_spare_still_kills_all(target: &Target) {
    let escape =
        "setsid sh -c 'setsid sleep 1001 & prlimit --pid $0 --nofile=5: && echo ready; wait' $PPID";
    assert_killed_whole(target, &format!("{escape} & wait"));
}

fn a_keeper_that_may_not_poll_leaves_the_run_to_its_guard(target: &Target) {
    let text = "prlimit --pid $PPID --nofile=0: && kill -CHLD $PPID && exec sleep 1001";
    let _ = failed(
        target.sh(text).run(),
        Outcome::Cancelled,
        ErrorKind::SupervisorLost,
    );
    assert_tree_gone();
}

fn a_deep_tree_of_sessions_is_killed(target: &Target) {
    let level = "if [ $1 = 0 ]; then echo ready; exec sleep 1001; fi; setsid $0 $(($1 - 1)) & wait";
    target.world.script("level", level);
    assert_killed_whole(target, "/usr/local/bin/level 300");
    assert_eq!(Process::named("level"), []);
}

fn the_command_is_no_descendant_even_to_a_guard(target: &Target) {
    let result = target.sh("kill -KILL $PPID; exec sleep 1001").run();
    let report = failed(result, Outcome::Cancelled, ErrorKind::SupervisorLost);
    assert_eq!(report.killed, Some(0));
}

/// It may come from a command that has just ended, when the next is already on its way.
fn a_late_signal_to_a_keeper_harms_no_later_run(target: &Target) {
    let keeper = || output(&target.sh("echo $PPID"));
    let first = keeper();
    let is_keeper = |it: &Process| format!("{}\n", it.pid) == first;
    let idle = Process::named("bsup").into_iter().find(is_keeper);
    target.signal(&idle.unwrap(), Signal::TERM);
    assert_eq!(keeper(), first);
}
