//! The walk-through in docs/fleet.md, over twelve containers that each run sshd.

use std::fs;

use bsup_tests::{Rig, World, wait_until};

use crate::support::{Ran, documented, sh, start};

/// Lays out a host in `/tmp/image` from this machine's own programs.
const IMAGE: &str = r#"
set -e
mkdir -p /tmp/image/{bin,etc/pam.d,etc/ssh,home/deploy/.ssh,home/app,root,run/sshd,srv/app,tmp}
cd /tmp/image
programs=$(ls /usr/sbin/sshd /usr/lib/openssh/sshd-* /usr/bin/sudo /usr/libexec/sudo/sudoers.so \
    /lib/*/security/pam_permit.so 2>/dev/null || true)
cp --parents -L $programs $(ldd $programs | grep -o '/[^ ]* (' | tr -d '(' | sort -u) .
chmod 4755 usr/bin/sudo
cp /bin/busybox bin/
for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
for account in root:0:/root sshd:1:/run/sshd deploy:1000:/home/deploy app:1001:/home/app; do
    IFS=: read name id home <<<$account
    echo "$name:*:$id:$id::$home:/bin/sh" >>etc/passwd
    echo "$name:x:$id:" >>etc/group
done
printf '%s required pam_permit.so\n' auth account session >etc/pam.d/sudo
printf 'Defaults !fqdn\ndeploy ALL=(ALL) NOPASSWD: ALL\n' >etc/sudoers
cp /tmp/host_key etc/ssh/
cp ~/.ssh/id_ed25519.pub home/deploy/.ssh/authorized_keys
cat >srv/app/activate <<'END'
#!/bin/sh -e
cd /srv/app
release=$(sed -n 's/.*"release":"\(.*\)".*/\1/p')
echo "$release by $(id -un)" >>activations
[ ! -e slow ] || sleep 100
tar xf $release.tar
ln -sfn $release current
END
cat >srv/app/healthy <<'END'
#!/bin/sh
[ ! -e /srv/app/broken ] && grep -q 2 /srv/app/current/version
END
chmod 755 srv/app/*
chmod 1777 tmp
chown -R 1000:1000 home/deploy
chown 1001:1001 home/app srv/app
"#;

const HOSTS: &str = "web{01..12}";

/// The containers and their image, which go when this is dropped.
struct Containers {
    prefix: String,
}

impl Containers {
    fn start(world: &World) -> Self {
        let prefix = format!("bsup-test-{:x}", fastrand::u64(..));
        world.login_key();
        world.keygen("/tmp/host_key", &["-t", "ed25519"]);
        let key = fs::read_to_string("/tmp/host_key.pub").unwrap();
        world
            .account("root")
            .write(".ssh/known_hosts", format!("web* {key}"));
        let proxy = format!("docker exec -i {prefix}-%h nc 127.0.0.1 22");
        world.ssh_config(&format!("User deploy\nProxyCommand {proxy}\n"));
        sh(IMAGE).exits(0);
        let containers = Self { prefix };
        let prefix = &containers.prefix;
        // If the test is killed, the containers still end and go.
        sh(&format!(
            "set -e; tar -C /tmp/image -c . | docker import - {prefix}
             for host in {HOSTS}; do
                 docker run --detach --rm --init --network none --cap-add NET_ADMIN \
                     --name {prefix}-$host --hostname $host --add-host $host:127.0.0.1 {prefix} \
                     timeout 400 /usr/sbin/sshd -D -e -f /dev/null -h /etc/ssh/host_key
             done
             for host in {HOSTS}; do
                 until docker logs {prefix}-$host 2>&1 | grep -q listening; do :; done
             done"
        ))
        .exits(0);
        containers
    }

    fn on(&self, host: &str, text: &str) -> Ran {
        sh(&format!(
            "docker exec {}-{host} sh -c '{text}'",
            self.prefix
        ))
    }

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

impl Drop for Containers {
    fn drop(&mut self) {
        let prefix = &self.prefix;
        sh(&format!(
            "docker rm --force {prefix}-{HOSTS}; docker rmi --force {prefix}"
        ));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_release_rolls_over_docker_hosts_stops_and_is_finished_by_a_retry() {
    let rig = Rig::docker().bsupctl();
    rig.time_limit(std::time::Duration::from_secs(300))
        .run(|world| {
            let fleet = Containers::start(world);
            sh("mkdir app-2 && echo 2 >app-2/version && tar cf app-2.tar app-2").exits(0);
            fs::write("release.jsonl", documented("fleet.md", r#"{"id":"put""#)).unwrap();
            fleet.on("web03", "touch /srv/app/broken").exits(0);
            fleet.on("web06", "touch /srv/app/slow").exits(0);

            let mut rollout = start(&documented("fleet.md", "bsupctl run -w 'web[01-12]'"));
            let activating = || fleet.on("web06", "pidof sleep").code == Some(0);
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
            wait_until("the lease to end the cut-off run", || !activating());

            fleet.on("web03", "rm /srv/app/broken").exits(0);
            fleet
                .on("web06", "rm /srv/app/slow; ip link set lo up")
                .exits(0);
            let cautious = sh("bsupctl hosts --fold --retry results.jsonl");
            cautious.prints("web[03,08-12]\n").says("web06");
            sh(&documented("fleet.md", "bsupctl run --retry"))
                .exits(0)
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
