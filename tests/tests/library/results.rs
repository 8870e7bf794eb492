//! A failure is hard to miss, and easy to read.

use std::io::{self, BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use bsup_host::{
    Capture, Error, ErrorKind, Executor, Host, Job, Outcome, Redirect, Report, RunLimits, Signal,
};
use bsup_tests::{Target, on_pairs};
use serde_json::json;

use crate::{MIB, block_on};

on_pairs!(two:
    a_failure_names_the_program_the_host_and_the_end_of_stderr,
    read_gives_exact_text_or_an_error,
    waiting_with_output_collects_what_is_unread,
    an_executor_behind_a_pointer_names_its_command_and_host,
    debug_output_is_short,
);

fn a_failure_names_the_program_the_host_and_the_end_of_stderr(target: &Target) {
    let success = |text| target.sh(text).run().unwrap().success();
    assert_eq!(success("echo fine").unwrap().stdout, b"fine\n");

    let error = success("seq 99999 >&2; echo the cause >&2; exit 3").unwrap_err();
    let message = error.to_string();
    let start = format!("\"sh\" on {}: exited with code 3", target.host.name());
    assert!(
        message.starts_with(&start) && message.ends_with("the cause\""),
        "{message}"
    );
    assert!(message.len() < 1200, "{message}");
    assert_eq!(
        (error.kind(), error.report().code),
        (ErrorKind::Exit, Some(3))
    );

    let error = success("kill -USR1 $$").unwrap_err();
    assert!(
        error.to_string().ends_with("was ended by SIGUSR1"),
        "{error}"
    );
    assert_eq!(error.report().ending_signal(), Some(Signal::USR1));

    let error = target.host.get("/no/such/file", None).run().unwrap_err();
    assert_eq!((error.kind(), error.report().code), (ErrorKind::File, None));
}

fn read_gives_exact_text_or_an_error(target: &Target) {
    let kind = |command: &bsup_host::Command| command.read().unwrap_err().kind();
    assert_eq!(target.sh("echo é; echo").read().unwrap(), "é\n\n");
    assert_eq!(block_on(target.sh("printf x").read_async()).unwrap(), "x");
    assert_eq!(
        target
            .sh("printf €€")
            .stdout(Capture::tail(5))
            .read()
            .unwrap(),
        "€"
    );
    assert_eq!(kind(&target.sh("echo half; exit 1")), ErrorKind::Exit);
    assert_eq!(kind(&target.sh(r"printf '\377'")), ErrorKind::Output);
    assert_eq!(
        kind(&target.sh("head -c 17000000 /dev/zero")),
        ErrorKind::Output
    );
    let mut elsewhere = target.sh("touch ran");
    assert_eq!(
        kind(elsewhere.stdout_to(Redirect::null())),
        ErrorKind::InvalidRequest
    );
    assert_eq!(target.shared("ran"), None);
}

fn waiting_with_output_collects_what_is_unread(target: &Target) {
    let mut child = target
        .sh("printf 'one\ntwo\n'; cat; head -c 9000000 /dev/zero >&2")
        .spawn();
    let mut line = String::new();
    child.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "three").unwrap();
    let report = child.wait_with_output().unwrap().success().unwrap();
    assert_eq!(
        (&*line, &report.stdout[..]),
        ("one\n", &b"two\nthree\n"[..])
    );
    assert_eq!(report.stderr.len(), 9_000_000);

    let mut flood = target.sh("head -c 17000000 /dev/zero");
    let cut = block_on(flood.spawn().wait_with_output_async()).unwrap();
    assert_eq!(
        (cut.code, cut.error_kind()),
        (Some(0), Some(ErrorKind::Output))
    );
    assert_eq!(
        (cut.stdout.len(), cut.stdout_dropped),
        (16 * MIB, 17_000_000 - (16 << 20))
    );
    let whole = flood.stdout(Capture::stream()).spawn().wait_with_output();
    assert_eq!(whole.unwrap().success().unwrap().stdout.len(), 17_000_000);

    // A stream that nobody took holds up no plain wait either, and can't then pass for whole.
    let mut child = target.sh("head -c 17000000 /dev/zero").spawn();
    assert_eq!(child.wait().unwrap().code, Some(0));
    io::copy(child.stdout.as_mut().unwrap(), &mut io::sink()).unwrap_err();
}

fn an_executor_behind_a_pointer_names_its_command_and_host(target: &Target) {
    fn message(executor: impl Executor, command: &str, timeout: Duration) -> String {
        let limits = RunLimits {
            max_stdout: 0,
            max_stderr: 0,
            timeout,
        };
        let result = executor.run_with_input(Default::default(), command, &["9"], b"", limits);
        result.unwrap_err().to_string()
    }
    let (host, long) = (&target.host, Duration::MAX);
    let shared: Arc<dyn Executor> = Arc::new(host.clone());
    for (command, message) in [
        (
            "/bin/sleep",
            message(host, "/bin/sleep", Duration::from_millis(1)),
        ),
        ("/bin/echo", message(shared, "/bin/echo", long)),
        ("/bin/none", message(Box::new(host), "/bin/none", long)),
    ] {
        assert!(
            message.starts_with(&format!("{command:?} on {}: ", host.name())),
            "{message}"
        );
    }
}

fn debug_output_is_short(target: &Target) {
    let report = target
        .sh("seq 500000; seq 500000 >&2; exit 1")
        .run()
        .unwrap();
    let limits = RunLimits {
        max_stdout: MIB,
        max_stderr: 0,
        timeout: Duration::MAX,
    };
    let seq = |last| {
        target
            .host
            .run_with_input(Default::default(), "/usr/bin/seq", &[last], b"", limits)
    };
    let missing = target.command("x".repeat(MIB)).run();
    for shown in [
        format!("{report:#?}"),
        format!("{:?}", report.success()),
        format!("{:?}", seq("99999")),
        format!("{:?}", seq("999999")),
        format!("{missing:?}"),
        format!("{:?}", missing.unwrap_err().report()),
    ] {
        assert!(shown.len() < 3000, "{shown:.3000}");
    }
}

#[test]
fn one_error_type_serves_every_step() {
    fn prepare(destination: &str, job: &str) -> Result<(Host, Job), Error> {
        Ok((Host::ssh(destination)?, Job::named(job)?))
    }
    let error = prepare("web01", "not a name").unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("\"not a name\" can't name a job"),
        "{error}"
    );
    assert!(!prepare("-oProxyCommand=x", "j").unwrap_err().may_have_run());

    let error = io::Error::from(error);
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    assert_eq!(
        error.downcast::<Error>().unwrap().kind(),
        ErrorKind::InvalidRequest
    );
}

#[test]
fn a_result_of_a_later_release_opens_and_claims_nothing() {
    let with = |changes: serde_json::Value| {
        let mut saved = json!({"v": 1, "host": "h", "outcome": "exited", "ok": false, "code": 0,
            "stdout_dropped": 0, "stderr_dropped": 0, "new_key": [1]});
        saved
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        serde_json::from_value::<Report>(saved)
    };
    let report = with(
        json!({"outcome": "paused", "limit": "memory", "file": "merged",
        "error": {"kind": "novel", "message": "h: why"}}),
    )
    .unwrap();
    assert_eq!(
        (report.outcome, report.limit, report.file),
        (Outcome::Unknown, None, None)
    );
    assert_eq!(report.error_kind(), Some(ErrorKind::Other));
    assert!(report.may_have_run() && !report.work_succeeded());
    assert!(!with(json!({"check": "flapping"})).unwrap().ok());
    assert!(with(json!({"ok": true})).unwrap().ok());
    with(json!({"outcome": 7})).unwrap_err();
}
