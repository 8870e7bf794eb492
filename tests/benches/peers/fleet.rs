//! One command on many hosts, with no connection open.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use crate::race::{PEERS, milliseconds, percentile, python, timed, words};
use crate::{Stage, ratios};

const HOSTS: usize = 100;
const OUTPUT: &str = "/tmp/fleet.out";

pub fn run(_: &Stage) {
    let hosts = Stage::addresses(HOSTS);
    fs::write("/tmp/hosts", hosts.join("\n") + "\n").unwrap();
    fs::write("/tmp/inventory.py", format!("hosts = {hosts:?}\n")).unwrap();
    let pyinfra =
        format!("{PEERS}/pyinfra -y --parallel 64 /tmp/inventory.py exec -- echo reached");
    let mut clients = [
        (
            "`bsupctl`",
            words("bsupctl run --hostfile /tmp/hosts -- echo reached"),
        ),
        (
            "parallel-ssh",
            python(&["parallel_ssh_fleet", "/tmp/hosts"]),
        ),
        ("asyncssh", python(&["asyncssh_fleet", "/tmp/hosts"])),
        (
            "pssh",
            words("parallel-ssh -p 64 -i -h /tmp/hosts echo reached"),
        ),
        (
            "clush",
            words("clush -S -f 64 --hostfile /tmp/hosts echo reached"),
        ),
        ("pyinfra", words(&pyinfra)),
    ];
    // Sampling slows a client down, so memory has a run of its own, which also fills the caches.
    let memory = clients
        .each_mut()
        .map(|(_, client)| peak_memory_kib(checked(client, HOSTS)));
    let mut samples = clients.each_ref().map(|_| (Vec::new(), Vec::new()));
    for _ in 0..5 {
        for ((_, client), (wall, cpu)) in clients.iter_mut().zip(&mut samples) {
            let before = children_cpu();
            wall.push(timed(|| checked(client, HOSTS)(&mut |_| false)).1);
            cpu.push(children_cpu() - before);
        }
    }
    println!(
        "\n| {HOSTS} hosts, cold, median of 5 | wall, ms | client CPU, ms | client memory, MiB |\n|---|---|---|---|"
    );
    let mut costs = Vec::new();
    for (((name, _), (wall, cpu)), memory) in clients.iter().zip(samples).zip(memory) {
        let [wall, cpu] = [wall, cpu].map(|times| percentile(times, 50));
        let mib = memory as f64 / 1024.0;
        costs.push((*name, [wall.as_secs_f64(), cpu.as_secs_f64(), mib]));
        let [wall, cpu] = [wall, cpu].map(milliseconds);
        println!("| {name} | {wall} | {cpu} | {mib:.1} |");
    }
    let ((_, ours), peers) = costs.split_first().unwrap();
    for (index, cost) in ["time", "client CPU", "client memory"].iter().enumerate() {
        let peers = peers.iter().map(|(name, costs)| (name, costs[index]));
        let (best, theirs) = peers.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        let work = format!("{HOSTS} hosts from cold: {cost}");
        ratios::add(&work, best, theirs / ours[index]);
    }
}

/// How `bsupctl` grows with a very large fleet. It takes minutes.
pub fn thousands(stage: &Stage) {
    println!(
        "\n| Hosts at `-f 1000`, one run each | wall, ms | client CPU, ms | client memory, MiB | threads |\n\
         |---|---|---|---|---|"
    );
    for count in [1000, 5000] {
        let hostfile = stage.hostfile(count, stage.server.port());
        // One sshd on this machine answers all of the logins, which therefore wait for each other.
        let flags = "-f 1000 --connect-timeout 5m";
        let mut client = words(&format!(
            "bsupctl run --hostfile {hostfile} {flags} -- echo reached"
        ));
        let (mut kib, mut threads, before) = (0, 0, children_cpu());
        let ((), wall) = timed(|| {
            checked(&mut client, count)(&mut |pid| {
                let status = read(format!("/proc/{pid}/status"));
                kib = kib.max(number_after("VmHWM:", &status));
                threads = threads.max(number_after("Threads:", &status));
                true
            })
        });
        let [wall, cpu] = [wall, children_cpu() - before].map(milliseconds);
        println!("| {count} | {wall} | {cpu} | {} | {threads} |", kib / 1024);
    }
}

/// Is given a running client's process id, and says whether it wants to look again.
type Observer<'a> = &'a mut dyn FnMut(u32) -> bool;

/// Runs a client, and checks that it printed `reached` for each host.
fn checked(client: &mut Command, hosts: usize) -> impl FnOnce(Observer) {
    move |observe| {
        let output = File::create(OUTPUT).unwrap();
        let mut child = client
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        while observe(child.id()) && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let (status, printed) = (child.wait().unwrap(), fs::read_to_string(OUTPUT).unwrap());
        let reached = printed
            .lines()
            .filter(|line| line.ends_with("reached") && !line.contains("echo"));
        assert!(
            status.success() && reached.count() == hosts,
            "{client:?}: {printed}"
        );
    }
}

/// The highest sum of proportional set sizes over a client's process tree.
fn peak_memory_kib(run: impl FnOnce(Observer)) -> u64 {
    let mut peak = 0;
    run(&mut |pid| {
        peak = peak.max(tree_memory_kib(&pid.to_string()));
        true
    });
    peak
}

/// A file of /proc, which is empty if its process has gone.
fn read(path: String) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number that follows `key` in such a file, or 0.
fn number_after(key: &str, text: &str) -> u64 {
    let mut words = text.split_whitespace().skip_while(|&word| word != key);
    words.nth(1).map_or(0, |word| word.parse().unwrap())
}

fn tree_memory_kib(pid: &str) -> u64 {
    let own = number_after("Pss:", &read(format!("/proc/{pid}/smaps_rollup")));
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: String = threads
        .map(|thread| read(format!("{}/children", thread.path().display())))
        .collect();
    own + children
        .split_whitespace()
        .map(tree_memory_kib)
        .sum::<u64>()
}

/// The CPU time of this process's children that have been waited for, with theirs.
fn children_cpu() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat
        .rsplit_once(')')
        .unwrap()
        .1
        .split_whitespace()
        .skip(13)
        .take(2);
    Duration::from_millis(
        10 * fields
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum::<u64>(),
    )
}
