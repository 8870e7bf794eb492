//! The embedded shim as a program, and one of another version.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use bsup::{Sentinel, Slot, ToShim};
use bsup_host::{ErrorKind, Outcome, Shims};
use bsup_tests::{Rig, Target, on_pairs, stdout_of};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::support::*;

on_pairs!(some: a_shim_of_another_version_is_refused_and_both_are_named);

#[test]
fn every_embedded_shim_fits_in_ninety_six_kibibytes() {
    let sizes: Vec<_> = Shims::default()
        .iter()
        .map(|(cpu, image)| (cpu, image.len()))
        .collect();
    let fits = |&(_, size): &(&str, usize)| size <= 96 * KIB;
    assert!(!sizes.is_empty() && sizes.iter().all(fits), "{sizes:?}");
}

#[test]
fn the_shim_says_what_it_is() {
    Rig::stub().run(|world| {
        let version = stdout_of(embedded_shim(world).arg("--version"));
        assert_eq!(
            version,
            format!(
                "bsup {} (protocol {})\n",
                env!("CARGO_PKG_VERSION"),
                bsup::VERSION
            )
        );
        let help = stdout_of(embedded_shim(world).arg("--help"));
        assert!(help.contains("bsupctl"), "{help}");

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let terminal = File::from(ioctl_tiocgptpeer(&master, flags).unwrap());
        let by_hand = embedded_shim(world).stdin(terminal).output().unwrap();
        assert_eq!(
            (by_hand.status.code(), by_hand.stdout, by_hand.stderr),
            (Some(2), vec![], help.into())
        );
    });
}

#[test]
fn the_shim_refuses_a_controller_of_another_version_and_names_both() {
    Rig::stub().run(|world| {
        let mut command = embedded_shim(world);
        let mut shim = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut greeting = [0; Sentinel::LEN];
        shim.stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut greeting)
            .unwrap();
        let mut reply = Sentinel::decode(&greeting).unwrap().nonce.to_vec();
        let hello = ToShim::Hello(bsup::Hello {
            version: 77,
            ..Default::default()
        });
        hello.encode(Slot::default(), &mut |header, payload| {
            reply.extend([&header, payload].concat())
        });
        shim.stdin.as_mut().unwrap().write_all(&reply).unwrap();

        let ended = shim.wait_with_output().unwrap();
        let said = String::from_utf8(ended.stderr).unwrap();
        assert!(
            !ended.status.success()
                && said.contains("77")
                && said.contains(&bsup::VERSION.to_string()),
            "{said}"
        );
    });
}

fn a_shim_of_another_version_is_refused_and_both_are_named(target: &Target) {
    let sentinel = Sentinel {
        version: 77,
        cpu: 1,
        nonce: [7; 16],
    };
    target
        .world
        .write("/opt/sentinel", sentinel.encode(), 0o644);
    let shim = target.world.script(
        "later-shim",
        "cat /opt/sentinel; exec cat >/opt/shared/heard",
    );
    let result = target
        .command("true")
        .host(&target.host.clone().shim_path(shim))
        .run();
    let report = failed(result, Outcome::Refused, ErrorKind::VersionMismatch);
    assert_says(&report, "protocol 77");
    assert_says(&report, &format!("protocol {}", bsup::VERSION));
    wait_tree_gone();
    assert_eq!(
        target.shared("heard").unwrap_or_default(),
        "",
        "a request was sent to it"
    );
}
