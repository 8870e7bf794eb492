//! Bulk data over a long link, and a fleet behind a narrow one. Each time includes the logins.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bsup_tests::stdout_of;

use crate::far::{ADDRESS, Far, USUAL_BUFFER_MIB};
use crate::race::{Race, timed, write_random};
use crate::{ROUND_TRIP, Stage};

const FOLDER: &str = "/mnt/network/from";
const FILE: &str = "/mnt/network/from/random";
const COPIES: &str = "/mnt/network/to";

pub fn run(stage: &Stage) {
    fs::create_dir_all(FOLDER).unwrap();
    // The host has seen bsup before, as it has seen the peers.
    bash(&format!("bsupctl sync -w 127.0.0.1 {FOLDER} {COPIES}"));
    write_random(FILE, 64 << 20);
    let far = Far::new(stage.world, Duration::from_millis(100));
    for mib in [32, USUAL_BUFFER_MIB] {
        far.limit_send_buffers(mib);
        long_link(&format!("100 ms, {mib} MiB buffers"));
    }
    narrow_link(stage);
    fs::remove_dir_all("/mnt/network").unwrap();
}

fn bash(line: &str) -> String {
    stdout_of(Command::new("bash").args(["-ec", line]))
}

/// A race between named shell lines. Each must leave `count` copies of `FILE` in `COPIES`.
fn copying<const N: usize>(count: usize, lines: [(&str, String); N]) -> Race<'static> {
    let mut race = Race::default();
    for (name, line) in lines {
        race.enter_timed(name, move || {
            bash(&format!("rm -rf {COPIES}; mkdir {COPIES}"));
            let (_, time) = timed(|| bash(&line));
            let same = format!("find {COPIES} -type f -exec cmp -s {FILE} {{}} ';' -print");
            assert_eq!(bash(&same).lines().count(), count, "{line}");
            time
        });
    }
    race
}

fn long_link(link: &str) {
    let host = format!("-w {ADDRESS}");
    let copy = format!("{COPIES}/copy");

    let (peer, output, get) = ("stdout, `ssh`", "stdout, `bsupctl`", "`bsupctl get`");
    let lines = [
        (peer, format!("ssh {ADDRESS} cat {FILE} >{copy}")),
        (output, format!("bsupctl run {host} -- cat {FILE} >{copy}")),
        (get, format!("bsupctl get {host} {FILE} {COPIES}")),
    ];
    let medians = copying(1, lines).run(&format!("64 MiB from a host, {link}"), 3, 1);
    medians.compare(&format!("A get of 64 MiB, {link}"), get, peer, "ssh");

    let (cat, put) = ("stdin to a file, `ssh`", "`bsupctl put`");
    let (rsync, sync) = ("`rsync -a`", "`bsupctl sync`");
    let lines = [
        (cat, format!("ssh {ADDRESS} 'cat >{copy}' <{FILE}")),
        (put, format!("bsupctl put {host} {FILE} {copy}")),
        (rsync, format!("rsync -a {FOLDER}/ {ADDRESS}:{COPIES}")),
        (sync, format!("bsupctl sync {host} {FOLDER} {COPIES}")),
    ];
    let medians = copying(1, lines).run(&format!("64 MiB to a host, {link}"), 3, 1);
    medians.compare(&format!("A put of 64 MiB, {link}"), put, cat, "ssh");
}

fn narrow_link(stage: &Stage) {
    const HOSTS: usize = 20;
    write_random(FILE, 256 << 10);
    let relay = stage.world.relay(stage.server.port());
    relay.delay(ROUND_TRIP);
    relay.limit_rate(20_000_000 / 8);
    let hosts = stage.hostfile(HOSTS, relay.port());
    // All hosts are one machine, so each copy gets a name of its own.
    let save = format!("'cat >$(mktemp -p {COPIES})'");
    let (pssh_down, down) = ("from each host, pssh", "from each host, `bsupctl get`");
    let (pssh_up, up) = ("to each host, pssh", "to each host, `bsupctl run --stdin`");
    let (pssh, hosts) = (
        format!("parallel-ssh -h {hosts}"),
        format!("--hostfile {hosts}"),
    );
    let lines = [
        (pssh_down, format!("{pssh} -o {COPIES} cat {FILE}")),
        (down, format!("bsupctl get {hosts} {FILE} {COPIES}")),
        (pssh_up, format!("{pssh} -I {save} <{FILE}")),
        (up, format!("bsupctl run {hosts} --stdin {FILE} -c {save}")),
    ];
    let title = format!("256 KiB and {HOSTS} hosts that share 20 Mbit/s, 20 ms");
    let medians = copying(HOSTS, lines).run(&title, 1, 1);
    for (way, ours, theirs) in [("from", down, pssh_down), ("to", up, pssh_up)] {
        let work = format!("256 KiB {way} each of {HOSTS} hosts, 20 Mbit/s");
        medians.compare(&work, ours, theirs, "pssh");
    }
}
