//! Files of steps: where steps run, cleanup, local files and templates.

use std::fs;

use bsup_tests::Process;
use rustix::process::Signal;

use crate::support::{PRETEND, Ran, Running, in_world, run_on, sh, start, start_on};

fn start_steps(hosts: &str, flags: &str, steps: &str) -> Running {
    fs::write("steps.yml", steps).unwrap();
    start_on(hosts, &format!("-n --steps steps.yml {flags}"))
}

fn run_steps(hosts: &str, flags: &str, steps: &str) -> Ran {
    start_steps(hosts, flags, steps).wait()
}

/// `work`, between a drain and the cleanup steps. Each prints its name.
fn release(work: &str) -> String {
    format!(
        "- {{id: drain, host: lb, shell: echo drain $LC_HOST}}\n\
         - {work}\n\
         - {{id: rollback, when: failed, shell: echo rollback}}\n\
         - {{id: undrain, when: always, local: yes, shell: echo undrain}}\n"
    )
}

#[test]
fn cleanup_follows_the_work_and_the_result_stays_the_failures() {
    in_world(|_| {
        let good = release("{id: deploy, shell: echo deploy}");
        run_steps("a", "", &good)
            .exits(0)
            .prints("drain lb\ndeploy\nundrain\n");
        let line = &run_steps("a", "--json", &good).json()[0];
        assert_eq!(
            (&line["ok"], &line["stdout"]),
            (&true.into(), &"deploy\n".into())
        );
        assert_eq!(line["steps"][0]["host"], "lb");
        assert_eq!(line["steps"][2]["outcome"], "skipped");
        assert!(line["rollback"].is_null());

        let rolled_back = "drain lb\nrollback\nundrain\n";
        let bad = release("{id: deploy, shell: exit 7}");
        let ran = run_steps("a", "--results saved", &bad)
            .exits(7)
            .prints(rolled_back);
        ran.says("exited 7 in step 2 of 4 (deploy), rolled back");
        sh("bsupctl report saved")
            .exits(7)
            .says("in step 2 of 4 (deploy), rolled back: a");

        let ran = run_steps("a", "", &bad.replace("echo rollback", "exit 9"));
        ran.exits(7)
            .prints("drain lb\nundrain\n")
            .says("cleanup failed in step 3 of 4 (rollback)");
        let ran = run_steps("a", "", &good.replace("echo undrain", "exit 9"));
        ran.exits(9).says("exited 9 in step 4 of 4 (undrain)");

        let failing = "--check 'exit 3' --check-timeout 100ms";
        let ran = run_steps(
            "a",
            failing,
            &release("{shell: ':'}").replace("echo undrain", "exit 9"),
        );
        ran.exits(1)
            .prints("drain lb\nrollback\n")
            .says("health check failed, and cleanup failed");
        let ran = run_steps("a", "", &release("{id: up, check: exit 3, timeout: 100ms}"));
        ran.prints(rolled_back)
            .says("health check failed in step 2 of 4 (up), rolled back");

        let steps = "- shell: ':'\n- {when: always, local: true, shell: ':'}";
        assert_eq!(
            run_steps("dead", "--json", steps).exits(253).outcomes(),
            "dead=partial"
        );
    });
}

#[test]
fn a_first_ctrl_c_runs_the_cleanup_and_a_second_skips_it() {
    in_world(|_| {
        let steps = release("{argv: [sleep, 901]}");
        let running = start_steps("a", "", &steps);
        Process::wait_for("sleep 901");
        running.signal(Signal::INT);
        running
            .wait()
            .exits(130)
            .prints("drain lb\nrollback\nundrain\n");

        let running = start_steps("a", "", &steps.replace("echo rollback", "exec sleep 902"));
        Process::wait_for("sleep 901");
        running.signal(Signal::INT);
        Process::wait_for("sleep 902");
        running.signal(Signal::INT);
        running
            .wait()
            .exits(130)
            .prints("drain lb\n")
            .says("cleanup failed");
    });
}

#[test]
fn no_cleanup_runs_beside_a_step_that_may_be_running_and_asking_later_is_true() {
    in_world(|_| {
        sh("mkfifo /tmp/gate").exits(0);
        let running = start_steps("a", "--json", &release("{argv: [cat, /tmp/gate]}"));
        Process::wait_for("cat /tmp/gate");
        running.signal(Signal::HUP);
        let line = &running.wait().json()[0];
        assert!(
            line["outcome"] == "unknown" || line["outcome"] == "running",
            "{line}"
        );
        assert_eq!(line["rollback"], "skipped");

        fs::write("/tmp/gate", "late\n").unwrap();
        let attached = sh(&format!("bsupctl attach {} --json", line["job"]));
        let line = &attached.exits(253).json()[0];
        assert_eq!(line["steps"][1]["stdout"], "late\n");
        assert_eq!(line["steps"][3]["outcome"], "skipped");
    });
}

#[test]
fn a_release_whose_controller_was_killed_is_never_ok() {
    in_world(|_| {
        sh("mkfifo /tmp/gate").exits(0);
        let steps = "- argv: [cat, /tmp/gate]\n- {when: always, host: lb, shell: ':'}";
        let running = start_steps("a", "", steps);
        Process::wait_for("cat /tmp/gate");
        running.signal(Signal::KILL);
        running.wait();
        fs::write("/tmp/gate", "").unwrap();
        let job = &sh("bsupctl jobs --json").json()[0]["job"];
        assert_eq!(
            sh(&format!("bsupctl attach {job} --json")).outcomes(),
            "a=unknown"
        );
        sh(&format!("bsupctl run --retry {job} --steps steps.yml"))
            .exits(2)
            .says("not retrying a");
    });
}

#[test]
fn a_soak_catches_a_service_that_dies_after_it_passed() {
    in_world(|_| {
        let flags = "--canary 1 --json --check 'mkdir passed-once' -- true";
        run_on("a,b", flags).exits(0);
        let lines = run_on("c,d", &format!("--soak 200ms {flags}"))
            .exits(1)
            .says("into a soak")
            .by_host();
        assert_eq!(
            (&lines["c"]["check"], &lines["d"]["outcome"]),
            (&"failed".into(), &"skipped".into())
        );
        run_on("e", "--soak 200ms --check 'echo >>tries' -- true").exits(0);
        assert!(fs::read("/tmp/hosts/e/tries").unwrap().len() >= 2);
    });
}

#[test]
fn files_are_fetched_made_and_written_inline() {
    in_world(|_| {
        let steps = "\
- put: {content: \"no\\n\", to: flag, mode: 0640}
- get: {from: flag, to: fetched/}
- {local: true, shell: cat fetched/*/flag >made}
- put: {from: made, to: ./}
- argv: [sh, -c, 'stat -c %a flag; cat made; echo $V $0', no]
  env: {V: 1.10}
";
        let ran = run_steps("a,b", "-f 1", steps).exits(0);
        ran.prints("a: 640\na: no\na: 1.10 no\nb: 640\nb: no\nb: no\nb: 1.10 no\n");

        // The second put must not be read ahead of the first, which replaces its source.
        let here = std::env::current_dir().unwrap();
        let steps = format!(
            "- shell: echo first >{0}/made\n- put: {{from: made, to: one}}\n\
             - put: {{content: second, to: {0}/flag}}\n- put: {{from: flag, to: two}}\n- argv: [cat, one, two]",
            here.display()
        );
        fs::write("flag", "stale").unwrap();
        run_steps("a", "", &steps).exits(0).prints("first\nsecond");
    });
}

#[test]
fn a_wrong_file_runs_nothing_and_names_its_line_and_key() {
    in_world(|_| {
        for (flags, step, words) in [
            (
                "",
                "shell: ':'\n  timeout: soon",
                "steps.yml: line 3: timeout: write a duration",
            ),
            ("", "shell: ':'\n  name: x", "line 3: \"name\" is not a key"),
            (
                "",
                "put:\n    from: a\n    to: b\n    mode: 999",
                "line 5: mode: write a mode",
            ),
            (
                "",
                "put: {from: absent, to: b}",
                "line 2: absent: can't read it",
            ),
            (
                "",
                "shell: ':'\n  when: later",
                "line 3: when: write failed or always",
            ),
            (
                "",
                "shell: ':'\n  sudo: maybe",
                "line 3: sudo: write true or false",
            ),
            (
                "",
                "shell: ':'\n  soak: 1s",
                "line 3: soak: it is for a check",
            ),
            ("", "get: {from: a, to: b}", "a and b would both write b"),
            (
                "--hostfile /dev/stdin <<<a",
                "put: {from: '-', to: b, template: true}",
                "from: stdin is already",
            ),
            (
                "",
                "{local: true, expect_reboot: true, shell: ':'}",
                "this machine",
            ),
            ("--soak 1s", "shell: ':'", "--soak"),
            ("--var a=b", "shell: ':'", "--template"),
            ("--expect-reboot", "shell: ':'", "expect_reboot"),
            ("--confirm", "shell: ':'", "needs a terminal"),
            (
                "--check :",
                "{when: failed, shell: ':'}\n- shell: ':'",
                "could never",
            ),
            ("--job once", "{when: always, shell: ':'}", "--job"),
            ("--detach", "{host: lb, shell: ':'}", "--detach"),
            (
                "--template",
                "shell: echo {{ 1 if host == 'a' else port }}",
                "line 2: for b: ",
            ),
        ] {
            let steps = format!("- shell: touch /tmp/ran\n- {step}\n");
            fs::write("steps.yml", steps).unwrap();
            let run =
                format!("setsid -w bsupctl run {PRETEND} -w a,b -n --steps steps.yml {flags}");
            sh(&run).exits(2).says(words);
            assert!(!fs::exists("/tmp/ran").unwrap(), "{step}");
        }
    });
}

#[test]
fn templates_fill_in_each_hosts_values_and_only_when_asked() {
    in_world(|world| {
        fs::write(
            "hosts.ini",
            "lb\n[web]\na port=80 via=lb\nb port=81 via=lb\n",
        )
        .unwrap();
        world.write("/tmp/conf.j2", "{# note #}listen {{ port }}\n", 0o604);
        let steps = "\
- put: {from: /tmp/conf.j2, to: '{{ host }}.conf', template: true}
- shell: stat -c %a {{ host }}.conf; cat {{ host }}.conf - ; echo \"$NOTE\" '{{ note }}'
  stdin: \"{{ port + 1 }}\\n\"
  env: {NOTE: '{{ note }}'}
- {host: '{{ via }}', shell: 'echo $LC_HOST for {{ host }}'}
";
        fs::write("steps.yml", steps).unwrap();
        let targets = format!("{PRETEND} --inventory hosts.ini --limit web -f 1");
        let run = format!(
            "bsupctl run {targets} -n --template --var \"note='; exit 9\" --steps steps.yml"
        );
        let lines = |host, port| {
            let texts = [
                "604".into(),
                format!("listen {port}"),
                format!("{}", port + 1),
                "'; exit 9 '; exit 9".into(),
                format!("lb for {host}"),
            ];
            texts.map(|text| format!("{host}: {text}\n")).concat()
        };
        let shown = sh(&format!("{run} --dry-run --json")).exits(0).by_host();
        assert_eq!(shown["b"]["steps"][0]["content"], "listen 81\n");
        assert!(
            sh(&format!("{run} --dry-run"))
                .stdout
                .contains("put: \"b.conf\"")
        );
        assert!(!fs::exists("/tmp/hosts").unwrap());
        sh(&run)
            .exits(0)
            .prints(&(lines("a", 80) + &lines("b", 81)));
        sh(&format!(
            "bsupctl put {targets} --template --var port=1 /tmp/conf.j2 '{{{{ host }}}}.conf'"
        ))
        .exits(0);
        sh("cat /tmp/hosts/b/b.conf").prints("listen 1\n");
        run_on("a", "-- echo '{{ host }}'").prints("{{ host }}\n");
    });
}

#[test]
fn a_value_in_the_input_of_a_shell_stays_text() {
    in_world(|_| {
        let steps = "- {argv: [sh], stdin: 'echo {{ note }}'}";
        let ran = run_steps("a", "--template --var 'note=a; exit 9'", steps);
        ran.exits(0).prints("a; exit 9\n");
    });
}

#[test]
fn a_script_has_its_own_input_and_leaves_no_file() {
    in_world(|world| {
        let long = format!(
            "#!/usr/bin/env bash\n{}echo \"$1\"; cat; ls $TMPDIR; exit 4\n",
            "#\n".repeat(70_000)
        );
        fs::write("long", long).unwrap();
        world.mount_tmpfs("/mnt", rustix::mount::MountFlags::NOEXEC, "mode=1777");
        let run = format!("bsupctl run {PRETEND} --env TMPDIR=/mnt");
        let ran = sh(&format!(
            "(echo in; echo put) | {run} -w a --script long -- 'x y'"
        ));
        ran.exits(4).prints("x y\nin\nput\n");
        let ran = sh(&format!("{run} -w a,b -n --script /bin/echo -- hello")).exits(0);
        assert_eq!(ran.sorted_lines(), ["a: hello", "b: hello"]);

        fs::write("bare", "echo $1; cat").unwrap();
        run_steps("a", "", "- {script: bare, argv: [one], stdin: two}")
            .exits(0)
            .prints("one\ntwo");
        fs::write("windows", "#!/bin/sh\r\n").unwrap();
        run_on("a", "--script windows").exits(2).says("CR LF");
    });
}

#[test]
fn each_stage_waits_for_a_yes() {
    in_world(|_| {
        let line =
            format!("bsupctl run {PRETEND} -w a,b,c,d --canary 1 --wave 1 --confirm -- touch ran");
        let ran = sh(&format!(
            "printf 'y\\nyes\\n\\n' | script -qec \"{line}\" /dev/null"
        ))
        .exits(1);
        assert!(
            ran.stdout.contains("wave 2: c. Go on?") && !ran.stdout.contains("wave 3"),
            "{ran:#?}"
        );
        sh("ls /tmp/hosts").prints("a\nb\n");
    });
}

#[test]
fn hosts_are_chosen_by_what_happened_and_outputs_shown_as_differences() {
    in_world(|_| {
        let flags = "--wave 1 --max-failures 1 --json -c '[ $LC_HOST = a ]' >saved";
        run_on("a,b,dead,later", flags).exits(255);
        for (only, hosts) in [("ran", "a\nb\n"), ("ok", "a\n"), ("failed", "b\ndead\n")] {
            sh(&format!("bsupctl hosts --from saved --only {only}"))
                .exits(0)
                .prints(hosts);
        }
        let ran = run_on(
            "a,b,c",
            "-b --diff -c 'seq 9 | sed s/^$(echo $LC_HOST | tr abc 001)/x/'",
        );
        let differences = "== c (1 host): ok\n  @@ -1,3 +1,3 @@\n  -1\n  +x\n   2\n   3\n";
        assert!(
            ran.stdout.ends_with(&format!("  9\n{differences}")),
            "{ran:#?}"
        );
    });
}

#[test]
fn batch_fetches_a_file_and_cancels_a_request_by_its_id() {
    in_world(|_| {
        let mut batch = start(&format!("bsupctl batch {PRETEND} -w a"));
        batch.send(r#"{"id":"slow","argv":["sleep","905"]}"#);
        batch.send(r#"{"id":7,"argv":["touch","/tmp/ran"]}"#);
        batch.send(r#"{"id":8,"put":{"content":"text","to":"file"}}"#);
        batch.send(r#"{"id":9,"get":{"from":"file","to":"copy"}}"#);
        Process::wait_for("sleep 905");
        for id in ["7", r#""slow""#, "7"] {
            batch.send(&format!(r#"{{"cancel":{id}}}"#));
        }
        let (own, answers): (Vec<_>, Vec<_>) = batch
            .wait()
            .json()
            .into_iter()
            .partition(|it| it["id"].is_null());
        let outcomes = Vec::from_iter(answers.iter().map(|it| &it["outcome"]));
        assert_eq!(outcomes, ["cancelled", "cancelled", "exited", "exited"]);
        assert_eq!(
            Vec::from_iter(own.iter().map(|it| it["warning"].is_null())),
            [true, true, false]
        );
        sh("cat copy; ls /tmp/ran").prints("text");
    });
}
