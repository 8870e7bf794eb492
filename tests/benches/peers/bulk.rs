//! 1 GiB of output, of input and of a file.

use std::io::BufRead;

use bsup_host::{Host, Timeout};

use crate::Stage;
use crate::race::{Race, write_random};

const SIZE: usize = 1 << 30;
const FILE: &str = "/mnt/random";

pub fn run(_: &Stage) {
    write_random(FILE, SIZE);
    let size = &SIZE.to_string();
    let remote = [
        ("`ssh`", "ssh 127.0.0.1"),
        ("`bsupctl`", "bsupctl run -w 127.0.0.1 --"),
        (
            "`bsupctl`, system `ssh`",
            "bsupctl run -w 127.0.0.1 --transport openssh --",
        ),
    ];

    let mut race = Race::default();
    for (name, runner) in remote {
        race.enter_shell(
            format!("stdout, {name}"),
            &format!("{runner} cat {FILE} | wc -c"),
            size,
        );
        race.enter_shell(
            format!("stdin, {name}"),
            &format!("{runner} wc -c <{FILE}"),
            size,
        );
    }
    let check = "wc -c </mnt/copy && rm /mnt/copy";
    race.enter_shell(
        "file, `ssh`",
        &format!("ssh 127.0.0.1 'cat >/mnt/copy' <{FILE} && {check}"),
        size,
    );
    race.enter_shell(
        "file, `bsupctl put`",
        &format!("bsupctl put -w 127.0.0.1 {FILE} /mnt/copy >&2 && {check}"),
        size,
    );
    let tail = format!("bsupctl run -w 127.0.0.1 --tail 16KiB -- cat {FILE} | wc -c");
    race.enter_shell("stdout, `bsupctl --tail 16KiB`", &tail, "16384");
    let medians = race.run("1 GiB over SSH, loopback", 3, 1);
    for (work, ours, theirs) in [
        ("1 GiB of output", "stdout, `bsupctl`", "stdout, `ssh`"),
        ("1 GiB of input", "stdin, `bsupctl`", "stdin, `ssh`"),
        ("A put of 1 GiB", "file, `bsupctl put`", "file, `ssh`"),
    ] {
        medians.compare(&format!("{work}, loopback"), ours, theirs, "ssh");
    }

    let mut race = Race::default();
    race.enter_shell(
        "a pipe through `cat`",
        &format!("cat {FILE} | cat | wc -c"),
        size,
    );
    race.enter_shell(
        "stdout, `bsupctl`",
        &format!("bsupctl run --local -- cat {FILE} | wc -c"),
        size,
    );
    race.enter_shell(
        "stdin, `bsupctl`",
        &format!("cat {FILE} | bsupctl run --local -- wc -c"),
        size,
    );
    race.enter("stdout, library", || {
        let mut cat = Host::local()
            .command("cat", Timeout::NONE)
            .arg(FILE)
            .spawn();
        let (mut stdout, mut total) = (cat.stdout.take().unwrap(), 0);
        while let count @ 1.. = stdout.fill_buf().unwrap().len() {
            stdout.consume(count);
            total += count;
        }
        assert!(cat.wait().unwrap().ok() && total == SIZE);
    });
    race.run("1 GiB locally", 7, 1);
    std::fs::remove_file(FILE).unwrap();
}
