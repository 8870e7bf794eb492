//! The cost of supervision itself, with no network.

use std::time::Duration;

use bsup_host::{Error, Host, Shims, Timeout};
use bsup_tests::{Process, wait_until};

use crate::race::{Race, milliseconds, percentile, timed, words};
use crate::{Stage, warm};

pub fn wrappers(stage: &Stage) {
    let host = Host::local();
    let mut race = Race::default();
    warm::enter_bare_spawn(&mut race);
    warm::enter_interfaces(
        &mut race,
        &host.command("/bin/true", Timeout::NONE),
        "--local",
    );
    race.run("Local `/bin/true`, shim warm", 20, 50);

    let shim = Process::running("bsup");
    let sizes = || {
        shim.iter()
            .filter_map(|process| Some(process.usage()?.resident_kib))
            .max()
    };
    let resident = stage.world.as_root(sizes).unwrap();
    println!(
        "\n| On the target | |\n|---|---|\n| largest idle process, resident | {resident} KiB |"
    );
    for (cpu, image) in Shims::default().iter() {
        println!("| {cpu} shim | {} bytes |", image.len());
    }

    let mut race = Race::default();
    let [ours, timeout, _] = [
        "bsupctl run --local -- /bin/true",
        "timeout 5 /bin/true",
        "tini-static -s -- /bin/true",
    ]
    .map(|line| {
        race.enter_process(format!("`{line}`"), words(line), "");
        format!("`{line}`")
    });
    let medians = race.run("Whole process", 20, 20);
    medians.compare("A local command, whole process", &ours, &timeout, "timeout");
}

/// How long after its deadline a run's tree was empty, by the target's clock.
pub fn lateness(host: &Host, script: &str, deadline: Duration, descendants: u32) -> Duration {
    let mut command = host.command("sh", Timeout::after(deadline));
    let result = command.args(["-c", script]).grace(Duration::ZERO).run();
    let Err(Error::TimedOut(report)) = result else {
        panic!("{result:?}")
    };
    assert_eq!(
        (report.killed, report.survivors),
        (Some(descendants), Some(0))
    );
    report.wall.unwrap() - deadline
}

pub fn deadlines(_: &Stage) {
    let host = Host::local();
    println!(
        "\n| Deadline to empty tree, no grace | runs | median, ms | p99, ms |\n|---|---|---|---|"
    );
    let detach =
        |count| format!("for n in $(seq {count}); do setsid sleep 99 & done; exec sleep 99");
    for (name, script, deadline_ms, descendants, runs) in [
        ("one idle process", "exec sleep 99".into(), 10, 0, 500),
        ("100 detached", detach(100), 300, 100, 10),
        ("1,000 detached", detach(1000), 2000, 1000, 10),
    ] {
        let once = |_| {
            lateness(
                &host,
                &script,
                Duration::from_millis(deadline_ms),
                descendants,
            )
        };
        let times: Vec<_> = (0..runs).map(once).collect();
        let [median, worst] =
            [50, 99].map(|percent| milliseconds(percentile(times.clone(), percent)));
        println!("| {name} | {runs} | {median} | {worst} |");
    }
    let times: Vec<_> = (0..10).map(|_| bare_kill(1000)).collect();
    let [median, worst] = [50, 99].map(|percent| milliseconds(percentile(times.clone(), percent)));
    println!(
        "| 1,000 known children, by a bare loop of `kill` and `wait` | 10 | {median} | {worst} |"
    );
}

/// What the kernel itself takes to end this many processes.
fn bare_kill(count: usize) -> Duration {
    let mut children: Vec<_> = (0..count)
        .map(|_| words("setsid sleep 99").spawn().unwrap())
        .collect();
    wait_until("every child to sleep", || {
        Process::running("sleep 99").len() == count
    });
    let ((), time) = timed(|| {
        children.iter_mut().for_each(|child| child.kill().unwrap());
        children
            .iter_mut()
            .for_each(|child| assert!(!child.wait().unwrap().success()));
    });
    time
}
