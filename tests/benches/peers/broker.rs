//! Whole processes that find their connections open: `--persist` beside OpenSSH's ControlMaster.

use std::fs;
use std::time::{Duration, Instant};

use bsup_host::broker;
use bsup_tests::{Process, stdout_of};
use rustix::process::{Pid, Signal};

use crate::race::{Race, home, words};
use crate::{Stage, ratios};

const BSUPCTL: &str = "bsupctl run --persist 30m";

pub fn run(stage: &Stage) {
    with_masters(|| {
        for ((network, port), streak) in stage.networks().into_iter().zip([20, 3]) {
            one_host(network, port, streak);
        }
    });
    with_masters(|| fleet(100));
}

/// It takes minutes to start this many masters.
pub fn thousand_idle(_: &Stage) {
    with_masters(|| fleet(1000));
}

fn one_host(network: &str, port: u16, streak: usize) {
    let ours = format!("{BSUPCTL} -w 127.0.0.1:{port}");
    let theirs = format!("ssh -p {port} 127.0.0.1");
    let mut race = Race::default();
    // ssh comes last, so that no call of ours goes through its master.
    for (name, line) in [
        ("`bsupctl`", format!("{ours} --transport ssh2 --")),
        (
            "`bsupctl`, sudo",
            format!("{ours} --transport ssh2 --sudo --"),
        ),
        (
            "`bsupctl`, system `ssh`",
            format!("{ours} --transport openssh --"),
        ),
        (
            "`bsupctl ssh`",
            format!("bsupctl ssh --persist 30m -p {port} 127.0.0.1"),
        ),
        ("ControlMaster", theirs.clone()),
        ("ControlMaster, sudo", format!("{theirs} sudo")),
    ] {
        let mut command = words(&format!("{line} /bin/true"));
        assert!(command.status().unwrap().success());
        race.enter_process(name, command, "");
    }
    let medians = race.run(
        &format!("One command, whole process, {network}"),
        10,
        streak,
    );
    for sudo in ["", ", sudo"] {
        let work = format!("A command under `--persist`{sudo}, {network}");
        let (ours, theirs) = (format!("`bsupctl`{sudo}"), format!("ControlMaster{sudo}"));
        medians.compare(&work, &ours, &theirs, "ControlMaster");
    }
}

fn fleet(hosts: usize) {
    fs::write("/tmp/hosts", Stage::addresses(hosts).join("\n") + "\n").unwrap();
    let mut race = Race::default();
    for (name, line) in [
        (
            "`bsupctl`",
            &*format!("{BSUPCTL} --transport ssh2 --hostfile /tmp/hosts --"),
        ),
        ("pssh", "parallel-ssh -p 64 -i -h /tmp/hosts"),
        ("clush", "clush -S -f 64 --hostfile /tmp/hosts"),
    ] {
        let mut command = words(&format!("{line} /bin/echo reached"));
        let mut reach_all = move || {
            let printed = stdout_of(&mut command);
            assert_eq!(printed.matches("reached").count(), hosts, "{printed}");
        };
        reach_all();
        race.enter(name, reach_all);
    }
    let work = format!("{hosts} hosts, connections open");
    let medians = race.run(&work, 3, if hosts > 100 { 1 } else { 3 });
    for peer in ["pssh", "clush"] {
        medians.compare(
            &work,
            "`bsupctl`",
            peer,
            &format!("{peer} with ControlMaster"),
        );
    }

    let status = broker::status().unwrap().remove(0);
    assert_eq!((status.kept.len(), masters().len()), (hosts, hosts));
    let broker = Process::with_id(Pid::from_raw(status.pid as i32).unwrap()).unwrap();
    println!(
        "\n| {hosts} idle hosts | threads | memory, MiB | CPU, % of a core |\n|---|---|---|---|"
    );
    let [ours, theirs] = [("the broker", vec![broker]), ("masters", masters())].map(idle_cost);
    ratios::add(
        &format!("{hosts} idle hosts: memory"),
        "ControlMaster",
        theirs / ours,
    );
}

/// Prints what `processes` use while nothing happens, and returns their memory.
fn idle_cost((name, processes): (&str, Vec<Process>)) -> f64 {
    let sum = |file: &str, number: &dyn Fn(&str) -> Option<&str>| -> f64 {
        let read = |it: &Process| fs::read_to_string(format!("/proc/{}/{file}", it.pid)).unwrap();
        let parse = |text: String| number(&text).unwrap().parse::<f64>().unwrap();
        processes.iter().map(read).map(parse).sum()
    };
    let cpu_ns = || sum("schedstat", &|text| text.split(' ').next());
    let (before, start) = (cpu_ns(), Instant::now());
    std::thread::sleep(Duration::from_secs(3));
    let percent = 100.0 * (cpu_ns() - before) / start.elapsed().as_nanos() as f64;
    let threads = sum("status", &|text| {
        text.split_once("Threads:")?.1.split_whitespace().next()
    });
    let kib = sum("smaps_rollup", &|text| {
        text.split_once("Pss:")?.1.split_whitespace().next()
    });
    println!(
        "| {name} | {threads} | {:.1} | {percent:.2} |",
        kib / 1024.0
    );
    kib
}

fn masters() -> Vec<Process> {
    let mut all = Process::named("ssh");
    all.retain(|ssh| ssh.command_line.starts_with("ssh: /tmp/master-"));
    all
}

/// During `work`, each ssh leaves a master behind, as `--persist` leaves a broker.
fn with_masters(work: impl FnOnce()) {
    let config = home().join(".ssh/config");
    let text = "ControlMaster auto\nControlPath /tmp/master-%h-%p\nControlPersist 30m\n";
    fs::write(&config, text).unwrap();
    work();
    fs::remove_file(config).unwrap();
    broker::stop().unwrap();
    let masters = masters();
    masters.iter().for_each(|it| it.signal(Signal::TERM));
    masters.iter().for_each(Process::wait_gone);
}
