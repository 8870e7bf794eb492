//! The logins of a release, over real sshd: shared, fresh, awaited, and across a reboot.

use std::fs;

use bsup_tests::{Fault, Process, Rig, World, wait_until};

use crate::support::{sh, start};

#[test]
#[ignore = "needs tests/run"]
fn a_lock_out_fails_the_check_and_is_undone_over_the_old_connection() {
    Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        let steps = "- shell: mv ~/.ssh/authorized_keys /tmp\n\
                     - {when: failed, shell: mv /tmp/authorized_keys ~/.ssh}";
        fs::write("steps.yml", steps).unwrap();
        let run = format!("bsupctl run -w {host} --steps steps.yml --check true");
        sh(&run).exits(1).says("health check failed, rolled back");

        world.ssh_config("ControlPath /tmp/master\n");
        sh(&format!("ssh -MNf ssh://{host} >/dev/null 2>&1")).exits(0);
        sh(&run).exits(1).says("health check failed, rolled back");
        sh(&format!("ssh -O exit ssh://{host}")).exits(0);
        wait_until("the master's end", || Process::named("ssh").is_empty());
    });
}

#[test]
#[ignore = "needs tests/run"]
fn steps_elsewhere_share_a_login_and_a_fresh_one_has_new_groups() {
    Rig::real().bsupctl().run(|world| {
        let (one, two, balancer) = (
            world.sshd().start(),
            world.sshd().start(),
            world.sshd().start(),
        );
        let steps = format!(
            "- {{host: '{0}', shell: ':'}}\n\
             - shell: g=g$$; sudo groupadd $g && sudo usermod -aG $g $USER && echo $g >/tmp/group\n\
             - {{fresh: true, shell: id -Gn | grep -qwf /tmp/group}}\n\
             - shell: id -Gn | grep -qwf /tmp/group\n\
             - {{host: '{0}', check: ':', when: always}}",
            balancer.destination()
        );
        fs::write("steps.yml", steps).unwrap();
        let hosts = format!("{},{}", one.destination(), two.destination());
        sh(&format!("bsupctl run -w {hosts} -f 1 --steps steps.yml")).exits(0);
        assert_eq!([one.logins(), two.logins(), balancer.logins()], [2, 2, 1]);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_host_that_is_still_starting_is_waited_for() {
    Rig::real().bsupctl().run(|world| {
        let run = "bsupctl run --wait-for-host";
        let dead = world.free_port();
        sh(&format!("{run} 200ms -w 127.0.0.1:{dead} -- true"))
            .exits(255)
            .says("within 200ms");

        let relay = world.relay(world.sshd().start().port());
        relay.cause(Fault::Outage);
        let mut running = start(&format!(
            "{run} 1m -v -w {} -- echo up",
            relay.destination()
        ));
        while !running.error_line().contains("waiting for the host") {}
        relay.resume();
        running.wait().exits(0).prints("up\n");
    });
}

/// Makes the boot id a file that the test can change. Only this world sees it.
fn pretend_boot_id(world: &World) {
    world.write("/tmp/boot", "11111111-1111-4111-8111-111111111111\n", 0o666);
    world.bind("/tmp/boot", "/proc/sys/kernel/random/boot_id");
}

#[test]
#[ignore = "needs tests/run"]
fn a_reboot_counts_only_once_the_host_answers_from_a_new_boot() {
    Rig::real().bsupctl().run(|world| {
        pretend_boot_id(world);
        let server = world.sshd().start();
        let relay = world.relay(server.port());
        let run = format!(
            "bsupctl run -w {} --expect-reboot --json",
            relay.destination()
        );
        let ran = sh(&format!("{run} --reboot-timeout 300ms --check : -- true"));
        assert_eq!(ran.exits(124).json()[0]["check"], serde_json::Value::Null);
        sh(&format!("{run} -c 'exit 3'")).exits(3);

        // The connection is cut under the command, and the shutdown refuses logins for a while.
        let running = start(&format!(
            "{run} --check 'grep -q ^2 /tmp/boot' -- sleep 903"
        ));
        let command = Process::wait_for("sleep 903");
        sh("mv ~/.ssh/authorized_keys /tmp").exits(0);
        let connections = relay.connections();
        relay.cause(Fault::Cut);
        wait_until("the engine's login and ours", || {
            relay.connections() >= connections + 2
        });
        command.signal(rustix::process::Signal::KILL);
        sh("echo 22222222-1111-4111-8111-111111111111 >/tmp/boot; mv /tmp/authorized_keys ~/.ssh")
            .exits(0);
        assert_eq!(running.wait().exits(0).json()[0]["check"], "passed");

        // A host that stays away is not undrained.
        let steps = "- {argv: [sleep, 904], expect_reboot: true, reboot_timeout: 300ms}\n\
                     - {local: true, when: always, argv: [touch, /tmp/undrained]}";
        fs::write("steps.yml", steps).unwrap();
        let running = start(&format!(
            "bsupctl run -w {} --steps steps.yml",
            relay.destination()
        ));
        let command = Process::wait_for("sleep 904");
        world.as_root(|| server.stop());
        relay.cause(Fault::Cut);
        running.wait().exits(254).says("did not come back");
        assert!(!fs::exists("/tmp/undrained").unwrap());
        command.signal(rustix::process::Signal::KILL);
    });
}
