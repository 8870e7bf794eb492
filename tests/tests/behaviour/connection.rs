//! Connections are kept, shared, lost and opened again.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bsup_host::{Child, ErrorKind, Identity, OnDisconnect, Outcome};
use bsup_tests::{Direction, Fault, Process, SHARED, Target, on_pairs, wait_until};
use rustix::process::Signal;

use crate::support::*;

on_pairs!(every:
    one_connection_carries_every_threads_runs,
    a_connection_found_dead_is_opened_again,
    input_that_is_cut_short_never_looks_complete,
);
on_pairs!(some:
    each_identity_has_a_connection_of_its_own,
    a_connection_closes_when_dropped_closed_idle_or_old,
    a_long_grace_outlasts_the_connection_and_still_leaves_nothing,
    a_run_can_finish_without_its_controller,
    a_run_without_its_controller_sees_no_end_of_its_input,
    heartbeats_go_on_while_the_caller_is_busy_and_output_is_blocked,
);
on_pairs!(networked:
    a_deadline_holds_at_both_ends_of_a_silent_network,
    a_silence_longer_than_the_lease_is_a_disconnect,
    a_silence_shorter_than_the_lease_loses_nothing,
    a_server_that_is_not_there_is_unreachable,
);

fn one_connection_carries_every_threads_runs(target: &Target) {
    thread::scope(|scope| {
        for number in 0..8 {
            let text = number.to_string();
            scope
                .spawn(move || assert_eq!(output(target.command("cat").input(text.clone())), text));
        }
    });
    let shim = target.shim();
    target.connect();
    assert_eq!(target.shim().pid, shim.pid);
    assert!(!target.is_networked() || target.server().logins() == 1);
}

fn a_connection_found_dead_is_opened_again(target: &Target) {
    target.connect();
    target.break_connection();
    target.connect();
}

/// Has `fault` strike halfway through the input of a command that commits it at its end.
fn cut_input_short(target: &Target, what: &str, fault: impl FnOnce(Child)) {
    let text = "trap '' TERM; cat >t && mv t done";
    let mut child = target.sh(text).grace(2 * BRIEF).spawn();
    write!(child.stdin.as_mut().unwrap(), "{what}").unwrap();
    wait_until("half the input to arrive", || {
        target.shared("t").as_deref() == Some(what)
    });
    fault(child);
    wait_tree_gone();
    assert_eq!(target.shared("done"), None);
}

fn input_that_is_cut_short_never_looks_complete(target: &Target) {
    let target = &target.tethered();
    let parent = |process: Process| Process::with_id(process.parent.unwrap()).unwrap();
    let keeper = || parent(parent(Process::wait_for("cat")));
    let ends = |child: Child| drop(child.control().wait().unwrap_err());
    cut_input_short(target, "the handle is dropped", drop);
    cut_input_short(target, "the keeper is killed", |child| {
        target.signal(&keeper(), Signal::KILL);
        ends(child);
    });
    cut_input_short(target, "the guard is killed", |child| {
        target.signal(&parent(keeper()), Signal::KILL);
        ends(child);
    });
    cut_input_short(target, "the server is killed", |child| {
        target.signal(&parent(parent(keeper())), Signal::KILL);
        ends(child);
    });
    target.wait_disconnected();
    cut_input_short(target, "the connection breaks", |child| {
        target.break_connection();
        ends(child);
    });

    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk failed"))
        }
    }
    let mut command = target.sh("trap '' TERM; cat >t && mv t done");
    let result = command
        .grace(BRIEF)
        .input_reader(io::repeat(b'x').take(4 << 20).chain(Broken))
        .run();
    assert_says(
        &failed(result, Outcome::Cancelled, ErrorKind::Input),
        "the disk failed",
    );
    assert_eq!(target.shared("done"), None);
}

fn each_identity_has_a_connection_of_its_own(target: &Target) {
    let ask = |identity| {
        output(
            target
                .sh("id -un; cut -d' ' -f6 /proc/$PPID/stat")
                .identity(identity),
        )
    };
    let (root, account) = (ask(Identity::Root), ask(Identity::account("app")));
    assert!(
        root.starts_with("root\n") && account.starts_with("app\n"),
        "{root} {account}"
    );
    assert_eq!(
        (ask(Identity::Root), ask(Identity::account("app"))),
        (root, account)
    );
}

fn a_connection_closes_when_dropped_closed_idle_or_old(target: &Target) {
    let target = &target.tethered();
    let mut child = ready(&target.sh("echo ready; exec sleep 1001"));
    target.host.close();
    let _ = lost(child.wait());
    target.wait_disconnected();
    assert_tree_gone();

    target.assert_works(&target.host.clone().named("dropped"));
    target.wait_disconnected();

    let idle = target.host.clone().idle_timeout(BRIEF);
    assert_eq!(
        output(target.sh("sleep 0.3").host(&idle)),
        "",
        "a connection with a run is not idle"
    );
    target.wait_disconnected();

    let old = target.host.clone().max_age(BRIEF);
    let keeper = || output(target.sh("sleep 0.2; echo $PPID").host(&old));
    assert_ne!(keeper(), keeper());

    let mut overlapping = ready(target.sh("sleep 0.2; echo ready; exec cat").host(&old));
    assert_ne!(keeper(), keeper(), "a run keeps an old connection in use");
    old.close();
    let _ = lost(overlapping.wait());
}

fn a_long_grace_outlasts_the_connection_and_still_leaves_nothing(target: &Target) {
    let target = &target.tethered();
    let grace = Duration::from_secs(2);
    let losses: [&dyn Fn(); 2] = [&|| target.host.close(), &|| target.break_connection()];
    for lose in losses {
        let _child = ready(target.sh(STUBBORN).grace(grace));
        let lost_at = Instant::now();
        lose();
        wait_tree_gone();
        assert!(lost_at.elapsed() >= grace);
        target.wait_disconnected();
    }
}

fn a_run_can_finish_without_its_controller(target: &Target) {
    let text = "cat >t; echo ready; until [ -e go ]; do sleep 0.01; done; head -c 20000000 /dev/zero && mv t done";
    let mut child = ready(
        target
            .sh(text)
            .input("whole")
            .on_disconnect(OnDisconnect::Finish),
    );
    let _queued = target
        .sh("cp done queued")
        .after(child.control())
        .on_disconnect(OnDisconnect::Finish)
        .start();
    // Requests arrive in order, so the target holds the second step by the time that this returns.
    target.connect();
    target.host.close();
    let _ = lost(child.wait());
    fs::write(format!("{SHARED}/go"), "").unwrap();
    target.wait_disconnected();
    assert_eq!(
        [
            target.shared("done").unwrap(),
            target.shared("queued").unwrap()
        ],
        ["whole"; 2]
    );

    let mut endless = target.sh_within(Duration::from_secs(2), "echo ready; exec sleep 1001");
    let _child = ready(endless.input("").on_disconnect(OnDisconnect::Finish));
    target.host.close();
    wait_tree_gone();
}

fn a_run_without_its_controller_sees_no_end_of_its_input(target: &Target) {
    let _child = ready(
        target
            .sh("trap '' TERM; echo ready; cat && touch done")
            .grace(BRIEF)
            .on_disconnect(OnDisconnect::StopAfter(LEASE)),
    );
    let left_at = Instant::now();
    target.host.close();
    wait_tree_gone();
    assert!(left_at.elapsed() >= LEASE);
    assert_eq!(target.shared("done"), None);
}

const LEASE: Duration = Duration::from_secs(2);

fn heartbeats_go_on_while_the_caller_is_busy_and_output_is_blocked(target: &Target) {
    let host = target.host.clone().lease(LEASE);
    let mut blocked = target.sh("head -c 20000000 /dev/zero").host(&host).spawn();
    output(
        target
            .command("sleep")
            .arg((2 * LEASE).as_secs().to_string())
            .host(&host),
    );
    let heard = io::copy(blocked.stdout.as_mut().unwrap(), &mut io::sink());
    assert_eq!(heard.unwrap(), 20_000_000);
    assert!(blocked.wait().unwrap().ok());
}

fn a_deadline_holds_at_both_ends_of_a_silent_network(target: &Target) {
    let (deadline, grace) = (Duration::from_secs(2), Duration::from_secs(1));
    target.connect();
    target
        .relay()
        .cause_after(Fault::Silence, Direction::Down, 0);
    let text = "trap ': >stopped' TERM; : >started; yes & sleep 1001 & wait";
    let sent = Instant::now();
    let _ = lost(target.sh_within(deadline, text).grace(grace).run());
    // The last second is for this thread to be scheduled.
    assert!(
        sent.elapsed() < deadline + grace + MARGIN + Duration::from_secs(1),
        "{:?}",
        sent.elapsed()
    );
    assert_tree_gone();
    let time = |name| {
        fs::metadata(format!("{SHARED}/{name}"))
            .unwrap()
            .modified()
            .unwrap()
    };
    let ran = time("stopped").duration_since(time("started")).unwrap();
    assert!(ran < deadline + Duration::from_secs(1), "{ran:?}");
}

fn a_silence_longer_than_the_lease_is_a_disconnect(target: &Target) {
    let target = &target.tethered();
    let host = target.host.clone().lease(LEASE);
    let mut child = ready(target.sh(STUBBORN).grace(BRIEF).host(&host));
    target.relay().cause(Fault::Silence);
    assert_says(&lost(child.wait()), "lease");
    wait_tree_gone();
}

fn a_silence_shorter_than_the_lease_loses_nothing(target: &Target) {
    let mut child =
        ready(&target.sh("echo ready; until [ -e go ]; do sleep 0.01; done; echo late; exit 3"));
    target.relay().cause(Fault::Silence);
    fs::write(format!("{SHARED}/go"), "").unwrap();
    wait_tree_gone();
    target.relay().resume();
    assert_eq!(
        (child.wait().unwrap().code, &*next_line(&mut child)),
        (Some(3), "late\n")
    );
}

fn a_server_that_is_not_there_is_unreachable(target: &Target) {
    let closed = target.host_at(target.world.free_port());
    target.relay().cause(Fault::Silence);
    let silent = target.host.clone().connect_timeout(3 * BRIEF);
    for host in [closed, silent] {
        let report = failed(
            target.command("true").host(&host).run(),
            Outcome::Unreachable,
            ErrorKind::Connect,
        );
        assert!(!report.may_have_run());
        assert_says(&report, host.name());
    }
}
