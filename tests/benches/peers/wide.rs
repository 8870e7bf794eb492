//! Awkward inputs, each at two sizes, to show how time and memory grow.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use bsup_host::{Host, Timeout};

use crate::Stage;
use crate::local::lateness;
use crate::race::{home, milliseconds, percentile, timed};

/// One run of a pipeline that starts with `bsupctl`: its time, and the peak memory of `bsupctl`.
fn measure(line: &str, expected: usize) -> String {
    let line = format!("/usr/bin/time -o /tmp/memory -f %M {line}");
    let mut bash = Command::new("bash");
    bash.args(["-o", "pipefail", "-c", &line])
        .stdin(Stdio::null());
    let ((), time) = timed(|| {
        let output = bash.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).trim(),
            expected.to_string(),
            "{line}"
        );
    });
    let kib: f64 = fs::read_to_string("/tmp/memory")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    format!("{} ms, {:.0} MiB", milliseconds(time), kib / 1024.0)
}

fn row(name: &str, size: usize, work: impl Fn(usize) -> String) {
    println!("| {name} | {} | {} |", work(size / 10), work(size));
}

fn hostfile(names: Vec<String>) -> &'static str {
    fs::write("/tmp/wide-hosts", names.join("\n")).unwrap();
    "--hostfile /tmp/wide-hosts"
}

pub fn run(_: &Stage) {
    println!("\n| Work, one run each | a tenth of it | all of it |\n|---|---|---|");
    let labelled = || format!("bsupctl run {} --via env", hostfile(vec!["here".into()]));
    row("a million short lines, labelled", 1_000_000, |lines| {
        measure(&format!("{} -- seq {lines} | wc -l", labelled()), lines)
    });
    row("one line of 1 GiB, labelled", 1 << 30, |bytes| {
        fs::write("/mnt/line", "X".repeat(bytes)).unwrap();
        // It is broken at each MiB, and each part gets a label and a line end.
        let printed = bytes + bytes.div_ceil(1 << 20) * "here: \n".len();
        let cell = measure(&format!("{} -- cat /mnt/line | wc -c", labelled()), printed);
        fs::remove_file("/mnt/line").unwrap();
        cell
    });
    row("`-b` over 1,000 hosts, the same output", 1000, |hosts| {
        let hosts = hostfile(Stage::addresses(hosts));
        measure(
            &format!("bsupctl run {hosts} -b -- echo reached | grep -c reached"),
            1,
        )
    });
    row("`-b` over 1,000 hosts, differing output", 1000, |count| {
        let hosts = hostfile(Stage::addresses(count));
        measure(
            &format!(
                "bsupctl run {hosts} -b --env SSH_CONNECTION -c 'echo reached $SSH_CONNECTION' | grep -c reached"
            ),
            count,
        )
    });
    row("a host file of 100,000 lines", 100_000, |count| {
        let hosts = hostfile(
            (0..count)
                .map(|_| format!("n{:x}", fastrand::u64(..)))
                .collect(),
        );
        measure(&format!("bsupctl hosts {hosts} | wc -l"), count)
    });
    row(
        "a login with a known_hosts of 100,000 lines",
        100_000,
        |count| {
            let known = fs::read_to_string(home().join(".ssh/known_hosts")).unwrap();
            let key = known.lines().next().unwrap().split_once(' ').unwrap().1;
            let others: String = (0..count)
                .map(|n| format!("n{n}.invalid {key}\n"))
                .collect();
            fs::write("/tmp/known", others + &known).unwrap();
            fs::write("/tmp/config", "UserKnownHostsFile /tmp/known\n").unwrap();
            measure("bsupctl run -F /tmp/config -w 127.0.0.1 -- echo 1", 1)
        },
    );
    row("100,000 arguments over SSH", 100_000, |count| {
        measure(
            &format!("bsupctl run -w 127.0.0.1 -- sh -c 'echo $#' sh $(seq {count})"),
            count,
        )
    });
    row(
        "a deadline's lateness among 5,000 unrelated processes",
        5000,
        |count| {
            let host = Host::local();
            let crowd = format!("for n in $(seq {count}); do sleep 99 & done; echo; wait");
            let mut crowd = host
                .command("sh", Timeout::NONE)
                .args(["-c", &crowd])
                .spawn();
            std::io::Read::read_exact(crowd.stdout.as_mut().unwrap(), &mut [0]).unwrap();
            let times =
                (0..50).map(|_| lateness(&host, "exec sleep 99", Duration::from_millis(10), 0));
            let median = percentile(times.collect(), 50);
            crowd.kill();
            assert_eq!(crowd.wait().unwrap_err().report().survivors, Some(0));
            format!("{} ms", milliseconds(median))
        },
    );
}
