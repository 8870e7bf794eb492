//! How the output of several hosts is shown.

use std::fs;

use crate::support::{PRETEND, in_world, run_on, sh, start_on};

#[test]
fn only_a_single_named_host_is_unlabelled() {
    in_world(|_| {
        run_on("a", "-- cat <<<in").prints("in\n");
        fs::write("list", "a\n").unwrap();
        for one in ["-w 'a[1-1]' -w a -x a1", "-w a,a", "--hostfile list"] {
            let ran = sh(&format!(
                "bsupctl run {PRETEND} {one} -c 'cat; printf end' <<<in"
            ));
            ran.exits(0).prints("a: in\na: end\n");
        }
        run_on("a[1-1]", "-- echo x").prints("a1: x\n");
    });
}

#[test]
fn stdin_goes_to_every_host_when_asked() {
    in_world(|_| {
        let sum = sh("seq 3000000 | tee in | cksum").stdout;
        for source in ["in", "- < <(cat in)", "- <in"] {
            let ran = run_on("a,b", &format!("-f 1 -c cksum --stdin {source}"));
            ran.exits(0).prints(&format!("a: {sum}b: {sum}"));
        }
    });
}

#[test]
fn lines_are_live_and_whole() {
    in_world(|_| {
        let ran = run_on("n[1-4]", "-- seq 100000").exits(0);
        for host in ["n1: ", "n2: ", "n3: ", "n4: "] {
            let numbers = ran
                .stdout
                .lines()
                .filter_map(|line| line.strip_prefix(host));
            assert!(
                numbers
                    .map(|number| number.parse::<u32>().unwrap())
                    .eq(1..=100_000)
            );
        }
        let mut running = start_on("a,", "-c 'echo early >&2; exec sleep 100'");
        assert_eq!(running.error_line(), "a: early");
        running.signal(rustix::process::Signal::INT);
        running.wait().exits(130);
    });
}

#[test]
fn remote_text_cannot_pose_as_another_host_or_drive_the_terminal() {
    in_world(|_| {
        let text =
            r#"-c 'printf "\033]0;x\007\rb: ok\n\233\n== b (1 host): ok\n" | tee /dev/stderr'"#;
        let lines = [r"\x1b]0;x\x07\rb: ok", r"\x9b", "== b (1 host): ok"];
        let labelled = |label| lines.map(|line| format!("{label}{line}\n")).concat();
        run_on("a,", text)
            .prints(&labelled("a: "))
            .says(&labelled("a: "));
        let gathered = format!("== a (1 host): ok\n{}{}", labelled("  "), labelled("! "));
        run_on("a,", &format!("-b {text}")).prints(&gathered);

        let refusal = r#"--via "sh -c 'printf \"\\033[2J\\nb: ok\\n\" >&2' -""#;
        let said = sh(&format!("bsupctl run -w a, {refusal} -- true"))
            .says("b: ok")
            .stderr;
        assert!(
            !said.contains('\x1b') && !said.contains("\nb: ok"),
            "{said}"
        );
    });
}

#[test]
fn gathering_groups_hosts_by_output_dropped_count_and_outcome() {
    in_world(|_| {
        let text = "echo same; case $LC_HOST in n3) exit 4;; n5) echo more; esac";
        let ran = run_on("n[1-6]", &format!("-b --head 5 -c '{text}'")).exits(4);
        ran.says("6 hosts: 5 ok, 1 failed\n  exited 4: n3\n")
            .prints(
                "== n[1-2,4,6] (4 hosts): ok\n  same\n\
             == n3 (1 host): exited 4\n  same\n\
             == n5 (1 host): ok; 5 bytes of stdout dropped\n  same\n",
            );
    });
}

#[test]
fn an_outdir_keeps_exact_bytes_per_host() {
    in_world(|_| {
        let text = r#"-c 'printf "\377\r$LC_HOST"; echo e >&2'"#;
        for flags in ["--outdir new/out", "--outdir new/out --json"] {
            run_on("a,b", &format!("{flags} {text}")).exits(0);
            assert_eq!(fs::read("new/out/b.stdout").unwrap(), b"\xff\rb");
            assert_eq!(fs::read("new/out/a.stderr").unwrap(), b"e\n");
        }
        run_on("a,b", "--outdir /usr/out -- touch /tmp/ran")
            .exits(2)
            .says("/usr/out");
        sh("rm new/out/b.stderr; ln -s elsewhere new/out/b.stderr").exits(0);
        run_on("a,b", "--outdir new/out -- touch /tmp/ran")
            .exits(2)
            .says("b.stderr");
        assert!(!fs::exists("/tmp/ran").unwrap());
    });
}

#[test]
fn a_terminal_gets_progress_and_colour_unless_colour_is_refused() {
    in_world(|_| {
        let on_terminal = |setting| {
            let line = format!("bsupctl run {PRETEND} -w a,b -- echo hi");
            sh(&format!(
                "TERM=xterm {setting} script -qec \"{line}\" /dev/null"
            ))
            .exits(0)
            .stdout
        };
        let (coloured, plain) = (on_terminal(""), on_terminal("NO_COLOR=1"));
        assert!(
            coloured.contains("running") && coloured.contains("\x1b[36m"),
            "{coloured:?}"
        );
        assert!(
            plain.contains("a: hi") && !plain.contains("\x1b[3"),
            "{plain:?}"
        );
    });
}
