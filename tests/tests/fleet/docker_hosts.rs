//! Containers that each run sshd and sudo. The tests of jobs share this file.

use std::fs;

use bsup_tests::World;

use crate::support::{Ran, sh};

/// Lays out a host in `/tmp/image` from this machine's own programs.
pub const IMAGE: &str = r#"
set -e
mkdir -p /tmp/image/{bin,etc/pam.d,etc/ssh,home/deploy/.ssh,home/app,root,run/sshd,tmp,var/tmp}
cd /tmp/image
add_programs() { cp --parents -L $* $(ldd $* | grep -o '/[^ ]* (' | tr -d '(' | sort -u) .; }
add_programs $(ls /usr/sbin/sshd /usr/lib/openssh/sshd-* /usr/bin/sudo /usr/libexec/sudo/sudoers.so \
    /lib/*/security/pam_permit.so 2>/dev/null || true)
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
chmod 1777 tmp var/tmp
chown -R 1000:1000 home/deploy
chown 1001:1001 home/app
"#;

/// The containers and their image, which go when this is dropped.
pub struct Containers {
    /// The image's name. Each container is `PREFIX-HOST`.
    pub prefix: String,
    hosts: &'static str,
}

impl Containers {
    /// `hosts` are words for bash, each `web*`. `additions` is bash that runs in the image's folder.
    pub fn start(world: &World, hosts: &'static str, additions: &str) -> Self {
        let prefix = format!("bsup-test-{:x}", fastrand::u64(..));
        world.login_key();
        world.keygen("/tmp/host_key", &["-t", "ed25519"]);
        let key = fs::read_to_string("/tmp/host_key.pub").unwrap();
        world
            .account("root")
            .write(".ssh/known_hosts", format!("web* {key}"));
        let proxy = format!("docker exec -i {prefix}-%h nc 127.0.0.1 22");
        world.ssh_config(&format!("User deploy\nProxyCommand {proxy}\n"));
        sh(&format!("{IMAGE}{additions}")).exits(0);
        let containers = Self { prefix, hosts };
        let prefix = &containers.prefix;
        // If the test is killed, the containers still end and go.
        sh(&format!(
            "set -e; tar -C /tmp/image -c . | docker import - {prefix}
             for host in {hosts}; do
                 docker run --detach --rm --init --network none --cap-add NET_ADMIN \
                     --name {prefix}-$host --hostname $host --add-host $host:127.0.0.1 {prefix} \
                     timeout 400 /usr/sbin/sshd -D -e -f /dev/null -h /etc/ssh/host_key
             done
             for host in {hosts}; do
                 until docker logs {prefix}-$host 2>&1 | grep -q listening; do :; done
             done"
        ))
        .exits(0);
        containers
    }

    pub fn on(&self, host: &str, text: &str) -> Ran {
        sh(&format!(
            "docker exec {}-{host} sh -c '{text}'",
            self.prefix
        ))
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        let Self { prefix, hosts } = self;
        sh(&format!(
            "docker rm --force {prefix}-{hosts}; docker rmi --force {prefix}"
        ));
    }
}
