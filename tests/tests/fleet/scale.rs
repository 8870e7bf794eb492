//! Many targets behind one real sshd.

use std::time::{Duration, Instant};

use bsup_tests::{Fault, Process, Rig, World, wait_until};

use crate::support::{sh, start};

/// Makes every name `nNNNN` reach `port`.
fn alias(world: &World, port: u16) {
    // The cheapest key exchange, since both ends of every connection share this machine.
    let settings = format!("HostName 127.0.0.1\nPort {port}\nKexAlgorithms curve25519-sha256");
    world.ssh_config(&format!("Host n*\n{settings}\n"));
}

#[test]
#[ignore = "needs tests/run"]
fn sixty_targets_behind_a_default_sshd_each_run_once() {
    Rig::real().bsupctl().run(|world| {
        let server = world.sshd().start();
        alias(world, server.port());
        for transport in ["ssh2", "openssh"] {
            let line = format!("--transport {transport} -c 'echo >>/tmp/{transport}'");
            sh(&format!(
                "bsupctl run -w 'n[1-60]' --connect-timeout 1m {line}"
            ))
            .exits(0)
            .says("60 hosts: 60 ok");
            sh(&format!("wc -l </tmp/{transport}")).prints("60\n");
        }
        assert!(
            server.log().contains("MaxStartups"),
            "the server never shed load"
        );
    });
}

#[test]
#[ignore = "needs tests/run"]
fn forty_targets_share_a_few_threads_and_all_come_back_after_a_cut() {
    Rig::real().bsupctl().run(|world| {
        let server = world.sshd().config("MaxStartups 200").start();
        let relay = world.relay(server.port());
        alias(world, relay.port());
        let gate = std::fs::File::create("/tmp/gate").unwrap();
        gate.lock().unwrap();
        let script = "echo before; echo >>/tmp/starts; flock -s /tmp/gate echo after";
        // One core is the hardest case for threads that are shared, and fixes their number.
        let core = "$(grep -oP 'Cpus_allowed_list:\\s*\\K\\d+' /proc/self/status)";
        let running = start(&format!(
            "taskset -c {core} bsupctl run -n -w 'n[1-40]' --connect-timeout 1m -c '{script}'"
        ));
        wait_until("the commands", || Process::named("flock").len() == 40);
        let [controller] = &Process::named("bsupctl")[..] else {
            panic!("there is one controller");
        };
        wait_until("few threads", || controller.usage().unwrap().threads <= 16);

        relay.cause(Fault::Cut);
        drop(gate);
        let ran = running.wait().exits(0).says("40 hosts: 40 ok");
        let count = |word| ran.stdout.matches(word).count();
        assert_eq!((count("before"), count("after")), (40, 40));
        sh("wc -l </tmp/starts").prints("40\n");
    });
}

/// Runs on `count` targets, and returns the seconds and the peak KiB that it took.
fn gather(count: usize) -> (f64, usize) {
    let started = Instant::now();
    let run = format!("bsupctl run -w 'n[1-{count}]' --connect-timeout 2m -b -- seq 10000");
    let ran = sh(&format!(
        "ulimit -n 1024; /usr/bin/time -o peak -f %M {run}"
    ))
    .exits(0);
    assert!(
        ran.stdout
            .starts_with(&format!("== n[1-{count}] ({count} hosts): ok\n"))
    );
    assert_eq!(ran.stdout.lines().count(), 10_001);
    let peak = sh("cat peak").stdout.trim().parse().unwrap();
    (started.elapsed().as_secs_f64(), peak)
}

#[test]
#[ignore = "needs tests/run"]
fn a_thousand_targets_need_no_more_descriptors_or_memory_than_the_fanout() {
    let rig = Rig::real().bsupctl().time_limit(Duration::from_secs(600));
    rig.run(|world| {
        let server = world.sshd().config("MaxStartups 200\nUsePAM no").start();
        alias(world, server.port());
        let (few, many) = (gather(100), gather(1000));
        println!("seconds and KiB: {few:.1?} for 100 targets, {many:.1?} for 1000");
        assert_eq!(server.logins(), 1100);
        assert!(many.1 < 2 * few.1, "{few:?} grew to {many:?}");
    });
}
