//! `push`, `doctor`, completions and man pages.

use bsup_host::INSTALLED_SHIM;
use bsup_tests::{Rig, Sudo};

use crate::support::{PRETEND, in_world, sh};

#[test]
fn push_places_the_shim_and_takes_it_away() {
    in_world(|_| {
        let cached = || {
            sh("find /tmp/hosts -name 'bsup-shim-*'")
                .stdout
                .lines()
                .count()
        };
        sh(&format!("bsupctl push {PRETEND} -w a,b"))
            .exits(0)
            .says("2 ok");
        assert_eq!(cached(), 2);
        sh(&format!("bsupctl push {PRETEND} -w a,b --remove")).exits(0);
        assert_eq!(cached(), 0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_sudoers_line_of_an_install_is_all_that_a_run_needs() {
    Rig::real().bsupctl().run(|world| {
        let host = world.sshd().start().destination();
        // A root shim that was kept would outlast the wider rule.
        let rule = sh(&format!("bsupctl push -w {host} --install --persist 0"))
            .exits(0)
            .stdout;
        world.sudoers(&rule);
        let run = format!("bsupctl run -w {host} --sudo");
        sh(&format!("{run} -- id -un")).exits(125);
        sh(&format!("{run} --shim-path {INSTALLED_SHIM} -- id -un")).prints("root\n");
        let remove = format!("bsupctl push -w {host} --sudo --shim-path {INSTALLED_SHIM} --remove");
        sh(&remove).exits(0);
        assert_eq!(world.read(INSTALLED_SHIM), None);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn doctor_stops_at_the_first_step_that_fails() {
    Rig::real().bsupctl().run(|world| {
        let server = world.sshd().start();
        let (host, port) = (server.destination(), server.port());
        let healthy = sh(&format!("bsupctl doctor -w {host} --sudo"))
            .exits(0)
            .stdout;
        assert_eq!(healthy.matches("\n  ok ").count(), 7, "{healthy}");
        assert!(sh("bsupctl doctor").exits(0).stdout.contains("Linux"));

        world.sudo(Sudo::Denied);
        let stranger = world.sshd().untrusted().start().destination();
        for (flags, code, step) in [
            (format!("-w {host} -F missing"), 125, "config"),
            (
                format!("-w 127.0.0.1:{}", world.free_port()),
                255,
                "connect",
            ),
            (format!("-w {stranger}"), 125, "host key"),
            (format!("-w app@127.0.0.1:{port}"), 125, "login"),
            (format!("-w {host} --sudo"), 125, "sudo"),
            (
                format!("-w {host} --shim-path /missing"),
                125,
                "cache folder",
            ),
        ] {
            let found = sh(&format!("setsid -w bsupctl doctor {flags}"))
                .exits(code)
                .stdout;
            let last = found
                .lines()
                .rfind(|line| !line.starts_with("   "))
                .unwrap();
            assert!(last.starts_with(&format!("  FAILED  {step}")), "{found}");
        }
    });
}

#[test]
fn completions_and_man_pages_cover_the_flags() {
    in_world(|_| {
        let script = sh("bsupctl completions bash | tee script").exits(0).stdout;
        assert!(script.contains("--max-failures"));
        sh("bash -n script && bsupctl man pages").exits(0);
        sh(r"grep -F 'max\-failures' pages/bsupctl-run.1").exits(0);
    });
}

#[test]
fn the_manual_names_every_flag() {
    in_world(|_| {
        let manual = sh(concat!("cat ", env!("CARGO_MANIFEST_DIR"), "/../docs/*.md")).stdout;
        let all = "for it in run batch put sync get attach cancel jobs push hosts report doctor sandbox; do bsupctl $it -h; done";
        let help = sh(all).exits(0).stdout;
        for flags in help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('-'))
        {
            let first = flags.split([' ', ',']).next().unwrap();
            assert!(first == "-h" || manual.contains(first), "{flags}");
        }
    });
}

#[test]
fn each_subcommands_help_starts_with_its_own_description() {
    in_world(|_| {
        let help = sh("bsupctl -h").exits(0).stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let listed = listed.map(|line| line.trim().split_once(' ').unwrap());
        let mut count = 0;
        for (name, description) in listed.take_while(|(name, _)| *name != "help") {
            // A few have a description of their own, which begins the same way.
            let start = description.trim().split([',', ';']).next().unwrap();
            let own = sh(&format!("bsupctl help {name}")).exits(0).stdout;
            assert!(own.starts_with(start), "{name}: {own}");
            count += 1;
        }
        assert!(count > 10, "{help}");
    });
}
