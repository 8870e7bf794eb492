//! Showing or storing output never stops work, and its memory is bounded.

use std::fs;

use bsup_tests::{Process, Rig, World};
use rustix::mount::MountFlags;

use crate::support::{PRETEND, in_world, run_on, sh, start, start_on};

fn mount_small_disk(world: &World) {
    world.mount_tmpfs("/tmp/small", MountFlags::empty(), "size=64k,mode=1777");
}

#[test]
#[ignore = "needs tests/run"]
fn earlier_output_is_kept_until_a_command_has_started() {
    Rig::real().bsupctl().run(|world| {
        let server = world.sshd().start();
        let (host, dead) = (
            server.destination(),
            format!("127.0.0.1:{}", world.free_port()),
        );
        sh(&format!(
            "mkdir out; echo old | tee out/{{{host},{dead}}}.stdout"
        ))
        .exits(0);
        sh(&format!(
            "bsupctl run -w {host},{dead} --outdir out -- true"
        ))
        .exits(255);
        sh(&format!("cat out/{dead}.stdout")).prints("old\n");
        sh(&format!("cat out/{host}.stdout")).exits(0).prints("");
    });
}

#[test]
fn output_never_overwrites_its_own_input() {
    in_world(|_| {
        sh("mkdir out; echo old >out/b.stdout").exits(0);
        for input in ["--stdin out/b.stdout", "<out/b.stdout"] {
            for hosts in ["b", "a,b"] {
                run_on(hosts, &format!("--outdir out -c cat {input}"))
                    .exits(2)
                    .says("is input");
            }
        }
        sh("cat out/*").prints("old\n");
    });
}

#[test]
fn a_hosts_name_cannot_lead_out_of_a_folder() {
    in_world(|_| {
        fs::write("list", "../x ansible_host=a").unwrap();
        let flags = format!("{PRETEND} --inventory list");
        sh(&format!("bsupctl run {flags} --outdir deep/out -- true")).exits(0);
        sh(&format!("bsupctl get {flags} /tmp/list deep/got")).exits(0);
        sh("ls deep; find deep -type f | wc -l").prints("got\nout\n3\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_full_disk_spoils_the_result_stops_further_starts_and_lets_the_work_end() {
    Rig::real().bsupctl().run(|world| {
        mount_small_disk(world);
        let [a, b] = [(); 2].map(|()| world.sshd().start().destination());
        let run = format!("bsupctl run -w {a},{b} -f 1 -c 'seq 900000; echo ended >>/tmp/log'");
        let results = sh(&format!("{run} --outdir small --json"))
            .exits(1)
            .by_host();
        assert_eq!(results[&a]["ok"], false);
        assert_eq!(results[&a]["error"]["kind"], "output");
        assert_eq!(results[&b]["outcome"], "skipped");
        for sink in ["--outdir small", ">/dev/full"] {
            sh(&format!("{run} {sink}"))
                .exits(1)
                .says("No space left")
                .says("0 ok, 1 failed, 1 skipped");
        }
        sh("cat log").prints(&"ended\n".repeat(3));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn output_past_the_default_bound_is_counted_and_the_work_goes_on() {
    Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        let flood = "yes $(seq -s . 99) | head -c 17M";
        let steps = format!("{{\"shell\":\"{flood}\"}}\n{{\"shell\":\"echo next\"}}");
        fs::write("steps", steps).unwrap();
        let run = format!("bsupctl run -w {host} --steps steps");
        let result = sh(&format!("{run} --json")).exits(1).json().remove(0);
        for lossy in [&result, &result["steps"][0]] {
            assert_eq!((&lossy["code"], &lossy["ok"]), (&0.into(), &false.into()));
            assert_eq!(lossy["stdout"].as_str().unwrap().len(), 16 << 20);
            assert_eq!(lossy["stdout_dropped"], 1 << 20);
            assert!(
                lossy["error"]["message"]
                    .as_str()
                    .unwrap()
                    .contains("--tail")
            );
        }
        assert_eq!(result["steps"][1]["stdout"], "next\n");
        sh(&format!("{run} -b >shown"))
            .exits(1)
            .says("with output lost in step 1");
        sh(&format!("{run} -b --max-stdout 18MiB >shown")).exits(0);
        sh(&format!("{run} -b --max-stdout 1MiB >shown")).exits(124);
    });
}

#[test]
fn gathered_output_spills_to_disk_or_is_reported_lost() {
    in_world(|world| {
        let text = "yes $LC_HOST$(seq -s . 999) | head -c 12M";
        let run = format!("bsupctl run {PRETEND} -w 'n[1-12]' -f 2 -b -c '{text}'");
        let count = "grep -c '^== '";
        sh(&format!(
            "set -o pipefail; ulimit -d 120000; {run} | {count}"
        ))
        .exits(0)
        .prints("12\n");
        mount_small_disk(world);
        sh(&format!("TMPDIR=/tmp/small {run} >/dev/null"))
            .exits(1)
            .says("set TMPDIR")
            .says("skipped");
    });
}

#[test]
fn a_stalled_reader_of_results_holds_up_no_running_host() {
    in_world(|_| {
        sh("mkfifo gate done").exits(0);
        let text =
            "test $LC_HOST = a || cat /tmp/gate; seq 999999; test $LC_HOST = a || echo >/tmp/done";
        let mut running = start_on("a,b", &format!("--json -c '{text}'"));
        let mut first = [0];
        std::io::Read::read_exact(running.0.stdout.as_mut().unwrap(), &mut first).unwrap();
        sh(": >gate; cat done").exits(0);
        assert_eq!(running.wait().exits(0).stdout.lines().count(), 2);
    });
}

#[test]
fn a_stalled_reader_of_the_trace_holds_up_nothing() {
    in_world(|_| {
        let requests = "{\"argv\":[\"true\"]}\n".repeat(2500);
        fs::write("requests", requests + r#"{"argv":["sleep","100"]}"#).unwrap();
        let running = start("exec bsupctl batch -vv --local <requests >/dev/null");
        Process::wait_for("sleep 100");
        running.signal(rustix::process::Signal::INT);
        running
            .wait()
            .exits(130)
            .says("lines of the trace were dropped");
    });
}
