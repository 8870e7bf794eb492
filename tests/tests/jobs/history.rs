//! The controller's history, as a stored format and under faults.

use std::fs;

use bsup_tests::World;
use rustix::mount::MountFlags;

use crate::remote::last_job;
use crate::support::{PRETEND, in_world, run_on, sh};

const FOLDER: &str = "/home/operator/.local/state/bsupctl/jobs";

/// As the first release with a history wrote it. Never change it.
const SAMPLE: &str = include_str!("history-v1.jsonl");

fn plant(name: &str, text: &str) {
    sh(&format!("mkdir -p {FOLDER}; chmod 700 {FOLDER}")).exits(0);
    fs::write(format!("{FOLDER}/{name}"), text).unwrap();
}

fn sample_of_this_boot() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    SAMPLE.replace("00000000-1111-2222-3333-444444444444", boot.trim())
}

fn outcomes() -> String {
    let hosts = last_job()["hosts"].as_array().unwrap().clone();
    let each = hosts.iter().map(|it| it["outcome"].as_str().unwrap());
    each.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_history_of_version_1_opens() {
    in_world(|_| {
        plant("sample0001.jsonl", SAMPLE);
        sh("bsupctl jobs").exits(0).prints(
            "JOB         STARTED               HOSTS                      RESULT                     COMMAND\n\
             sample0001  2027-01-02T17:00:00Z  bad,good,lost,sent,unsent  1 ok, 1 failed, 3 unknown  put /srv/app.tar (and 1 more)\n",
        );
        sh("bsupctl hosts --retry sample0001").prints("bad\n");
        let ran = sh("bsupctl attach sample0001 --json -w good,bad").exits(124);
        let ran = ran
            .says("timed out in step 2 of 2")
            .says("as it was last seen");
        assert_eq!(ran.by_host()["good"]["check"], "passed");
    });
}

#[test]
fn only_a_whole_file_of_this_boot_proves_that_a_request_never_left() {
    in_world(|_| {
        let sample = sample_of_this_boot();
        let later_keys = sample.replace(r#""v":1,"#, r#""v":1,"added":[1],"#);
        for (name, text, last) in [
            ("sample0001.jsonl", &sample[..], "skipped"),
            ("sample0001.jsonl", &later_keys, "skipped"),
            ("sample0001.jsonl", SAMPLE, "unknown"),
            (
                "sample0001.jsonl",
                &format!("{sample}{{\"sent\":\"uns"),
                "unknown",
            ),
            (
                "sample0001.jsonl",
                &format!("{sample}{{\"later\":1}}\n"),
                "unknown",
            ),
            ("sample0001.cut.jsonl", &sample, "unknown"),
        ] {
            sh(&format!("rm -f {FOLDER}/*"));
            plant(name, text);
            assert_eq!(
                outcomes(),
                format!("exited timed_out unknown unknown {last}")
            );
        }
    });
}

#[test]
fn a_file_that_is_cut_anywhere_or_is_from_a_later_version_does_no_harm() {
    in_world(|_| {
        for end in (0..SAMPLE.len()).step_by(7) {
            plant(&format!("cut{end}.jsonl"), &SAMPLE[..end]);
        }
        plant(
            "later.jsonl",
            &SAMPLE.replace(r#""v":1,"job":"sample0001""#, r#""v":2,"job":"later""#),
        );
        let listed = sh("bsupctl jobs --json").exits(0).json();
        assert!(listed.len() > 100 && listed.iter().all(|it| it["job"] == "sample0001"));
        sh("bsupctl attach sample0001")
            .exits(2)
            .says("lacks some of its hosts");
    });
}

#[test]
fn it_is_private_and_holds_no_output_input_or_variable() {
    in_world(|_| {
        let flags = "--env K=SECRET --check 'echo $K; false' --check-timeout 200ms";
        sh(&format!(
            "umask 0; echo SECRET | bsupctl run {PRETEND} -w a {flags} -c 'cat; echo $K >&2'"
        ))
        .exits(1);
        let text = sh(&format!("cat {FOLDER}/*")).stdout;
        assert!(
            text.contains("cat; echo $K") && !text.contains("SECRET"),
            "{text}"
        );
        sh(&format!("stat -c %a {FOLDER} {FOLDER}/*.jsonl")).prints("700\n600\n");
        sh(&format!("chmod 777 {FOLDER}; bsupctl jobs")).prints("");
    });
}

fn mount_state(world: &World, flags: MountFlags, size: &str) -> &'static str {
    let owner = world.account("operator").id();
    world.mount_tmpfs("/tmp/state", flags, &format!("size={size},uid={owner}"));
    "XDG_STATE_HOME=/tmp/state bsupctl"
}

#[test]
#[ignore = "needs tests/run"]
fn a_read_only_or_full_disk_stops_no_command_and_proves_nothing() {
    crate::remote::over_ssh(|world, _| {
        let bsupctl = mount_state(world, MountFlags::RDONLY, "1m");
        let ran = sh(&format!("{bsupctl} run -w a -n --detach -- echo ran")).exits(0);
        let job = ran.says("the history could not be written").stdout;
        sh(&format!("{bsupctl} attach -w a {job}"))
            .exits(0)
            .prints("ran\n");
        sh("ulimit -f 0; bsupctl run -w a -n -- echo ran")
            .exits(0)
            .prints("ran\n");

        // The list of hosts fits in the one block, and their results don't.
        let bsupctl = mount_state(world, MountFlags::empty(), "4k");
        let flags = "--via 'env X={host}' -w 'h[1-40]' -f 1 -n";
        sh(&format!("{bsupctl} run {flags} -- true"))
            .exits(0)
            .says("40 ok");
        let listed = sh(&format!("{bsupctl} jobs")).stdout;
        assert!(
            listed.contains(" unknown") && !listed.contains("skipped"),
            "{listed}"
        );
    });
}

#[test]
fn many_controllers_each_keep_their_job() {
    in_world(|_| {
        sh("for i in $(seq 20); do bsupctl run --local -n -- true $i & done; wait").exits(0);
        let jobs = sh("bsupctl jobs --json").json();
        assert_eq!(
            jobs.iter()
                .filter(|it| it["hosts"][0]["ok"] == true)
                .count(),
            20
        );
    });
}

#[test]
fn old_files_go_and_then_those_that_nobody_needs() {
    in_world(|_| {
        plant("expired.jsonl", "");
        sh(&format!(
            "cd {FOLDER}; touch -d '31 days ago' expired.jsonl; touch -d yesterday ledger
             for it in 1:newer.ok 2:older.ok 20:failed; do
                 truncate -s 25M ${{it#*:}}.jsonl; touch -d \"${{it%:*}} days ago\" ${{it#*:}}.jsonl
             done"
        ))
        .exits(0);
        run_on("a", "-n -- true").exits(0);
        let job = last_job()["job"].clone();
        sh(&format!("ls {FOLDER} | grep -v {job}"))
            .prints("failed.jsonl\nledger\nnewer.ok.jsonl\n");
    });
}
