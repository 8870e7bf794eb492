//! What a target keeps of its runs, and what can be done with that.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use std::time::{Duration, SystemTime};

use bsup_host::{Capture, Command, Error, ErrorKind, Host, Job, Outcome, Receipt, Report, Timeout};
use bsup_tests::{Direction, Fault, Process, SHARED, Target, on_pairs, wait_until};
use rustix::mount::MountFlags;
use rustix::process::Signal;

use crate::support::*;

on_pairs!(some:
    a_detached_run_can_be_followed_by_several_and_cancelled,
    a_named_job_runs_once_whoever_asks,
);
on_pairs!([stub_openssh_operator] [real_ssh2_account_password]:
    a_named_chain_resumes_at_its_first_step_that_has_not_run,
    a_detached_command_never_waits_for_its_output,
    a_receipt_holds_no_input_variable_or_received_output,
    a_full_disk_stops_no_command_and_repeats_none,
    a_damaged_or_foreign_receipt_does_no_harm,
    a_get_that_is_asked_for_again_never_gives_part_of_the_file,
    a_restart_of_the_host_cuts_a_run_short,
    a_request_whose_receipt_may_be_lost_is_not_run_again,
    old_and_excess_receipts_are_pruned,
);
on_pairs!([stub_openssh_operator] [real_ssh2_operator]: a_shortage_of_descriptors_lets_no_name_run_twice);
on_pairs!([] [real_local_operator]: the_receipt_of_a_named_or_detached_run_is_synced);

fn named(name: &str) -> Job {
    Job::named(name).unwrap()
}

fn receipts(target: &Target, job: &Job) -> Vec<Receipt> {
    target
        .host
        .receipts(target.pair.identity.clone(), Some(job))
        .unwrap()
}

/// Starts a command, and leaves it with no controller.
fn detach(target: &Target, mut command: Command, job: &Job) -> Receipt {
    let report = command.job(job).detach(true).run().unwrap();
    assert_eq!((report.outcome, report.warning), (Outcome::Running, None));
    target.host.close();
    receipts(target, job).remove(0)
}

fn report_of(command: &Command) -> Report {
    command.run().unwrap_or_else(Error::into_report)
}

fn folder(target: &Target) -> PathBuf {
    target
        .world
        .account(target.account())
        .home()
        .join(".local/state/bsup")
}

/// The folder's files whose names start with `prefix`.
fn stored(target: &Target, prefix: &str) -> Vec<PathBuf> {
    let folder = folder(target);
    let entries = target
        .world
        .as_root(|| Vec::from_iter(fs::read_dir(folder).unwrap().flatten()));
    let wanted = entries
        .iter()
        .filter(|entry| entry.file_name().to_str().unwrap().starts_with(prefix));
    wanted.map(fs::DirEntry::path).collect()
}

fn close(target: &Target) {
    target.host.close();
    target.wait_disconnected();
}

fn a_detached_run_can_be_followed_by_several_and_cancelled(target: &Target) {
    let job = Job::new();
    let mut command = target.sh(&format!("cat; {WAIT_FOR_GO}; echo late; exec sleep 1001"));
    command.input("ready\n");
    let receipt = detach(target, command, &job);
    assert_eq!(
        (receipt.report.outcome, &*receipt.job),
        (Outcome::Running, job.name())
    );
    assert!(receipt.summary.starts_with("sh -c \"cat;") && receipt.started_at.is_some());

    let [mut staying, mut leaving] = [(); 2].map(|()| ready(&target.host.attach(&receipt)));
    leaving.cancel();
    let _ = cancelled(leaving.wait());
    go();
    assert_eq!(next_line(&mut staying), "late\n");

    let stopped = cancelled(target.host.cancel(&receipt).run());
    assert_tree_gone();
    assert!(stopped.may_have_run() && stopped.stdout == b"ready\nlate\n");
    let _ = cancelled(staying.wait());
    assert_eq!(receipts(target, &job)[0].report.outcome, Outcome::Cancelled);

    let missing = target.command("no-such-program").detach(true).run();
    let _ = failed(missing, Outcome::NotStarted, ErrorKind::NotFound);
}

fn a_named_job_runs_once_whoever_asks(target: &Target) {
    let job = named("migrate-42");
    let mut command = target.sh(&format!(
        "echo ran >>log; echo ready; {WAIT_FOR_GO}; cat; exit 3"
    ));
    command.job(&job).input("done\n");
    let controllers = [(); 3].map(|()| {
        command
            .clone()
            .host(&target.host.clone().named("other"))
            .spawn()
    });
    for mut controller in controllers.map(|mut it| (next_line(&mut it), it)) {
        go();
        assert_eq!(
            (&*controller.0, &*next_line(&mut controller.1)),
            ("ready\n", "done\n")
        );
        assert_eq!(controller.1.wait().unwrap().code, Some(3));
    }
    let repeat = command.stdout(Capture::tail(5)).run().unwrap();
    assert_eq!(
        (repeat.code, &repeat.stdout[..], repeat.stdout_dropped),
        (Some(3), &b"done\n"[..], 6)
    );

    let others = [
        command.clone().arg("x").clone(),
        command.clone().input("else").clone(),
        command.env("A", "b").clone(),
    ];
    for other in others {
        let _ = failed(other.run(), Outcome::NotStarted, ErrorKind::JobConflict);
    }
    assert_eq!(target.shared("log").unwrap(), "ran\n");
}

fn a_named_chain_resumes_at_its_first_step_that_has_not_run(target: &Target) {
    let chain = || {
        let mut steps = [
            target.sh("echo 1 >>log"),
            target.command("/opt/later"),
            target.sh("echo 3 >>log"),
        ];
        let places = named("release").steps(steps.iter().map(Command::request));
        steps
            .iter_mut()
            .zip(places)
            .for_each(|(step, place)| _ = step.job(place));
        Vec::from_iter(
            bsup_host::run_chain(steps)
                .iter()
                .map(|report| report.outcome),
        )
    };
    assert_eq!(
        chain(),
        [Outcome::Exited, Outcome::NotStarted, Outcome::Skipped]
    );
    target.world.write(
        "/opt/later",
        format!("#!/bin/sh\necho 2 >>{SHARED}/log"),
        0o755,
    );
    for _ in 0..2 {
        close(target);
        assert_eq!(chain(), [Outcome::Exited; 3]);
    }
    assert_eq!(target.shared("log").unwrap(), seq(3));
}

fn a_detached_command_never_waits_for_its_output(target: &Target) {
    let text = format!("{WAIT_FOR_GO}; head -c 50000000 /dev/zero; echo end");
    let receipt = detach(target, target.sh(&text), &Job::new());
    target.host.close();
    go();
    target.wait_disconnected();
    let report = target.host.attach(&receipt).run().unwrap();
    assert!(
        report.ok() && report.stdout.ends_with(b"\0end\n"),
        "{:?}",
        report.error
    );
    assert_eq!(
        (report.stdout.len(), report.stdout_dropped),
        (16 * MIB, 50_000_004 - 16 * MIB as u64)
    );
}

fn a_get_that_is_asked_for_again_never_gives_part_of_the_file(target: &Target) {
    output(&target.sh("head -c 20000000 /dev/zero >file"));
    let copy = PathBuf::from(SHARED).join("copy");
    let fetch = || {
        let mut get = target.as_identity(target.host.get(format!("{SHARED}/file"), Timeout::NONE));
        report_of(get.save_as(&copy).job(&named("fetch")))
    };
    assert!(fetch().ok());
    fs::remove_file(&copy).unwrap();
    close(target);
    assert!(!fetch().ok());
    assert!(!copy.exists());
}

fn a_receipt_holds_no_input_variable_or_received_output(target: &Target) {
    let mut command = target.sh("cat; echo $KEY");
    output(command.input("secret-input").env("KEY", "secret-value"));
    // What was put on the disk during a cut goes once it has been received.
    target.relay().cause_after(Fault::Cut, Direction::Down, 0);
    output(&command);
    close(target);
    let files = stored(target, "");
    let bytes: Vec<_> = files
        .iter()
        .flat_map(|file| target.world.read(file).unwrap())
        .collect();
    let text = String::from_utf8_lossy(&bytes);
    assert!(
        text.contains("cat; echo $KEY") && !text.contains("secret"),
        "{files:?}"
    );
    for path in files.iter().chain([&folder(target)]) {
        assert_eq!(
            target.world.as_root(|| fs::metadata(path)).unwrap().mode() & 0o077,
            0
        );
    }
}

fn a_full_disk_stops_no_command_and_repeats_none(target: &Target) {
    target.connect();
    close(target);
    let id = target
        .world
        .as_root(|| fs::metadata(folder(target)))
        .unwrap()
        .uid();
    let owner = if target.world.is_real() {
        format!(",uid={id}")
    } else {
        String::new()
    };
    target.world.mount_tmpfs(
        folder(target),
        MountFlags::empty(),
        &format!("size=4k,mode=700{owner}"),
    );
    target
        .world
        .write(folder(target).join("filler"), [0; 4096], 0o600);

    let plain = target.command("true").run().unwrap();
    assert!(plain.ok() && plain.warning.is_none());
    let relying = target.command("true").job(&named("once")).run().unwrap();
    assert!(relying.ok() && relying.warning.unwrap().contains("receipt"));

    // The shim itself waits with what it could not store.
    let mut child = ready(&target.sh(&format!("echo ready; {WAIT_FOR_GO}; echo late; exit 3")));
    target.relay().cause(Fault::Outage);
    go();
    wait_tree_gone();
    target.relay().resume();
    assert_eq!(
        (&*next_line(&mut child), child.wait().unwrap().code),
        ("late\n", Some(3))
    );

    // With that shim gone too, a missing receipt proves nothing.
    close(target);
    let mut child = ready(&target.sh("echo ran >>log; echo ready; exec sleep 1001"));
    target.relay().cause(Fault::Outage);
    target.signal(&target.shim(), Signal::KILL);
    target
        .world
        .as_root(|| fs::remove_file(folder(target).join("filler")))
        .unwrap();
    target.relay().resume();
    let _ = lost(child.wait());
    wait_tree_gone();
    assert_eq!(target.shared("log").unwrap(), "ran\n");
}

fn a_damaged_or_foreign_receipt_does_no_harm(target: &Target) {
    let job = named("once");
    let mut command = target.sh("echo ran >>log");
    output(command.job(&job));
    close(target);
    let file = stored(target, "run-").remove(0);
    let damages: [fn(&File); 3] = [
        |file| file.write_all_at(&[9], 5).unwrap(),
        |file| file.write_all_at(&noise(KIB), 0).unwrap(),
        |file| file.set_len(20).unwrap(),
    ];
    let whole = target.world.read(&file).unwrap();
    for damage in damages {
        target.world.as_root(|| {
            let mut file = File::create(&file).unwrap();
            file.write_all(&whole).unwrap();
            damage(&file);
        });
        assert_says(&lost(command.run()), "damaged");
        assert!(receipts(target, &job).is_empty());
        target.connect();
    }
    assert_eq!(target.shared("log").unwrap(), "ran\n");
}

/// Runs `command` while the shim can open only `spare` more descriptors.
fn report_in_shortage(target: &Target, command: &Command, spare: usize) -> Report {
    let shim = target.shim();
    let pid = shim.pid;
    // The shim is undumpable, so its `fd` is closed to all but the machine's own root.
    let is_free = |number: &u64| !fs::exists(format!("/proc/{pid}/fdinfo/{number}")).unwrap();
    let limit = target.world.as_root(|| (0..).filter(is_free).nth(spare));
    shim.with_descriptor_limit(limit.unwrap(), || report_of(command))
}

fn a_shortage_of_descriptors_lets_no_name_run_twice(target: &Target) {
    // A shim whose runs end with their controller looks for its folder only when it needs it.
    let (target, job) = (&target.tethered(), named("once"));
    let mut command = target.sh("echo ran >>log");
    output(command.job(&job));
    let attach = target.host.attach(&receipts(target, &job)[0]);
    // One descriptor is too few to reach the folder in the home, and enough for that in /var/tmp.
    for spare in [1, 0] {
        close(target);
        target.host.connect().unwrap();
        // A new shim holds one more descriptor while it starts its first workers, which would spoil
        // the count. It answers only when that is over.
        assert_says(&report_in_shortage(target, &attach, 0), "no descriptor");
        let refused = report_in_shortage(target, &command, spare);
        let followed = report_in_shortage(target, &attach, spare);
        output(&command);
        assert_eq!(target.shared("log").unwrap(), "ran\n");
        assert_eq!(refused.outcome, Outcome::NotStarted);
        assert_says(&refused, "Too many open files");
        assert_says(&followed, "no descriptor");
    }
}

fn pretend_a_new_boot(target: &Target) {
    target.world.write(
        "/opt/boot_id",
        "0badb007-0000-4000-8000-000000000001\n",
        0o444,
    );
    target
        .world
        .bind("/opt/boot_id", "/proc/sys/kernel/random/boot_id");
}

fn a_restart_of_the_host_cuts_a_run_short(target: &Target) {
    let mut command = target.sh("echo ran >>log; echo ready; exec sleep 1001");
    let job = named("patch");
    let mut child = ready(command.job(&job));
    target.relay().cause(Fault::Outage);
    // A loss of power leaves the shim no time to write anything.
    target.signal(&target.shim(), Signal::KILL);
    wait_tree_gone();
    pretend_a_new_boot(target);
    target.relay().resume();
    assert!(failed(child.wait(), Outcome::Cancelled, ErrorKind::Reboot).may_have_run());
    let repeat = report_of(&command);
    assert_eq!(
        (repeat.error_kind(), &repeat.stdout[..]),
        (Some(ErrorKind::Reboot), &b"ready\n"[..])
    );
    assert_eq!(target.shared("log").unwrap(), "ran\n");
}

fn a_request_whose_receipt_may_be_lost_is_not_run_again(target: &Target) {
    // First somebody empties the folder. Then a power cut takes what had not reached the disk.
    for (round, is_power_cut) in [false, true].into_iter().enumerate() {
        let mut child = ready(&target.sh("echo ran >>log; echo ready; exec sleep 1001"));
        target.relay().cause(Fault::Outage);
        target.signal(&target.shim(), Signal::KILL);
        wait_tree_gone();
        for file in stored(target, if is_power_cut { "run-" } else { "" }) {
            target.world.as_root(|| fs::remove_file(file)).unwrap();
        }
        if is_power_cut {
            pretend_a_new_boot(target);
        }
        target.relay().resume();
        wait_until("a result, or a second run", || {
            child.try_wait().is_some() || !Process::named("sleep").is_empty()
        });
        assert_eq!(target.shared("log").unwrap(), "ran\n".repeat(round + 1));
        assert_says(&lost(child.wait()), "no receipt");
        close(target);
    }
}

fn the_receipt_of_a_named_or_detached_run_is_synced(_: &Target) {
    // The warning of a failed sync shows that one was tried.
    let tracer =
        "sudo HOME=/home/operator strace -u operator -f -o /dev/null --inject=fsync:error=EIO";
    let host = Host::via(tracer.split(' '));
    let command = || host.command("true", Timeout::NONE);
    for command in [command().job(&named("once")), command().detach(true)] {
        assert!(command.run().unwrap().warning.unwrap().contains("receipt"));
    }
    host.close();
    wait_until("the shim to leave", || Process::named("strace").is_empty());
}

fn old_and_excess_receipts_are_pruned(target: &Target) {
    let (old, kept) = (named("old"), named("kept"));
    output(target.command("true").job(&old));
    let week_ago = SystemTime::now() - Duration::from_secs(7 * 24 * 3600 + 60);
    let file = stored(target, "run-").remove(0);
    target
        .world
        .as_root(|| File::open(file)?.set_modified(week_ago))
        .unwrap();
    output(target.command("true").job(&kept));
    let running = Job::new();
    let receipt = detach(
        target,
        target.sh(&format!("echo ready; {WAIT_FOR_GO}")),
        &running,
    );

    for _ in 0..9 {
        detach(target, target.sh("head -c 12000000 /dev/zero"), &Job::new());
        wait_until("it to end", || Process::named("head").is_empty());
    }
    let size = |path: &PathBuf| {
        target
            .world
            .as_root(|| fs::metadata(path))
            .map_or(0, |it| it.len())
    };
    wait_until("the pruning", || {
        stored(target, "").iter().map(size).sum::<u64>() <= 64 << 20
    });
    assert_eq!([&old, &kept].map(|job| receipts(target, job).len()), [0, 1]);
    go();
    assert_eq!(output(&target.host.attach(&receipt)), "ready\n");
}
