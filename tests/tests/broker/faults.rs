//! No work is lost or repeated, whatever happens to the broker, its callers or its connections.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use bsup_tests::{Direction, Fault, Process, wait_until};
use rustix::process::Signal;

use crate::support::{PRETEND, Running, in_world as in_stub_world, sh, start};
use crate::{TRANSPORTS, WHICH_SHIM, broker_process, in_world, line, run, status};

/// Notes that it ran, says so, and then copies its input.
const ECHO: &str = "-c 'echo ran >>/tmp/runs; echo started; cat'";

fn start_echo(host: &str) -> Running {
    let mut running = start(&format!("exec {}", line(host, ECHO)));
    assert_eq!(running.line(), "started");
    running
}

#[track_caller]
fn assert_echo_ends_well(mut running: Running) {
    running.send("the rest");
    running.wait().exits(0).prints("the rest\n");
    sh("cat /tmp/runs; sudo rm /tmp/runs").prints("ran\n");
}

fn kill(process: &Process) {
    process.signal(Signal::KILL);
    process.wait_gone();
}

#[test]
#[ignore = "needs tests/run"]
fn a_run_outlives_its_broker_and_the_next_call_starts_another() {
    in_world(|world| {
        let server = world.sshd().start();
        for transport in TRANSPORTS {
            let host = &format!("{} --transport {transport} --sudo", server.destination());
            run(host, "-- true").exits(0);
            let running = start_echo(host);
            kill(&broker_process());
            assert_echo_ends_well(running);
            let shim = run(host, WHICH_SHIM).exits(0).stdout;
            run(host, WHICH_SHIM).prints(&shim);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_call_whose_broker_dies_in_the_login_or_in_sudo_connects_by_itself() {
    in_world(|world| {
        let first_waits = |name| format!("mkdir /tmp/{name} 2>/dev/null && sleep 2.5");
        let keys = format!("#!/bin/sh\n{}\ncat /opt/key", first_waits("login"));
        world.write(
            "/opt/key",
            fs::read(world.login_key().with_added_extension("pub")).unwrap(),
            0o644,
        );
        world.write("/opt/keys", keys, 0o755);
        let config = "AuthorizedKeysFile none\nAuthorizedKeysCommand /opt/keys\n\
                      AuthorizedKeysCommandUser root";
        let host = &world.sshd().config(config).start().destination();
        let die_meanwhile = |flags: &str| {
            let running = start(&line(host, &format!("{flags} -n -- id -un")));
            let sleep = Process::wait_for("sleep 2.5");
            kill(&broker_process());
            world.as_root(|| kill(&sleep));
            running.wait().exits(0)
        };
        die_meanwhile("").prints("operator\n");
        world.script(
            "sudo",
            &format!("{}\nexec /usr/bin/sudo \"$@\"", first_waits("sudo")),
        );
        die_meanwhile("--sudo").prints("root\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_broker_that_hangs_holds_up_a_call_only_for_a_while() {
    in_world(|world| {
        let host = &world.sshd().start().destination();
        let running = start_echo(&format!("{host} --lease 1s"));
        let broker = broker_process();
        broker.signal(Signal::STOP);
        let asking = start("bsupctl broker status");
        run(host, "-- echo new").exits(0).prints("new\n");
        assert_echo_ends_well(running);
        asking.wait().exits(1).says("did not answer");
        broker.signal(Signal::CONT);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn stop_ends_the_idle_shims_and_lets_a_call_in_progress_finish() {
    in_world(|world| {
        let server = world.sshd().start();
        let host = &server.destination();
        let root_keeper = run(host, &format!("--sudo {WHICH_SHIM}")).stdout;
        let (running, broker) = (start_echo(host), broker_process());
        sh("bsupctl broker stop").exits(0).says("in use");
        assert!(!fs::exists(format!("/proc/{}", root_keeper.trim())).unwrap());
        sh("bsupctl broker status").exits(1);
        assert_echo_ends_well(running);
        broker.wait_gone();
        assert_eq!(server.logins(), 1);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_run_whose_caller_is_killed_goes_on_and_its_shim_is_not_lent() {
    in_world(|world| {
        let host = &world.sshd().start().destination();
        let script = "echo started; until [ -e /tmp/go ]; do sleep 0.02; done; echo ended";
        let mut running = start(&format!(
            "exec {}",
            line(host, &format!("-n --job j -c '{script}'"))
        ));
        assert_eq!(running.line(), "started");
        running.signal(Signal::KILL);
        running.wait();
        assert_eq!(status().kept, []);
        run(host, "-- touch /tmp/go").exits(0);
        sh("bsupctl attach j --persist 1m")
            .exits(0)
            .prints("started\nended\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn many_calls_at_once_start_one_broker_and_each_runs_once() {
    in_world(|world| {
        let server = world.sshd().config("MaxStartups 99").start();
        let call = line(
            &server.destination(),
            "-n -c \"echo $n >>/tmp/runs; echo $n\"",
        );
        for _ in 0..2 {
            let script = format!(
                ": >runs; for n in $(seq 25); do [ \"$({call})\" = $n ] || echo $n & done; wait"
            );
            sh(&script).prints("");
            assert_eq!(sh("sort -n runs").stdout, sh("seq 25").stdout);
        }
        let is_broker = |it: &&Process| it.command_line.ends_with("--be-the-broker");
        assert_eq!(Process::all().iter().filter(is_broker).count(), 1);
        // sshd allows ten sessions on a login.
        assert!(server.logins() < 10, "{}", server.logins());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_kept_connection_that_was_cut_or_went_silent_is_replaced_before_any_work_is_sent() {
    in_world(|world| {
        let port = world.sshd().start().port();
        let (relay, down) = (world.relay(port), world.relay(port));
        let hosts = TRANSPORTS.map(|it| format!("{} --transport {it}", relay.destination()));
        for host in &hosts {
            run(host, "-- true").exits(0);
            relay.cause(Fault::Cut);
            assert_echo_ends_well(start_echo(host));
            run(host, "-- true").exits(0);
        }
        run(&down.destination(), "-- true").exits(0);
        relay.cause(Fault::Stall);
        down.cause(Fault::Silence);
        let is_in_doubt = |left: Duration| left < Duration::from_secs(10 * 60 - 5);
        wait_until("doubt", || {
            status().kept.iter().all(|it| is_in_doubt(it.time_left))
        });
        let unreachable = start(&line(
            &down.destination(),
            "--json --connect-timeout 1s -- true",
        ));
        let running = hosts.map(|host| start(&line(&host, "-- echo new")));
        for running in running {
            assert_eq!(running.wait().exits(0).prints("new\n").stderr, "");
        }
        assert_eq!(unreachable.wait().json()[0]["outcome"], "unreachable");
        [relay, down].iter().for_each(|it| it.cause(Fault::Cut));
    });
}

#[test]
fn a_broker_that_speaks_another_language_is_done_without() {
    in_stub_world(|_| {
        let call = format!("bsupctl run {PRETEND} -w a --persist 1m -- echo ran");
        sh(&call).exits(0);
        let socket = sh("ls /tmp/bsup-sockets-*/*").stdout;
        let (socket, broker) = (socket.trim(), broker_process());
        // One whose socket is taken away closes what nobody could reach any more.
        fs::remove_file(socket).unwrap();
        let stranger = UnixListener::bind(socket).unwrap();
        broker.wait_gone();
        let running = start(&call);
        let (mut caller, _) = stranger.accept().unwrap();
        caller.read_exact(&mut [0; 4]).unwrap();
        caller.write_all(b"\x07\0\0\0\"later\"").unwrap();
        running.wait().exits(0).prints("ran\n");
    });
}

#[test]
fn status_and_stop_reach_the_brokers_of_other_versions_too() {
    in_stub_world(|_| {
        // Like another version, another view of the files has a broker of its own.
        let call = format!("bsupctl run {PRETEND} -w a --persist 1m -- true");
        sh(&format!("{call} && unshare -cm {call}")).exits(0);
        // A login that has a runtime folder must also find what cron has started.
        let in_login = "mkdir -pm 700 run; XDG_RUNTIME_DIR=/tmp/run bsupctl broker";
        assert_eq!(sh(&format!("{in_login} status --json")).json().len(), 2);
        sh(&format!("{in_login} stop")).exits(0);
        sh("bsupctl broker status").exits(1);
    });
}

#[test]
fn nothing_that_is_kept_holds_a_stream_of_its_caller() {
    in_stub_world(|_| {
        let call = format!("bsupctl run {PRETEND} -w a --persist 10m -- echo ran");
        // `cat` ends only when every copy of its pipe is closed, and `flock` needs the lock free.
        sh(&format!(
            "(flock 9; {call} 2>&1 3>&1) 9>lock | cat; flock -n lock echo free"
        ))
        .prints("ran\nfree\n");
        assert_eq!(status().kept.len(), 1);
        let directory = fs::read_link(format!("/proc/{}/cwd", status().pid));
        assert_eq!(directory.unwrap().as_os_str(), "/");
        sh("bsupctl broker stop").exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn calls_that_stop_with_wide_windows_open_do_not_end_the_login_that_they_share() {
    const MIB: u64 = 1 << 20;
    in_world(|world| {
        let server = world.sshd().start();
        let relay = world.relay(server.port());
        relay.delay(Duration::from_millis(100));
        let host = &format!("{} --transport ssh2", relay.destination());
        let size = |name| fs::metadata(name).map_or(0, |it| it.len());
        let names = ["/tmp/a", "/tmp/b", "/tmp/c", "/tmp/d"];
        let stopped = names.map(|name| {
            let call = line(host, "-n -- head -c 48M /dev/zero");
            let running = start(&format!("exec {call} >{name}"));
            wait_until("its window to have grown", || size(name) > 8 * MIB);
            running.signal(Signal::STOP);
            running
        });
        run(host, "-- true").exits(0);
        // With the usual windows, each would have left 2 MiB at most.
        let unread = relay.carried(Direction::Down) - names.map(size).iter().sum::<u64>();
        assert!(unread > 16 * MIB, "{unread}");
        stopped.iter().for_each(|it| it.signal(Signal::CONT));
        stopped.into_iter().for_each(|it| _ = it.wait().exits(0));
        assert_eq!((names.map(size), server.logins()), ([48 * MIB; 4], 1));
    });
}
