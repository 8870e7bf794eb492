//! A `/proc` that shows less than usual, or something else.

use std::fs;
use std::time::Duration;

use bsup_host::{ErrorKind, Host, Limit, Timeout};
use bsup_tests::{Process, Rig, World};
use rustix::mount::{MountFlags, mount_remount};
use rustix::process::Signal;

use crate::{assert_stops, assert_supervises, assert_turned_down, report_of, sh};

/// Runs `test` as the operator, on what looks like a kernel without `CONFIG_PROC_CHILDREN`.
fn without_lists_of_children(test: impl FnOnce(&Host)) {
    let strace = "strace -f -qq -u operator -o /tmp/trace -P /proc/thread-self/children \
                  -e trace=openat -e inject=openat:error=ENOENT";
    let host = Host::via(strace.split(' '));
    test(&host);
    host.close();
    let trace = fs::read_to_string("/tmp/trace").unwrap();
    assert!(trace.contains("(INJECTED)"), "{trace}");
}

/// Mounts `/proc` with `hidepid`, which hides `/opt/sh` and `/opt/sleep` even from their own
/// account: like ssh-agent, a program that can't be read is undumpable.
fn hide_processes(world: &World) {
    let hidden = world.as_root(|| mount_remount("/proc", MountFlags::empty(), "hidepid=2"));
    hidden.unwrap();
    for name in ["sh", "sleep"] {
        let program = fs::read(format!("/bin/{name}")).unwrap();
        world.write(format!("/opt/{name}"), program, 0o111);
    }
}

/// The test is root and sees everything. The shim is the operator's.
fn with_hidden_processes(test: impl FnOnce(&Host)) {
    Rig::real().root().run(|world| {
        hide_processes(world);
        let host = Host::via(["sudo", "-u", "operator"]);
        test(&host);
        host.close();
    });
}

const HIDDEN_ESCAPEES: &str = "trap '' TERM; setsid /opt/sh -c '/opt/sleep 100; :' & wait";

#[test]
#[ignore = "needs tests/run"]
fn without_lists_of_children_it_supervises() {
    Rig::real()
        .root()
        .run(|_| without_lists_of_children(assert_supervises));
}

#[test]
#[ignore = "needs tests/run"]
fn without_loadavg_a_process_limit_holds() {
    Rig::real().root().run(|world| {
        world.bind("/dev/null", "/proc/loadavg");
        let host = Host::local();
        let report = report_of(sh(&host, "sleep 100 | sleep 100").max_procs(2));
        assert_eq!(report.limit, Some(Limit::Procs), "{report:?}");
        host.close();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn hidepid_spares_nothing_from_a_stop() {
    with_hidden_processes(|host| {
        assert_supervises(host);
        let _ = assert_stops(host, HIDDEN_ESCAPEES, &["/opt/sleep 100"]);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn hidepid_hides_no_daemon_from_the_count() {
    with_hidden_processes(|host| {
        let mut child = sh(host, "/opt/sleep 100 >/dev/null 2>&1 & read _ || :").spawn();
        let daemon = Process::wait_for("/opt/sleep 100");
        drop(child.stdin.take());
        let report = child.wait().unwrap();
        daemon.signal(Signal::KILL);
        assert_eq!(report.left_running, Some(1), "{report:?}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn hidepid_lifts_no_limit() {
    with_hidden_processes(|host| {
        let hidden = |text| {
            let mut command = host.command("/opt/sh", Timeout::after(Duration::from_secs(10)));
            command.args(["-c", text]).grace(Duration::ZERO);
            command
        };
        let spinner = report_of(hidden("while :; do :; done").cpu_time(Duration::from_millis(50)));
        let forker =
            report_of(hidden("for _ in 1 2 3 4 5 6; do /opt/sleep 100 & done; wait").max_procs(3));
        for (report, limit) in [(spinner, Limit::Cpu), (forker, Limit::Procs)] {
            let turned_down = report.error_kind() == Some(ErrorKind::Unsupported);
            assert!(turned_down || report.limit == Some(limit), "{report:?}");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn hidepid_without_lists_of_children_is_turned_down() {
    Rig::real().root().run(|world| {
        hide_processes(world);
        without_lists_of_children(|host| assert_turned_down(host, |_| (), "hidepid"));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_proc_of_another_pid_namespace_is_turned_down() {
    Rig::real().root().run(|_| {
        let host = Host::via(["unshare", "--pid", "--fork"]);
        assert_turned_down(&host, |_| (), "mount the /proc of its PID namespace");
        host.close();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_missing_proc_is_turned_down() {
    Rig::real().root().run(|_| {
        let cover = "mount -t tmpfs none /proc && exec \"$0\"";
        let host = Host::via(["unshare", "--mount", "sh", "-c", cover]);
        assert_turned_down(&host, |_| (), "/proc");
        host.close();
    });
}
