//! Input is delivered or refused.

use std::fs;

use bsup_tests::Rig;

use crate::support::{PRETEND, in_world, run_on, sh, start, start_on};

#[test]
#[ignore = "needs tests/run"]
fn piped_and_redirected_stdin_reaches_hosts_that_start_later() {
    Rig::real().bsupctl().run(|world| {
        let [a, b] = [(); 2].map(|()| world.sshd().start().destination());
        let run = format!("bsupctl run -w {a},{b} -f 1");
        sh(&format!("echo k=v | {run} -- tee -a /tmp/conf")).exits(0);
        sh("cat conf").prints("k=v\nk=v\n");
        fs::write("script", "echo ran").unwrap();
        sh(&format!("{run} -- sh -s <script")).prints(&format!("{a}: ran\n{b}: ran\n"));
        let sum = sh("seq 5500000 | cksum").stdout;
        sh(&format!("seq 5500000 | {run} -- cksum")).prints(&format!("{a}: {sum}{b}: {sum}"));
    });
}

#[test]
fn each_step_without_input_of_its_own_gets_stdin() {
    in_world(|_| {
        let steps =
            "{\"shell\":\"cat\"}\n{\"shell\":\"cat\",\"stdin\":\"own\\n\"}\n{\"shell\":\"cat\"}";
        fs::write("steps", steps).unwrap();
        let mut running = start_on("a,b", "-f 1 --steps steps");
        running.send("in");
        assert_eq!(running.line(), "a: in");
        running
            .wait()
            .exits(0)
            .prints("a: own\na: in\nb: in\nb: own\nb: in\n");
    });
}

#[test]
fn an_idle_pipe_holds_up_no_host_and_leaves_no_thread_behind() {
    in_world(|_| {
        let threads = "-c 'ls /proc/$(cat /tmp/pid)/task | wc -l'";
        let mut running = start(&format!(
            "echo $$ >pid; exec bsupctl run {PRETEND} -w 'n[1-40]' -f 2 {threads}"
        ));
        let idle = running.0.stdin.take();
        for line in running.wait().exits(0).stdout.lines() {
            let count: u32 = line.split_once(": ").unwrap().1.parse().unwrap();
            assert!(count < 30, "{line}");
        }
        drop(idle);
    });
}

#[test]
fn an_endless_pipe_is_kept_only_while_a_host_needs_it() {
    in_world(|world| {
        let flags = rustix::mount::MountFlags::empty();
        world.mount_tmpfs("/tmp/small", flags, "size=1m,mode=1777");
        let run = format!("yes | TMPDIR=/tmp/small bsupctl run {PRETEND} -w a,b");
        sh(&format!("{run} -f 1 -- head -1")).prints("a: y\nb: y\n");
        let count = "-c 'test $LC_HOST = a || head -c 60M | wc -c'";
        sh(&format!("{run} -f 1 {count}")).prints("b: 62914560\n");
        let one_is_slow =
            "test $LC_HOST = a || for i in $(seq 400); do head -c 1 /dev/zero; done >/dev/null";
        let both = sh(&format!("{run} -c '{one_is_slow}; head -c 99M | wc -c'")).exits(0);
        assert_eq!(both.sorted_lines(), ["a: 103809024", "b: 103809024"]);

        let ran = sh(&format!(
            "{run} -f 1 --json -c 'cat >/dev/null; touch done'"
        ));
        assert_eq!(ran.says("TMPDIR").outcomes(), "a=cancelled b=skipped");
        assert!(!fs::exists("hosts/a/done").unwrap());
    });
}

#[test]
fn a_fleet_leaves_the_lines_of_a_shell_loop_alone() {
    in_world(|_| {
        fs::write("list", "a\nb\n").unwrap();
        let body = format!("bsupctl run {PRETEND} -w $host, -- true && echo $host");
        for source in ["<list", "<<<$'a\\nb'"] {
            sh(&format!("while read host; do {body}; done {source}")).prints("a\nb\n");
        }
    });
}

#[test]
fn a_fleet_does_not_wait_for_a_terminal() {
    in_world(|_| {
        let line = format!("bsupctl run {PRETEND} -w a,b -- wc -c >out");
        let mut terminal = start(&format!("script -qec \"{line}\" /dev/null"));
        let keyboard = terminal.0.stdin.take();
        terminal.wait().exits(0);
        drop(keyboard);
        sh("sort out").prints("a: 0\nb: 0\n");
    });
}

#[test]
fn a_redirected_file_that_changes_never_looks_complete() {
    in_world(|_| {
        fs::write("in", "first").unwrap();
        let ran = run_on("a,b", "-f 1 --json -c 'cat && echo more >>/tmp/in' <in");
        assert_eq!(ran.says("changed").outcomes(), "a=exited b=cancelled");
        let grow = "-c 'echo more >>/tmp/in; cat >/dev/null'";
        sh("head -c 20M /dev/zero >in").exits(0);
        run_on("a", &format!("{grow} --stdin - <in")).exits(130);
    });
}

#[test]
fn a_stdin_that_is_closed_or_in_use_is_not_empty_input() {
    in_world(|_| {
        fs::write("kept", "old").unwrap();
        for line in [
            "put --local - kept",
            "put --local /dev/stdin kept",
            "run --local --stdin - -- tee kept",
            "batch --local",
        ] {
            sh(&format!("bsupctl {line} <&-")).exits(2).says("closed");
        }
        fs::write("line", r#"{"put":{"from":"/dev/stdin","to":"kept"}}"#).unwrap();
        sh("cat line | bsupctl batch --local").exits(2);
        sh("cat line | bsupctl run --local --steps -").exits(2);
        sh("cat kept").prints("old");
        sh("echo new | bsupctl run --local --steps line && cat kept").prints("new\n");
        sh("bsupctl put --local - kept </dev/null && cat kept")
            .exits(0)
            .prints("");
    });
}
