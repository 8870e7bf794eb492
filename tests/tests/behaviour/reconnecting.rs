//! A lost connection is opened again under its runs, which lose nothing and repeat nothing.

use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use bsup_host::request::{Follow, Request};
use bsup_host::{ErrorKind, OnDisconnect, Outcome, Report, Timeout, run_chain};
use bsup_tests::{Direction, Fault, Process, SHARED, Sudo, Target, on_pairs, wait_until};
use rustix::process::Signal;

use crate::support::*;

on_pairs!(networked:
    a_conversation_goes_on_across_cuts,
    a_request_runs_once_wherever_the_cut_falls,
    a_result_outlasts_the_shim_that_had_it,
    files_and_chains_go_on_across_cuts,
);
on_pairs!([stub_openssh_operator] [real_ssh2_account_password]:
    a_request_that_arrives_late_on_an_old_connection_does_not_run_again,
    a_silent_connection_is_replaced_before_its_lease_ends,
    a_cancel_is_delivered_after_a_cut,
    output_waits_for_a_controller_that_may_return,
    a_run_that_is_to_stop_says_so_after_a_cut,
    a_killed_shim_leaves_an_unknown_outcome_and_no_second_run,
    the_controller_gives_up_in_time_and_can_ask_later,
    a_request_that_never_arrived_can_be_proved_not_to_have_run,
    a_slow_link_is_not_a_lost_one,
);
on_pairs!([stub_openssh_root_password] [real_ssh2_root_password]: a_login_that_is_refused_is_not_tried_again);
on_pairs!([] [real_ssh2_operator real_openssh_root]: a_gibibyte_passes_both_ways_through_twenty_cuts);
on_pairs!([] [real_ssh2_operator]: a_long_link_gets_a_wider_window_that_is_bounded_and_outlasts_a_cut);

fn a_conversation_goes_on_across_cuts(target: &Target) {
    let (note, notes) = mpsc::channel();
    let host = target
        .host
        .clone()
        .on_reconnect(move |cause| _ = note.send(cause.kind));
    let text = r#"echo ran >>log; while read -r n; do echo $((n * 2)); done; exit 3"#;
    let mut child = target.sh(text).host(&host).spawn();
    for number in 0..3 {
        writeln!(child.stdin.as_mut().unwrap(), "{number}").unwrap();
        assert_eq!(next_line(&mut child), format!("{}\n", number * 2));
        target.relay().cause(Fault::Cut);
        assert_eq!(notes.recv(), Ok(ErrorKind::ConnectionLost));
    }
    assert_eq!(child.wait().unwrap().code, Some(3));
    assert_eq!(
        (&*next_line(&mut child), &*target.shared("log").unwrap()),
        ("", "ran\n")
    );
}

fn a_request_runs_once_wherever_the_cut_falls(target: &Target) {
    let cuts = [
        (Direction::Up, 0),
        (Direction::Up, 150),
        (Direction::Down, 0),
        (Direction::Down, 20),
    ];
    for (round, (direction, bytes)) in cuts.into_iter().enumerate() {
        target.connect();
        target.relay().cause_after(Fault::Cut, direction, bytes);
        assert_eq!(
            output(target.sh("echo ran >>log; cat").input("once")),
            "once"
        );
        assert_eq!(target.shared("log").unwrap(), "ran\n".repeat(round + 1));
    }
}

fn a_result_outlasts_the_shim_that_had_it(target: &Target) {
    let mut child = ready(&target.sh(&format!(
        "echo ready; {WAIT_FOR_GO}; seq 900000; echo oh >&2; exit 3"
    )));
    target.relay().cause(Fault::Outage);
    go();
    wait_until("the shim to exit", || Process::named("bsup").is_empty());
    target.relay().resume();
    let stdout = io::read_to_string(child.stdout.take().unwrap()).unwrap();
    assert_same(stdout.as_bytes(), seq(900_000).as_bytes());
    assert_eq!(child.wait().unwrap().code, Some(3));
    assert_eq!(
        io::read_to_string(child.stderr.take().unwrap()).unwrap(),
        "oh\n"
    );
}

fn files_and_chains_go_on_across_cuts(target: &Target) {
    let (bytes, file) = (noise(6 * MIB), format!("{SHARED}/file"));
    target.connect();
    target
        .relay()
        .cause_after(Fault::Cut, Direction::Up, 3 * MIB as u64);
    output(
        target
            .as_identity(target.host.put(&file, Timeout::NONE))
            .input(&bytes),
    );
    target
        .relay()
        .cause_after(Fault::Cut, Direction::Down, 3 * MIB as u64);
    output(
        target
            .as_identity(target.host.get(&file, Timeout::NONE))
            .save_as("/tmp/copy"),
    );
    assert_same(&fs::read("/tmp/copy").unwrap(), &bytes);

    // The cut falls among the requests, so the target holds some steps and not the others.
    target.relay().cause_after(Fault::Cut, Direction::Up, 3000);
    let step = |number| target.sh(&format!("echo {number} >>log; [ {number} -lt 30 ]"));
    let reports = run_chain((1..=40).map(step));
    assert!(
        reports[..29].iter().all(Report::ok) && reports[29].code == Some(1),
        "{reports:?}"
    );
    assert!(
        reports[30..]
            .iter()
            .all(|report| report.outcome == Outcome::Skipped)
    );
    assert_eq!(target.shared("log").unwrap(), seq(30));
    assert_eq!(target.relay().connections(), 4);
}

fn a_request_that_arrives_late_on_an_old_connection_does_not_run_again(target: &Target) {
    target.connect();
    // The request waits in the stalled connection, and its copy goes over a new one. That must
    // be in time for a brief deadline. With a brief lease, the old shim would be gone by then.
    target.relay().cause(Fault::Stall);
    let mut command = target.sh_within(Duration::from_secs(3), "echo ran >>log; echo once");
    assert_eq!(output(command.grace(Duration::ZERO)), "once\n");
    target.relay().resume();
    target.host.close();
    target.wait_disconnected();
    assert_eq!(target.shared("log").unwrap(), "ran\n");
}

fn a_silent_connection_is_replaced_before_its_lease_ends(target: &Target) {
    let mut command = target.sh(&format!("echo ready; {WAIT_FOR_GO}; echo late"));
    // Even a run that is to stop with its connection goes on, since it is never without one.
    let mut child = ready(command.on_disconnect(OnDisconnect::Stop));
    target.relay().cause(Fault::Stall);
    wait_until("another login", || target.server().logins() == 2);
    go();
    assert_eq!(next_line(&mut child), "late\n");
    assert!(child.wait().unwrap().ok());
    target.relay().resume();
}

fn a_cancel_is_delivered_after_a_cut(target: &Target) {
    let mut child = ready(target.sh(STUBBORN).grace(BRIEF));
    target.relay().cause(Fault::Outage);
    child.cancel();
    target.relay().resume();
    let _ = cancelled(child.wait());
    assert_tree_gone();
}

fn output_waits_for_a_controller_that_may_return(target: &Target) {
    let flood = "head -c 40000000 /dev/zero";
    let mut child = ready(&target.sh(&format!("echo ready; {WAIT_FOR_GO}; {flood}")));
    target.relay().cause(Fault::Outage);
    go();
    let head = Process::wait_for(flood);
    wait_until("the target to have kept all that it can", || {
        target.written_by(&head) >= 16 * MIB - 64 * KIB
    });
    target.relay().resume();
    assert_eq!(
        io::copy(child.stdout.as_mut().unwrap(), &mut io::sink()).unwrap(),
        40_000_000
    );
    assert!(child.wait().unwrap().ok());
}

fn a_run_that_is_to_stop_says_so_after_a_cut(target: &Target) {
    let mut child = ready(
        target
            .sh(STUBBORN)
            .grace(BRIEF)
            .on_disconnect(OnDisconnect::Stop),
    );
    target.relay().cause(Fault::Outage);
    wait_tree_gone();
    target.relay().resume();
    let _ = failed(child.wait(), Outcome::Cancelled, ErrorKind::Lease);
}

fn a_killed_shim_leaves_an_unknown_outcome_and_no_second_run(target: &Target) {
    let mut child = ready(&target.sh("echo ran >>log; echo ready; exec sleep 1001"));
    target.signal(&target.shim(), Signal::KILL);
    assert_says(&lost(child.wait()), "shim was killed");
    wait_tree_gone();
    assert_eq!(target.shared("log").unwrap(), "ran\n");
}

fn ask_about(target: &Target, unknown: &Report) -> Report {
    let request = Request::new(Follow::unknown(unknown).unwrap(), Timeout::NONE);
    let answer = target.as_identity(target.host.request(request)).run();
    answer.unwrap_or_else(bsup_host::Error::into_report)
}

fn the_controller_gives_up_in_time_and_can_ask_later(target: &Target) {
    let patience = Duration::from_secs(1);
    let host = target.host.clone().reconnect_timeout(patience);
    let mut child = ready(
        target
            .sh(&format!("echo ready; {WAIT_FOR_GO}; echo late; exit 3"))
            .host(&host),
    );
    let down_at = Instant::now();
    target.relay().cause(Fault::Outage);
    let unknown = lost(child.wait());
    assert!(down_at.elapsed() >= patience);
    assert_says(&unknown, "did not come back within 1s");
    go();
    target.relay().resume();
    let answer = ask_about(target, &unknown);
    assert_eq!(
        (answer.code, &answer.stdout[..]),
        (Some(3), &b"ready\nlate\n"[..])
    );
}

fn a_request_that_never_arrived_can_be_proved_not_to_have_run(target: &Target) {
    let host = target
        .host
        .clone()
        .reconnect_timeout(Duration::ZERO)
        .lease(Duration::from_secs(2));
    target.assert_works(&host);
    target.relay().cause(Fault::Stall);
    let unknown = lost(target.sh("touch ran").host(&host).run());
    assert_eq!(ask_about(target, &unknown).outcome, Outcome::Skipped);
    // Now the request does arrive, and is too late.
    target.relay().resume();
    target.host.close();
    target.wait_disconnected();
    assert_eq!(target.shared("ran"), None);
}

fn a_slow_link_is_not_a_lost_one(target: &Target) {
    let deadline = Duration::from_secs(1);
    target.connect();
    // The output needs 8 s, which is past the deadline and the margin.
    target.relay().limit_rate(100_000);
    let mut command = target.sh_within(deadline, "head -c 800000 /dev/zero");
    let started = Instant::now();
    assert_eq!(output(command.grace(Duration::ZERO)).len(), 800_000);
    assert!(started.elapsed() > deadline + MARGIN);
}

fn a_long_link_gets_a_wider_window_that_is_bounded_and_outlasts_a_cut(target: &Target) {
    const READ_FIRST: usize = 16 * MIB;
    let (data, relay) = (noise(64 * MIB), target.relay());
    fs::write(format!("{SHARED}/data"), &data).unwrap();
    relay.delay(Duration::from_millis(200));
    let mut child = target.sh("cat data").spawn();
    let (mut stdout, mut heard) = (child.stdout.take().unwrap(), vec![0; READ_FIRST]);
    stdout.read_exact(&mut heard).unwrap();

    // The reader has taken up to a window more than it has read, and another window follows that.
    let unread = || relay.carried(Direction::Down) - READ_FIRST as u64;
    wait_until("more than two usual windows to be unread", || {
        unread() > 2 * bsup::WINDOW + MIB as u64
    });
    // Its answer comes behind all that the first run may send.
    assert_eq!(output(&target.sh("echo behind")), "behind\n");
    assert!(unread() < 2 * bsup::KEPT_OUTPUT + MIB as u64);

    relay.cause_after(Fault::Cut, Direction::Down, MIB as u64);
    stdout.read_to_end(&mut heard).unwrap();
    assert_same(&heard, &data);
    assert!(child.wait().unwrap().ok());
    assert_eq!(relay.connections(), 2);
}

fn a_login_that_is_refused_is_not_tried_again(target: &Target) {
    let mut child = ready(&target.sh(&format!("echo ready; {WAIT_FOR_GO}")));
    target.world.sudo(Sudo::Denied);
    target.relay().cause(Fault::Cut);
    assert_says(&lost(child.wait()), "logging in again was refused");
    assert_eq!(target.server().logins(), 2);
    go();
    wait_tree_gone();
}

fn a_gibibyte_passes_both_ways_through_twenty_cuts(target: &Target) {
    const CUTS: usize = 20;
    let block = noise(MIB + 13);
    let blocks = (1_usize << 30).div_ceil(block.len());
    let mut child = target.command("cat").spawn();
    let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let before = Process::current().usage().unwrap().resident_kib;
    let mut random = fastrand::Rng::with_seed(15);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..blocks).for_each(|_| stdin.write_all(&block).unwrap());
            stdin.close();
        });
        let mut heard = vec![0; block.len()];
        for index in 0..blocks {
            if index % (blocks / CUTS) == 0 && index / (blocks / CUTS) < CUTS {
                let direction = [Direction::Up, Direction::Down][random.usize(..2)];
                target.relay().cause_after(
                    Fault::Cut,
                    direction,
                    random.u64(MIB as u64..16 * MIB as u64),
                );
                let shims = target.world.as_root(|| {
                    Vec::from_iter(Process::named("bsup").iter().filter_map(Process::usage))
                });
                // Each way may hold 16 MiB, if a busy machine makes the link look long.
                assert!(
                    shims.iter().all(|shim| shim.resident_kib < 40 * KIB),
                    "{shims:?}"
                );
                assert!(Process::current().usage().unwrap().resident_kib < before + 96 * KIB);
            }
            stdout.read_exact(&mut heard).unwrap();
            assert_same(&heard, &block);
        }
    });
    assert_eq!(stdout.read(&mut [0]).unwrap(), 0);
    assert!(child.wait().unwrap().ok());
    assert_eq!(target.relay().connections(), 1 + CUTS);
}
