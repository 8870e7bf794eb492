//! The syslog lines of an elevated shim.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use bsup_host::{Identity, Job, Timeout};
use bsup_tests::{SHARED, Target, on_pairs, wait_until};

use crate::support::*;

on_pairs!([] [real_local_root real_ssh2_account_password real_openssh_root real_local_root_sudors]:
    rsyslog_has_a_line_for_the_start_and_end_of_each_elevated_run,
);
on_pairs!([] [real_ssh2_root]: a_stalled_logger_delays_nothing_and_misses_nothing);

const RSYSLOG_CONF: &str = r#"module(load="imuxsock" SysSock.RateLimit.Interval="0")
template(name="plain" type="string" string="%programname%:%msg%\n")
authpriv.notice action(type="omfile" file="/var/log/auth.log" template="plain")
"#;

/// Our lines, less their tag and their run's number.
fn ours(log: &str) -> Vec<&str> {
    let lines = log
        .lines()
        .filter_map(|line| line.strip_prefix("bsup: run="));
    lines.map(|line| line.split_once(' ').unwrap().1).collect()
}

fn rsyslog_has_a_line_for_the_start_and_end_of_each_elevated_run(target: &Target) {
    let world = target.world;
    world.own_dev();
    world.write("/etc/rsyslog.conf", RSYSLOG_CONF, 0o644);
    let mut rsyslog = world
        .as_root(|| {
            Command::new("/usr/sbin/rsyslogd")
                .args(["-n", "-iNONE"])
                .spawn()
        })
        .unwrap();
    wait_until("rsyslog to listen", || fs::exists("/dev/log").unwrap());

    let job = Job::named("patch-7").unwrap();
    output(target.sh("true").identity(Identity::Operator));
    let mut forging = target.sh("exit 3");
    forging
        .arg("x\" user=\"root\nbsup: run=1 end\x1b")
        .env("KEY", "secret")
        .env_remove("SUDO_USER");
    assert_eq!(
        forging.input("secret").job(&job).run().unwrap().code,
        Some(3)
    );
    let file = format!("{SHARED}/file");
    output(
        target
            .as_identity(target.host.put(&file, Timeout::NONE))
            .input("secret"),
    );
    output(&target.as_identity(target.host.get(&file, Timeout::NONE)));
    output(target.command("true").arg("x".repeat(5000)).arg("hidden"));
    target
        .sh_within(Duration::from_millis(1), "sleep 100")
        .run()
        .unwrap_err();

    let read = || String::from_utf8(world.read("/var/log/auth.log").unwrap_or_default()).unwrap();
    wait_until("the last line", || read().contains("outcome=timed_out"));
    world
        .as_root(|| rsyslog.kill().and_then(|()| rsyslog.wait()))
        .unwrap();
    let log = read();
    let (lines, account) = (ours(&log), target.account());
    let run = format!(
        r#"user="operator" as="{account}" uid={} job="patch-7" dir="{SHARED}" command="sh" "-c" "exit 3" "x\" user=\"root\x0absup: run=1 end\x1b""#,
        world.account(account).id()
    );
    assert_eq!(
        lines[..2],
        [
            format!("start {run}"),
            format!("end outcome=exited code=3 {run}")
        ]
    );
    for (pair, action) in lines[2..6].chunks(2).zip(["put", "get"]) {
        assert!(pair[0].starts_with("start ") && pair[1].starts_with("end outcome=exited code=0 "));
        assert!(
            pair.iter()
                .all(|line| line.ends_with(&format!(r#" {action}="{file}""#))),
            "{pair:?}"
        );
    }
    let mut continued = lines.iter().filter(|line| line.starts_with("continued "));
    assert!(
        continued.next_back().unwrap().ends_with(r#"x" "hidden""#),
        "{log}"
    );
    assert!(!log.contains("secret"), "{log}");
}

fn a_stalled_logger_delays_nothing_and_misses_nothing(target: &Target) {
    target.world.own_dev();
    // sudo would wait for the logger itself.
    target.connect();
    let logger = target.world.as_root(|| {
        let logger = UnixDatagram::bind("/dev/log").unwrap();
        fs::set_permissions("/dev/log", fs::Permissions::from_mode(0o666)).unwrap();
        logger
    });
    // That is more than the socket holds.
    let count = 400;
    (0..count).for_each(|number| _ = output(target.command("true").arg(number.to_string())));
    let mut lines = std::iter::repeat_with(|| {
        let mut buffer = [0; 2048];
        let len = logger.recv(&mut buffer).unwrap();
        String::from_utf8(buffer[..len].to_vec()).unwrap()
    })
    .filter(|line| line.contains(" end ") && line.contains(r#"command="true""#));
    for number in 0..count {
        assert!(lines.next().unwrap().ends_with(&format!(r#""{number}""#)));
    }
}
