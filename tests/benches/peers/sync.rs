//! Syncs beside `rsync -a`. Each time includes the login.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bsup_tests::stdout_of;
use rustix::mount::MountFlags;

use crate::far::{ADDRESS, Far};
use crate::race::{Race, milliseconds, percentile, timed};
use crate::{ROUND_TRIP, Stage};

const RSYNC: &str = "`rsync -a`";
const SYNC: &str = "`bsupctl sync`";

/// Each network's name, and the server's address on it.
const NETWORKS: [(&str, &str); 2] = [("loopback", "127.0.0.1"), ("20 ms", ADDRESS)];

const HOSTS: usize = 20;

/// A folder on the disk that holds the build, where making a copy durable has a price.
const DISK: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/sync");

fn sh(line: &str) -> String {
    stdout_of(Command::new("bash").args(["-ec", line]))
}

/// Each contestant's name, and its line that makes `to` hold /mnt/tree.
fn copies(host: &str, to: &str) -> [(&'static str, String); 2] {
    [
        (RSYNC, format!("rsync -a /mnt/tree/ {host}:{to}")),
        (
            SYNC,
            format!("bsupctl sync --json -w {host} /mnt/tree {to}"),
        ),
    ]
}

/// Times `copy` after `preparation`, and compares the trees.
fn checked(preparation: String, copy: String, to: &str) -> impl FnMut() -> Duration {
    move || {
        sh(&preparation);
        let (_, time) = timed(|| sh(&copy));
        sh(&format!("diff -r /mnt/tree {to}"));
        time
    }
}

/// What a line and the processes that it waited for have used.
struct Cost {
    wall: Duration,
    cpu: Duration,
    /// The peak of the largest process, in KiB.
    memory: u64,
    stdout: String,
}

fn cost(line: &str) -> Cost {
    let mut time = Command::new("/usr/bin/time");
    time.args(["-o", "/tmp/cost", "-f", "%U %S %M", "bash", "-ec", line]);
    let (stdout, wall) = timed(|| stdout_of(&mut time));
    let figures = fs::read_to_string("/tmp/cost").unwrap();
    let figures = Vec::from_iter(
        figures
            .split_whitespace()
            .map(|it| it.parse::<f64>().unwrap()),
    );
    Cost {
        wall,
        cpu: Duration::from_secs_f64(figures[0] + figures[1]),
        memory: figures[2] as u64,
        stdout,
    }
}

/// A real tree of about 10,000 files.
pub fn run(stage: &Stage) {
    sh("mkdir /mnt/tree; cd /usr; find include share lib -type f -size -200k -readable 2>/dev/null |
        head -10000 | xargs -d '\\n' cp --parents -t /mnt/tree; find /mnt/tree -type f >/mnt/names");
    let _far = Far::new(stage.world, ROUND_TRIP);
    first_copies(stage);
    updates();
    fleet();
    sh("rm -rf /mnt/tree /mnt/copy /mnt/names");
}

fn first_copies(stage: &Stage) {
    stage
        .world
        .as_root(|| sh(&format!("install -d -m 777 {DISK}")));
    stage.world.bind(DISK, "/mnt/disk");
    let [loopback, distant] = NETWORKS;
    let mut race = Race::default();
    for ((place, host), to) in [
        (loopback, "/mnt/copy"),
        (distant, "/mnt/copy"),
        (("loopback, to a disk", loopback.1), "/mnt/disk/copy"),
    ] {
        for (name, copy) in copies(host, to) {
            let preparation = format!("rm -rf {to}; sync -f $(dirname {to})");
            race.enter_timed(format!("{place}, {name}"), checked(preparation, copy, to));
        }
    }
    let medians = race.run("A first copy of 10,000 files", 3, 1);
    medians.compare(
        "Sync, first copy, 20 ms",
        &format!("20 ms, {SYNC}"),
        &format!("20 ms, {RSYNC}"),
        "rsync",
    );
    sh("rm -rf /mnt/disk/copy");
}

fn updates() {
    let edit = "awk 'NR % 100 == 0' /mnt/names | while read -r name; do chmod u+w \"$name\"; echo >>\"$name\"; done";
    let mut race = Race::default();
    for (network, host) in NETWORKS {
        for (name, copy) in copies(host, "/mnt/copy") {
            for (work, preparation) in [("no change", copy.clone()), ("1% changed", edit.into())] {
                let contestant = checked(preparation, copy.clone(), "/mnt/copy");
                race.enter_timed(format!("{work}, {network}, {name}"), contestant);
            }
        }
    }
    let medians = race.run("An update of 10,000 files", 5, 1);
    for work in ["no change, loopback", "1% changed, 20 ms"] {
        let [ours, theirs] = [SYNC, RSYNC].map(|name| format!("{work}, {name}"));
        medians.compare(&format!("Sync, {work}"), &ours, &theirs, "rsync");
    }
}

/// Every address leads to the one copy, which is up to date.
fn fleet() {
    let hosts = Stage::addresses(HOSTS);
    let rsync = "xargs -P 0 -I HOST rsync -a /mnt/tree/ HOST:/mnt/copy";
    let lines = [
        format!("printf '%s\\n' {} | {rsync}", hosts.join(" ")),
        format!(
            "bsupctl sync --json -w {} /mnt/tree /mnt/copy",
            hosts.join(",")
        ),
    ];
    sh(&copies("127.0.0.1", "/mnt/copy")[1].1);
    let rounds = Vec::from_iter((0..3).map(|_| lines.each_ref().map(|line| cost(line))));
    for [_, ours] in &rounds {
        assert_eq!(ours.stdout.matches(r#""changed":false"#).count(), HOSTS);
    }
    println!("\n| {HOSTS} hosts, no change, median of 3 | controller's CPU, ms |\n|---|---|");
    let [theirs, ours] = [0, 1].map(|at| {
        let cpu = percentile(rounds.iter().map(|costs| costs[at].cpu).collect(), 50);
        println!("| {} | {} |", [RSYNC, SYNC][at], milliseconds(cpu));
        cpu
    });
    crate::ratios::add(
        "Sync to 20 hosts, controller's CPU",
        "rsync",
        theirs.div_duration_f64(ours),
    );
}

/// How time and memory grow. Each folder has 1,000 files, and one file in ten has a line in it.
pub fn million(stage: &Stage) {
    stage
        .world
        .mount_tmpfs("/mnt", MountFlags::empty(), "mode=1777,nr_inodes=3m");
    println!(
        "\n| Files | Work | {RSYNC}, s | {SYNC}, s | its controller, MiB | its target, MiB |\n|--:|---|--:|--:|--:|--:|"
    );
    let mut folders = 0;
    for files in [10_000, 100_000, 1_000_000] {
        for folder in std::mem::replace(&mut folders, files / 1000)..folders {
            let path = format!("/mnt/tree/group-{}/folder-{folder}", folder / 30);
            fs::create_dir_all(&path).unwrap();
            for file in 0..1000 {
                let name = format!("{path}/a-file-with-the-number-{file}.txt");
                fs::write(&name, if file % 10 == 0 { &name } else { "" }).unwrap();
            }
        }
        let [theirs, ours] = copies("127.0.0.1", "/mnt/copy").map(|(_, copy)| {
            let costs = [cost(&copy), cost(&copy)];
            sh("diff -r /mnt/tree /mnt/copy; rm -r /mnt/copy");
            costs
        });
        for (work, (theirs, ours)) in ["first copy", "no change"]
            .iter()
            .zip(theirs.iter().zip(ours))
        {
            let result: serde_json::Value = serde_json::from_str(&ours.stdout).unwrap();
            let [here, there] =
                [ours.memory, result["max_rss_kib"].as_u64().unwrap()].map(|kib| kib / 1024);
            let [theirs, ours] = [theirs.wall, ours.wall].map(|it| it.as_secs_f64());
            println!("| {files} | {work} | {theirs:.2} | {ours:.2} | {here} | {there} |");
        }
    }
    sh("rm -r /mnt/tree");
}
