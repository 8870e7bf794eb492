//! Under qemu-user, which translates a program's system calls and has no subreapers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use bsup_host::{ErrorKind, Host, Outcome, Pty, Timeout};
use bsup_tests::{Rig, World};

use crate::{given, released_shims, shim_folder};

struct Cpu {
    name: &'static str,
    emulator: &'static str,
    /// Each thing that `uname -m` may print on it.
    machines: &'static [&'static str],
}

impl Cpu {
    fn shim(&self) -> PathBuf {
        shim_folder().join(format!("bsup-{}", self.name))
    }

    fn host(&self, world: &World, options: &str) -> Host {
        let (emulator, shim) = (self.emulator, self.shim());
        let script = format!("#!/bin/sh\nexec {emulator} {shim:?} {options}\n");
        world.write("/opt/shim", script, 0o755);
        Host::local().shim_path("/opt/shim")
    }
}

fn runs_commands(cpu: &Cpu, world: &World) {
    let host = cpu.host(world, "--emulated");
    let sh = |text: &str, timeout| {
        let mut command = host.command("sh", timeout);
        command.args(["-c", text]);
        command
    };
    let input: Vec<u8> = (0..1_000_003).map(|_| fastrand::u8(..)).collect();
    let mut echo = sh("cat; echo \"$X\" >&2; exit 7", Timeout::NONE);
    let report = echo.env("X", "a b").input(input.clone()).run().unwrap();
    assert!(report.stdout == input, "{} bytes", report.stdout.len());
    assert_eq!((report.code, &report.stderr[..]), (Some(7), &b"a b\n"[..]));
    assert_eq!(report.survivors, None);

    let killed = sh("kill -USR1 $$", Timeout::NONE).run().unwrap();
    assert_eq!(killed.signal, Some(libc::SIGUSR1));
    assert!(
        sh("test -t 1", Timeout::NONE)
            .pty(Pty::Output)
            .run()
            .unwrap()
            .ok()
    );

    let deadline = Duration::from_millis(200);
    let late = sh("exec sleep 100", Timeout::after(deadline)).run();
    let late = late.unwrap_err().into_report();
    assert_eq!(late.outcome, Outcome::TimedOut);
    assert!(late.wall >= Some(deadline), "{late:?}");

    let put = host.put("/tmp/file", Timeout::NONE).input("bytes").run();
    assert!(put.as_ref().unwrap().ok(), "{put:?}");
    let got = host.get("/tmp/file", Timeout::NONE).run().unwrap();
    assert_eq!(got.stdout, b"bytes");
    host.close();
}

fn runs_nothing_without_a_subreaper(cpu: &Cpu, world: &World) {
    let host = cpu.host(world, "");
    match host.command("touch", Timeout::NONE).arg("/tmp/ran").run() {
        Ok(report) => panic!("this emulator has subreapers: {report:?}"),
        Err(error) => assert!(error.to_string().contains("subreaper"), "{error}"),
    }
    assert_eq!(world.read("/tmp/ran"), None);
    host.close();
}

/// Makes `uname` in this world name another CPU.
fn pose_as(world: &World, machine: &str) {
    world.write(
        "/opt/uname",
        format!("#!/bin/sh\necho Linux {machine}\n"),
        0o755,
    );
    world.bind("/opt/uname", "/usr/bin/uname");
}

/// Empties the cache of shims, and returns what it held.
fn take_cached() -> Vec<Vec<u8>> {
    let cache = "/home/operator/.cache/bsup";
    let files = fs::read_dir(cache).unwrap();
    let shims = files.map(|file| fs::read(file.unwrap().path()).unwrap());
    let shims = shims.collect();
    fs::remove_dir_all(cache).unwrap();
    shims
}

/// The shim that is placed can't start here, so only the cache shows which it was.
fn is_chosen_by_uname(cpu: &Cpu, world: &World) {
    let wanted = [fs::read(cpu.shim()).unwrap()];
    for machine in cpu.machines {
        pose_as(world, machine);
        let host = Host::via(["env"]).shims(released_shims());
        let _ = host.connect();
        host.close();
        assert!(take_cached() == wanted, "from the folder, on {machine}");

        let mut bsupctl = Command::new(given("BSUP_RELEASE").join("bin/bsupctl"));
        bsupctl.args(["push", "-w", "there", "--via", "env HOST={host}"]);
        let output = bsupctl.output().unwrap();
        assert!(
            take_cached() == wanted,
            "embedded, on {machine}: {output:?}"
        );
    }
}

macro_rules! cpus {
    ($($name:ident: $emulator:literal, $machines:expr;)*) => {$(
        mod $name {
            const CPU: super::Cpu = super::Cpu {
                name: stringify!($name),
                emulator: $emulator,
                machines: &$machines,
            };
            cpus!(@each runs_commands runs_nothing_without_a_subreaper is_chosen_by_uname);
        }
    )*};
    (@each $($test:ident)*) => {$(
        #[test]
        fn $test() {
            bsup_tests::Rig::stub().run(|world| super::$test(&CPU, world));
        }
    )*};
}

cpus! {
    aarch64: "qemu-aarch64", ["aarch64"];
    armv7: "qemu-arm", ["armv7l", "armv8l"];
    riscv64: "qemu-riscv64", ["riscv64"];
}

#[test]
fn a_cpu_with_no_shim_is_named() {
    Rig::stub().run(|world| {
        for machine in ["armv6l", "aarch64_be", "s390x"] {
            pose_as(world, machine);
            let host = Host::via(["env"]).shims(released_shims());
            let error = host.connect().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains(machine), "{error}");
            host.close();
        }
    });
}
