//! A command that is talked to while it runs.

use std::io::{ErrorKind::BrokenPipe, Read, Write};
use std::thread;
use std::time::Duration;

use bsup_host::{Child, ErrorKind, Host, Outcome, Signal};
use bsup_tests::{Process, Target, on_pairs, wait_until};

use crate::support::*;

on_pairs!(every: a_child_holds_a_conversation, dropping_a_child_stops_its_tree_without_waiting);
on_pairs!(some:
    a_child_is_fed_read_and_signalled_from_other_threads,
    an_unread_stream_holds_up_only_its_own_command,
    a_cancel_overtakes_input_that_the_command_does_not_read,
    a_spawn_that_cannot_start_ends_its_streams,
    a_signal_sent_before_the_start_is_not_lost,
);
on_pairs!(two: runs_past_the_limit_of_a_connection_wait_their_turn, a_run_waits_for_its_turn_no_longer_than_allowed);

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<Host>();
    shareable::<Child>();
};

fn a_child_holds_a_conversation(target: &Target) {
    let mut child = target
        .sh(r#"while read -r n; do echo $((n * 2)); done; echo bye >&2"#)
        .spawn();
    for number in 0..100 {
        writeln!(child.stdin.as_mut().unwrap(), "{number}").unwrap();
        assert_eq!(next_line(&mut child), format!("{}\n", number * 2));
    }
    assert!(child.try_wait().is_none());
    assert!(child.wait().unwrap().ok());
    assert!(child.try_wait().unwrap().unwrap().ok());
    assert_eq!(
        std::io::read_to_string(child.stderr.take().unwrap()).unwrap(),
        "bye\n"
    );
}

fn dropping_a_child_stops_its_tree_without_waiting(target: &Target) {
    drop(ready(target.sh(STUBBORN).grace(BRIEF)));
    wait_tree_gone();

    // This one can't end until the drop has returned.
    let text =
        "trap 'until [ -e dropped ]; do sleep 0.01; done; exit' TERM; echo ready; read -r line";
    drop(reading(target.sh(text).grace(FOR_EVER)));
    output(&target.sh("touch dropped"));
    wait_tree_gone();
    target.host.close();
}

fn a_child_is_fed_read_and_signalled_from_other_threads(target: &Target) {
    let bytes = noise(8 * MIB);
    let mut child = target.command("cat").spawn();
    let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let control = child.control().clone();
    thread::scope(|scope| {
        scope.spawn(|| stdin.write_all(&bytes).unwrap());
        scope.spawn(|| {
            let mut heard = vec![0; bytes.len()];
            stdout.read_exact(&mut heard).unwrap();
            assert_same(&heard, &bytes);
            control.signal(Signal::USR1);
        });
        scope.spawn(|| assert_eq!(control.wait().unwrap().signal, Some(10)));
    });
    assert_eq!(child.wait().unwrap().outcome, Outcome::Signaled);
    assert_eq!(stdin.write(b"late").unwrap_err().kind(), BrokenPipe);
}

fn an_unread_stream_holds_up_only_its_own_command(target: &Target) {
    let mut flood = target
        .sh("head -c 100000000 /dev/zero; touch finished")
        .spawn();
    let head = Process::wait_for("head -c 100000000 /dev/zero");
    let report = target.command("cat").input(noise(8 * MIB)).run().unwrap();
    assert_same(&report.stdout, &noise(8 * MIB));

    let written = || {
        let io = String::from_utf8(target.world.read(format!("/proc/{}/io", head.pid)).unwrap())
            .unwrap();
        io.lines()
            .find_map(|line| line.strip_prefix("wchar: ")?.parse::<usize>().ok())
            .unwrap()
    };
    assert!(written() < 8 * MIB, "{} bytes are buffered", written());
    flood.cancel();
    let _ = cancelled(flood.wait());
    assert_eq!(target.shared("finished"), None);
}

fn a_cancel_overtakes_input_that_the_command_does_not_read(target: &Target) {
    let mut child = ready(
        target
            .sh("echo ready; exec sleep 1001")
            .input(noise(32 * MIB)),
    );
    child.cancel();
    let _ = cancelled(child.wait());
    assert_tree_gone();
}

fn a_spawn_that_cannot_start_ends_its_streams(target: &Target) {
    let mut child = target.command("no-such-program").spawn();
    let error = child.stdout.as_mut().unwrap().read(&mut [0]).unwrap_err();
    assert!(error.to_string().contains("no-such-program"), "{error}");
    let _ = failed(child.wait(), Outcome::NotStarted, ErrorKind::NotFound);
}

fn fill_every_slot(target: &Target, host: &Host) -> Vec<Child> {
    let children = (0..bsup::MAX_RUNS)
        .map(|_| target.command("cat").host(host).spawn())
        .collect();
    wait_until("every slot to fill", || {
        Process::named("cat").len() == bsup::MAX_RUNS
    });
    children
}

/// A run whose server went before its cancel arrived would go on.
fn finish(children: Vec<Child>) {
    for mut child in children {
        assert!(child.wait().unwrap().ok());
    }
}

fn runs_past_the_limit_of_a_connection_wait_their_turn(target: &Target) {
    let mut running = fill_every_slot(target, &target.host);
    let mut withdrawn = target.sh("touch withdrawn").start();
    let mut waiting: Vec<_> = (0..50)
        .map(|n| target.sh(&format!("echo {n}")).start())
        .collect();
    withdrawn.cancel();
    assert!(!cancelled(withdrawn.wait()).may_have_run());
    assert!(waiting.iter_mut().all(|child| child.try_wait().is_none()));

    assert!(running[0].wait().unwrap().ok());
    for (n, child) in waiting.iter_mut().enumerate() {
        assert_eq!(child.wait().unwrap().stdout, format!("{n}\n").as_bytes());
    }
    assert_eq!(target.shared("withdrawn"), None);
    target.shim();
    finish(running);
}

fn a_run_waits_for_its_turn_no_longer_than_allowed(target: &Target) {
    let host = target.host.clone().slot_timeout(Duration::from_secs(1));
    target.assert_works(&host);
    let running = fill_every_slot(target, &host);
    let error = target.sh("touch ran").host(&host).run().unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (ErrorKind::Busy, false)
    );
    assert_eq!(target.shared("ran"), None);
    finish(running);
}

fn a_signal_sent_before_the_start_is_not_lost(target: &Target) {
    // There is no connection yet, so the signal travels with the request.
    let mut child = target.sh("exec sleep 1001").spawn();
    child.signal(10);
    assert_eq!(child.wait().unwrap().signal, Some(10));
}
