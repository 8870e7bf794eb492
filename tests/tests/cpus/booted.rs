//! On Debian's arm64 kernel under qemu-system, reached through its serial port.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Duration;

use bsup_host::{Host, Limit, Outcome, Timeout};
use bsup_tests::{Rig, stdout_of};

use crate::{given, released_shims};

/// The shim refuses a terminal, so pipes stand between it and the port. busybox's `cat` would
/// splice into one, and keep it locked while the port is idle.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox mkdir -p /dev /proc /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
exec </dev/ttyAMA0 >/dev/ttyAMA0
stty raw -echo
echo ready
tee | sh | tee
";

const PACK: &str = "cd /tmp/guest && find . | busybox cpio -o -H newc >/tmp/initrd && \
                    mkfifo /tmp/serial.in /tmp/serial.out";

const MACHINE: &str = "-machine virt -cpu cortex-a53 -smp 2 -m 256 -nodefaults -display none \
                       -no-reboot -serial pipe:/tmp/serial -initrd /tmp/initrd";

#[test]
#[ignore = "needs .ci/steps/other-cpus --boot"]
fn on_request_a_deadline_kills_a_setsid_descendant_on_arm64() {
    let rig = Rig::stub().time_limit(Duration::from_secs(900));
    rig.run(|world| {
        let debian = given("BSUP_ARM64");
        let busybox = fs::read(debian.join("bin/busybox"))
            .or_else(|_| fs::read(debian.join("usr/bin/busybox")));
        world.write("/tmp/guest/bin/busybox", busybox.unwrap(), 0o755);
        world.write("/tmp/guest/init", INIT, 0o755);
        stdout_of(Command::new("sh").args(["-c", PACK]));
        let kernel = debian.join("vmlinuz");
        let mut qemu = Command::new("qemu-system-aarch64");
        qemu.args(MACHINE.split(' ')).arg("-kernel").arg(kernel);
        qemu.args(["-append", "console=ttyAMA0 loglevel=0 panic=-1"]);
        let mut qemu = qemu.spawn().unwrap();
        let mut console = BufReader::new(File::open("/tmp/serial.out").unwrap()).lines();
        assert!(console.any(|line| line.unwrap().ends_with("ready")));

        let port = "cat /tmp/serial.out & cat >/tmp/serial.in; kill $!; wait";
        let patience = Duration::from_secs(300);
        let host = Host::via(["sh", "-c", port]).shims(released_shims());
        let host = host.connect_timeout(patience).elevate_timeout(patience);
        let sh = |text: &str, timeout| {
            let mut command = host.command("sh", timeout);
            command.args(["-c", text]).grace(Duration::from_millis(500));
            command
        };
        let printed =
            |text| String::from_utf8(sh(text, Timeout::NONE).run().unwrap().stdout).unwrap();
        let system = printed("uname -rm");
        assert!(system.ends_with("aarch64\n"), "{system}");

        let escapee = "trap '' TERM; (setsid sh -c 'echo $$; exec sleep 1000' &); exec sleep 1000";
        let late = sh(escapee, Timeout::after(Duration::from_secs(10))).run();
        let late = late.unwrap_err().into_report();
        println!("{system}{late:?}");
        assert_eq!(late.outcome, Outcome::TimedOut);
        assert_eq!((late.killed, late.survivors), (Some(1), Some(0)));
        assert_ne!(late.stdout, b"", "the descendant never started");
        assert_eq!(printed("pidof sleep"), "");

        // An emulator of single programs can't show that a tree is counted and killed.
        let mut forker = sh(
            "for _ in 1 2 3 4; do sleep 1000 & done; wait",
            Timeout::NONE,
        );
        let forker = forker.max_procs(3).run().unwrap_err().into_report();
        assert_eq!(forker.limit, Some(Limit::Procs), "{forker:?}");

        host.close();
        qemu.kill().unwrap();
        qemu.wait().unwrap();
    });
}
