//! The release and the rolling reboot of docs/releases.md, on containers behind HAProxy.

use std::fs;

use bsup_tests::{Rig, World, wait_until};

use crate::docker_hosts::IMAGE;
use crate::support::{Ran, documented, sh};

const HOSTS: [&str; 3] = ["web01", "web02", "web03"];

/// Adds HAProxy, version 1 of an application, and a reboot that restarts only the container.
const ADDITIONS: &str = r#"
add_programs /usr/sbin/haproxy /usr/bin/socat
mkdir -p sbin log srv/app/app-1
rm bin/reboot
echo 1 | tee srv/app/app-1/{version,health} >/dev/null
ln -s app-1 srv/app/current
ln -s app-1 srv/app/good
cat >etc/haproxy.cfg <<'END'
global
  stats socket /run/haproxy.sock level admin
  maxconn 100
listen app
  bind 127.0.0.1:80
  mode http
  retries 0
  timeout connect 20s
  timeout client 20s
  timeout server 20s
  server web01 web01:8080
  server web02 web02:8080
  server web03 web03:8080
END
cat >bin/service <<'END'
#!/bin/sh
# The application is down for long enough that a client would notice.
[ $2 = start ] || { sleep 0.2; kill $(cat /run/app.pid); sleep 0.3; }
httpd -f -p 127.0.0.1$(cut -c5 /run/name):8080 -h /srv/app/current/ </dev/null >/dev/null 2>&1 &
echo $! >/run/app.pid
until wget -qO /dev/null http://$(cat /run/name):8080/version 2>/dev/null; do sleep 0.05; done
END
cat >sbin/reboot <<'END'
#!/bin/sh
# On web01 the command exits before the shutdown. On the others, the shutdown comes first.
echo down $(cat /run/name) >>/log/boots
case $(cat /run/name) in
web01) (sleep 1; kill 1) >/dev/null 2>&1 & ;;
*) kill 1; sleep 60 ;;
esac
END
cat >sbin/init <<'END'
#!/bin/sh
echo $1 >/run/name
if [ $1 = lb01 ]; then
    /usr/sbin/haproxy -D -f /etc/haproxy.cfg
else
    (sleep 0.5; echo up $1 >>/log/boots; service app start; touch /log/$1) &
fi
timeout 300 /usr/sbin/sshd -D -e -f /dev/null -h /etc/ssh/host_key -o ListenAddress=$1 &
wait $!
END
chmod 755 bin/service sbin/*
"#;

const CLIENT: &str = "until [ -e /log/stop ]; do wget -qO- http://127.0.0.1/version || echo lost; \
                      usleep 20000; done >/log/answers";

/// A load balancer, and hosts that share its network and its `/log`. They go when this is dropped.
struct Site {
    prefix: String,
}

impl Site {
    fn start(world: &World) -> Self {
        let site = Self {
            prefix: format!("bsup-test-{:x}", fastrand::u64(..)),
        };
        let prefix = &site.prefix;
        world.login_key();
        world.keygen("/tmp/host_key", &["-t", "ed25519"]);
        let key = fs::read_to_string("/tmp/host_key.pub").unwrap();
        (world.account("root")).write(".ssh/known_hosts", format!("web*,lb01 {key}"));
        let proxy = format!("docker exec -i {prefix}-lb01 nc %h 22");
        world.ssh_config(&format!("User deploy\nProxyCommand {proxy}\n"));
        sh(&format!("{IMAGE}{ADDITIONS}")).exits(0);
        sh(&format!(
            "set -e; tar -C /tmp/image -c . | docker import - {prefix}
             docker run --detach --rm --init --network none --volume /log --name {prefix}-lb01 \
                 --add-host=lb01:127.0.0.10 --add-host=web0{{1:127.0.0.11,2:127.0.0.12,3:127.0.0.13}} \
                 {prefix} /sbin/init lb01
             for host in web0{{1..3}}; do
                 docker run --detach --init --restart on-failure:1 --network container:{prefix}-lb01 \
                     --volumes-from {prefix}-lb01 --name {prefix}-$host {prefix} /sbin/init $host
             done"
        ))
        .exits(0);
        let all_up = "ls /log/web01 /log/web02 /log/web03 /run/haproxy.sock";
        wait_until("the site", || site.on("lb01", all_up).code == Some(0));
        site
    }

    fn on(&self, host: &str, text: &str) -> Ran {
        sh(&format!(
            "docker exec {}-{host} sh -c '{text}'",
            self.prefix
        ))
    }

    /// Does `work` under a client's steady requests, and gives the different answers that it got.
    fn answers_during(&self, work: impl FnOnce()) -> String {
        self.on("lb01", "rm -f /log/stop /log/answers").exits(0);
        let client = crate::support::start(&format!(
            "docker exec {}-lb01 sh -c '{CLIENT}'",
            self.prefix
        ));
        wait_until("the client", || {
            self.on("lb01", "[ -s /log/answers ]").code == Some(0)
        });
        work();
        self.on("lb01", "touch /log/stop").exits(0);
        client.wait().exits(0);
        self.on("lb01", "sort -u /log/answers").stdout
    }

    fn assert_all_serve(&self, version: &str) {
        let states = "echo show stat | socat - /run/haproxy.sock | grep web0 | cut -d, -f18";
        self.on("lb01", states).prints(&"no check\n".repeat(3));
        let versions = "for it in 1 2 3; do wget -qO- http://web0$it:8080/version; done";
        self.on("lb01", versions)
            .prints(&format!("{version}\n").repeat(3));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let prefix = &self.prefix;
        sh(&format!(
            "docker rm --force --volumes {prefix}-{{web0{{1..3}},lb01}}; docker rmi --force {prefix}"
        ));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn docker_hosts_behind_haproxy_are_released_rolled_back_and_rebooted() {
    let rig = Rig::docker().bsupctl();
    rig.time_limit(std::time::Duration::from_secs(240))
        .run(|world| {
            let site = Site::start(world);
            fs::write("release.yml", documented("releases.md", "# release.yml")).unwrap();
            let release = documented("releases.md", "bsupctl run -w 'web[01-03]' --sudo --steps");
            sh("mkdir app-{2,3} && echo 2 | tee app-2/{version,health} && echo 3 >app-3/version")
                .exits(0);

            let answers = site.answers_during(|| _ = sh(&release).exits(0).says("3 hosts: 3 ok"));
            assert_eq!(answers, "1\n2\n");
            site.assert_all_serve("2");

            let answers = site.answers_during(|| {
                let stopped = sh(&release.replace("version=2", "version=3")).exits(1);
                for line in documented("releases.md", "3 hosts:").lines() {
                    assert!(stopped.stderr.contains(line), "{line}: {stopped:#?}");
                }
            });
            assert_eq!(answers, "2\n");
            site.assert_all_serve("2");
            site.on("web02", "ls /srv/app/app-3").exits(1);

            site.on("lb01", "rm /log/boots").exits(0);
            let reboot = documented("releases.md", "bsupctl run -w 'web[01-03]' --sudo --wave");
            sh(&reboot).exits(0).says("3 hosts: 3 ok");
            let in_turn = HOSTS.map(|host| format!("down {host}\nup {host}\n"));
            site.on("lb01", "cat /log/boots").prints(&in_turn.concat());
        });
}
