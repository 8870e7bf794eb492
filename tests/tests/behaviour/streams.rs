//! Bytes in and out, and how much of the output is kept.

use std::io::Read;
use std::time::Duration;

use bsup::{Ending, Finished, Sentinel, Slot, ToController};
use bsup_host::{Capture, ErrorKind, Limit, Outcome};
use bsup_tests::{Direction, SHARED, Target, on_pairs};

use crate::support::*;

on_pairs!(every:
    bytes_pass_both_ways_unchanged,
    sixty_four_mebibytes_pass_both_ways_unchanged,
    three_full_streams_at_once_do_not_deadlock,
    a_command_that_neglects_its_streams_is_reported_truly,
    output_shaped_like_the_protocol_is_only_output,
    each_stream_has_its_own_limit_head_or_tail,
);
on_pairs!(some:
    merged_streams_keep_their_true_order,
    collected_output_past_sixteen_mebibytes_is_dropped_and_stops_nothing,
    a_slow_reader_gets_all_that_a_descendant_still_has_to_write,
    input_comes_from_a_file_or_a_reader,
);
on_pairs!(two: a_tail_that_cuts_a_character_is_still_text_in_json, only_the_tail_of_ten_gibibytes_leaves_the_target);
on_pairs!(two:
    a_reader_that_panics_cancels_its_run,
    a_fifo_with_no_writer_holds_up_no_caller,
);
on_pairs!(networked: a_connection_works_one_byte_at_a_time);

fn echoes(target: &Target, len: usize) {
    let mut cat = target.command("cat");
    let report = cat
        .input(noise(len))
        .stdout(Capture::stream())
        .run()
        .unwrap();
    assert_same(&report.stdout, &noise(len));
    assert!(report.ok() && report.stderr.is_empty());
    assert_eq!((report.stdout_dropped, report.stdin_unread), (0, Some(0)));
}

fn bytes_pass_both_ways_unchanged(target: &Target) {
    for len in [0, 1, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1] {
        echoes(target, len);
    }
    assert_eq!(
        output(&target.command("cat")),
        "",
        "no input is empty input"
    );
}

fn sixty_four_mebibytes_pass_both_ways_unchanged(target: &Target) {
    echoes(target, 64 * MIB);
}

fn three_full_streams_at_once_do_not_deadlock(target: &Target) {
    let bytes = noise(10 * MIB);
    let mut echo = target.command("/usr/local/bin/subject");
    let report = echo.arg("echo-both").input(bytes.clone()).run().unwrap();
    assert_same(&report.stdout, &bytes);
    assert_same(&report.stderr, &bytes);
}

fn a_command_that_neglects_its_streams_is_reported_truly(target: &Target) {
    for (text, code, stdout) in [
        ("echo unread; exit 3", 3, "unread\n"),
        ("exec <&-; echo closed; exit 4", 4, "closed\n"),
        ("exec >&- 2>&-; cat >/dev/null; exit 5", 5, ""),
        ("exec <&- >&- 2>&-; sleep 0.05; exit 6", 6, ""),
    ] {
        let report = target.sh(text).input(noise(3 * MIB)).run().unwrap();
        assert_eq!(
            (report.code, &report.stdout[..], report.error),
            (Some(code), stdout.as_bytes(), None)
        );
    }
    let report = target.sh("read -r line").input("one\ntwo\n").run().unwrap();
    assert_eq!(report.stdin_unread, Some(4));
}

fn output_shaped_like_the_protocol_is_only_output(target: &Target) {
    let sentinel = Sentinel {
        version: bsup::VERSION,
        cpu: 1,
        nonce: [7; 16],
    };
    let mut lookalike = sentinel.encode().to_vec();
    let success = ToController::Finished(Finished::unstarted(Ending::Exited(0)));
    for message in [success, ToController::Closing] {
        message.encode(Slot::default(), &mut |header, payload| {
            lookalike.extend([&header, payload].concat())
        });
    }
    let mut command = target.sh("/usr/local/bin/subject echo-both; exit 9");
    let report = command.input(lookalike.clone()).run().unwrap();
    assert_eq!(
        (report.code, &report.stdout, &report.stderr),
        (Some(9), &lookalike, &lookalike)
    );
    target.connect();
}

fn each_stream_has_its_own_limit_head_or_tail(target: &Target) {
    let both = |stdout, stderr| {
        let mut command = target.sh("printf 0123456789; printf abcdefgh >&2");
        command.stdout(stdout).stderr(stderr).run()
    };
    assert!(both(Capture::limit(10), Capture::limit(8)).unwrap().ok());

    let report = failed(
        both(Capture::limit(9), Capture::limit(8)),
        Outcome::OverLimit,
        ErrorKind::Limit,
    );
    assert_eq!(
        (report.limit, &report.stdout[..]),
        (Some(Limit::Stdout), &b"012345678"[..])
    );
    let report = failed(
        both(Capture::limit(10), Capture::limit(7)),
        Outcome::OverLimit,
        ErrorKind::Limit,
    );
    assert_eq!(
        (report.limit, &report.stderr[..]),
        (Some(Limit::Stderr), &b"abcdefg"[..])
    );

    for (stdout, stderr, kept, dropped) in [
        (Capture::head(3), Capture::tail(2), ["012", "gh"], [7, 6]),
        (Capture::tail(0), Capture::head(0), ["", ""], [10, 8]),
        (
            Capture::tail(99),
            Capture::head(8),
            ["0123456789", "abcdefgh"],
            [0, 0],
        ),
    ] {
        let report = both(stdout, stderr).unwrap();
        assert!(report.ok());
        assert_eq!([report.stdout, report.stderr], kept.map(str::as_bytes));
        assert_eq!([report.stdout_dropped, report.stderr_dropped], dropped);
    }

    let bytes = noise(5 * MIB);
    let report = target
        .command("cat")
        .input(bytes.clone())
        .stdout(Capture::tail(3 * MIB as u64 + 1))
        .run();
    assert_same(&report.unwrap().stdout, &bytes[2 * MIB - 1..]);
}

fn merged_streams_keep_their_true_order(target: &Target) {
    let mut command = target.sh("for n in $(seq 1 2 2000); do echo $n; echo $((n + 1)) >&2; done");
    command.merge_stderr(true);
    assert_eq!(output(&command), seq(2000));
    assert_eq!(output(command.stdout(Capture::tail(10))), "1999\n2000\n");
}

fn collected_output_past_sixteen_mebibytes_is_dropped_and_stops_nothing(target: &Target) {
    let zeros = |count: usize| target.sh(&format!("head -c {count} /dev/zero")).run();
    assert_eq!(zeros(16 * MIB).unwrap().stdout.len(), 16 * MIB);
    let report = zeros(17 * MIB).unwrap();
    assert_eq!(
        (report.code, report.error_kind()),
        (Some(0), Some(ErrorKind::Output))
    );
    assert_eq!(
        (report.stdout.len(), report.stdout_dropped),
        (16 * MIB, MIB as u64)
    );
    assert!(!report.ok() && !zeros(16 * MIB + 1).unwrap().ok());
}

fn a_slow_reader_gets_all_that_a_descendant_still_has_to_write(target: &Target) {
    // Every size that ends with the command gone and `cat` held up, whatever the buffers hold.
    for last in [100_000, 330_000, 480_000, 630_000] {
        let mut bash = target.command("bash");
        let mut child = bash
            .args(["-c", &format!("exec > >(cat); seq {last}")])
            .spawn();
        let (mut stdout, mut heard) = (child.stdout.take().unwrap(), Vec::new());
        (&mut stdout).take(1).read_to_end(&mut heard).unwrap();
        // The reader's slowness is the subject here: it outlasts the drain of one second.
        std::thread::sleep(Duration::from_millis(1200));
        stdout.read_to_end(&mut heard).unwrap();
        assert_same(&heard, seq(last).as_bytes());
        assert!(child.wait().unwrap().ok());
    }
}

fn input_comes_from_a_file_or_a_reader(target: &Target) {
    let (path, bytes) = (format!("{SHARED}/input"), noise(3 * MIB));
    std::fs::write(&path, &bytes).unwrap();
    assert_same(
        &target.command("cat").input_file(path).run().unwrap().stdout,
        &bytes,
    );
    let reader = std::io::Cursor::new(bytes.clone());
    assert_same(
        &target
            .command("cat")
            .input_reader(reader)
            .run()
            .unwrap()
            .stdout,
        &bytes,
    );

    let missing = target.sh("touch ran").input_file("/no/such/input").run();
    assert_says(
        &failed(missing, Outcome::NotStarted, ErrorKind::Input),
        "/no/such/input",
    );
    assert_eq!(target.shared("ran"), None);
}

fn a_tail_that_cuts_a_character_is_still_text_in_json(target: &Target) {
    let report = target
        .command("cat")
        .input("€€€")
        .stdout(Capture::tail(5))
        .run()
        .unwrap();
    let json = serde_json::to_value(report).unwrap();
    assert_eq!(
        (&json["stdout"], &json["stdout_dropped"]),
        (&"€".into(), &6.into())
    );
}

fn only_the_tail_of_ten_gibibytes_leaves_the_target(target: &Target) {
    let mut flood = target.sh("dd if=/dev/zero bs=1M count=10240 status=none; printf end >&2");
    let report = flood
        .merge_stderr(true)
        .stdout(Capture::tail(16 << 10))
        .run()
        .unwrap();
    assert_same(&report.stdout, &[&[0; 16 * KIB - 3][..], b"end"].concat());
    assert_eq!(report.stdout_dropped, (10 << 30) + 3 - (16 << 10));
    if target.is_networked() {
        assert!(target.relay().carried(Direction::Down) < 32 << 10);
    }
}

fn a_connection_works_one_byte_at_a_time(target: &Target) {
    target.relay().split();
    echoes(target, 4 * KIB);
}

fn a_reader_that_panics_cancels_its_run(target: &Target) {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            panic!("as this test intends")
        }
    }
    let result = target.command("cat").input_reader(Broken).run();
    let _ = failed(result, Outcome::Cancelled, ErrorKind::Input);
}

fn a_fifo_with_no_writer_holds_up_no_caller(target: &Target) {
    rustix::fs::mkfifoat(rustix::fs::CWD, "/tmp/fifo", 0o600.into()).unwrap();
    let mut child = target.command("cat").input_file("/tmp/fifo").start();
    std::fs::write("/tmp/fifo", "late").unwrap();
    assert_eq!(child.wait().unwrap().stdout, b"late");
}
