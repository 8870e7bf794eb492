//! A slow package install in a container, with real sshd, sudo and dpkg, behind a real jump host.

use std::fs;
use std::time::Duration;

use bsup_tests::{Fault, Process, Relay, Rig, Server, World, wait_until};
use rustix::process::Signal;

use crate::docker_hosts::Containers;
use crate::remote::{bsupctl, kill};
use crate::support::{Ran, Running, sh, start};

/// Adds dpkg, and packages whose configuration waits for `/tmp/go`. `broken` then fails.
const DPKG: &str = r#"
add_programs /usr/bin/dpkg{,-deb,-split,-query} /usr/bin/tar
mkdir -p var/lib/dpkg/{info,updates} var/log sbin
touch var/lib/dpkg/status
ln -s /bin/busybox sbin/ldconfig
for name in silence reset jump suspend kill broken; do
    mkdir -p /tmp/$name/DEBIAN
    printf '%s\n' "Package: $name" 'Version: 1' 'Architecture: all' 'Maintainer: none' \
        'Description: slow' >/tmp/$name/DEBIAN/control
    printf '%s\n' '#!/bin/sh -e' "echo $name >>/tmp/starts" 'echo configuring' \
        'until rm /tmp/go 2>/dev/null; do sleep 0.05; done' 'echo configured' \
        "[ $name != broken ]" >/tmp/$name/DEBIAN/postinst
    chmod 755 /tmp/$name/DEBIAN/postinst
    dpkg-deb --build /tmp/$name $name.deb
done
"#;

/// Lists the output that root's shims keep. Its folder depends on Docker's storage driver.
const KEPT_OUTPUT: &str = "find /root /var/tmp -name out-\\* | grep .";

/// The controller reaches `web` through the relay, and then the jump host.
struct Site {
    container: Containers,
    jump: Server,
    relay: Relay,
    /// It carries connections from a port of the world into the container.
    bridge: Running,
}

impl Site {
    fn start(world: &World) -> Self {
        let container = Containers::start(world, "web", DPKG);
        let (port, name) = (world.free_port(), format!("{}-web", container.prefix));
        let bridge = start(&format!(
            "exec busybox nc -ll -p {port} -e docker exec -i {name} nc 127.0.0.1 22"
        ));
        let key = world.keygen("/tmp/jump_key", &["-t", "ed25519"]);
        let jump = world.sshd().host_key(key).start();
        let relay = world.relay(jump.port());
        let route = format!(
            "HostName 127.0.0.1\nPort {port}\nProxyJump {}",
            relay.destination()
        );
        fs::write(
            "config",
            format!("Host web\nUser deploy\nHostKeyAlias web\n{route}\n"),
        )
        .unwrap();
        Self {
            container,
            jump,
            relay,
            bridge,
        }
    }

    /// Returns once the package is being configured.
    fn install(&self, package: &str, flags: &str) -> Running {
        self.container.on("web", &format!("rm -f $({KEPT_OUTPUT})"));
        let command = format!("dpkg --force-bad-path --install /{package}.deb");
        let mut run = bsupctl(&format!("run -F config -w web --sudo {flags} -- {command}"));
        while let line = run.line()
            && line != "configuring"
        {
            assert!(!line.is_empty(), "{:#?}", run.wait());
        }
        run
    }

    /// Waits until the target has missed its controller, and then lets the install end without it.
    fn finish_unattended(&self) {
        let holds = |text| self.container.on("web", text).code == Some(0);
        wait_until("the output to be kept", || holds(KEPT_OUTPUT));
        self.container.on("web", "touch /tmp/go").exits(0);
        wait_until("dpkg to end", || !holds("pidof dpkg"));
    }

    #[track_caller]
    fn assert_installed_once(&self, package: &str, shown: Ran) {
        assert!(shown.exits(0).stdout.ends_with("configured\n"));
        self.assert_state(package, "installed");
    }

    #[track_caller]
    fn assert_state(&self, package: &str, state: &str) {
        let query = format!("dpkg-query -s {package} | grep Status; grep -c {package} /tmp/starts");
        self.container
            .on("web", &query)
            .prints(&format!("Status: install ok {state}\n1\n"));
    }
}

fn at_a_site(test: impl FnOnce(&World, &Site)) {
    let rig = Rig::docker().bsupctl().time_limit(Duration::from_secs(240));
    rig.run(|world| {
        let site = Site::start(world);
        test(world, &site);
        drop(site.container);
        site.bridge.signal(Signal::KILL);
        site.bridge.wait();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_package_install_in_docker_survives_each_way_of_losing_its_controller() {
    at_a_site(|world, site| {
        let run = site.install("silence", "--lease 2s");
        site.relay.cause(Fault::Silence);
        site.finish_unattended();
        site.relay.resume();
        site.assert_installed_once("silence", run.wait());

        let run = site.install("reset", "");
        site.relay.cause(Fault::Cut);
        site.container.on("web", "touch /tmp/go");
        site.assert_installed_once("reset", run.wait().says("reconnecting"));

        let run = site.install("jump", "");
        site.jump.stop();
        let mut sessions = Process::all();
        sessions.retain(|it| it.name.starts_with("sshd"));
        sessions
            .iter()
            .for_each(|it| _ = rustix::process::kill_process(it.pid, Signal::KILL));
        site.finish_unattended();
        world
            .sshd()
            .host_key("/tmp/jump_key")
            .port(site.jump.port())
            .start();
        site.assert_installed_once("jump", run.wait().says("reconnecting"));

        let run = site.install("suspend", "--lease 2s");
        run.signal(Signal::STOP);
        site.finish_unattended();
        run.signal(Signal::CONT);
        site.assert_installed_once("suspend", run.wait());

        let job = kill(site.install("kill", ""));
        site.finish_unattended();
        site.assert_installed_once("kill", sh(&format!("cd /; bsupctl attach {job}")));

        let job = kill(site.install("broken", ""));
        site.finish_unattended();
        sh(&format!("bsupctl attach {job}"))
            .exits(1)
            .says("post-installation script");
        site.assert_state("broken", "half-configured");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn on_request_a_package_install_in_docker_survives_70_s_of_silence_by_default() {
    at_a_site(|_, site| {
        let run = site.install("silence", "");
        site.relay.cause(Fault::Silence);
        std::thread::sleep(Duration::from_secs(70));
        site.relay.resume();
        site.container.on("web", "touch /tmp/go");
        site.assert_installed_once("silence", run.wait());
    });
}
