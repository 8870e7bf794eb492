//! What the shim and the controller hold, at rest and after long use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bsup_host::{Capture, Error, Outcome};
use bsup_tests::{Process, Target, Usage, on_pairs, wait_until};

use crate::files::{FILE, put};
use crate::support::*;

on_pairs!(some: an_idle_shim_is_small_and_asleep);
on_pairs!(two: ten_thousand_runs_leave_both_ends_as_they_were);

/// The usage of each of the shim's processes, once none has woken for half a second.
fn shim_at_rest(target: &Target) -> Vec<Usage> {
    let look = || {
        target.world.as_root(|| {
            Process::named("bsup")
                .iter()
                .map(Process::usage)
                .collect::<Option<Vec<_>>>()
        })
    };
    let mut usage = None;
    wait_until("the shim to rest", || {
        usage = look();
        thread::sleep(Duration::from_millis(500));
        usage.is_some()
            && usage == look()
            && Process::named("bsup").iter().all(|shim| shim.state == 'S')
    });
    usage.unwrap()
}

fn an_idle_shim_is_small_and_asleep(target: &Target) {
    let mut busy = target.sh("cat; cat /proc/$$/cmdline >&2");
    busy.args(vec!["x".repeat(100 * KIB); 10])
        .input(noise(8 * MIB))
        .stderr(Capture::tail(MIB as u64));
    assert!(busy.run().unwrap().ok());
    let assert_small = |usage: Vec<Usage>| {
        assert!(
            !usage.is_empty() && usage.iter().all(|process| process.resident_kib <= 320),
            "{usage:#?}"
        );
    };
    assert_small(shim_at_rest(target));

    // A put over a file of its length both copies and compares.
    for content in ["old", "new"] {
        output(put(target, FILE).input(content));
    }
    assert_small(shim_at_rest(target));

    // Nor does it poll for a command's end.
    let _waiting = ready(&target.sh("echo ready; cat"));
    assert_small(shim_at_rest(target));
}

/// Runs `count` commands, 64 at a time, and cancels about one in ten at any stage.
fn churn(target: &Target, count: usize) {
    let next = AtomicUsize::new(0);
    let work = || {
        while let number = next.fetch_add(1, Relaxed)
            && number < count
        {
            run_one(target, number);
        }
    };
    thread::scope(|scope| (0..64).for_each(|_| drop(scope.spawn(work))));
}

fn run_one(target: &Target, number: usize) {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let (text, code) = (format!("{number}\n"), random.i32(0..200));
    let ending = if random.u8(..20) == 0 {
        "sleep 1001".into()
    } else {
        format!("exit {code}")
    };
    let mut command = target.sh(&format!("read -r n; echo $n; echo {code} >&2; {ending}"));
    let mut child = command.input(text.clone()).grace(BRIEF).start();
    let cancels = ending.starts_with("sleep") || random.u8(..20) == 0;
    if cancels {
        thread::sleep(Duration::from_micros(random.u64(..50_000)));
        child.cancel();
    }
    let report = child.wait().unwrap_or_else(Error::into_report);
    if cancels && report.outcome == Outcome::Cancelled {
        assert!(
            text.as_bytes().starts_with(&report.stdout) && report.survivors == Some(0),
            "{report:?}"
        );
    } else {
        let expected = (
            Some(code),
            text.into_bytes(),
            format!("{code}\n").into_bytes(),
            None,
        );
        assert_eq!(
            (report.code, report.stdout, report.stderr, report.error),
            expected
        );
    }
}

fn ten_thousand_runs_leave_both_ends_as_they_were(target: &Target) {
    let measure = || {
        (
            shim_at_rest(target),
            Process::current().usage().unwrap(),
            target.shim().pid,
        )
    };
    churn(target, 1_000);
    let (shim_before, before, first) = measure();
    churn(target, 10_000);
    assert_tree_gone();
    let (shim_after, after, last) = measure();

    assert_eq!(first, last, "it was not one connection");
    assert_eq!(
        (after.descriptors, after.threads),
        (before.descriptors, before.threads)
    );
    assert!(
        after.resident_kib < before.resident_kib + 3 * KIB,
        "{before:?} grew to {after:?}"
    );
    let held = |shim: &[Usage]| {
        (
            shim.len(),
            shim.iter()
                .map(|process| process.descriptors)
                .sum::<usize>(),
        )
    };
    assert_eq!(held(&shim_after), held(&shim_before));
    assert!(
        shim_after.iter().all(|process| process.resident_kib <= 320),
        "{shim_after:#?}"
    );
}
