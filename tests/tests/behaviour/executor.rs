//! The contract of the `Executor` trait.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use bsup_host::{
    CommandOutput, Executor, Identity, OutputStream, RecordingExecutor, RunLimits,
    RunWithInputError as Error, ScriptedRun,
};
use bsup_tests::{Direction, Fault, OPERATOR, Sudo, Target, on_pairs};

use crate::support::*;

on_pairs!(every: a_command_gets_its_input_and_nothing_else, limits_and_the_deadline_stop_it_at_once);
on_pairs!(some: only_an_absolute_path_is_run);
on_pairs!(password: sudos_refusals_can_be_matched_whatever_the_limits);
on_pairs!([stub_openssh_operator] [real_ssh2_operator real_openssh_operator]:
    a_missing_server_and_a_lost_one_can_be_matched_whatever_the_limits,
);
on_pairs!([] [real_ssh2_account_password real_openssh_account_password]:
    what_the_transport_wrote_is_neither_counted_nor_returned,
    a_refused_host_key_or_login_can_be_matched_whatever_the_limits,
);

const ROOMY: RunLimits = RunLimits {
    max_stdout: MIB,
    max_stderr: MIB,
    timeout: Duration::MAX,
};
const NO_OUTPUT: RunLimits = RunLimits {
    max_stdout: 0,
    max_stderr: 0,
    ..ROOMY
};

fn sh(
    target: &Target,
    executor: &dyn Executor,
    text: &str,
    limits: RunLimits,
) -> Result<CommandOutput, Error> {
    executor.run_with_input(
        target.pair.identity.clone(),
        "/bin/sh",
        &["-c", text],
        b"",
        limits,
    )
}

fn a_command_gets_its_input_and_nothing_else(target: &Target) {
    let run = |command, input: &[u8]| {
        target
            .host
            .run_with_input(target.pair.identity.clone(), command, &[], input, ROOMY)
    };
    assert_same(&run("/bin/cat", &noise(MIB)).unwrap().stdout, &noise(MIB));
    assert_eq!(
        run("/usr/bin/env", b"").unwrap(),
        CommandOutput::exited(0, "", "")
    );
    let missing = run("/no/such/program", b"").unwrap_err();
    assert!(
        matches!(missing, Error::NotFound(_)) && !missing.may_have_run(),
        "{missing:?}"
    );

    let ending = |text| sh(target, &target.host, text, ROOMY).unwrap();
    let expected = CommandOutput::exited(255, format!("{}\n", target.account()), "why\n");
    assert_eq!(ending("id -un; echo why >&2; exit 255"), expected);
    assert_eq!(ending("kill -KILL $$").status.signal(), Some(9));
}

fn limits_and_the_deadline_stop_it_at_once(target: &Target) {
    let run = |text, limits| sh(target, &target.host, text, limits);
    assert!(run("true", NO_OUTPUT).unwrap().ok());
    let three = RunLimits {
        max_stdout: 3,
        max_stderr: 3,
        ..ROOMY
    };
    assert!(run("printf abc; printf abc >&2", three).unwrap().ok());

    for (write, limits, expected) in [
        ("printf x", NO_OUTPUT, (OutputStream::Stdout, 0, "")),
        ("printf x >&2", NO_OUTPUT, (OutputStream::Stderr, 0, "")),
        ("printf abcd", three, (OutputStream::Stdout, 3, "abc")),
    ] {
        let text =
            format!("trap 'touch /opt/shared/graced' TERM; setsid sleep 1001 & {write}; wait");
        let error = sh(target, &target.host, &text, limits).unwrap_err();
        assert_tree_gone();
        let Error::OutputLimit {
            stream,
            limit,
            partial,
        } = error
        else {
            panic!("{error:?}")
        };
        assert_eq!(
            (stream, limit, str::from_utf8(&partial.stdout).unwrap()),
            expected
        );
        assert_eq!(
            (partial.survivors, target.shared("graced")),
            (Some(0), None)
        );
    }

    let error = run(
        STUBBORN,
        RunLimits {
            timeout: BRIEF,
            ..ROOMY
        },
    )
    .unwrap_err();
    assert_tree_gone();
    assert!(
        matches!(error, Error::TimedOut { timeout: BRIEF, .. }) && error.may_have_run(),
        "{error:?}"
    );
}

fn only_an_absolute_path_is_run(target: &Target) {
    let recording = RecordingExecutor::new([ScriptedRun::exit(0, "ran\n", "")]);
    let program = target.world.script("a=b", "echo ran");
    for executor in [&recording as &dyn Executor, &target.host] {
        let run = |command| {
            executor.run_with_input(target.pair.identity.clone(), command, &[], b"", ROOMY)
        };
        for command in [
            "true",
            "./true",
            "bin/true",
            "",
            "A=/bin/true",
            "/bin/tr\0ue",
        ] {
            assert_eq!(run(command), Err(Error::InvalidCommand(command.into())));
        }
        assert_eq!(bsup_tests::Process::named("bsup"), [], "nothing may start");
        assert_eq!(
            run(program.to_str().unwrap()),
            Ok(CommandOutput::exited(0, "ran\n", ""))
        );
    }
    assert_eq!(recording.calls().len(), 1);
}

fn sudos_refusals_can_be_matched_whatever_the_limits(target: &Target) {
    let limits = RunLimits {
        timeout: Duration::from_nanos(1),
        ..NO_OUTPUT
    };
    let wrong = sh(
        target,
        &target.host.clone().sudo_password("not it"),
        "true",
        limits,
    )
    .unwrap_err();
    assert!(
        matches!(wrong, Error::WrongPassword(_)) && !wrong.may_have_run(),
        "{wrong:?}"
    );
    target.world.sudo(Sudo::Denied);
    let denied = sh(target, &target.host, "true", limits).unwrap_err();
    assert!(
        matches!(denied, Error::SudoRefused(_)) && !denied.may_have_run(),
        "{denied:?}"
    );
}

fn a_missing_server_and_a_lost_one_can_be_matched_whatever_the_limits(target: &Target) {
    let missing = sh(
        target,
        &target.host_at(target.world.free_port()),
        "true",
        NO_OUTPUT,
    )
    .unwrap_err();
    assert!(
        matches!(missing, Error::Connection(_)) && !missing.may_have_run(),
        "{missing:?}"
    );

    let shed = target.world.relay(target.server().port());
    shed.cause_after(Fault::Cut, Direction::Up, 0);
    let shed = sh(target, &target.host_at(shed.port()), "true", NO_OUTPUT).unwrap_err();
    assert!(matches!(shed, Error::Connection(_)), "{shed:?}");

    target.connect();
    target.relay().cause_after(Fault::Cut, Direction::Down, 0);
    assert!(sh(target, &target.host, "true", NO_OUTPUT).unwrap().ok());

    let relay = target.world.relay(target.server().port());
    let impatient = target
        .host_at(relay.port())
        .reconnect_timeout(Duration::ZERO);
    target.assert_works(&impatient);
    relay.cause_after(Fault::Cut, Direction::Down, 0);
    let lost = sh(target, &impatient, "true", NO_OUTPUT).unwrap_err();
    assert!(
        matches!(lost, Error::Unknown { .. }) && lost.may_have_run(),
        "{lost:?}"
    );
}

fn what_the_transport_wrote_is_neither_counted_nor_returned(target: &Target) {
    target
        .world
        .write("/etc/banner", "Authorised use only\n", 0o644);
    target
        .world
        .account(OPERATOR)
        .write(".ssh/rc", "echo from rc; echo from rc >&2");
    target.sudoers("Defaults lecture=always");
    let server = target.world.sshd().config("Banner /etc/banner").start();
    let quiet = sh(target, &target.host_at(server.port()), "true", NO_OUTPUT);
    assert_eq!(quiet, Ok(CommandOutput::exited(0, "", "")));
}

fn a_refused_host_key_or_login_can_be_matched_whatever_the_limits(target: &Target) {
    let attempt = |port| {
        target
            .host_at(port)
            .run_with_input(Identity::Root, "/bin/true", &[], b"", NO_OUTPUT)
            .unwrap_err()
    };
    let stranger = target.world.sshd().untrusted().start();
    let error = attempt(stranger.port());
    assert!(
        matches!(error, Error::HostKey(_)) && stranger.logins() == 0,
        "{error:?}"
    );
    let error = attempt(
        target
            .world
            .sshd()
            .config("DenyUsers operator")
            .start()
            .port(),
    );
    assert!(
        matches!(error, Error::Login(_)) && !error.may_have_run(),
        "{error:?}"
    );
}
