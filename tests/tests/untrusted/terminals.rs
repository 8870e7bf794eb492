//! What a command finds under `--pty`.

use std::process::Command;

use bsup_host::{ErrorKind, Host, Pty, Report, Timeout};
use bsup_tests::{Process, stdout_of};
use rustix::process::Signal;

use crate::options::run;
use crate::{SUBJECT, text, with_subject};

fn on_a_terminal(host: &Host, script: &str) -> Report {
    let mut command = host.command("bash", Timeout::NONE);
    command.args(["-c", script]).pty(Pty::InputAndOutput);
    command.run().unwrap_or_else(|error| error.into_report())
}

#[test]
fn dev_tty_reads_the_input_and_writes_to_stderr() {
    with_subject(|| {
        let host = Host::local();
        let mut command = host.command(SUBJECT, Timeout::NONE);
        command.arg("ask").pty(Pty::InputAndOutput).input("Ada\n");
        // The second run reuses the first one's keeper, which must have let go of its terminal.
        for (rows, columns) in [(24, 80), (50, 132)] {
            let report = command.terminal_size(rows, columns).run().unwrap();
            let answer = format!("{rows} by {columns}, Ada\n");
            assert_eq!(
                (text(&report.stdout), text(&report.stderr)),
                (&*answer, "Name? ")
            );
        }
        let plain = host
            .command("sh", Timeout::NONE)
            .args(["-c", ": </dev/tty"])
            .run()
            .unwrap();
        assert!(!plain.ok(), "a run with no terminal found one");
        host.close();
    });
}

#[test]
fn an_interactive_shell_has_job_control() {
    with_subject(|| {
        let line =
            "bsupctl run --local --pty -- bash --norc -ic 'sleep 0 & fg >/dev/null; echo $-' 2>&1";
        let printed = stdout_of(Command::new("sh").args(["-c", line]));
        assert!(
            printed.contains("him") && !printed.contains("no job control"),
            "{printed}"
        );
    });
}

#[test]
fn the_commands_end_hangs_up_on_no_descendant() {
    with_subject(|| {
        let host = Host::local();
        let writer = on_a_terminal(
            &host,
            "(while kill -0 $$ 2>/dev/null; do :; done; echo late) &",
        );
        assert_eq!(
            (text(&writer.stdout), writer.ok()),
            ("late\n", true),
            "{writer:?}"
        );

        let holder = on_a_terminal(&host, "sleep 101 &");
        assert_eq!(
            holder.error_kind(),
            Some(ErrorKind::Leftovers),
            "{holder:?}"
        );

        let daemon = on_a_terminal(&host, "sleep 102 >/dev/null 2>&1 &");
        assert_eq!(
            (daemon.left_running, daemon.ok()),
            (Some(1), true),
            "{daemon:?}"
        );
        host.close();
        Process::wait_for("sleep 102").signal(Signal::KILL);
    });
}

#[test]
fn the_end_of_input_is_there_for_every_read() {
    with_subject(|| {
        let report = run("--local --pty", "read-past-end 100000", b"some input");
        assert_eq!(
            (report.ok(), report.stdin_unread),
            (true, Some(0)),
            "{report:?}"
        );
    });
}
