//! A Debian machine under qemu, with its own kernel, disk, systemd and sshd.

use std::fs;
use std::process::{Child, Command};
use std::time::Duration;

use bsup_tests::{Rig, World};

use crate::support::{Ran, sh};

/// `tests/run --on-request` makes this.
const DEBIAN: &str = "/var/cache/bsup-tests/debian.tar";

/// Makes `/tmp/disk`, and leaves its files in `/tmp/guest` for qemu to take the kernel from.
const MAKE_DISK: &str = r#"
set -e
mkdir /tmp/guest; cd /tmp/guest; tar -xf $DEBIAN
chroot . useradd --create-home --password '*' deploy
install -D -m 644 ~/.ssh/id_ed25519.pub home/deploy/.ssh/authorized_keys
echo 'deploy ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/deploy
echo guest >etc/hostname
echo '127.0.0.1 localhost guest' >etc/hosts
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' >etc/systemd/network/wired.network
chroot . systemctl enable systemd-networkd
printf '[Login]\n%s\n' "$LOGIND" >etc/systemd/logind.conf
echo "guest $(cat etc/ssh/ssh_host_ed25519_key.pub)" >~/.ssh/known_hosts
mke2fs -q -t ext4 -d . /tmp/disk 1G
"#;

/// It is emulated, since KVM is often missing or broken in a virtual machine.
/// Its network reaches nothing, and only its SSH port can be reached.
const MACHINE: &str = "-machine q35 -accel tcg -smp 1 -m 512 -nodefaults -display none \
    -serial file:/tmp/console -kernel /tmp/guest/vmlinuz -initrd /tmp/guest/initrd.img \
    -drive file=/tmp/disk,format=raw,if=virtio \
    -nic user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:2222-:22";

/// The host `guest`, whose login `deploy` may use sudo.
pub struct Guest {
    qemu: Child,
}

/// Runs `test` once a guest with these lines of logind.conf has started.
pub fn with_guest(logind: &str, test: impl FnOnce(&mut Guest)) {
    let rig = Rig::real().root().bsupctl();
    rig.time_limit(Duration::from_secs(1800)).run(|world| {
        make_disk(world, logind);
        test(&mut Guest::switch_on());
    });
}

fn make_disk(world: &World, logind: &str) {
    world.login_key();
    world
        .ssh_config("Host guest\nHostName 127.0.0.1\nPort 2222\nHostKeyAlias guest\nUser deploy\n");
    sh(&format!("DEBIAN={DEBIAN} LOGIND='{logind}'; {MAKE_DISK}")).exits(0);
}

impl Guest {
    fn switch_on() -> Self {
        let mut qemu = Command::new("nice");
        qemu.arg("qemu-system-x86_64")
            .args(MACHINE.split_whitespace())
            .args(["-append", "root=/dev/vda rw console=ttyS0 quiet"]);
        let qemu = qemu.spawn().unwrap();
        let guest = Self { qemu };
        guest.wait_until_started();
        guest
    }

    /// Waits for its logins, and for logind.
    pub fn wait_until_started(&self) {
        let started = self.run("--wait-for-host 10m -- systemctl is-system-running --wait");
        started.prints("running\n");
    }

    fn switch_off(&mut self) {
        self.qemu.kill().unwrap();
        self.qemu.wait().unwrap();
    }

    /// Loses all that the guest has not written to its disk, and starts it again.
    pub fn cut_the_power(&mut self) {
        self.switch_off();
        *self = Self::switch_on();
    }

    /// `bsupctl run` on it, with a login of its own. bash splits `rest` into words.
    pub fn run(&self, rest: &str) -> Ran {
        sh(&format!("bsupctl run -w guest </dev/null {rest}"))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.switch_off();
        if std::thread::panicking() {
            let console = fs::read("/tmp/console").unwrap_or_default();
            eprintln!("its console:\n{}", String::from_utf8_lossy(&console));
        }
    }
}
