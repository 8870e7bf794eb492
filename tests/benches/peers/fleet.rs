//! One command on 100 hosts, with no connection open.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use crate::Stage;
use crate::race::{PEERS, milliseconds, percentile, python, timed, words};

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
    for (((name, _), (wall, cpu)), memory) in clients.iter().zip(samples).zip(memory) {
        let [wall, cpu] = [wall, cpu].map(|times| milliseconds(percentile(times, 50)));
        println!(
            "| {name} | {wall} | {cpu} | {:.1} |",
            memory as f64 / 1024.0
        );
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
pub fn peak_memory_kib(run: impl FnOnce(Observer)) -> u64 {
    let mut peak = 0;
    run(&mut |pid| {
        peak = peak.max(tree_memory_kib(&pid.to_string()));
        true
    });
    peak
}

fn tree_memory_kib(pid: &str) -> u64 {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let rollup = read(format!("/proc/{pid}/smaps_rollup"));
    let own = rollup.lines().find_map(|line| {
        line.strip_prefix("Pss:")?
            .trim_end_matches("kB")
            .trim()
            .parse()
            .ok()
    });
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: String = threads
        .map(|thread| read(format!("{}/children", thread.path().display())))
        .collect();
    own.unwrap_or(0)
        + children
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
