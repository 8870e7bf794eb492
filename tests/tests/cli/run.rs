//! One command on one host.

use std::fs;

use bsup_tests::{PASSWORD, Sudo};

use crate::support::{PRETEND, in_world, run_on, sh, start};

fn local(rest: &str) -> crate::support::Ran {
    sh(&format!("bsupctl run --local {rest}"))
}

#[test]
fn each_outcome_has_its_exit_code() {
    in_world(|world| {
        world.sudo(Sudo::Denied);
        for (rest, outcome, code) in [
            ("-- true", "exited", 0),
            ("-c 'exit 255'", "exited", 255),
            ("-c 'exit 137'", "exited", 137),
            ("-c 'kill -9 $$'", "signaled", 137),
            ("--drain 10ms -c 'sleep 100 &'", "exited", 1),
            ("--leftovers kill -c 'sleep 100 &'", "exited", 0),
            ("--timeout 50ms -- sleep 100", "timed_out", 124),
            ("--max-stdout 2 -- echo ab", "over_limit", 124),
            (
                "--max-procs 2 -c 'sleep 100 | sleep 100'",
                "over_limit",
                124,
            ),
            ("-- no-such-program", "not_started", 127),
            ("--cwd /nowhere -- true", "not_started", 126),
            ("--sudo -- true", "refused", 125),
        ] {
            assert_eq!(
                local(&format!("--json {rest}")).exits(code).json()[0]["outcome"],
                outcome
            );
            local(rest).exits(code);
        }
        run_on("dead", "-- true").exits(255).says("no route");
    });
}

#[test]
fn words_and_bytes_pass_exactly() {
    in_world(|_| {
        let ran = local(r"-- printf '<%s>' 'a b' '$HOME' '' -- --json $'\xff' | tr '\377' ?");
        assert_eq!(ran.prints("<a b><$HOME><><--><--json><?>").stderr, "");
        sh("head -c 20M /dev/urandom >in").exits(0);
        local("-- tee /dev/stderr <in 2>err | cmp - in && cmp err in").exits(0);
        local("--stdin in -- cat >>out && cmp out in").exits(0);
    });
}

#[test]
fn a_single_host_converses_like_ssh_and_does_not_wait_for_unread_input() {
    in_world(|_| {
        let mut running = start("exec bsupctl run --local -c 'read a; echo $a; read b'");
        running.send("hello");
        assert_eq!(running.line(), "hello");
        running.send("bye");
        let still_open = running.0.stdin.take();
        running.wait().exits(0);
        drop(still_open);
        sh("echo kept | { bsupctl run --local -n -- cat; echo then; cat; }").prints("then\nkept\n");
    });
}

#[test]
fn a_background_job_leaves_the_terminal_unread() {
    in_world(|_| {
        fs::write(
            "job",
            "set -m; bsupctl run --local -- wc -c >count & wait $!",
        )
        .unwrap();
        let mut terminal = start("script -qec 'bash job' /dev/null");
        terminal.send("typed for the shell");
        terminal.wait().exits(0);
        sh("cat count").prints("0\n");
    });
}

#[test]
fn input_that_cannot_be_read_never_looks_complete() {
    in_world(|_| {
        local("--stdin missing -- touch ran")
            .exits(2)
            .says("missing");
        local("--stdin /tmp -- touch ran").exits(2).says("/tmp");
        assert!(!fs::exists("ran").unwrap());
    });
}

#[test]
fn a_command_that_may_not_be_what_was_meant_is_a_usage_error() {
    in_world(|_| {
        for rest in [
            "-c \"$UNSET\"",
            "--check ' ' -- touch ran",
            "touch ran --dry-run",
            "--timeout 0 -- touch ran",
        ] {
            local(rest).exits(2);
        }
        sh("bsupctl run --via env -w a,b -- touch ran")
            .exits(2)
            .says("{host}");
        for login in ["root@a", "a:2222"] {
            sh(&format!("bsupctl run --via env -w {login} -- touch ran"))
                .exits(2)
                .says("user or port");
        }
        assert!(!fs::exists("ran").unwrap());
    });
}

#[test]
fn the_environment_is_what_the_flags_say() {
    in_world(|_| {
        let shows = |flags: &str, expected| {
            let text = "-c 'echo $SECRET,$SET,$LANG'";
            sh(&format!("SECRET=s bsupctl run --local {flags} {text}")).prints(expected);
        };
        shows("", ",,C.UTF-8\n");
        shows("--env SECRET --env SET=a=b", "s,a=b,C.UTF-8\n");
        shows("--env-clear --env SET=1", ",1,\n");
        shows("--env-inherit", "s,,C.UTF-8\n");
        local("--cwd /usr -- pwd").prints("/usr\n");
        local("--pty -c 'test -t 0 && test -t 1'").exits(0);
    });
}

#[test]
fn output_policies_apply_and_say_what_was_dropped() {
    in_world(|_| {
        local("--head 4 -- seq 5")
            .exits(0)
            .prints("1\n2\n")
            .says("6 bytes of stdout");
        local("--merge --tail 4 -c 'seq 4; echo e >&2'")
            .exits(0)
            .prints("4\ne\n");
        local("--json -- head -c 16777217 /dev/zero >/dev/null").exits(1);
        for clash in [
            "--head 1 --tail 1",
            "--max-stdout 1 --tail 1",
            "--merge --max-stderr 1",
        ] {
            local(&format!("{clash} -- true")).exits(2);
        }
    });
}

#[test]
fn a_password_file_reads_the_same_however_it_was_saved_and_is_never_traced() {
    in_world(|world| {
        world.sudo(Sudo::Password);
        for (before, after) in [("", ""), ("", "\n"), ("\u{feff}", " \r\n \r\n")] {
            fs::write("password", [before, PASSWORD, after].concat()).unwrap();
            let ran =
                local("-vv --as app --sudo-password-file password -c 'id -un; cat' <<<private");
            let traced = ran.exits(0).prints("app\nprivate\n").says("connect").stderr;
            assert!(
                !traced.contains(PASSWORD) && !traced.contains("private"),
                "{traced}"
            );
        }
        fs::write("password", "").unwrap();
        local("--sudo --sudo-password-file password -- true")
            .exits(2)
            .says("empty");
        sh("setsid -w bsupctl run --local --sudo --ask-sudo-password -- true")
            .exits(2)
            .says("terminal");
    });
}

#[test]
fn one_prompt_on_the_terminal_serves_the_whole_fleet() {
    in_world(|world| {
        world.sudo(Sudo::Password);
        let line =
            format!("bsupctl run {PRETEND} -w a,b --sudo --ask-sudo-password -- id -un >out");
        let mut terminal = start(&format!("script -qec \"{line}\" /dev/null"));
        terminal.send(PASSWORD);
        assert_eq!(
            terminal.wait().exits(0).stdout.matches("password").count(),
            1
        );
        sh("sort out").prints("a: root\nb: root\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_remote_command_has_its_logins_variables_and_those_that_are_sent() {
    bsup_tests::Rig::real().bsupctl().run(|world| {
        let server = world.sshd().config("SetEnv STAGE=prod").start();
        let host = server.destination();
        let run = |flags: &str| {
            let text = "-c 'echo $STAGE,$RELEASE,$USER'";
            sh(&format!("RELEASE=r2 bsupctl run -w {host} {flags} {text}"))
        };
        run("").prints("prod,,operator\n");
        run("--env-basic --send-env RELEASE").prints(",r2,operator\n");
        run("--send-env UNSET").exits(2).says("UNSET");
    });
}

#[test]
fn a_pty_has_the_callers_terminal_type_or_a_sane_one() {
    in_world(|_| {
        for (setting, flags, name) in [
            ("TERM=screen", "", "screen"),
            ("-u TERM", "", "xterm"),
            ("TERM=screen", "--env TERM=vt100", "vt100"),
        ] {
            let run = format!("bsupctl run --local --env-clear --pty {flags}");
            sh(&format!("env {setting} {run} -c 'printf $TERM'")).prints(name);
        }
    });
}

#[test]
fn a_flag_that_would_do_nothing_is_a_usage_error() {
    in_world(|_| {
        fs::write("password", PASSWORD).unwrap();
        fs::write("puts", r#"{"put":{"from":"password","to":"ran"}}"#).unwrap();
        for (line, flag) in [
            ("run --local -F /dev/null -- touch ran", "--ssh-config"),
            ("run --local --transport ssh2 -- touch ran", "--transport"),
            ("run --local --via env -- touch ran", "--via"),
            (
                "run --local --ask-password -- touch ran",
                "no target is reached by SSH",
            ),
            (
                "run --local --sudo-password-file password -- touch ran",
                "--sudo",
            ),
            (
                "run --local --shim-path a --shim-dir . -- touch ran",
                "--shim-dir",
            ),
            ("run --local --steps puts --max-procs 3", "--max-procs"),
            ("run --local --steps puts --stdin password", "--stdin"),
            ("put --local --outdir out password ran", "--outdir"),
            ("get --local --outdir out password got", "--outdir"),
            ("doctor -F /dev/null", "--ssh-config"),
        ] {
            sh(&format!("bsupctl {line}")).exits(2).says(flag);
        }
        assert!(!fs::exists("ran").unwrap());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_variable_that_exists_only_here_is_never_empty_in_silence() {
    bsup_tests::Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        let run = format!("RELEASE=r2 bsupctl run -w {host} --env RELEASE");
        sh(&format!("{run} -- true")).exits(126).says("--send-env");
    });
}

#[test]
fn a_pty_has_the_size_of_the_callers_window() {
    in_world(|_| {
        let line = "stty rows 31 cols 97; bsupctl run --local -n --pty -- stty size >size";
        sh(&format!("script -qec '{line}' /dev/null; cat size")).prints("31 97\n");
    });
}

#[test]
fn shell_text_in_place_of_a_program_is_pointed_to_the_flag_for_it() {
    in_world(|_| {
        for words in ["'ls | wc'", "cd /tmp", "A=b env"] {
            let ran = sh(&format!("bsupctl run --local -- {words}")).exits(127);
            ran.says("run it as shell text (-c)");
        }
        let missing = sh("bsupctl run --local -- no-such-program").exits(127);
        missing.says("check its path or PATH");
    });
}
