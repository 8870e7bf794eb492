//! JSON requests in, JSON results out.

use std::fs;

use serde_json::{Value, json};

use crate::support::{PRETEND, Ran, in_world, sh, start};

fn batch(flags: &str, requests: &[Value]) -> Ran {
    let lines: String = requests
        .iter()
        .map(|request| format!("{request}\n"))
        .collect();
    fs::write("requests", lines).unwrap();
    sh(&format!("bsupctl batch {flags} <requests"))
}

#[test]
fn keys_override_the_command_lines_defaults() {
    in_world(|_| {
        let show = "echo $A $B $(id -un) $PWD";
        let requests = [
            json!({"id": 1, "shell": show}),
            json!({"id": [2], "shell": show, "env": {"B": "b"}, "sudo": true, "cwd": "/"}),
            json!({"shell": "seq 5", "tail": 2}),
            json!({"argv": ["cat"], "stdin_base64": "/wA="}),
            json!({"put": {"from": "requests", "to": "/tmp/copy", "mode": "600"}, "as": null}),
        ];
        let flags = "--local --env A=a --as app --cwd /usr --max-stdout 1KiB";
        let results = batch(flags, &requests).exits(0).json();
        assert_eq!(results[0]["stdout"], "a app /usr\n");
        assert_eq!(results[1]["stdout"], "a b root /\n");
        assert_eq!(results[1]["id"], json!([2]));
        assert_eq!(results[2]["stdout_dropped"], 8);
        assert_eq!(results[3]["stdout_base64"], "/wA=");
        sh("cmp requests copy && stat -c %a copy").prints("600\n");
    });
}

#[test]
fn a_hosts_requests_run_in_order_and_can_depend_on_the_last() {
    in_world(|_| {
        let append = |n| json!({"shell": format!("echo {n} >>log"), "after_success": true});
        let mut requests: Vec<_> = (1..=300).map(append).collect();
        requests.extend([
            json!({"argv": ["false"]}),
            append(0),
            append(0),
            json!({"shell": ":"}),
        ]);
        let results = batch("--local", &requests).exits(1).json();
        let last: Vec<_> = results[300..]
            .iter()
            .map(|result| &result["outcome"])
            .collect();
        assert_eq!(last, ["exited", "skipped", "skipped", "exited"]);
        sh("seq 300 | cmp - log").exits(0);
    });
}

#[test]
fn a_bad_line_gets_a_record_and_only_its_dependants_are_held_back() {
    in_world(|_| {
        let lines = "\u{feff}{\"shell\":\":\"}\r\n\r\nnot json\n{\"id\":4,\"shell\":\":\",\"timout\":1}\n\
                     {\"id\":5,\"shell\":\"touch ran\",\"after_success\":true}\n{\"id\":6,\"shell\":\":\"}";
        fs::write("requests", lines).unwrap();
        let results = sh("bsupctl batch --local <requests").exits(2).json();
        let find = |key: &str, value: u8| results.iter().find(|it| it[key] == value).unwrap();
        assert_eq!(results.len(), 5);
        assert_eq!(find("line", 3)["error"]["kind"], "invalid_request");
        assert_eq!(find("line", 4)["id"], 4);
        assert_eq!(find("id", 5)["outcome"], "skipped");
        assert_eq!(find("id", 6)["ok"], true);
        let homeless = batch("", &[json!({"shell": "touch ran"})]).exits(2);
        assert!(homeless.stdout.contains("no host") && !fs::exists("ran").unwrap());
    });
}

#[test]
fn one_hosts_trouble_delays_no_other_and_connections_stay_warm() {
    in_world(|world| {
        sh("mkfifo gate").exits(0);
        let mut requests = vec![json!({"host": "a", "argv": ["cat", "/tmp/gate"]})];
        requests.extend(vec![json!({"host": "a", "argv": ["true"]}); 200]);
        requests.push(json!({"host": "dead", "argv": ["true"]}));
        requests.push(json!({"host": "b", "shell": "echo >/tmp/gate"}));
        assert_eq!(batch(PRETEND, &requests).exits(255).json().len(), 203);

        let server = world.sshd().start();
        let host = server.destination();
        let mut running = start(&format!("exec bsupctl batch --transport openssh -w {host}"));
        for _ in 0..3 {
            running.send(r#"{"argv":["true"]}"#);
            assert!(running.line().contains(r#""ok":true"#));
        }
        running.wait().exits(0);
        assert_eq!(server.logins(), 1);
    });
}

#[test]
fn a_request_without_a_host_goes_to_every_target() {
    in_world(|_| {
        let ran = batch(
            &format!("{PRETEND} -f 2 -w 'n[1-3]'"),
            &[json!({"shell": ":"})],
        );
        assert_eq!(ran.exits(0).outcomes(), "n1=exited n2=exited n3=exited");
    });
}

#[test]
fn idle_connections_close_when_descriptors_run_short() {
    in_world(|_| {
        let request = json!({"shell": ":", "after_success": true});
        let mut running = start(&format!(
            "ulimit -n 64; exec bsupctl batch {PRETEND} -w 'n[1-30]'"
        ));
        for _ in 0..2 {
            running.send(&request.to_string());
            for line in (0..30).map(|_| running.line()) {
                assert!(line.contains(r#""ok":true"#), "{line}");
            }
        }
        running.wait().exits(0).says("allows a fan-out of 4");
    });
}

#[test]
fn an_interrupt_answers_every_request_that_was_read() {
    in_world(|_| {
        let mut running = start("exec bsupctl batch --local");
        running.send("{\"argv\":[\"sleep\",\"100\"]}\n{\"shell\":\"touch ran\"}\nbad");
        assert!(running.line().contains("invalid_request"));
        bsup_tests::Process::wait_for("sleep 100");
        let still_open = running.0.stdin.take();
        running.signal(rustix::process::Signal::INT);
        assert_eq!(running.wait().exits(130).json().len(), 2);
        assert!(!fs::exists("ran").unwrap());
        drop(still_open);
    });
}

#[test]
fn a_wrappers_hosts_that_differ_in_letter_case_are_two_machines() {
    in_world(|_| {
        let on = |host| json!({"host": host, "shell": "printf $LC_HOST"});
        let results = batch(PRETEND, &[on("db"), on("DB")]).exits(0).by_host();
        assert_eq!(results["db"]["stdout"], "db");
        assert_eq!(results["DB"]["stdout"], "DB");
    });
}

#[test]
fn a_hosts_order_holds_across_transport_keys() {
    in_world(|_| {
        let requests = [
            json!({"shell": "echo 1 >>/tmp/log"}),
            json!({"shell": "echo 2 >>/tmp/log", "lease": "30s", "after_success": true}),
            json!({"shell": ":", "via": "/tmp/enter dead", "after_success": true}),
            json!({"shell": "echo 0 >>/tmp/log", "after_success": true}),
            json!({"shell": "echo 3 >>/tmp/log"}),
        ];
        let results = batch(&format!("{PRETEND} -w a"), &requests).exits(255);
        assert_eq!(results.json()[3]["outcome"], "skipped");
        sh("xargs </tmp/log").prints("1 2 3\n");
    });
}

#[test]
fn a_null_host_is_not_every_host() {
    in_world(|_| {
        let request = json!({"host": null, "shell": "touch /tmp/ran"});
        batch(&format!("{PRETEND} -w a,b"), &[request]).exits(2);
        assert!(!fs::exists("/tmp/ran").unwrap());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_put_from_the_stream_of_requests_is_refused_and_empties_no_file() {
    bsup_tests::Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        fs::write("/tmp/conf", "kept").unwrap();
        for from in ["-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"] {
            let request = json!({"put": {"from": from, "to": "/tmp/conf"}});
            let ran = sh(&format!("echo '{request}' | bsupctl batch -w {host}")).exits(2);
            assert_eq!(ran.json()[0]["error"]["kind"], "invalid_request");
            assert_eq!(fs::read("/tmp/conf").unwrap(), b"kept");
        }
    });
}

#[test]
fn no_key_is_ignored_or_changed_in_silence() {
    in_world(|_| {
        let put = r#""put":{"from":"/etc/passwd","to":"/tmp/ran"}"#;
        for (keys, cause) in [
            (format!(r#"{put},"max_procs":1"#), "max_procs"),
            (format!(r#"{put},"pty":true"#), "pty"),
            (r#""shell":":","shell":"touch /tmp/ran""#.into(), "shell"),
        ] {
            let ran = sh(&format!("echo '{{{keys}}}' | bsupctl batch --local")).exits(2);
            let message = ran.json()[0]["error"]["message"].to_string();
            assert!(message.contains(cause), "{message}");
            assert!(!fs::exists("/tmp/ran").unwrap());
        }
        let id = r#"{"id":12345678901234567890123,"#;
        let ran = sh(&format!(
            r#"echo '{id}"shell":":"}}' | bsupctl batch --local"#
        ));
        assert!(ran.exits(0).stdout.starts_with(id));
    });
}

#[test]
fn a_wide_id_takes_no_more_memory_than_its_text() {
    in_world(|_| {
        let id = format!("[{}0]", r#"{"":0},"#.repeat(4_500_000));
        let lines = format!("{{\"id\":{id},\"shell\":\":\"}}\n{{\"id\":2,\"shell\":\":\"}}\n");
        fs::write("requests", lines).unwrap();
        let ran = sh("ulimit -v 2000000; bsupctl batch --local <requests | tail -1");
        assert_eq!(ran.json()[0]["id"], 2);
    });
}

#[test]
fn a_reader_that_stalls_holds_up_no_command_and_fills_no_memory() {
    in_world(|_| {
        fs::write("/tmp/text", "x".repeat(4 << 20)).unwrap();
        let request = json!({"shell": "cat /tmp/text; echo >>/tmp/done"});
        let gate = json!({"argv": ["cat", "/tmp/gate"]});
        let lines = format!("{gate}\n{}bad\n", format!("{request}\n").repeat(40));
        fs::write("requests", lines).unwrap();
        let mut running = start("mkfifo /tmp/gate; exec bsupctl batch --local <requests");
        // The last line's answer shows that every request has been read.
        assert!(running.line().contains("invalid_request"));
        fs::write("/tmp/gate", "").unwrap();
        let done = || fs::read("/tmp/done").is_ok_and(|lines| lines.len() == 40);
        bsup_tests::wait_until("every command", done);

        let status = fs::read_to_string(format!("/proc/{}/status", running.0.id())).unwrap();
        let mut peak = status.split_once("VmHWM:").unwrap().1.split_whitespace();
        let peak_kib: u64 = peak.next().unwrap().parse().unwrap();
        assert!(peak_kib < 120 << 10, "{peak_kib} KiB");
        let ran = running.wait();
        assert_eq!(ran.stdout.matches(r#""ok":true"#).count(), 41);
    });
}

#[test]
fn results_that_cannot_be_written_stop_no_running_command() {
    in_world(|_| {
        sh("mkfifo /tmp/gate").exits(0);
        let mut running = start(&format!("exec bsupctl batch {PRETEND} >/dev/full"));
        running.send(r#"{"host":"a","shell":"cat /tmp/gate; touch /tmp/finished"}"#);
        bsup_tests::Process::wait_for("cat /tmp/gate");
        running.send("bad");
        // Its answer has failed by the time that the next line is read, which ends the reading.
        running.send(r#"{"host":"b","shell":"touch /tmp/ran"}"#);
        let tasks = format!("/proc/{}/task", running.0.id());
        let is_reader = |task: fs::DirEntry| {
            fs::read(task.path().join("comm")).is_ok_and(|it| it == b"requests\n")
        };
        bsup_tests::wait_until("the end of reading", || {
            !fs::read_dir(&tasks).unwrap().flatten().any(is_reader)
        });
        fs::write("/tmp/gate", "").unwrap();
        running.wait().exits(1).says("can't write");
        assert!(fs::exists("/tmp/finished").unwrap() && !fs::exists("/tmp/ran").unwrap());
    });
}
