//! What the suite's files share.

use std::io::BufRead;
use std::time::Duration;

use bsup_host::{Child, Command, Error, ErrorKind, Outcome, Report, Shims};
use bsup_tests::{Process, World, wait_until};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// What the library allows itself past a deadline and its grace.
pub const MARGIN: Duration = Duration::from_secs(5);

/// A grace or drain that would outlast the test, so that passing shows it was not waited out.
pub const FOR_EVER: Duration = Duration::from_secs(3600);

/// A grace that a test does wait out.
pub const BRIEF: Duration = Duration::from_millis(100);

/// Ignores SIGTERM, as does its grandchild in another session, which prints `ready`.
pub const STUBBORN: &str =
    "trap '' TERM; (setsid sh -c 'echo ready; exec sleep 1001' &); sleep 1002";

/// Shell text that waits for [`go`].
pub const WAIT_FOR_GO: &str = "until [ -e go ]; do sleep 0.01; done";

pub fn go() {
    std::fs::write(format!("{}/go", bsup_tests::SHARED), "").unwrap();
}

/// Bytes of every value, which repeat at no round distance.
pub fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    let block: Vec<u8> = (0..=255)
        .chain((256..65_537).map(|_| random.u8(..)))
        .collect();
    let mut bytes = block.repeat(len.div_ceil(block.len()));
    bytes.truncate(len);
    bytes
}

/// What `seq last` prints.
pub fn seq(last: usize) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

/// Compares without printing megabytes.
#[track_caller]
pub fn assert_same(actual: &[u8], expected: &[u8]) {
    if actual != expected {
        let at = actual
            .iter()
            .zip(expected)
            .take_while(|(a, b)| a == b)
            .count();
        panic!(
            "got {} bytes for {}, and they differ from byte {at}",
            actual.len(),
            expected.len()
        );
    }
}

/// The stdout of a command that must be `ok`.
#[track_caller]
pub fn output(command: &Command) -> String {
    let report = command.run().unwrap();
    assert!(
        report.ok(),
        "{report:?}: {}",
        String::from_utf8_lossy(&report.stderr)
    );
    String::from_utf8(report.stdout).unwrap()
}

/// The report of a run that must have ended with this outcome and cause.
#[track_caller]
pub fn failed(result: Result<Report, Error>, outcome: Outcome, kind: ErrorKind) -> Report {
    let ending = |report: Report| (report.outcome, report.code, report.signal, report.error);
    let error = result.map(ending).expect_err("the run should have failed");
    assert_eq!(
        (error.report().outcome, error.kind()),
        (outcome, kind),
        "{error}"
    );
    error.into_report()
}

#[track_caller]
pub fn cancelled(result: Result<Report, Error>) -> Report {
    failed(result, Outcome::Cancelled, ErrorKind::Cancelled)
}

#[track_caller]
pub fn lost(result: Result<Report, Error>) -> Report {
    failed(result, Outcome::Unknown, ErrorKind::ConnectionLost)
}

#[track_caller]
pub fn assert_says(report: &Report, words: &str) {
    let message = &report.error.as_ref().expect("it has no error").message;
    assert!(
        message.contains(words),
        "{message:?} does not say {words:?}"
    );
}

/// Spawns a command, and returns once it has printed `ready`.
#[track_caller]
pub fn ready(command: &Command) -> Child {
    let mut child = command.spawn();
    assert_eq!(next_line(&mut child), "ready\n", "{:?}", child.try_wait());
    child
}

/// As [`ready`], for a shell that then reads: it would miss a trap that came just before the read.
#[track_caller]
pub fn reading(command: &Command) -> Child {
    let child = ready(command);
    wait_until("it to read", || {
        tree().iter().all(|process| process.state == 'S')
    });
    child
}

/// It is empty at the end of the output.
pub fn next_line(child: &mut Child) -> String {
    let mut line = String::new();
    // A run that was stopped ends its output with an error.
    let _ = child.stdout.as_mut().unwrap().read_line(&mut line);
    line
}

/// Times a command out after it has printed `ready`, with as long a deadline as that takes.
pub fn time_out_once_ready(command: impl Fn(Duration) -> Command) -> Report {
    let mut deadline = Duration::from_millis(100);
    loop {
        let report = failed(
            command(deadline).run(),
            Outcome::TimedOut,
            ErrorKind::Timeout,
        );
        assert!(report.wall.unwrap() >= deadline, "{report:?}");
        if report.stdout.starts_with(b"ready\n") {
            return report;
        }
        deadline *= 4;
    }
}

/// The processes of the suite's commands, dead but unreaped ones too.
pub fn tree() -> Vec<Process> {
    let mut all = Process::all();
    let programs = ["sleep", "setsid", "cat", "yes", "head", "subject"];
    all.retain(|process| {
        programs.contains(&&*process.name) || process.command_line.starts_with("sh -c")
    });
    // The login shell that a wrapper's `/bin/sh` runs under.
    all.retain(|process| process.command_line != "sh -c /bin/sh");
    all
}

#[track_caller]
pub fn assert_tree_gone() {
    assert_eq!(tree(), []);
}

#[track_caller]
pub fn wait_tree_gone() {
    wait_until("the command's processes to go", || tree().is_empty());
}

/// The shim for this CPU, as a program to speak to directly.
pub fn embedded_shim(world: &World) -> std::process::Command {
    let shims = Shims::default();
    let (_, image) = shims
        .iter()
        .find(|(cpu, _)| *cpu == std::env::consts::ARCH)
        .unwrap();
    world.write("/opt/bsup", image, 0o755);
    std::process::Command::new("/opt/bsup")
}
