//! One run's output as another's input, across hosts.

use std::io::{self, Read};
use std::time::Duration;

use bsup_host::{Capture, Command, ErrorKind, Host, Outcome};
use bsup_tests::{Process, SHARED, Target, on_pairs, wait_until};

use crate::{assert_invalid, block_on};

on_pairs!(two:
    bytes_cross_from_host_to_host,
    a_writer_that_fails_never_completes_its_reader,
    a_reader_that_ends_stops_its_writer,
    a_pipeline_that_cannot_work_starts_nothing,
    dropping_a_pipelines_future_stops_every_command,
    a_cut_off_stream_never_replaces_a_file,
    a_writer_that_gives_up_never_completes_the_input,
);

fn here(text: &str) -> Command {
    Host::local().command("sh", None).args(["-c", text]).clone()
}

fn put(target: &Target) -> Command {
    target.as_identity(target.host.put(format!("{SHARED}/file"), None))
}

fn write_old_file(target: &Target) {
    assert!(put(target).input("old").run().unwrap().ok());
}

fn bytes_cross_from_host_to_host(target: &Target) {
    let numbers = here("seq 3000000");
    let relayed = numbers.pipe(&target.command("cat")).pipe(&here("cksum"));
    assert_eq!(
        relayed.read().unwrap(),
        here("seq 3000000 | cksum").read().unwrap()
    );

    let report = block_on(here("echo new").pipe(&put(target)).run_async()).unwrap();
    assert!(
        report.ok() && report.warning.is_none() && report.steps.len() == 2,
        "{report:?}"
    );
    assert_eq!(target.shared("file").unwrap(), "new\n");
}

fn a_writer_that_fails_never_completes_its_reader(target: &Target) {
    write_old_file(target);
    let mut slow = Host::local().command("sh", Duration::from_millis(100));
    for (writer, kind) in [
        (&here("echo half; echo why >&2; exit 3"), ErrorKind::Exit),
        (&here("exit 3"), ErrorKind::Exit),
        (
            slow.args(["-c", "echo half; exec sleep 1001"]),
            ErrorKind::Timeout,
        ),
        (here("seq 9").stdout(Capture::head(2)), ErrorKind::Input),
        (&Host::local().get("/no/such/file", None), ErrorKind::File),
        (
            &Host::via(["false"]).command("true", None),
            ErrorKind::Connect,
        ),
    ] {
        let error = writer
            .pipe(&target.command("cat"))
            .pipe(&put(target))
            .read()
            .unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_eq!(target.shared("file").unwrap(), "old", "{error}");
    }
    let error = here("echo why >&2; exit 3")
        .pipe(&put(target))
        .read()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        r#""sh" on local: exited with code 3; its stderr ends "why""#
    );
}

fn a_reader_that_ends_stops_its_writer(target: &Target) {
    for writer in ["exec yes", "echo y; exec sleep 1001"] {
        let report = target.sh(writer).pipe(&here("head -n1")).run().unwrap();
        assert!(report.ok() && report.stdout == b"y\n", "{report:?}");
        assert_eq!(report.steps[0].outcome, Outcome::Cancelled);
        assert!(report.warning.unwrap().contains("its reader had ended"));

        let report = target.sh(writer).pipe(&here("exit 4")).run().unwrap();
        assert_eq!((report.code, &*report.host), (Some(4), "local"));
    }
    // A writer that is failing anyway is not excused by a quicker reader.
    let report = target.sh("echo y; exit 5").pipe(&here("head -n1")).run();
    assert_eq!(report.unwrap().code, Some(5));
}

fn a_pipeline_that_cannot_work_starts_nothing(target: &Target) {
    let (first, cat) = (|| target.sh("touch ran"), || target.command("cat"));
    assert_invalid(first().pipe(cat().input("x")).run(), "other input");
    assert_invalid(first().pipe(cat().max_procs(0)).run(), "at least 1");
    assert_invalid(
        first().pipe(&target.host.get("/f", None)).run(),
        "read a pipe",
    );
    assert_invalid(
        first().save_as("/tmp/f").pipe(&cat()).run(),
        "sent elsewhere",
    );
    assert_eq!(target.shared("ran"), None);
}

fn dropping_a_pipelines_future_stops_every_command(target: &Target) {
    let reader = target.sh("cat && touch completed");
    let mut run = Box::pin(here("exec sleep 1001").pipe(&reader).run_async());
    block_on(async { tokio::time::timeout(Duration::ZERO, &mut run).await }).unwrap_err();
    let count = || Process::named("sleep").len() + Process::named("cat").len();
    wait_until("both to start", || count() == 2);
    drop(run);
    wait_until("both to go", || count() == 0);
    target.host.close();
    target.wait_disconnected();
    assert_eq!(target.shared("completed"), None);
}

fn a_cut_off_stream_never_replaces_a_file(target: &Target) {
    write_old_file(target);
    let unreachable = Host::ssh(&format!("127.0.0.1:{}", target.world.free_port())).unwrap();
    for source in [
        unreachable.get("/etc/passwd", None),
        target.host.get("/no/such/file", None),
        target.sh_within(Duration::from_millis(100), "echo half; exec sleep 1001"),
    ] {
        let mut child = source.spawn();
        let error = put(target)
            .input_reader(child.stdout.take().unwrap())
            .run()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input, "{error}");
        assert_eq!(target.shared("file").unwrap(), "old");
    }
}

fn a_writer_that_gives_up_never_completes_the_input(target: &Target) {
    let mut child = target.sh("cat >part && mv part whole").spawn();
    let mut stdin = child.stdin.take().unwrap();
    // Reading a folder fails.
    let mut failing = b"half".chain(std::fs::File::open("/").unwrap());
    let writer = std::thread::spawn(move || io::copy(&mut failing, &mut stdin));
    writer.join().unwrap().unwrap_err();
    assert_eq!(child.wait().unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(target.shared("whole"), None);
}
