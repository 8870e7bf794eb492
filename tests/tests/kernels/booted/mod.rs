//! What only a whole machine can show: real restarts, logind, and a kernel with cgroups v2.

mod guest;

use serde_json::{Value, json};

use crate::support::{Ran, sh};
use guest::{Guest, with_guest};

const IDENTITIES: [&str; 2] = ["", "--sudo"];

/// Starts `text` as a detached job, and returns the job's id.
fn detach(guest: &Guest, identity: &str, text: &str) -> String {
    let started = guest.run(&format!("{identity} --detach -c '{text}'"));
    started.exits(0).stdout.trim().into()
}

fn attach(job: &str) -> Value {
    result_of(sh(&format!("bsupctl attach --json {job}")))
}

#[track_caller]
fn result_of(ran: Ran) -> Value {
    ran.by_host().remove("guest").expect(&ran.stderr)
}

/// Checks the keys that `expected` has. A key with a slash in it reaches into an object.
#[track_caller]
fn assert_has(result: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        let found = result.pointer(&format!("/{key}"));
        assert_eq!(found, Some(value), "{key} of {result}");
    }
}

fn boot_id(guest: &Guest) -> String {
    let read = guest.run("-- cat /proc/sys/kernel/random/boot_id");
    read.exits(0).stdout
}

fn restart(guest: &Guest, command: &str) {
    let before = boot_id(guest);
    let restarted = guest.run(&format!("--sudo --expect-reboot --json -- {command}"));
    assert_has(&result_of(restarted), json!({"ok": true, "code": 0}));
    assert_ne!(boot_id(guest), before, "{command}");
    guest.wait_until_started();
}

/// Waits until logind has dealt with the end of every login but the one that asks.
fn wait_for_logouts(guest: &Guest, until_they_are: &str) {
    let others = "loginctl list-sessions --no-legend | while read -r id _; do \
                  [ $id = $XDG_SESSION_ID ] || loginctl show-session --value -p State $id; done";
    let wait = format!("while {others} | grep -qvx \"{until_they_are}\"; do sleep 0.1; done");
    guest.run(&format!("--timeout 2m -c '{wait}'")).exits(0);
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_a_reboot_is_waited_out_however_it_ends_its_command() {
    with_guest("", |guest| {
        // The first may exit 0, the second is stopped by systemd, and the third never returns.
        restart(guest, "systemctl reboot");
        restart(guest, "sh -c 'reboot; sleep 1000'");
        restart(guest, "sh -c 'sync; reboot --force --force'");

        let stays_up = guest.run("--sudo --expect-reboot --reboot-timeout 2s --json -- true");
        assert_has(&result_of(stays_up), json!({"outcome": "timed_out"}));
    });
}

/// After `interrupt`, named work that had ended is not repeated, and work that had not says why.
/// Output is whole or counted as dropped, and this returns whether all of it was whole.
fn assert_receipts_outlast(guest: &mut Guest, interrupt: impl FnOnce(&mut Guest)) -> bool {
    let once = "--job once --json -c 'cat /proc/sys/kernel/random/boot_id; exit 3'";
    let run_once = |guest: &Guest, identity| result_of(guest.run(&format!("{identity} {once}")));
    let first_boot = boot_id(guest);
    let unfinished = IDENTITIES.map(|identity| detach(guest, identity, "sleep 1000"));
    for identity in IDENTITIES {
        assert_has(&run_once(guest, identity), json!({"code": 3}));
    }

    interrupt(guest);

    let repeats = IDENTITIES.map(|identity| run_once(guest, identity));
    for repeat in &repeats {
        let dropped = repeat["stdout_dropped"].as_u64().unwrap() as usize;
        assert_has(repeat, json!({"code": 3, "stdout": first_boot[dropped..]}));
    }
    for job in unfinished {
        let expected = json!({"outcome": "cancelled", "error/kind": "reboot"});
        assert_has(&attach(&job), expected);
    }
    repeats.iter().all(|repeat| repeat["stdout_dropped"] == 0)
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_receipts_outlast_a_reboot() {
    with_guest("", |guest| {
        let reboot = |guest: &mut Guest| restart(guest, "systemctl reboot");
        assert!(assert_receipts_outlast(guest, reboot), "output was lost");
    });
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_receipts_outlast_a_power_cut() {
    with_guest("", |guest| {
        // Results are synced to the disk, and output is not.
        assert_receipts_outlast(guest, Guest::cut_the_power);
    });
}

const WAITS_TO_BE_TOLD: &str =
    "cat /proc/self/cgroup; until [ -e /tmp/go ]; do sleep 0.1; done; echo finished";

fn assert_jobs_outlast_their_logins(guest: &mut Guest) {
    let jobs = IDENTITIES.map(|identity| detach(guest, identity, WAITS_TO_BE_TOLD));
    wait_for_logouts(guest, "closing");
    guest.run("-- touch /tmp/go").exits(0);
    for job in jobs {
        let result = attach(&job);
        assert_has(&result, json!({"ok": true}));
        // One line that starts so means cgroups v2, and the scope shows that logind had the job.
        let printed = result["stdout"].as_str().unwrap();
        assert!(
            printed.starts_with("0::/user.slice/") && printed.ends_with(".scope\nfinished\n"),
            "{printed}"
        );
    }
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_a_detached_job_outlasts_its_login() {
    with_guest("KillUserProcesses=no", assert_jobs_outlast_their_logins);
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_a_detached_job_outlasts_a_login_that_logind_spares() {
    let logind = "KillUserProcesses=yes\nKillExcludeUsers=deploy";
    with_guest(logind, assert_jobs_outlast_their_logins);
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_a_detached_job_that_logind_stops_says_so() {
    with_guest("KillUserProcesses=yes", |guest| {
        let jobs = IDENTITIES.map(|identity| detach(guest, identity, WAITS_TO_BE_TOLD));
        wait_for_logouts(guest, "gone");
        for job in jobs {
            let result = attach(&job);
            let expected = json!({"outcome": "cancelled", "error/kind": "shim_signaled"});
            assert_has(&result, expected);
            assert!(result.to_string().contains("KillUserProcesses"), "{result}");
        }
    });
}

#[test]
#[ignore = "needs tests/run --on-request"]
fn on_request_a_process_limit_holds_in_a_session() {
    with_guest("", |guest| {
        let forkers = [
            "while :; do sleep 1000 & done",
            "f() { f & f & sleep 1000; }; f",
            "while :; do setsid sleep 1000 & done",
        ];
        for identity in IDENTITIES {
            let limited = format!("{identity} --max-procs 10 --timeout 2m --json -c");
            guest.run(&format!("{limited} 'true | true'")).exits(0);
            for text in forkers {
                let result = result_of(guest.run(&format!("{limited} '{text}'")));
                assert_has(&result, json!({"limit": "procs", "survivors": 0}));
                guest.run("-- pgrep sleep").exits(1);
            }
        }
    });
}
