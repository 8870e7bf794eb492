//! Output that goes to a file, a writer, a function or nowhere as it arrives.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;

use bsup_host::{ErrorKind, Redirect};
use bsup_tests::{Direction, Target, on_pairs, wait_until};

use crate::{MIB, assert_invalid};

on_pairs!(two:
    lines_come_while_it_runs_and_a_tail_is_kept,
    a_file_keeps_the_output_of_a_failure,
    a_file_is_emptied_only_by_a_command_that_started,
    a_failing_destination_stops_no_program,
    a_stalled_destination_loses_nothing_and_holds_up_no_other_run,
    output_for_nowhere_stays_on_the_target,
    inherited_streams_are_the_callers_own,
    a_redirect_that_would_lose_something_is_refused,
);

fn lines() -> (Redirect, mpsc::Receiver<String>) {
    let (sender, received) = mpsc::channel();
    let redirect = Redirect::lines(move |line| sender.send(line.to_owned()).unwrap());
    (redirect, received)
}

fn lines_come_while_it_runs_and_a_tail_is_kept(target: &Target) {
    let (redirect, received) = lines();
    let mut build =
        target.sh(r"echo first >&2; read -r go; printf 'b\r\n\n\377\nlast' >&2; exit 2");
    let child = build.stderr_to(redirect.clone().keep_tail(4)).spawn();
    assert_eq!(received.recv().unwrap(), "first");
    let error = child.wait_with_output().unwrap().success().unwrap_err();
    assert_eq!(
        Vec::from_iter(received.try_iter()),
        ["b", "", "\u{fffd}", "last"]
    );
    assert!(
        error.to_string().ends_with("its stderr ends \"last\""),
        "{error}"
    );
    assert_eq!(error.report().stderr_dropped, 12);

    let long = "€".repeat(MIB);
    assert!(
        target
            .command("cat")
            .input(&long)
            .stdout_to(redirect)
            .run()
            .unwrap()
            .ok()
    );
    let pieces = Vec::from_iter(received.try_iter());
    assert!(pieces.iter().all(|piece| piece.len() <= MIB) && pieces.concat() == long);
}

fn a_file_keeps_the_output_of_a_failure(target: &Target) {
    let log = || fs::read_to_string("/tmp/log").unwrap();
    let mut hang = target.sh("echo so far; exec sleep 1001");
    let mut child = hang.stdout_to(Redirect::file("/tmp/log")).start();
    wait_until("the line", || log() == "so far\n");
    child.cancel();
    child.wait().unwrap_err();
    assert_eq!(fs::metadata("/tmp/log").unwrap().mode() & 0o777, 0o600);

    let mut more = target.sh("echo more >&2; exit 1");
    assert_eq!(
        more.stderr_to(Redirect::append("/tmp/log"))
            .run()
            .unwrap()
            .code,
        Some(1)
    );
    assert_eq!(log(), "so far\nmore\n");

    let mut large = target.sh("head -c 17000000 /dev/zero");
    assert!(
        large
            .stdout_to(Redirect::file("/tmp/log"))
            .run()
            .unwrap()
            .ok()
    );
    assert_eq!(log().len(), 17_000_000);
}

fn a_file_is_emptied_only_by_a_command_that_started(target: &Target) {
    fs::write("/tmp/log", "old").unwrap();
    for (mut command, expected) in [
        (target.command("no-such-program"), "old"),
        (target.host.get("/no/such/file", None), "old"),
        (target.command("true"), ""),
    ] {
        let result = command.stdout_to(Redirect::file("/tmp/log")).run();
        assert_eq!(
            fs::read_to_string("/tmp/log").unwrap(),
            expected,
            "{result:?}"
        );
    }
    let mut command = target.sh("touch ran");
    let error = command
        .stdout_to(Redirect::file("/no/such/log"))
        .run()
        .unwrap_err();
    assert!(
        error.to_string().contains("/no/such/log") && !error.may_have_run(),
        "{error}"
    );
    assert_eq!(target.shared("ran"), None);
}

fn a_failing_destination_stops_no_program(target: &Target) {
    struct Full;
    impl Write for Full {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    for (redirect, tail) in [
        (Redirect::writer(Full), ""),
        (Redirect::writer(Full).keep_tail(4), "end\n"),
        (Redirect::lines(|_| panic!("as this test intends")), ""),
    ] {
        let mut command = target.sh("seq 1000000 && echo end");
        let report = command.stdout_to(redirect).run().unwrap();
        assert_eq!(
            (report.code, report.error_kind()),
            (Some(0), Some(ErrorKind::Output))
        );
        assert_eq!(report.stdout, tail.as_bytes());
    }
}

fn a_stalled_destination_loses_nothing_and_holds_up_no_other_run(target: &Target) {
    let (mut unread, writer) = io::pipe().unwrap();
    let mut flood = target.sh("head -c 20000000 /dev/zero");
    let mut child = flood.stdout_to(Redirect::writer(writer)).start();
    unread.read_exact(&mut [0]).unwrap();
    target.connect();
    assert!(child.try_wait().is_none());
    unread.read_exact(&mut vec![0; 19_999_999]).unwrap();
    assert!(child.wait().unwrap().ok());
}

fn output_for_nowhere_stays_on_the_target(target: &Target) {
    let mut flood = target.sh("head -c 20000000 /dev/zero; seq 1000000 >&2");
    flood
        .stdout_to(Redirect::null())
        .stderr_to(Redirect::null().keep_tail(8));
    let report = flood.run().unwrap();
    assert!(report.ok());
    assert_eq!(
        (report.stdout_dropped, &report.stderr[..]),
        (20_000_000, &b"1000000\n"[..])
    );
    assert!(!target.is_networked() || target.relay().carried(Direction::Down) < MIB as u64);
}

fn inherited_streams_are_the_callers_own(target: &Target) {
    use rustix::stdio::{dup2_stderr, dup2_stdout};
    let own = [rustix::io::dup(io::stdout()), rustix::io::dup(io::stderr())].map(Result::unwrap);
    io::stdout().flush().unwrap();
    dup2_stdout(fs::File::create("/tmp/out").unwrap()).unwrap();
    dup2_stderr(fs::File::create("/tmp/err").unwrap()).unwrap();
    let mut command = target.sh("printf out; printf err >&2");
    let result = command
        .stdout_to(Redirect::inherit())
        .stderr_to(Redirect::inherit())
        .run();
    dup2_stdout(&own[0]).and(dup2_stderr(&own[1])).unwrap();
    assert!(result.unwrap().ok());
    let written = ["/tmp/out", "/tmp/err"].map(|path| fs::read_to_string(path).unwrap());
    assert_eq!(written, ["out", "err"]);
}

fn a_redirect_that_would_lose_something_is_refused(target: &Target) {
    fs::write("/tmp/f", "kept").unwrap();
    fs::hard_link("/tmp/f", "/tmp/same").unwrap();
    let (cat, file) = (|| target.command("cat"), || Redirect::file("/tmp/same"));
    assert_invalid(
        cat().input_file("/tmp/f").stdout_to(file()).run(),
        "while it is read",
    );
    assert_invalid(
        cat().stdout_to(file()).stderr_to(file()).run(),
        "merge stderr",
    );
    assert_invalid(
        cat().merge_stderr(true).stderr_to(file()).run(),
        "no stderr",
    );
    assert_invalid(
        cat().save_as("/tmp/g").stdout_to(file()).run(),
        "choose one",
    );
    assert_invalid(cat().detach(true).stdout_to(file()).run(), "detached");
    assert_eq!(fs::read("/tmp/f").unwrap(), b"kept");
}
