//! A limit that is not reached changes nothing, and a fork bomb is still caught.

use std::process::Command;

use bsup_host::Limit;
use bsup_tests::{Rig, stdout_of};

use crate::options::run;
use crate::{SUBJECT, bsupctl, build, text, with_subject};

/// The subject aborts if a step does not go as it would with no limit.
fn assert_unchanged(steps: &str) {
    with_subject(|| {
        for limit in ["--max-procs 2", "--cpu-time 1m"] {
            let report = run(&format!("--local --timeout 1m {limit}"), steps, b"");
            assert!(report.ok(), "{limit}: {report:?}");
        }
    });
}

#[test]
fn the_end_of_a_child_still_interrupts_a_read() {
    assert_unchanged("interrupted-read");
}

#[test]
fn no_signal_interrupts_a_fork() {
    assert_unchanged("timer serial 1000");
}

#[test]
fn a_debugger_can_attach() {
    assert_unchanged("debug");
}

/// There are more of them than the kernel's backstop allows at first.
#[test]
fn threads_do_not_count() {
    assert_unchanged("threads 5000 serial 1");
}

#[test]
fn one_limited_run_can_start_another() {
    with_subject(|| {
        let inner = format!("bsupctl saferun {SUBJECT} serial 5 say ran");
        let output = bsupctl(&format!("run --local --max-procs 50 -- {inner}"), b"");
        assert_eq!(
            (output.status.code(), text(&output.stdout)),
            (Some(0), "ran\n"),
            "{output:?}"
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_set_id_program_gains_its_privilege() {
    Rig::real().bsupctl().run(|world| {
        build(world, "-static");
        world.write(SUBJECT, world.read(SUBJECT).unwrap(), 0o4755);
        assert_eq!(
            text(&run("--local --max-procs 2", "euid", b"").stdout),
            "0\n"
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_does_not_inherit_the_keepers_priority() {
    Rig::real().root().bsupctl().run(|_| {
        // These fields are the niceness, the real-time priority and the policy.
        let scheduling = |prefix: &str| {
            let line = format!("nice -n 3 {prefix} cut -d' ' -f19,40,41 /proc/self/stat");
            stdout_of(Command::new("sh").args(["-c", &line]))
        };
        assert_eq!(
            scheduling("bsupctl run --local --max-procs 2 --"),
            scheduling("")
        );
    });
}

#[test]
fn a_fork_bomb_gets_no_grace_and_leaves_nothing() {
    with_subject(|| {
        for steps in ["swarm 500", "unmark swarm 500"] {
            let report = run("--local --max-procs 10 --grace 1h", steps, b"");
            assert_eq!(
                (report.limit, report.survivors),
                (Some(Limit::Procs), Some(0)),
                "{report:?}"
            );
        }
    });
}

#[test]
fn the_kernel_bounds_a_run_far_above_its_limit() {
    with_subject(|| {
        let bound = |prefix: &str| {
            let line =
                format!("prlimit --nproc=30000 {prefix} prlimit --nproc -o SOFT --noheadings");
            let printed = stdout_of(Command::new("sh").args(["-c", &line]));
            printed.trim().parse::<u32>().unwrap()
        };
        assert_eq!(bound("bsupctl run --local --"), 30000);
        let limited = bound("bsupctl run --local --max-procs 100 --");
        assert!((2148..30000).contains(&limited), "{limited}");
    });
}
