//! The walk-through in docs/fleet.md, over twelve containers that each run sshd.

use std::fs;

use bsup_tests::{Rig, wait_until};

use crate::docker_hosts::Containers;
use crate::support::{documented, sh, start};

const APP: &str = r#"
mkdir -p srv/app
cat >srv/app/activate <<'END'
#!/bin/sh -e
cd /srv/app
release=$(sed -n 's/.*"release":"\(.*\)".*/\1/p')
echo "$release by $(id -un)" >>activations
while [ -e slow ]; do sleep 0.1; done
tar xf $release.tar
ln -sfn $release current
END
cat >srv/app/healthy <<'END'
#!/bin/sh
[ ! -e /srv/app/broken ] && grep -q 2 /srv/app/current/version
END
chmod 755 srv/app/*
chown 1001:1001 srv/app
"#;

impl Containers {
    /// How many times each host has been activated.
    fn activations(&self) -> Vec<usize> {
        let log = |number| {
            self.on(&format!("web{number:02}"), "cat /srv/app/activations")
                .stdout
        };
        (1..=12)
            .map(|number| log(number).matches("app-2 by app\n").count())
            .collect()
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_release_rolls_over_docker_hosts_stops_and_is_finished_by_a_retry() {
    let rig = Rig::docker().bsupctl();
    rig.time_limit(std::time::Duration::from_secs(300))
        .run(|world| {
            let fleet = Containers::start(world, "web{01..12}", APP);
            sh("mkdir app-2 && echo 2 >app-2/version && tar cf app-2.tar app-2").exits(0);
            fs::write("release.jsonl", documented("fleet.md", r#"{"id":"put""#)).unwrap();
            fleet.on("web03", "touch /srv/app/broken").exits(0);
            fleet.on("web06", "touch /srv/app/slow").exits(0);

            let command = documented("fleet.md", "bsupctl run -w 'web[01-12]'");
            let mut rollout =
                start(&command.replace("--canary", "--reconnect-timeout 1s --canary"));
            let activating = || {
                fleet
                    .on("web06", "pidof activate && test -e /srv/app/activations")
                    .code
                    == Some(0)
            };
            while !activating() {
                assert!(
                    rollout.0.try_wait().unwrap().is_none(),
                    "{:#?}",
                    rollout.wait()
                );
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            fleet.on("web06", "ip link set lo down").exits(0);
            let stopped = rollout.wait().exits(254);
            let reported = sh("bsupctl report results.jsonl").exits(254);
            for line in documented("fleet.md", "12 hosts:").lines() {
                assert!(stopped.stderr.contains(line), "{line}: {stopped:#?}");
                assert!(reported.stderr.contains(line), "{line}: {reported:#?}");
            }
            let results = sh("cat results.jsonl").by_host();
            assert_eq!(results["web01"]["check"], "passed");
            assert_eq!(results["web03"]["check"], "failed");
            assert_eq!(results["web03"]["steps"][1]["ok"], true);
            assert_eq!(results["web06"]["steps"][0]["ok"], true);
            assert_eq!(results["web06"]["steps"][1]["outcome"], "unknown");
            assert_eq!(fleet.activations(), [1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]);
            assert!(activating());

            fleet.on("web03", "rm /srv/app/broken").exits(0);
            fleet
                .on("web06", "rm /srv/app/slow; ip link set lo up")
                .exits(0);
            wait_until("the cut-off run to end by itself", || !activating());
            let cautious = sh("bsupctl hosts --fold --retry results.jsonl");
            cautious.prints("web[03,08-12]\n").says("web06");
            sh(&documented("fleet.md", "bsupctl run --retry"))
                .exits(0)
                .says("asked about web06: health check interrupted")
                .says("7 hosts: 7 ok");
            sh("bsupctl report results.jsonl")
                .exits(0)
                .says("12 hosts: 12 ok");
            assert_eq!(fleet.activations(), [1, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 1]);
            fleet
                .on("web12", "stat -c %U:%a /srv/app/app-2.tar")
                .prints("root:644\n");
        });
}
