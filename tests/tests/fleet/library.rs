//! `Fleet` and `Chain` as a program uses them: cancellers, halts, holds and slow observers.

use std::fs;
use std::num::NonZeroUsize;
use std::time::Duration;

use bsup_host::fleet::{Chain, Event, Fleet, Plan, Work};
use bsup_host::{Canceller, Command, ErrorKind, Failure, Host, Outcome, Report, Timeout};
use bsup_tests::{Process, Rig, wait_until};

use crate::support::{in_world, sh};

fn shell(host: &Host, text: &str) -> Command {
    let mut command = host.command("sh", Timeout::NONE);
    command.args(["-c", text]).grace(Duration::ZERO);
    command
}

fn hosts<const N: usize>(names: [&str; N]) -> [Host; N] {
    names.map(|name| Host::via(["/tmp/enter", name]).named(name))
}

fn fleet_of(fanout: usize) -> Fleet {
    Fleet::new(Plan {
        fanout: NonZeroUsize::new(fanout).unwrap(),
        ..Plan::default()
    })
}

fn only_report(host: &Host, work: Work) -> Report {
    let mut reports = Vec::new();
    let observe = |event: Event| {
        if let Event::Finished { report, .. } = event {
            reports.push(*report);
        }
    };
    let fleet = Fleet::default().cancel_on(&Canceller::new());
    fleet.run([host.clone()], |_| work.clone(), observe);
    reports.pop().unwrap()
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_whose_own_canceller_has_fired_neither_runs_nor_logs_in() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let host = Host::ssh(&server.destination()).unwrap();
        let (mut command, fired) = (shell(&host, "touch /tmp/ran"), Canceller::new());
        command.cancel_on(&fired);
        fired.cancel();

        let mut chain = Chain::new().cancel_on(&Canceller::new());
        chain.push(command.clone(), false);
        for report in [
            chain.next_report(|_, _| ()).unwrap(),
            only_report(&host, Work::command(command.clone())),
        ] {
            assert_eq!(report.outcome, Outcome::Cancelled);
            assert!(!report.may_have_run());
        }
        assert_eq!(server.logins(), 0);

        let checked = Work::command(shell(&host, ":")).check(command, Duration::MAX);
        let report = only_report(&host, checked);
        assert_eq!(report.error_kind(), Some(ErrorKind::Cancelled));
        assert!(!fs::exists("/tmp/ran").unwrap());
    });
}

#[test]
fn a_commands_own_canceller_ends_its_run_or_its_login_and_no_other() {
    in_world(|_| {
        let hanging = Host::via(["sh", "-c", "exec sleep 100"]).connect_timeout(Duration::MAX);
        for host in [Host::local(), hanging] {
            let (mut chain, own) = (Chain::new(), Canceller::new());
            let mut command = shell(&host, "exec sleep 100");
            command.cancel_on(&own);
            chain.push(command, false);
            chain.push(shell(&Host::local(), ":"), false);
            let cancelling = std::thread::spawn(move || {
                let sleeper = Process::wait_for("sleep 100");
                own.cancel();
                sleeper
            });
            let mut next = || chain.next_report(|_, _| ()).unwrap();
            assert_eq!(next().outcome, Outcome::Cancelled);
            assert!(next().ok());
            host.close();
            cancelling.join().unwrap().wait_gone();
        }
    });
}

#[test]
fn an_observer_can_stop_the_next_wave() {
    in_world(|_| {
        let (canceller, host) = (Canceller::new(), Host::local());
        let plan = Plan {
            canary: 1,
            ..Plan::default()
        };
        let fleet = Fleet::new(plan).cancel_on(&canceller);
        let work = |host: &Host| Work::command(shell(host, ":"));
        let tally = fleet.run(vec![host; 9], work, |event| {
            if let Event::Finished { .. } = event {
                canceller.cancel();
            }
        });
        assert_eq!((tally.ok, tally.skipped), (1, 8));
    });
}

#[test]
fn an_observer_can_amend_a_verdict_and_halt_without_stopping_what_runs() {
    in_world(|_| {
        let (fleet, mut messages) = (fleet_of(2), Vec::new());
        // With a FIFO, the observer would wait for a reader that the blocked scheduler had yet to start.
        let gated = "until test $LC_HOST = a -o -e /tmp/gate; do sleep 0.01; done";
        let work = |host: &Host| Work::command(shell(host, gated));
        let tally = fleet.run(hosts(["a", "b", "c"]), work, |event| match event {
            Event::Ending { index: 0, report } => {
                report.error = Some(Failure::new(ErrorKind::Output, "a: lost"));
                fleet.halt("the disk is full");
            }
            Event::Finished { index, report } => {
                messages.extend(report.error.map(|error| error.message));
                if index == 2 {
                    fs::write("/tmp/gate", "").unwrap();
                }
            }
            _ => {}
        });
        assert_eq!((tally.ok, tally.failed, tally.skipped), (1, 1, 1));
        let skipped = "c: not attempted, because the disk is full; retry it";
        assert_eq!(messages, ["a: lost", skipped]);
    });
}

#[test]
fn a_hold_puts_off_new_hosts_while_running_ones_go_on() {
    in_world(|_| {
        let (fleet, mut story, mut hold) = (fleet_of(9), Vec::new(), None);
        let work = |host: &Host| Work::steps([shell(host, "echo"), shell(host, "echo")]);
        let fleet = fleet.live(true);
        fleet.run(hosts(["a", "b"]), work, |event| match event {
            Event::Started { host, .. } => {
                story.push(host.to_owned());
                hold = Some(fleet.hold());
            }
            Event::Output { .. } => story.push("output".into()),
            Event::StepEnded { step, .. } => story.push(step.to_string()),
            Event::Finished { .. } => {
                _ = std::thread::spawn(hold.take().map(|it| || drop(it)).unwrap())
            }
            _ => {}
        });
        assert_eq!(story.join(" "), "a output 0 output 1 b output 0 output 1");
    });
}

#[test]
fn a_host_that_floods_starves_no_other() {
    in_world(|_| {
        let (canceller, mut heard) = (Canceller::new(), false);
        let text = |host: &Host| match host.name() {
            "loud" => "touch /tmp/flood; exec yes",
            _ => "until test -e /tmp/flood; do :; done; echo",
        };
        let work = |host: &Host| Work::command(shell(host, text(host)));
        let fleet = fleet_of(2).live(true).cancel_on(&canceller);
        let tally = fleet.run(hosts(["loud", "quiet"]), work, |event| match event {
            Event::Output { index: 1, .. } => heard = true,
            Event::Finished { .. } => canceller.cancel(),
            _ => {}
        });
        assert!(heard && tally.ok == 1, "{tally:?}");
    });
}

#[test]
fn the_time_that_an_observer_takes_fails_no_health_check() {
    in_world(|_| {
        sh("mkfifo /tmp/gate").exits(0);
        let patience = Duration::from_secs(2);
        let work = |host: &Host| match host.name() {
            "checked" => {
                let check = shell(
                    host,
                    "mkdir once && echo >/tmp/gate && exit 1; ls /tmp/well",
                );
                Work::command(shell(host, ":")).check(check, patience)
            }
            _ => Work::command(shell(host, "cat /tmp/gate")),
        };
        let tally = fleet_of(2).run(hosts(["checked", "other"]), work, |event| {
            if let Event::Finished { index: 1, .. } = event {
                fs::write("/tmp/well", "").unwrap();
                // This is the slow reader.
                std::thread::sleep(patience);
            }
        });
        assert_eq!(tally.ok, 2);
    });
}

#[test]
fn dropping_a_fleets_future_stops_its_hosts_and_starts_no_more() {
    in_world(|_| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.build().unwrap();
        let task = runtime.spawn(async {
            let work = |host: &Host| Work::command(shell(host, "exec sleep 100"));
            let hosts = hosts(["a", "b", "c"]);
            fleet_of(2).run_async(hosts, work, |_| ()).await
        });
        let both = || wait_until("two hosts", || Process::running("sleep 100").len() == 2);
        runtime.block_on(runtime.spawn_blocking(both)).unwrap();
        task.abort();
        assert!(runtime.block_on(task).unwrap_err().is_cancelled());
        wait_until("their end", || Process::running("sleep 100").is_empty());
        assert!(!fs::exists("/tmp/hosts/c").unwrap());
    });
}
