//! `bsupctl saferun`: each exit code, and their sums.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use bsup_tests::{ACCOUNT, Rig, World, stdout_of, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::{SUBJECT, awkward_input, bsupctl, build, subjects, text};

fn with_subject(rig: Rig, test: impl FnOnce(&World)) {
    rig.bsupctl().run(|world| {
        build(world, "-static");
        std::env::set_current_dir("/opt").unwrap();
        test(world);
    });
}

/// Checks the exit code and the harness's lines, and returns the program's stdout.
#[track_caller]
fn expect(words: &str, input: &[u8], code: i32, lines: &[&str]) -> Vec<u8> {
    let output = bsupctl(&format!("saferun {words}"), input);
    let stderr = text(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{words}: {stderr}");
    let said: Vec<_> = stderr
        .lines()
        .filter_map(|line| line.strip_prefix("SafeRun: "))
        .collect();
    let agree = said.len() == lines.len()
        && said
            .iter()
            .zip(lines)
            .all(|(said, part)| said.contains(part));
    assert!(agree, "{words}: wanted {lines:?} in {stderr}");
    assert_eq!(subjects(), 0);
    output.stdout
}

fn start(words: &str) -> Child {
    let mut command = Command::new("bsupctl");
    command.arg("saferun").args(words.split(' '));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn await_line(harness: &mut Child) {
    let mut line = String::new();
    BufReader::new(harness.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert_eq!(line, "ready\n");
}

#[test]
fn a_program_that_behaves_keeps_its_code() {
    with_subject(Rig::stub(), |_| {
        assert_eq!(
            expect("./subject say -T5 terminals", b"", 0, &[]),
            b"-T5\n111\n"
        );
        assert_eq!(expect("-b -- ./subject terminals", b"", 0, &[]), b"011\n");
        expect(
            "./subject complain no-line-feed exit 7",
            b"",
            7,
            &["code 7"],
        );
        expect("./subject exit 200", b"", 179, &["code 200"]);
        expect("-p1 ./subject threads 30 serial 200", b"", 0, &[]);

        std::os::unix::fs::symlink("/usr/local/bin/bsupctl", "/tmp/SafeRun").unwrap();
        let mut linked = Command::new("/tmp/SafeRun");
        linked
            .args(["-T60000", "sh", "-c", "echo $MARK; pwd"])
            .env("MARK", "inherited");
        assert_eq!(stdout_of(&mut linked), "inherited\n/opt\n");
    });
}

#[test]
fn a_shell_forks_as_usual() {
    with_subject(Rig::stub(), |world| {
        let pipelines = "for i in $(seq 300); do true | true | true | true; done";
        world.write("/opt/pipelines", pipelines, 0o644);
        expect("sh pipelines", b"", 0, &[]);
    });
}

#[test]
fn each_fault_has_its_bit_and_its_line() {
    with_subject(Rig::stub(), |_| {
        assert_eq!(
            expect("./subject say kept crash", b"", 200, &["SIGSEGV"]),
            b"kept\n"
        );
        expect("-t100 ./subject spin", b"", 193, &["CPU time"]);
        expect("-T100 ./subject sleep", b"", 193, &["wall time"]);
        assert_eq!(expect("-o4 ./subject print 4", b"", 0, &[]), b"xxxx");
        let kept = expect(
            "-o4 ./subject print 100000 exit 3",
            b"",
            194,
            &["99996 bytes dropped", "code 3"],
        );
        assert_eq!(kept, b"xxxx");
        expect(
            "-o2 ./subject complain abc",
            b"",
            194,
            &["stderr passed its limit of 2 bytes: 1 byte"],
        );
        expect(
            "./subject orphan orphan",
            b"",
            196,
            &["2 leftover processes"],
        );
        expect("./subject zombie", b"", 196, &["never waited for"]);
        // The child may be caught before its end, and is then a leftover too.
        let forked = bsupctl("saferun -p0 ./subject serial 1", b"");
        assert_eq!(forked.status.code().map(|code| code & !4), Some(200));
        expect(
            "./subject read 3",
            b"abcdef\n",
            208,
            &["4 bytes of input unread"],
        );
    });
}

#[test]
fn two_streams_to_one_file_keep_their_order() {
    with_subject(Rig::stub(), |_| {
        let shell = |line: &str| stdout_of(Command::new("sh").args(["-c", line]));
        let in_order: String = (0..2000).map(|line| format!("{line}\n")).collect();
        for flag in ["", "-b"] {
            let line = format!("bsupctl saferun {flag} ./subject alternate 2000 2>&1");
            assert_eq!(shell(&line), in_order);
        }
        assert_eq!(
            shell("bsupctl saferun -o3 ./subject alternate 2 2>&1; echo $?"),
            "0\n1\nSafeRun: the output passed its limit of 3 bytes: 1 byte dropped\n194\n"
        );
        // Output that is thrown away has no order, so each stream keeps its own limit.
        shell("bsupctl saferun -o3 ./subject alternate 2 >/dev/null 2>&1");
    });
}

#[test]
fn faults_add_up() {
    with_subject(Rig::stub(), |_| {
        assert_eq!(
            expect(
                "-t100 -o6 ./subject flood",
                b"",
                195,
                &["CPU time", "dropped"]
            ),
            b"flood\n"
        );
        expect(
            "-T2000 ./subject orphan sleep",
            b"",
            197,
            &["wall time", "1 leftover"],
        );
        expect(
            "-t100 ./subject spin-below",
            b"",
            197,
            &["CPU time", "1 leftover"],
        );
        expect(
            "-p2 ./subject orphan orphan orphan",
            b"",
            204,
            &["limit of 2", "leftover"],
        );
        expect("./subject bomb", b"", 204, &["limit of 10", "leftover"]);
        let lines = ["SIGSEGV", "dropped", "1 leftover", "unread"];
        expect("-o1 ./subject say hi orphan crash", b"x", 222, &lines);
    });
}

#[test]
fn input_arrives_whole_and_what_is_unread_is_counted() {
    with_subject(Rig::stub(), |_| {
        let input = awkward_input();
        for flag in ["", "-b"] {
            assert_eq!(
                expect(&format!("{flag} ./subject cat"), &input, 0, &[]),
                input
            );
        }
        expect(
            &format!("-i{} ./subject read 5000", input.len() - 5000),
            &input,
            0,
            &[],
        );
        expect(
            "-i2 ./subject read 9",
            b"abc",
            208,
            &["0 bytes of input unread, not 2"],
        );
        // Far more than the buffers between the harness and the program hold.
        expect(
            "-i19999990 ./subject read 10",
            &b"123456789\n".repeat(2_000_000),
            0,
            &[],
        );
    });
}

#[test]
fn the_harness_reads_on_only_to_judge_and_not_for_ever() {
    with_subject(Rig::stub(), |_| {
        let mut late = start("-i4 ./subject say ready");
        await_line(&mut late);
        wait_until("the program's end", || subjects() == 0);
        late.stdin.take().unwrap().write_all(b"late").unwrap();
        assert_eq!(late.wait().unwrap().code(), Some(0));

        for words in ["-i ./subject", "-b ./subject", "-T2000 ./subject"] {
            let mut harness = start(words);
            let _still_open = harness.stdin.take();
            assert_eq!(harness.wait().unwrap().code(), Some(0), "{words}");
        }

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = openpt(flags).unwrap();
        unlockpt(&keyboard).unwrap();
        let mut at_a_terminal = Command::new("bsupctl");
        at_a_terminal
            .args(["saferun", "./subject"])
            .stdin(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        assert_eq!(at_a_terminal.status().unwrap().code(), Some(0));
    });
}

#[test]
fn a_failure_of_the_harness_has_its_own_code() {
    with_subject(Rig::stub(), |_| {
        for words in [
            "",
            "-T",
            "-T 5 ./subject",
            "-T0 x",
            "-t1s x",
            "-p-1 x",
            "-z x",
            "-u x",
            "-rb x",
            "- x",
            "-b -i5 ./subject",
            "-i0 -b ./subject",
        ] {
            expect(words, b"", 181, &["see --help"]);
        }
        expect("./missing", b"unread", 184, &["No such file"]);
        expect("/etc/passwd", b"", 184, &["Permission denied"]);
        assert_eq!(
            expect("-r /subject say ran", b"", 183, &["needs root"]),
            b""
        );
        assert_eq!(
            expect("-unobody ./subject say ran", b"", 185, &["needs root"]),
            b""
        );
        expect("-unobody-here ./subject", b"", 185, &["nobody-here"]);
        for (line, code) in [("cat </", 186), ("say lost >/dev/full", 186)] {
            let line = format!("bsupctl saferun {SUBJECT} {line}");
            let ended = Command::new("sh").args(["-c", &line]).output().unwrap();
            assert_eq!(ended.status.code(), Some(code), "{line}");
        }
    });
}

#[test]
fn an_interrupt_ends_everything() {
    with_subject(Rig::stub(), |_| {
        for signal in [Signal::INT, Signal::QUIT] {
            let mut harness = start("./subject orphan say ready sleep");
            await_line(&mut harness);
            kill_process(Pid::from_child(&harness), signal).unwrap();
            let mut said = String::new();
            harness
                .stderr
                .take()
                .unwrap()
                .read_to_string(&mut said)
                .unwrap();
            assert_eq!((harness.wait().unwrap().code(), subjects()), (Some(187), 0));
            assert_eq!(said, "SafeRun: interrupted, so the program was killed\n");
        }
    });
}

#[test]
fn a_lost_supervisor_is_never_a_success() {
    with_subject(Rig::stub(), |world| {
        world.write("/opt/attack", "kill -9 $PPID; exec sleep 100", 0o644);
        let output = bsupctl("saferun sh attack", b"");
        assert_eq!(
            output.status.code().map(|code| code & !4),
            Some(200),
            "{output:?}"
        );

        let mut harness = start("./subject say ready sleep");
        await_line(&mut harness);
        let parent = Some(Pid::from_child(&harness));
        let all = bsup_tests::Process::all();
        all.iter()
            .find(|process| process.parent == parent)
            .unwrap()
            .signal(Signal::KILL);
        assert_eq!(harness.wait().unwrap().code(), Some(182));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_jail_holds_a_static_program_and_cannot_start_a_dynamic_one() {
    with_subject(Rig::real().root(), |world| {
        let id = world.account(ACCOUNT).id();
        let steps = "confinement see /subject see /etc/passwd see ../etc/passwd";
        let seen = expect(&format!("-r -u{ACCOUNT} ./subject {steps}"), b"", 0, &[]);
        let expected = format!(
            "uids {id} {id} {id}, gids {id} {id} {id}, groups {id}, in /, extra descriptors 0, root denied\n\
             seen\nhidden\nhidden\n"
        );
        assert_eq!(text(&seen), expected);
        assert_eq!(expect("-r subject say ran", b"", 0, &[]), b"ran\n");
        expect("-r missing", b"", 184, &["missing"]);
        expect("-r ./subject bomb", b"", 204, &["limit of 10", "leftover"]);
        build(world, "-pie");
        expect("./subject", b"", 0, &[]);
        expect(&format!("-r -u{ACCOUNT} ./subject"), b"", 184, &["loader"]);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn twenty_harnesses_share_an_account() {
    with_subject(Rig::real().root(), |_| {
        let words = format!("-u{ACCOUNT} -p2 ./subject orphan orphan say ready read 1");
        let mut harnesses: Vec<_> = (0..20).map(|_| start(&words)).collect();
        harnesses.iter_mut().for_each(await_line);
        let bomb = bsupctl(&format!("saferun -u{ACCOUNT} ./subject bomb"), b"");
        assert_eq!(bomb.status.code(), Some(204));
        while let Some(harness) = harnesses.pop() {
            assert_eq!(subjects(), 3 * (harnesses.len() + 1));
            let output = harness.wait_with_output().unwrap();
            assert_eq!(
                text(&output.stderr),
                "SafeRun: 2 leftover processes killed\n"
            );
            assert_eq!(output.status.code(), Some(196));
        }
    });
}

#[test]
fn a_program_whose_output_cannot_be_written_is_stopped() {
    Rig::stub().bsupctl().run(|_| {
        let mut harness = start("yes");
        harness.stdout = None;
        assert!(!harness.wait().unwrap().success());
    });
}
