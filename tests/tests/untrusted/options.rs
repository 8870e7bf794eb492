//! The run options, through `bsupctl run`, on each transport.

use bsup_host::{Limit, Outcome, Report};
use bsup_tests::{ACCOUNT, Rig, Sudo, World};

use crate::{SUBJECT, awkward_input, bsupctl, build, subjects, text};

pub fn run(flags: &str, steps: &str, input: &[u8]) -> Report {
    let program = if flags.contains("--chroot") {
        "/subject"
    } else {
        SUBJECT
    };
    let output = bsupctl(&format!("run {flags} --json -- {program} {steps}"), input);
    assert_eq!(subjects(), 0, "{flags} {steps}");
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn assert_limits_hold(target: &str) {
    let pty = format!("{target} --pty");
    let crashed = run(&pty, "terminals complain apart crash", b"");
    assert_eq!(
        (text(&crashed.stdout), text(&crashed.stderr)),
        ("111\n", "apart"),
        "{crashed:?}"
    );
    assert_eq!(crashed.signal, Some(11));
    assert_eq!(run(target, "say lost crash", b"").stdout, b"");

    let input = awkward_input();
    assert_eq!(run(&pty, "cat", &input).stdout, input);
    std::fs::write("/tmp/input", &input).unwrap();
    for flags in [target, &pty] {
        let report = run(&format!("{flags} --stdin /tmp/input"), "read 6000", b"");
        assert_eq!(report.stdin_unread, Some(input.len() as u64 - 6000));
    }

    let spun = run(&format!("{target} --cpu-time 200ms"), "spin", b"");
    assert_eq!(spun.limit, Some(Limit::Cpu));
    assert!(spun.cpu.unwrap().as_millis() >= 199, "{spun:?}");
    let spun = run(&format!("{target} --cpu-time 50ms"), "spin-below", b"");
    assert_eq!((spun.limit, spun.killed), (Some(Limit::Cpu), Some(1)));

    let capped = format!("{target} --max-procs 3 --grace 0 --drain 0");
    assert!(run(&capped, "threads 20 serial 50 orphan orphan", b"").ok());
    for steps in ["orphan orphan orphan", "bomb"] {
        let report = run(&capped, steps, b"");
        assert_eq!(
            (report.limit, report.survivors),
            (Some(Limit::Procs), Some(0))
        );
    }
}

fn assert_jail_holds(world: &World, target: &str) {
    let id = world.account(ACCOUNT).id();
    let jailed = run(
        &format!("{target} --chroot /opt --as {ACCOUNT}"),
        "confinement see /etc",
        b"",
    );
    let expected = format!(
        "uids {id} {id} {id}, gids {id} {id} {id}, groups {id} 4242, in /, extra descriptors 0, root denied\nhidden\n"
    );
    assert_eq!(text(&jailed.stdout), expected, "{jailed:?}");
    let unprivileged = run(&format!("{target} --chroot /opt"), "say ran", b"");
    assert_eq!(
        (unprivileged.outcome, text(&unprivileged.stdout)),
        (Outcome::NotStarted, "")
    );
}

#[test]
fn the_options_hold_on_this_machine() {
    Rig::stub().bsupctl().run(|world| {
        build(world, "-static");
        assert_limits_hold("--local");
    });
}

fn assert_options_hold_over_ssh(transport: &'static str) {
    Rig::real().bsupctl().run(|world| {
        build(world, "-static");
        let groups = [
            world.read("/etc/group").unwrap(),
            format!("extra:x:4242:{ACCOUNT}\n").into(),
        ];
        world.write("/etc/group", groups.concat(), 0o644);
        let port = world.sshd().start().port();
        let target = format!("-w 127.0.0.1:{port} --transport {transport}");
        assert_limits_hold(&target);
        assert_jail_holds(world, &target);

        let as_root = run(
            &format!("{target} --sudo --max-procs 5 --grace 0"),
            "bomb",
            b"",
        );
        assert_eq!(as_root.limit, Some(Limit::Procs));
        world.sudo(Sudo::Denied);
        let denied = run(
            &format!("{target} --chroot /opt --as {ACCOUNT}"),
            "say ran",
            b"",
        );
        assert!(!denied.may_have_run(), "{denied:?}");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_options_hold_over_ssh2() {
    assert_options_hold_over_ssh("ssh2");
}

#[test]
#[ignore = "needs tests/run"]
fn the_options_hold_over_openssh() {
    assert_options_hold_over_ssh("openssh");
}
